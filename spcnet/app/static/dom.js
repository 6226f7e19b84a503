// DOM helpers. Strings are only ever inserted as text nodes, so a file name cannot inject markup.

export const root = document.getElementById("spcnet");
export const getElement = (name) => root.querySelector(`.spc-${name}`);
export const getButton = (action) => root.querySelector(`[data-action=${action}]`);
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export function updateElement(node, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export const createHtml = (tag, attributes = {}, ...children) => updateElement(document.createElement(tag), attributes, children);

export const createSvg = (tag, attributes = {}, ...children) =>
  updateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Unchanged options are left alone, since replacing them would close an open menu.
export function setOptions(select, pairs) {
  const key = JSON.stringify(pairs);
  if (select.optionsKey !== key) select.replaceChildren(...pairs.map(([value, text]) => createHtml("option", { value }, text)));
  select.optionsKey = key;
}

// Names of one series differ at their ends, so the middle is dropped.
export function shortenName(name, maxLength) {
  const characters = [...name];
  if (characters.length <= maxLength) return name;
  const headLength = Math.floor(maxLength / 3);
  return `${characters.slice(0, headLength).join("")}…${characters.slice(headLength + 1 - maxLength).join("")}`;
}

export function askConfirmation(question, label) {
  const dialog = getElement("dialog");
  dialog.querySelector("p").textContent = question;
  dialog.querySelector("[value=confirm]").textContent = label;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "confirm")));
}
