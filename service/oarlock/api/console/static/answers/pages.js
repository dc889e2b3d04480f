// Each page of a document with its lines outlined, beside their text.

import { copyText } from "../clipboard.js";
import { button, callout, fill, h, svg } from "../dom.js";
import * as format from "../format.js";
import { menu } from "../result/controls.js";
import { beside, drawnByServer, overlaid } from "./backdrop.js";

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

function pageView(run, index) {
  const page = run.results[index];
  const pairs = page.lines.map(marked);
  const isOwn = Boolean(run.image) && run.results.length === 1;
  const frame = { viewBox: `0 0 ${page.width} ${page.height}`, class: isOwn && "outlined" };
  const outlines = svg("svg", frame, pairs.map(([line]) => line));
  const place = h("div", {}, h("p", { class: "empty" }, "Drawing the page…"));
  const show = (image) => fill(place, overlaid(image, page, outlines));
  const explain = (error) => fill(place, callout("bad", "Cannot draw the page", error.message));
  if (isOwn) show(run.image);
  else drawnByServer(run, index + 1).then(show, explain);
  const label = { class: "read", tabindex: 0, role: "group", "aria-label": "Recognised text" };
  return beside(place, pairs.length ? h("pre", label, pairs.map(([, text]) => text)) : "No text was found.");
}

export function pagesView(run) {
  const views = [];
  const [stage, status] = [h("div"), h("span", { role: "status" })];
  let current;
  function show(index) {
    current = run.results[index];
    fill(stage, (views[index] ??= pageView(run, index)));
    fill(status);
  }
  const copy = async () => fill(status, await copyText(stage.querySelector(".words"), current.text));
  const numbers = run.results.map((_, index) => `${index + 1} of ${run.count}`);
  show(0);
  const pages = numbers.length > 1 && menu("Page", numbers, 0, show);
  return [h("div", { class: "controls" }, pages, button("Copy text", copy), status), stage];
}
