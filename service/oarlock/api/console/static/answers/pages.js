// Each page of a document with its lines and blocks outlined, beside their text and its Markdown.

import { copyText } from "../clipboard.js";
import { button, callout, fill, h, svg } from "../dom.js";
import * as format from "../format.js";
import { menu } from "../result/controls.js";
import { answerAs, beside, downloadButton, drawnByServer, overlaid, withTools } from "./backdrop.js";

/** A line's outline and its text, which light up together. */
function marked({ text, score, polygon }) {
  const pair = [
    svg("polygon", { points: polygon.join(" ") }),
    h("span", { title: `Score ${format.percent(score)}` }, text, "\n"),
  ];
  for (const [type, isLit] of [["pointerenter", true], ["pointerleave", false]]) {
    const light = () => pair.forEach((each) => each.classList.toggle("lit", isLit));
    for (const element of pair) element.addEventListener(type, light);
  }
  return pair;
}

/** A block's frame on the page, and its lines, each under its number in the reading order. */
function numbered({ label, box: [left, top, right, bottom], lines }, at, pairs, { width }) {
  const size = width / 55;
  const outline = svg("rect", { x: left, y: top, width: right - left, height: bottom - top });
  const number = svg("text", { x: Math.max(left - 1.2 * size, size), y: top + size, "font-size": size }, String(at + 1));
  const text = h("div", { class: "block", "data-title": `${at + 1} · ${label}` }, lines.map((line) => pairs[line][1]));
  return [svg("g", { class: "block" }, outline, number), text];
}

function later(making, title, show) {
  const place = h("div", {}, h("p", { class: "empty" }, "Loading…"));
  making.then((made) => fill(place, show(made)), (error) => fill(place, callout("bad", title, error.message)));
  return place;
}

function pageView(run, index) {
  const page = run.results[index];
  const pairs = page.lines.map(marked);
  const blocks = page.blocks.map((block, at) => numbered(block, at, pairs, page));
  const isOwn = Boolean(run.image) && run.results.length === 1;
  const frame = { viewBox: `0 0 ${page.width} ${page.height}`, class: isOwn && "outlined" };
  const outlines = svg("svg", frame, blocks.map(([outline]) => outline), pairs.map(([line]) => line));
  const drawing = isOwn ? Promise.resolve(run.image) : drawnByServer(run, page.page);
  const picture = later(drawing, "Cannot draw the page", (image) => withTools(run, overlaid(image, page, outlines), page.page));
  if (!pairs.length) return beside(picture, "No text was found.");
  const region = (kind, label) => ({ class: kind, tabindex: 0, role: "group", "aria-label": label });
  const markdown = answerAs(run, "text/markdown", page.page).then((file) => file.text());
  return beside(
    picture,
    h("h4", {}, "Blocks"),
    h("div", region("read scrolls", "Recognised text"), blocks.map(([, text]) => text)),
    h("h4", {}, "Markdown"),
    later(markdown, "Cannot write the Markdown", (text) => h("pre", region("code markdown", "Markdown"), text)),
  );
}

export function pagesView(run) {
  const views = [];
  const [stage, status] = [h("div", { class: "page" }), h("span", { role: "status" })];
  let current;
  function show(index) {
    current = run.results[index];
    fill(stage, (views[index] ??= pageView(run, index)));
    fill(status);
  }
  const copier = (label, pages) => button(label, async () => fill(status, await copyText(pages().map(({ text }) => text).join("\n\n"))));
  const numbers = run.results.map((page) => `${page.page} of ${page.page_count}`);
  show(0);
  const controls = [
    numbers.length > 1 && menu("Page", numbers, 0, show),
    copier("Copy text", () => [current]),
    numbers.length > 1 && copier("Copy all pages", () => run.results),
    downloadButton("Download Markdown", "document.md", () => answerAs(run, "text/markdown")),
  ];
  return [h("div", { class: "controls" }, controls, status), stage];
}
