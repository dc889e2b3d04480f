// A detector's boxes, masks and keypoints, and a segmenter's mask, over the picture.

import { decodeBase64 } from "../data/json_tensors.js";
import { runsOfOnes } from "../data/run_lengths.js";
import { h, svg } from "../dom.js";
import * as format from "../format.js";
import { beside, drawnByServer, overlaid, withTools } from "./backdrop.js";
import { colourOf, coloured } from "./colours.js";

const LONGEST_SIDE = 1024;
const LEAST_KEYPOINT_SCORE = 0.5;

/** `rows` have a class's index, its label and a figure. */
function key(heading, rows, hasColours) {
  const lines = rows.map(([index, label, figure]) => {
    const swatch = hasColours && coloured(h("span", { class: "swatch" }), index);
    return h("tr", {}, h("th", { scope: "row" }, swatch, label), h("td", {}, figure));
  });
  const head = h("tr", {}, ["Label", heading].map((name) => h("th", { scope: "col" }, name)));
  return h("table", { class: "classes" }, h("thead", {}, head), h("tbody", {}, lines));
}

function boxOf({ label, index, score, polygon, box: [x0, y0, x1, y1] }, { width, height }) {
  const box = h("div", { class: polygon ? "box hull" : "box" }, h("span", {}, `${label} ${Math.round(100 * score)}%`));
  const [across, down] = [width, height].map((side) => (pixels) => `${(100 * pixels) / side}%`);
  Object.assign(box.style, { left: across(x0), top: down(y0), width: across(x1 - x0), height: down(y1 - y0) });
  return coloured(box, index);
}

function maskCanvas({ width, height }, kind) {
  const zoom = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  const [columns, rows] = [width, height].map((side) => Math.ceil(side * zoom));
  return h("canvas", { class: kind, width: columns, height: rows, role: "img", "aria-label": "Mask" });
}

function masksOf(result) {
  const masked = result.objects.filter(({ mask }) => mask).reverse();
  if (!masked.length) return false;
  const canvas = maskCanvas(result, "masks");
  const context = canvas.getContext("2d");
  context.scale(canvas.width / result.width, canvas.height / result.height);
  for (const { index, mask } of masked) {
    context.beginPath();
    for (const [start, end] of runsOfOnes(mask.counts)) {
      for (let x = Math.floor(start / result.height); x * result.height < end; x++) {
        const top = Math.max(start - x * result.height, 0);
        context.rect(x, top, 1, Math.min(end - x * result.height, result.height) - top);
      }
    }
    context.fillStyle = `rgb(${colourOf(index)})`;
    context.fill();
  }
  return canvas;
}

function shapesOf({ objects, width, height }) {
  const radius = Math.max(width, height) / 120;
  const shapes = objects.map(({ index, polygon, keypoints = [] }) => {
    const seen = keypoints.filter(([, , score]) => score >= LEAST_KEYPOINT_SCORE);
    const dots = seen.map(([x, y]) => svg("circle", { cx: x, cy: y, r: radius }));
    return coloured(svg("g", {}, polygon && svg("polygon", { points: polygon.join(" ") }), dots), index);
  });
  return svg("svg", { class: "shapes", viewBox: `0 0 ${width} ${height}` }, shapes.reverse());
}

export async function objectsView(run) {
  const [result] = run.results;
  const boxes = run.image && [masksOf(result), shapesOf(result), result.objects.map((object) => boxOf(object, result)).reverse()];
  const rows = result.objects.map(({ index, label, score }) => [index, label, format.percent(score)]);
  const words = rows.length ? key("Score", rows, Boolean(boxes)) : "Nothing scored above the threshold.";
  return beside(withTools(run, overlaid(run.image ?? (await drawnByServer(run)), result, boxes)), words);
}

async function colouredMask({ mask, width, height }) {
  const indices = await createImageBitmap(new Blob([decodeBase64(mask)]), { colorSpaceConversion: "none" });
  const canvas = maskCanvas({ width, height }, "mask");
  const { width: columns, height: rows } = canvas;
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
  return beside(withTools(run, overlaid(mask ? run.image : await drawnByServer(run), result, mask)), key("Area", rows, Boolean(mask)));
}
