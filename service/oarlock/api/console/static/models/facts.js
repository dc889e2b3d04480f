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
const OWN_RUNTIMES = { onnx: "onnxruntime", paddle: "paddle" };
const ABOUT_THE_RUNTIME = /\bruntime: |^Measured on |could not be measured/;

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

function signature({ inputs, outputs }) {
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
  return h("table", { "aria-label": "Signature" }, h("tbody", {}, rows("Input", inputs), rows("Output", outputs)));
}

function taskFact({ task, takes, steps }) {
  if (!takes) return false;
  const route = [h("code", {}, `POST /${routeOf({ task })}`), ` takes ${takes}.`];
  return [h("p", {}, task && h("strong", {}, `${task}. `), route), h("p", { class: "muted" }, steps.join(" → "))];
}

function runtimeFact({ runtime, backend, notes }) {
  const reasons = notes.filter((note) => ABOUT_THE_RUNTIME.test(note));
  const isOwn = runtime === OWN_RUNTIMES[backend];
  const usual = isOwn ? "It is the file's own, and no other has been chosen." : "model.yaml asks for it.";
  return runtime && [h("strong", {}, `${RUNTIMES[runtime] ?? runtime}. `), reasons.join(" ") || usual];
}

function servingFacts(item) {
  const { batching, workers } = item;
  const verdict = batching.enabled ? `On, up to ${batching.max_size} rows. ` : "Off. ";
  const notes = item.notes.filter((note) => !(item.runtime && ABOUT_THE_RUNTIME.test(note)) && note !== item.routing_error);
  return [
    ["Runtime", runtimeFact(item)],
    ["Batching", item.outputs.length > 0 && [h("strong", {}, verdict), batching.reason]],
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
    definitions([["Task", taskFact(item)]], { class: "wide" }),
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
