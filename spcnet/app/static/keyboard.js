// Keyboard shortcuts. Each presses the control that lists the key in its data-keys attribute.

import { root } from "./dom.js";

const TEXT_FIELDS = "textarea, input:is([type=number], [type=text])";

export function connectKeyboard({ isEnabled, onEscape, onPanKey }) {
  const controls = [...root.querySelectorAll("[data-keys]")];
  window.addEventListener("keydown", (event) => {
    if (!isEnabled() || event.altKey || event.target.matches?.(TEXT_FIELDS) || root.querySelector("dialog[open]")) return;
    if (event.key === "Escape") return onEscape();
    if (event.key === " " && root.querySelector(".spc-viewport:hover")) {
      event.preventDefault();
      return onPanKey(true);
    }
    const modifiers = event.ctrlKey || event.metaKey ? `ctrl+${event.shiftKey ? "shift+" : ""}` : "";
    const control = controls.find(({ dataset }) => dataset.keys.split(" ").includes(modifiers + event.key.toLowerCase()));
    if (!control) return;
    event.preventDefault();
    control.click();
  });
  window.addEventListener("keyup", (event) => event.key === " " && onPanKey(false));
  window.addEventListener("blur", () => onPanKey(false));
}
