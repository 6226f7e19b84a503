// Messages about files and jobs, which stay until they are dismissed, and a transient hint over the outlines.

import { createHtml, getElement } from "./dom.js";

const HINT_DURATION_MS = 8000;
let hintTimer;

// `kind` is "error" or "note".
export function showMessage(text, kind = "error") {
  const list = getElement("messages");
  [...list.children].find((other) => other.firstChild.textContent === text)?.remove();
  const button = createHtml("button", { "aria-label": "Dismiss", onclick: () => item.remove() });
  const item = createHtml("li", { class: kind }, createHtml("span", {}, text), button);
  list.append(item);
  if (kind === "error") item.scrollIntoView({ block: "nearest" });
}

export const clearMessages = () => getElement("messages").replaceChildren();

export function showHint(text) {
  clearTimeout(hintTimer);
  getElement("hint").textContent = text;
  if (text) hintTimer = setTimeout(() => showHint(""), HINT_DURATION_MS);
}
