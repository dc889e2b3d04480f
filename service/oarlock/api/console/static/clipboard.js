// Copies text.

import { h } from "./dom.js";

/** Gives the words that tell the user how it went. */
export async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    return "Copied.";
  } catch {
    // A page served over plain HTTP from another machine has no clipboard API.
    const [focused, field] = [document.activeElement, document.body.appendChild(h("textarea", { class: "unseen" }, text))];
    field.select();
    const isCopied = document.execCommand("copy");
    field.remove();
    focused.focus();
    return isCopied ? "Copied." : "The browser would not copy it; select it and press Ctrl+C.";
  }
}
