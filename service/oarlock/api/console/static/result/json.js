// The reply as JSON.

import { button, h } from "../dom.js";
import * as format from "../format.js";

function download(blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: "reply.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const jsonView = (_, { text, body, isCut }) => [
  h("pre", { class: "code", tabindex: 0, role: "group", "aria-label": "Reply" }, text),
  h(
    "div",
    { class: "controls" },
    button("Download", () => download(body)),
    isCut && `Long lists are cut short here. The download has all ${format.bytes(body.size)}.`,
  ),
];
