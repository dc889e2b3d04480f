// What /models says of one version.

import { byId, callout, fill, h, whenChanged } from "../dom.js";
import * as format from "../format.js";
import { routeOf } from "../request/bodies.js";
import { backendName, stateBadge } from "./labels.js";
import { routingFacts } from "./routing.js";

const STATES = {
  idle: ["This version is idle", "It is not in memory. Its next request loads it, and waits for that."],
  loading: ["This version is loading", "It takes requests once it has warmed up and passed its checks."],
  draining: ["This version is draining", "It is finishing the requests in hand, and takes no more."],
  stopped: ["This version is stopped", "It is not loaded, and takes no requests."],
  failed: ["This version has failed"],
};
const OTHER_STATES = {
  loading: "A replacement for this version is loading",
  failed: "A replacement for this version failed to load",
  draining: "The copy that this one replaces is draining",
};
const RUNTIMES = { onnxruntime: "ONNX Runtime", paddle: "Paddle Inference", openvino: "OpenVINO" };
const CHOICES = {
  own: "It is the file's own, and no other has been chosen.",
  asked: "model.yaml asks for it.",
  measured: "Tuning has chosen it; the notes have the figures.",
};

function notices({ state, error, others, failures, routing_error: routingError }) {
  const tone = (text) => (text ? "bad" : "");
  return [
    state in STATES && callout(tone(error), STATES[state][0], error ?? STATES[state][1]),
    others.map((other) => {
      const title = (state === "ready" && OTHER_STATES[other.state]) || `Another copy is ${other.state}`;
      return callout(tone(other.error), title, other.error);
    }),
    failures.map((newer) => callout("bad", `Version ${newer.version} failed to load`, newer.error)),
    routingError && callout("bad", "Some of this model's settings are not in force", routingError),
  ];
}

function signature({ inputs, optional_inputs: optional, outputs }) {
  const rows = (role, tensors) =>
    tensors.map(({ name, dtype, shape, sparse }) =>
      h(
        "tr",
        {},
        h("th", { scope: "row" }, role),
        h("td", {}, h("code", {}, name), sparse && h("span", { class: "tag" }, "sparse")),
        h("td", {}, h("code", { class: "muted" }, h("span", {}, dtype), " ", h("span", {}, format.shape(shape)))),
      ),
    );
  return h("table", { "aria-label": "Signature" }, h("tbody", {}, rows("Input", inputs), rows("Optional", optional), rows("Output", outputs)));
}

/** Whether it has been loaded, now or before. */
const isKnown = ({ outputs, task }) => outputs.length > 0 || task !== null;

function taskFact({ task, takes, steps }) {
  const items = task === "ocr" ? "pictures, PDF and TIFF" : takes;
  const inputs = task ? items : [items, "tensors"].filter(Boolean).join(" or ");
  const route = [h("code", {}, `POST /${routeOf({ task })}`), ` takes ${inputs}.`];
  return [h("p", {}, task && h("strong", {}, `${task}. `), route), h("p", { class: "muted" }, steps.join(" → "))];
}

const runtimeFact = ({ runtime, runtime_choice: choice }) =>
  runtime && [h("strong", {}, `${RUNTIMES[runtime] ?? runtime}. `), CHOICES[choice]];

function servingFacts(item) {
  const { batching, workers } = item;
  const verdict = batching.enabled ? `On, up to ${batching.max_size} rows. ` : "Off. ";
  const notes = item.notes.filter((note) => note !== item.routing_error);
  return [
    ["Runtime", runtimeFact(item)],
    ["Batching", isKnown(item) && [item.backend !== "pipeline" && h("strong", {}, verdict), batching.reason]],
    ["Licence", item.license],
    ["Workers", workers.map(({ pid, state }) => (pid ? `${state} (pid ${pid})` : state)).join(", ")],
    ...routingFacts(item),
    ["Notes", notes.length > 0 && notes.map((note) => h("p", { class: "note" }, note))],
  ];
}

function definitions(facts, attributes = {}) {
  const known = facts.filter(([, value]) => value);
  return known.length > 0 && h("dl", attributes, known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

function card(item) {
  const parts = [
    definitions([[item.task ? "Task" : "Route", isKnown(item) && taskFact(item)]], { class: "wide" }),
    item.outputs.length > 0 && signature(item),
    definitions(servingFacts(item)),
  ];
  return parts.some(Boolean) && h("div", { class: "card facts" }, parts);
}

export const showFacts = whenChanged((item) => {
  const tags = [`version ${item.version}`, backendName(item.backend), item.device].filter(Boolean);
  fill(
    byId("facts"),
    h(
      "div",
      { class: "title" },
      h("h1", {}, item.name),
      tags.map((tag) => h("span", { class: "tag" }, tag)),
      stateBadge(item.state),
    ),
    notices(item),
    card(item),
  );
});
