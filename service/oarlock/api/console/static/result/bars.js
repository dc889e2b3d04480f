// A table of scores as bars.

import { h } from "../dom.js";

/** `rows` have a label, the bar's length from 0 to 1, and the score as text. */
export function barTable([what, measure], rows, kind = "") {
  const lines = rows.map(([label, length, score]) => {
    const bar = h("div", { class: "bar-fill" });
    bar.style.width = `${Math.min(100, Math.max(0, 100 * length))}%`;
    return h("tr", {}, h("th", { scope: "row" }, label), h("td", { class: "bar-cell" }, bar), h("td", {}, score));
  });
  const head = [what, "", measure].map((name) => h("th", { scope: "col" }, name));
  return h("table", { class: `classes ${kind}` }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, lines));
}
