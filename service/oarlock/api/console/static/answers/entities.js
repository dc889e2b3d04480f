// A text with its entities marked.

import { h } from "../dom.js";
import * as format from "../format.js";
import { coloured } from "./colours.js";

export function entitiesView({ results: [{ entities }], texts: [text] }) {
  const characters = [...text]; // The offsets count code points, and a string's indices do not.
  const between = (start, end) => characters.slice(start, end).join("");
  const labels = [...new Set(entities.map(({ label }) => label))].sort();
  const pieces = entities.map(({ label, start, end, score }, at) => {
    const mark = h("mark", { "data-label": label, title: `${label} ${format.percent(score)}` }, between(start, end));
    return [between(entities[at - 1]?.end ?? 0, start), coloured(mark, labels.indexOf(label))];
  });
  const frame = { class: "read entities scrolls", tabindex: 0, role: "group", "aria-label": "The text with its entities" };
  const total = entities.length === 1 ? "1 entity." : `${format.count(entities.length)} entities.`;
  return [h("p", frame, pieces, between(entities.at(-1)?.end ?? 0)), h("p", { class: "hint" }, total)];
}
