// The labels of pictures and texts, and documents in order of relevance.

import { h } from "../dom.js";
import * as format from "../format.js";
import { barTable } from "../result/bars.js";

export const cutTag = ({ truncated }) => truncated && h("span", { class: "tag" }, "cut to the model's length");

export function labelsView({ results, texts, count }) {
  const answers = results.map((result, at) => [
    texts && h("p", { class: "quoted" }, texts[at], cutTag(result)),
    barTable(["Label", "Probability"], result.labels.map(({ label, score }) => [label, score, format.percent(score)])),
  ]);
  return [answers, firstOf(results.length, count)];
}

export function rankingView({ results, texts, count }) {
  // Some rerankers give logits, of which only the order means anything.
  const scores = results.map((result) => result.relevance_score);
  const [low, high] = [Math.min(0, ...scores), Math.max(1, ...scores)];
  const rows = results.map((result, at) => [
    [texts[result.index], cutTag(result)],
    (scores[at] - low) / (high - low),
    format.element(scores[at]),
  ]);
  return [barTable(["Document", "Relevance"], rows, "ranking"), firstOf(results.length, count)];
}

/** Says so where a view leaves results out. */
export const firstOf = (shown, count) =>
  shown < count && h("p", { class: "hint" }, `The first ${shown} of ${format.count(count)}. The JSON download has all.`);
