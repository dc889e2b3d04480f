// Embeddings: how alike several texts are, or one vector's values.

import { h } from "../dom.js";
import * as format from "../format.js";
import { heatView } from "../result/heat_map.js";
import { cutTag, firstOf } from "./labels.js";

const MOST_COMPARED = 20;

const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);
const cosine = (a, b) => dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));

function cell(similarity) {
  const element = h("td", {}, similarity.toFixed(2));
  element.style.setProperty("--strength", `${Math.max(0, similarity || 0) * 40}%`);
  return element;
}

export function similarityView({ results, texts, count }) {
  const shown = results.slice(0, MOST_COMPARED);
  const rows = shown.map((result, at) => {
    const name = h("th", { scope: "row" }, h("span", { class: "muted" }, `${at + 1} `), texts[at], cutTag(result));
    return h("tr", {}, name, shown.map((other) => cell(cosine(result.embedding, other.embedding))));
  });
  const head = h("tr", {}, ["Text", ...shown.map((_, at) => String(at + 1))].map((name) => h("th", { scope: "col" }, name)));
  return [
    h("div", { class: "scrolls" }, h("table", { class: "grid similarity" }, h("thead", {}, head), h("tbody", {}, rows))),
    h("p", { class: "hint" }, `The cosine of each pair of vectors, which have ${shown[0].embedding.length} values.`),
    firstOf(shown.length, count),
  ];
}

export function vectorView({ results: [result], texts, picks }) {
  const values = Float32Array.from(result.embedding);
  const facts = `${values.length} values, of length ${format.element(Math.sqrt(dot(values, values)))}.`;
  return [
    heatView({ name: "embedding", dtype: "float32", shape: [values.length], values }, { picks }),
    h("p", { class: "hint" }, facts, texts && " Add a second line to compare them.", cutTag(result)),
  ];
}
