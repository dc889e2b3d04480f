// The highest scores of a row, as bars.

import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { barTable } from "./bars.js";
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
  const rows = best.map((index) => [
    String(labels?.[index] ?? index),
    (Number(row[index]) - low) / (high - low || 1),
    asShares ? format.percent(Number(row[index])) : format.element(row[index]),
  ]);
  const missing = row.reduce((sum, score) => sum + Number.isNaN(score), 0);
  return [
    barTable(["Class", asShares ? "Probability" : "Score"], rows),
    missing > 0 && h("p", { class: "callout bad" }, `NaN in ${missing} of ${format.count(row.length)} scores.`),
  ];
}

export function classesView(tensor, { outputs, picks }) {
  const classes = classCount(tensor);
  const labels = labelsFor(tensor, outputs);
  const stage = h("div");
  function show(sample) {
    const rowOf = ({ values }) => values.slice(sample * classes, (sample + 1) * classes);
    fill(stage, table(rowOf(tensor), labels && rowOf(labels)));
  }
  const sample = stepper(picks, "Sample", tensor.values.length / classes, show);
  show(sample.value());
  return [h("div", { class: "controls" }, sample.element), stage];
}
