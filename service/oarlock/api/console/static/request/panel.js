// "Try it": shows the trial of the model in view, and keeps those of the others with their edits.

import { call, exampleUrl } from "../api.js";
import { button, byId, callout, fill, h } from "../dom.js";
import { Trial } from "./trial.js";

const section = byId("trial");
const trials = new Map();
let shown;

/** Stands in for the trial of an idle model, which looking at it must not load. */
function loader(target) {
  const problem = h("div");
  async function load({ target: control }) {
    control.disabled = true;
    // Asking for its example is what loads it.
    await call(exampleUrl(target)).catch((error) => fill(problem, callout("bad", "Cannot load the model", error.message)));
    control.disabled = false;
  }
  const offer = [h("p", {}, "Trying this model needs it in memory."), button("Load it", load, { class: "primary" })];
  return { element: h("div", { class: "card empty" }, offer, problem) };
}

/**
 * A trial outlasts an upgrade or a restart that keeps the model's inputs and task.
 * `version` is the one that the address names, if any, and `isLive` whether the server answers.
 */
export function showTrial(model, version, isLive) {
  const target = { model: model.name, version };
  const key = JSON.stringify([target, model.inputs, model.task, model.takes]);
  section.hidden = !["ready", "idle"].includes(model.state);
  if (section.hidden) return;
  if (model.state === "ready" && !trials.has(key)) trials.set(key, new Trial(model, target));
  const trial = trials.get(key);
  if (shown?.key !== key || shown.trial !== trial) {
    shown?.trial?.clear(); // A result can take hundreds of megabytes.
    shown = { key, trial };
    fill(section, h("h2", {}, "Try it"), (trial ?? loader(target)).element);
    if (model.state === "ready") return trial.editor.fillIn();
  }
  if (model.state === "ready" && isLive) trial.editor.fillIn();
}

// The whole page takes a file, since a near miss would make the browser leave for it.
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    section.classList.toggle("dragging", type === "dragover");
    const files = [...event.dataTransfer.files];
    if (type === "drop" && files.length && section.offsetParent) shown.trial?.editor.useFiles(files);
  });
}
