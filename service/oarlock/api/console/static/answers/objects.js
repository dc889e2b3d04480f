// A detector's boxes and a segmenter's mask, over the picture.

import { decodeBase64 } from "../data/json_tensors.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { beside, drawnByServer, overlaid } from "./backdrop.js";

const LONGEST_SIDE = 1024;
// All are dark enough for white text.
const COLOURS = [
  [0, 114, 178], [196, 78, 0], [0, 128, 92], [170, 51, 119], [102, 76, 194],
  [140, 109, 0], [200, 36, 52], [0, 124, 140], [92, 122, 20], [110, 90, 80],
];

const colourOf = (index) => COLOURS[Math.abs(index) % COLOURS.length];

function coloured(element, index) {
  element.style.setProperty("--colour", `rgb(${colourOf(index)})`);
  return element;
}

/** `rows` have a class's index, its label and a figure. */
function key(heading, rows, hasColours) {
  const lines = rows.map(([index, label, figure]) => {
    const swatch = hasColours && coloured(h("span", { class: "swatch" }), index);
    return h("tr", {}, h("th", { scope: "row" }, swatch, label), h("td", {}, figure));
  });
  const head = h("tr", {}, ["Label", heading].map((name) => h("th", { scope: "col" }, name)));
  return h("table", { class: "classes" }, h("thead", {}, head), h("tbody", {}, lines));
}

function boxOf({ label, index, score, box: [x0, y0, x1, y1] }, { width, height }) {
  const box = h("div", { class: "box" }, h("span", {}, `${label} ${Math.round(100 * score)}%`));
  const [across, down] = [width, height].map((side) => (pixels) => `${(100 * pixels) / side}%`);
  Object.assign(box.style, { left: across(x0), top: down(y0), width: across(x1 - x0), height: down(y1 - y0) });
  return coloured(box, index);
}

export async function objectsView(run) {
  const [result] = run.results;
  const boxes = run.image && result.objects.map((object) => boxOf(object, result)).reverse();
  const rows = result.objects.map(({ index, label, score }) => [index, label, format.percent(score)]);
  const words = rows.length ? key("Score", rows, Boolean(boxes)) : "Nothing scored above the threshold.";
  return beside(overlaid(run.image ?? (await drawnByServer(run)), result, boxes), words);
}

async function colouredMask({ mask, width, height }) {
  const indices = await createImageBitmap(new Blob([decodeBase64(mask)]), { colorSpaceConversion: "none" });
  const zoom = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  const [columns, rows] = [width, height].map((side) => Math.ceil(side * zoom));
  const canvas = h("canvas", { class: "mask", width: columns, height: rows, role: "img", "aria-label": "Mask" });
  const context = canvas.getContext("2d");
  context.imageSmoothingEnabled = false; // A blend of two classes would be a third.
  context.drawImage(indices, 0, 0, columns, rows);
  const pixels = context.getImageData(0, 0, columns, rows);
  for (let at = 0; at < pixels.data.length; at += 4) pixels.data.set(colourOf(pixels.data[at]), at);
  context.putImageData(pixels, 0, 0);
  return canvas;
}

export async function maskView(run) {
  const [result] = run.results;
  // A canvas has eight bits for a pixel, and so cannot read a mask of higher classes.
  const mask = run.image && result.labels.every(({ index }) => index < 256) && (await colouredMask(result));
  const share = (pixels) => format.percent(pixels / (result.width * result.height));
  const rows = result.labels.map(({ index, label, pixels }) => [index, label, share(pixels)]);
  return beside(overlaid(mask ? run.image : await drawnByServer(run), result, mask), key("Area", rows, Boolean(mask)));
}
