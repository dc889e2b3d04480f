// The highest scores of a row, as bars.

import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { areProbabilities, classCount, labelsFor } from "./choice.js";
import { stepper } from "./controls.js";

const SHOWN = 5;

function highest(row) {
  const best = [];
  row.forEach((score, index) => {
    if (Number.isNaN(score) || (best.length === SHOWN && score <= row[best.at(-1)])) return;
    const place = best.findIndex((other) => score > row[other]);
    best.splice(place < 0 ? best.length : place, 0, index);
    best.length = Math.min(best.length, SHOWN);
  });
  return best;
}

function table(row, labels) {
  const best = highest(row);
  const asShares = areProbabilities(row);
  const finite = best.map((index) => Number(row[index])).filter(Number.isFinite);
  const [low, high] = asShares ? [0, 1] : [Math.min(0, ...finite), Math.max(0, ...finite)];
  const lines = best.map((index) => {
    const bar = h("div", { class: "bar-fill" });
    bar.style.width = `${Math.min(100, Math.max(0, (100 * (Number(row[index]) - low)) / (high - low || 1)))}%`;
    const score = asShares ? `${(100 * Number(row[index])).toFixed(2)}%` : format.element(row[index]);
    const label = h("th", { scope: "row" }, String(labels?.[index] ?? index));
    return h("tr", {}, label, h("td", { class: "bar-cell" }, bar), h("td", {}, score));
  });
  const missing = row.reduce((sum, score) => sum + Number.isNaN(score), 0);
  const head = ["Class", "", asShares ? "Probability" : "Score"].map((name) => h("th", { scope: "col" }, name));
  return [
    h("table", { class: "classes" }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, lines)),
    missing > 0 && h("p", { class: "callout bad" }, `NaN in ${missing} of ${format.count(row.length)} scores.`),
  ];
}

export function classesView(tensor, { outputs }) {
  const classes = classCount(tensor);
  const labels = labelsFor(tensor, outputs);
  const stage = h("div");
  function show(sample) {
    const rowOf = ({ values }) => values.slice(sample * classes, (sample + 1) * classes);
    fill(stage, table(rowOf(tensor), labels && rowOf(labels)));
  }
  show(0);
  return [h("div", { class: "controls" }, stepper("Sample", tensor.values.length / classes, show)), stage];
}
