// The labels of pictures and texts, a sparse vector's words, and documents in order of relevance.

import { h } from "../dom.js";
import * as format from "../format.js";
import { barTable } from "../result/bars.js";

export const cutTag = ({ truncated }) => truncated && h("span", { class: "tag" }, "cut to the model's length");

function eachText({ results, texts, count }, viewOf) {
  const answers = results.map((result, at) => [texts && h("p", { class: "quoted" }, texts[at], cutTag(result)), viewOf(result)]);
  return [answers, firstOf(results.length, count)];
}

export const labelsView = (run) =>
  eachText(run, ({ labels }) => barTable(["Label", "Probability"], labels.map(({ label, score }) => [label, score, format.percent(score)])));

export const wordsView = (run) =>
  eachText(run, ({ words, sparse_embedding: { indices, size } }) => [
    barTable(["Word", "Weight"], words.map(({ word, weight }) => [word, weight / words[0].weight, format.element(weight)])),
    h("p", { class: "hint" }, `${format.count(indices.length)} of ${format.count(size)} words have a weight.`),
  ]);

export function rankingView({ results, texts, count }) {
  const rows = results.map(({ index, relevance_score: score, ...rest }) => [[texts[index], cutTag(rest)], score, format.element(score)]);
  return [barTable(["Document", "Relevance"], rows, "ranking"), firstOf(results.length, count)];
}

/** Says so where a view leaves results out. */
export const firstOf = (shown, count) =>
  shown < count && h("p", { class: "hint" }, `The first ${shown} of ${format.count(count)}. The JSON download has all.`);
