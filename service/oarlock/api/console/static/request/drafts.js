// The ways to write a request. A draft has `content` to show, and `request()` for what it holds now.
// One that `isTyped` is kept when a file takes its place.

import { call, exampleUrl, json } from "../api.js";
import { read } from "../data/reader.js";
import { button, h } from "../dom.js";
import * as format from "../format.js";
import { csvRequest, exampleRequest, routeOf, typedRequest } from "./bodies.js";
import { fileCard } from "./file_draft.js";

const EDITABLE_BYTES = 40_000;
const QUESTION = "When does the boat leave?";
const SENTENCES = ["The ferry leaves at noon.", "Our boat departs at twelve.", "Bread needs a hot oven."];
const STORY = "Maria Lopez of Nordic Oars rowed from Oslo to Bergen.";
const TOP_WORDS = 15;

const hint = (...words) => h("p", { class: "hint" }, words);
const linesOf = (field) => field.value.split("\n").filter((line) => line.trim());

function textarea(label, text, attributes = { class: "code", spellcheck: "false", wrap: "off" }) {
  return Object.assign(h("textarea", { "aria-label": label, ...attributes }), { value: text });
}

function jsonDraft(route, target, text) {
  const field = textarea("Request body", text);
  return {
    content: [field, hint("Edit the JSON, or drop a file here.")],
    request: () => typedRequest(route, target, field.value),
    isTyped: true,
  };
}

/** Undefined where the model's task has no example. */
function itemExample(target) {
  return call(exampleUrl(target, true)).catch((error) => (error.status === 400 ? undefined : Promise.reject(error)));
}

async function tensors(_, target, replace) {
  const blob = await call(exampleUrl(target));
  const isLarge = blob.size > EDITABLE_BYTES;
  const { text } = await read("outline", blob, isLarge);
  if (!isLarge) return jsonDraft("predict", target, text);
  const blank = JSON.stringify({ ...target, inputs: {} }, null, 2);
  const own = button("write your own", () => replace(jsonDraft("predict", target, blank)), { class: "link" });
  const content = [
    h("pre", { class: "code", tabindex: 0, role: "group", "aria-label": "Request body" }, text),
    hint(`Cut short here; all ${format.bytes(blob.size)} are sent. Drop a file here, or `, own, "."),
  ];
  return { content, request: () => exampleRequest("predict", target, blob, exampleUrl(target)) };
}

async function anything(_, target) {
  const blob = await itemExample(target);
  const text = blob ? (await read("outline", blob)).text : JSON.stringify({ input: {} }, null, 2);
  return jsonDraft("invoke", target, text);
}

/** `given` is what the box starts with, and `source` the file that it came from. */
export function textDraft(model, target, given, source) {
  const [isRanking, isOneText] = [model.task === "rerank", model.task === "entities"];
  const query = h("input", { type: "text", value: QUESTION });
  const label = isRanking ? "Documents" : isOneText ? "Text" : "Sentences";
  const field = textarea(label, given ?? (isOneText ? STORY : SENTENCES.join("\n")), { class: "prose" });
  function body() {
    if (isRanking) return { query: query.value, documents: linesOf(field) };
    const words = model.pooling === "splade" && { top_words: TOP_WORDS };
    return { input: { text: isOneText ? [field.value] : linesOf(field) }, ...words };
  }
  const rule = isOneText ? "All of it is one text." : `One ${isRanking ? "document" : "text"} on each line.`;
  return {
    content: [isRanking && h("label", { class: "query" }, "Query", query), field, hint(source && `From ${source}. `, rule)],
    request: () => ({ ...typedRequest(routeOf(model), target, JSON.stringify(body())), holdsItems: true }),
    isTyped: !source,
  };
}

function asCsv(rows) {
  const cell = (value) => (/[",\n]/.test(value) ? `"${value.replaceAll('"', '""')}"` : value);
  return rows.map((row) => `${row.map(String).map(cell).join()}\n`).join("");
}

async function rows(model, target) {
  const blob = model.task && (await itemExample(target));
  const [row] = blob ? (await json(blob)).input.rows : [];
  const header = model.inputs.length > 1 ? [model.inputs.map(({ name }) => name)] : [];
  const example = !row ? header : Array.isArray(row) ? [row] : [Object.keys(row), Object.values(row)];
  const field = textarea("Rows as CSV", asCsv(example));
  return {
    content: [field, hint("Paste CSV or a spreadsheet's rows, or drop a file here.")],
    request: () => csvRequest(routeOf(model), target, field.value),
    isTyped: true,
  };
}

async function file(model, target) {
  const blob = await itemExample(target);
  const source = exampleUrl(target, true);
  const request = blob && { ...exampleRequest(routeOf(model), target, blob, source), holdsItems: true };
  const what = model.takes === "scans" ? "a .bin or .npy scan" : model.task === "ocr" ? "a photo or a PDF" : "a photo";
  const card = await fileCard(request, `Drop ${what} here`, request && "or run this example");
  return { content: card, request: () => request };
}

const ITEMS = {
  pictures: { name: "Picture", start: file },
  text: { name: "Text", start: (model, target) => textDraft(model, target) },
  rows: { name: "Table", start: rows },
  scans: { name: "Scan", start: file },
  anything: { name: "Hooks", start: anything },
};

export const TENSORS = { name: "Tensors", start: tensors };

/** The first is shown first. `start(model, target, replace)` gives a mode's example as a draft. */
export function modesFor({ task, takes }) {
  if (task === "ocr") return [ITEMS.pictures];
  if (task || takes === "text" || takes === "scans") return [ITEMS[takes], TENSORS].filter(Boolean);
  // Any model with one matrix takes rows, though few of those are about tables.
  return takes === "rows" ? [TENSORS, ITEMS.rows] : [TENSORS];
}
