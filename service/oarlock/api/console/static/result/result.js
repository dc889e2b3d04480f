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

/**
 * `run` has the reply (`outputs`, `text`, `body`, `isCut`), what was sent (`inputs`, `image`), the `model`
 * and the user's `picks`. `answer`, if there is one, is shown first.
 */
export function resultOf(run, answer) {
  const { picks } = run;
  const hasSparseInput = run.model.inputs.some((input) => input.sparse);
  const outputs = [(hasSparseInput || run.scan) && fromAbove(run.outputs), ...run.outputs].filter(Boolean);
  const views = { ...VIEWS, answer: [answer?.name, () => answer.content] };
  const switcher = h("div", { class: "switch", role: "group", "aria-label": "View" });
  const stage = h("div", { class: "stage" });

  /** There is no tensor in a task's reply. */
  function showOutput(tensor, first) {
    const key = `View of ${run.request.route} ${Boolean(answer)} ${tensor?.name} ${tensor?.shape}`;
    const offered = [answer && "answer", ...(tensor ? viewsFor(tensor) : ["json"])].filter(Boolean);
    const choices = offered.map((view) => button(views[view][0], () => pickView(view), { value: view }));
    function pickView(view) {
      picks.set(key, view);
      showView(view);
    }
    function showView(view) {
      for (const choice of choices) choice.setAttribute("aria-pressed", choice.value === view);
      fill(stage, views[view][1](tensor, run));
    }
    fill(switcher, choices);
    showView(picks.get(key) ?? first ?? (tensor ? bestView(tensor, hasSparseInput) : "json"));
  }

  const picked = outputs.find(({ name }) => name === picks.get("Output"));
  const opened = picked ?? outputs.find((tensor) => bestView(tensor, hasSparseInput) !== "json") ?? outputs[0];
  showOutput(opened, answer && "answer");
  function pickOutput(index) {
    picks.set("Output", outputs[index].name);
    showOutput(outputs[index]);
  }
  const names = outputs.map(({ name, shape }) => `${name} ${format.shape(shape)}`);
  const which = names.length > 1 ? menu("Output", names, outputs.indexOf(opened), pickOutput) : h("code", {}, names);
  return [h("div", { class: "controls spread" }, switcher, which), stage];
}
