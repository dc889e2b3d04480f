// The reply as JSON.

import { button, h } from "../dom.js";
import * as format from "../format.js";

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const jsonView = (_, { text, body, isCut }) => [
  h("pre", { class: "code", tabindex: 0, role: "group", "aria-label": "Reply" }, text),
  h(
    "div",
    { class: "controls" },
    button("Download", () => download(body, "reply.json")),
    isCut && `Long lists are cut short here. The download has all ${format.bytes(body.size)}.`,
  ),
];
