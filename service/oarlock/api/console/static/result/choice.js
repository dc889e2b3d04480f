// Which views suit an output, and which to show first.

import { isFloat, sizeOf } from "../data/elements.js";
import { Planes } from "./planes.js";

const MOST_ROWS_OF_SCORES = 8;
const FEW_NUMBERS = 64;

/** The length of a row of scores: of [K], [N, K] or [N, K, 1, 1]. Any other shape gives 0. */
export function classCount({ shape }) {
  const classes = shape.length === 1 ? shape[0] : shape[1];
  return classes > 1 && sizeOf(shape.slice(2)) === 1 ? classes : 0;
}

export function areProbabilities(row) {
  const total = row.reduce((sum, value) => sum + Number(value), 0);
  return Math.abs(total - 1) < 0.01 && row.every((value) => value >= 0);
}

/** An output of names or ids with the shape of these scores, as `top_k` makes. */
export function labelsFor(scores, outputs) {
  const alike = outputs.filter((other) => other.values && String(other.shape) === String(scores.shape));
  const ids = alike.find((other) => /^u?int(32|64)$/.test(other.dtype));
  return isFloat(scores) ? (alike.find((other) => other.dtype === "string") ?? ids) : undefined;
}

export function viewsFor(tensor) {
  if (!tensor.values?.length || tensor.dtype === "string" || !tensor.shape.length) return ["json"];
  const isPicture = [false, true].some((channelsLast) => new Planes(tensor, channelsLast).isPicture);
  return [classCount(tensor) && "classes", isPicture && "picture", "heat", "json"].filter(Boolean);
}

function looksLikeScores(tensor) {
  const classes = classCount(tensor);
  if (!classes || !isFloat(tensor)) return false;
  const row = tensor.values.subarray(0, classes);
  if (areProbabilities(row)) return true;
  const hasUnitLength = Math.abs(row.reduce((sum, value) => sum + value * value, 0) - 1) < 0.01;
  const isEmbedding = hasUnitLength || /embed|feat|hidden|pool/i.test(tensor.name);
  return !isEmbedding && tensor.values.length / classes <= MOST_ROWS_OF_SCORES;
}

export function bestView(tensor, hasSparseInput) {
  if (viewsFor(tensor).length === 1) return "json";
  if (tensor.sparse) return "heat";
  if (looksLikeScores(tensor)) return "classes";
  if (tensor.values.length === 1 || (!isFloat(tensor) && tensor.values.length <= FEW_NUMBERS)) return "json";
  const planes = new Planes(tensor);
  return planes.isPicture && planes.hasChannels && !hasSparseInput ? "picture" : "heat";
}
