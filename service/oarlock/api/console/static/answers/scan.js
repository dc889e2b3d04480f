// A LiDAR scan's points from above, coloured by height.

import { readNpy } from "../data/npy.js";
import { callout, h } from "../dom.js";
import * as format from "../format.js";

const SIDE = 520;
const MARGIN = 8;
const STRAYS = 0.002; // This share of the points at either end of an axis does not stretch the view.

async function pointsOf({ scan, fields, model }) {
  const buffer = await scan.arrayBuffer();
  if ((await scan.slice(1, 6).text()) === "NUMPY") {
    const { values, shape } = readNpy(buffer);
    return { values, width: shape[1] };
  }
  return { values: new Float32Array(buffer), width: Number(fields ?? model.scan_fields) };
}

function extent(values) {
  const sorted = values.toSorted();
  const skipped = Math.floor(sorted.length * STRAYS);
  return [sorted[skipped] ?? 0, sorted.at(-1 - skipped) ?? 0];
}

export async function scanView(run) {
  const { values, width } = await pointsOf(run).catch(() => ({}));
  if (!values) return callout("", "The model has answered, but this scan cannot be drawn", "Save it as plain float32 rows.");
  const starts = Array.from({ length: values.length / width }, (_, point) => point * width);
  const finite = starts.filter((at) => [0, 1, 2].every((axis) => Number.isFinite(Number(values[at + axis]))));
  const [xs, ys, zs] = [0, 1, 2].map((axis) => Float32Array.from(finite, (at) => Number(values[at + axis])));
  const [[left, right], [bottom, top], [low, high]] = [xs, ys, zs].map(extent);

  const zoom = SIDE / (Math.max(right - left, top - bottom) || 1);
  const [columns, rows] = [right - left, top - bottom].map((span) => Math.ceil(span * zoom) + 2 * MARGIN);
  const canvas = h("canvas", { width: columns, height: rows, role: "img", "aria-label": "The scan from above" });
  const context = canvas.getContext("2d");
  const dot = xs.length < 2000 ? 4 : 1.5;
  const shades = Array.from({ length: 16 }, (_, level) => `hsl(${210 - level * 11} 90% 62%)`);
  xs.forEach((x, at) => {
    context.fillStyle = shades[Math.min(15, Math.max(0, Math.round((15 * (zs[at] - low)) / (high - low || 1))))];
    context.fillRect(MARGIN + (x - left) * zoom - dot / 2, MARGIN + (top - ys[at]) * zoom - dot / 2, dot, dot);
  });
  const span = (from, to) => `${format.rough(from)} to ${format.rough(to)}`;
  const axes = `x runs right, ${span(left, right)}; y runs up, ${span(bottom, top)}`;
  const caption = `${axes}; z from blue to yellow, ${span(low, high)}.`;
  const total = h("strong", {}, `${format.count(xs.length)} points. `);
  return h("figure", { class: "scan" }, canvas, h("figcaption", {}, total, caption));
}
