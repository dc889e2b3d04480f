// The buttons that copy the request as code.

import { button, fill, h } from "../dom.js";
import { asCurl, asPython } from "./snippets.js";

async function toClipboard(block) {
  try {
    await navigator.clipboard.writeText(block.textContent);
    return true;
  } catch {
    // A page served over plain HTTP from another machine has no clipboard API.
    getSelection().selectAllChildren(block);
    return document.execCommand("copy");
  }
}

/** `request()` gives the request to copy. The code is also shown, in `place`. */
export function copyButtons(request, place) {
  const copyAs = (language, write) =>
    button(`Copy as ${language}`, async () => {
      const block = h("pre", { class: "code", tabindex: 0, role: "group", "aria-label": language }, write(request()));
      const status = h("p", { class: "hint", role: "status" });
      fill(place, block, status);
      status.textContent = (await toClipboard(block)) ? "Copied." : "Selected; press Ctrl+C to copy it.";
      place.scrollIntoView({ block: "nearest" });
    });
  return [copyAs("curl", asCurl), copyAs("Python", asPython)];
}
