// The rows of a table, as the server read them, each with the model's answer.

import { sizeOf } from "../data/elements.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { firstOf } from "./labels.js";

const MOST_ROWS = 200;
const MOST_COLUMNS = 12;

const upTo = (count) => Array.from({ length: count }, (_, at) => at);

// A column is its name, and a function from a row's place to its cell.

const labelColumns = (results) => [
  ["Label", (row) => results[row].labels?.[0].label ?? ""],
  ["Probability", (row) => (results[row].labels ? format.percent(results[row].labels[0].score) : "")],
];

const remarkColumns = (results) =>
  [
    ["Never seen", (row) => results[row]?.unknown?.join(", ") ?? ""],
    ["Error", (row) => results[row]?.error ?? ""],
  ].filter(([, cell]) => results.some((_, row) => cell(row)));

function outputColumns({ name, shape, values }, results) {
  const width = sizeOf(shape.slice(1));
  return upTo(Math.min(width, MOST_COLUMNS)).map((at) => [
    width > 1 ? `${name}[${at}]` : name,
    (row) => (results[row]?.error ? "" : format.element(values[row * width + at])),
  ]);
}

const keptColumns = (results) => Object.keys(results[0]?.kept ?? {}).map((name) => [name, (row) => results[row].kept[name]]);

export function tableView({ results, outputs, count }) {
  const byRow = outputs.filter(({ shape, values }) => values && shape[0] === count);
  const scores = outputs.length ? byRow.flatMap((output) => outputColumns(output, results)) : labelColumns(results);
  const answers = [...scores, ...remarkColumns(results)];
  // The answers come first, where a wide table cannot push them out of sight.
  const columns = [["Row", (row) => String(results[row].row)], ...answers, ...keptColumns(results).slice(0, 100)];
  const kind = (at) => ({ class: at > 0 && at <= answers.length && "answer" });
  const head = h("tr", {}, columns.map(([name], at) => h("th", { scope: "col", ...kind(at) }, name)));
  const line = (row) => h("tr", {}, columns.map(([, cell], at) => h("td", kind(at), cell(row))));
  const rows = upTo(Math.min(count, MOST_ROWS)).map(line);
  const frame = { class: "scrolls", tabindex: 0, role: "group", "aria-label": "Rows" };
  const isNarrowed = byRow.some(({ shape }) => sizeOf(shape.slice(1)) > MOST_COLUMNS);
  return [
    h("div", frame, h("table", { class: "grid rows" }, h("thead", {}, head), h("tbody", {}, rows))),
    firstOf(rows.length, count),
    isNarrowed && h("p", { class: "hint" }, `An output's first ${MOST_COLUMNS} values are shown.`),
  ];
}
