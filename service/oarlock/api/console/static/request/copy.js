// The buttons that copy the request as code.

import { copyText } from "../clipboard.js";
import { button, fill, h } from "../dom.js";
import { asCurl, asPython } from "./snippets.js";

/** `request()` gives the request to copy. The code is also shown, in `place`. */
export function copyButtons(request, place) {
  const copyAs = (language, write) =>
    button(`Copy as ${language}`, async () => {
      const block = h("pre", { class: "code", tabindex: 0, role: "group", "aria-label": language }, write(request()));
      const status = h("p", { class: "hint", role: "status" });
      fill(place, block, status);
      status.textContent = await copyText(block.textContent);
      place.scrollIntoView({ block: "nearest" });
    });
  return [copyAs("curl", asCurl), copyAs("Python", asPython)];
}
