// One plane of an output as a heat map.

import { h } from "../dom.js";
import * as format from "../format.js";
import { NOT_FINITE, paint } from "./canvas.js";
import { planeView } from "./controls.js";

const LONGEST_SIDE = 256; // Fewer than the pixels on screen, so that the browser drops no lone point.
const TALLEST_PX = 260;
const [ABOVE, BELOW] = [[16, 150, 175], [226, 120, 30]];

/** The value of most cells, if there is one: after a sparse model's dense head, empty space is not zero. */
function background({ height, width }, at) {
  const PROBES = 101;
  const cells = Array.from({ length: PROBES }, (_, probe) => Math.floor(((probe * 0.618034) % 1) * height * width));
  const values = cells.map((cell) => Number(at(Math.floor(cell / width), cell % width))).sort((a, b) => a - b);
  const median = values[PROBES >> 1];
  const isCommon = values.filter((value) => value === median).length > PROBES / 2;
  return isCommon && Number.isFinite(median) ? median : undefined;
}

/** Colour fades to nothing at `origin`, and so suits a light page or a dark one. */
function scale(low, high, origin = Math.min(Math.max(0, low), high)) {
  const reach = Math.max(high - origin, origin - low) || 1;
  const strength = (value) => (Number.isFinite(value) ? Math.abs(value - origin) / reach : Infinity);
  const colour = (value) =>
    Number.isFinite(value) ? [...(value < origin ? BELOW : ABOVE), 255 * strength(value) ** 0.7] : NOT_FINITE;
  return { strength, colour };
}

function draw(name, planes, sample, channel) {
  const { height, width } = planes;
  const at = planes.plane(sample, channel);
  const range = planes.range([at]);
  const [low, high] = range.map(Number);
  const { strength, colour } = scale(low, high, background(planes, at));
  const title = name + planes.index(sample, channel);

  let hasGaps = false;
  const pixels = [Math.min(height, LONGEST_SIDE), Math.min(width, LONGEST_SIDE)];
  const map = paint(planes, pixels, `Heat map of ${title}`, (top, left, bottom, right) => {
    let strongest = Number(at(top, left));
    for (let y = top; y < bottom; y++) {
      for (let x = left; x < right; x++) {
        const value = Number(at(y, x));
        if (strength(value) > strength(strongest)) strongest = value;
      }
    }
    hasGaps ||= !Number.isFinite(strongest);
    return colour(strongest);
  });

  const readout = h("code", {}, title);
  map.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const cell = (offset, side, cells) => Math.min(cells - 1, Math.max(0, Math.floor((offset / side) * cells)));
    const [y, x] = [cell(offsetY, map.clientHeight, height), cell(offsetX, map.clientWidth, width)];
    readout.textContent = `${name}${planes.index(sample, channel, y, x)} = ${format.element(at(y, x))}`;
  });
  map.addEventListener("pointerleave", () => (readout.textContent = title));

  const span = (text) => h("span", {}, text);
  const axis = (side, size) =>
    h("div", { class: `axis ${side}` }, span("0"), size > 1 && [span(side), span(String(size - 1))]);
  const grid = h("div", { class: "heat-grid" }, axis("row", height), map, axis("column", width));
  const ratio = Math.min(8, Math.max(1 / 3, width / height));
  map.style.aspectRatio = ratio;
  grid.style.maxWidth = `${TALLEST_PX * ratio + 40}px`;

  const key = paint({ height: 1, width: 64 }, [1, 64], "Colour scale", (_, x) => colour(low + ((high - low) * x) / 63));
  const legend = h("div", { class: "heat-key" }, format.element(range[0]), key, format.element(range[1]));
  const gaps = hasGaps && h("p", {}, "Magenta is NaN or an infinity.");
  return h("figure", { class: "heat" }, grid, h("figcaption", {}, legend, readout, gaps));
}

export const heatView = (tensor, { picks }) =>
  planeView(tensor, picks, (...place) => draw(tensor.name, ...place), () => true);
