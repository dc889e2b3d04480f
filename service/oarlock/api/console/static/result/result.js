// A reply, in the view that suits it or that the user picks.

import { button, fill, h } from "../dom.js";
import * as format from "../format.js";
import { bestView, viewsFor } from "./choice.js";
import { classesView } from "./classes.js";
import { menu } from "./controls.js";
import { heatView } from "./heat_map.js";
import { jsonView } from "./json.js";
import { pictureView } from "./picture.js";
import { fromAbove } from "./sparse_pair.js";

const VIEWS = {
  classes: ["Top classes", classesView],
  picture: ["Picture", pictureView],
  heat: ["Heat map", heatView],
  json: ["JSON", jsonView],
};

/** `run` has the reply (`outputs`, `text`, `body`, `isCut`) and what was sent (`inputs`, `image`). */
export function resultOf(run, hasSparseInput) {
  const outputs = [hasSparseInput && fromAbove(run.outputs), ...run.outputs].filter(Boolean);
  if (!outputs.length) return jsonView(null, run);
  const switcher = h("div", { class: "switch", role: "group", "aria-label": "View" });
  const stage = h("div", { class: "stage" });

  function showOutput(index) {
    const tensor = outputs[index];
    const choices = viewsFor(tensor).map((view) => button(VIEWS[view][0], () => showView(view), { value: view }));
    function showView(view) {
      for (const choice of choices) choice.setAttribute("aria-pressed", choice.value === view);
      fill(stage, VIEWS[view][1](tensor, run));
    }
    fill(switcher, choices);
    showView(bestView(tensor, hasSparseInput));
  }

  const first = Math.max(0, outputs.findIndex((tensor) => bestView(tensor, hasSparseInput) !== "json"));
  showOutput(first);
  const names = outputs.map(({ name, shape }) => `${name} ${format.shape(shape)}`);
  const which = names.length > 1 ? menu("Output", names, first, showOutput) : h("code", {}, names[0]);
  return [h("div", { class: "controls spread" }, switcher, which), stage];
}
