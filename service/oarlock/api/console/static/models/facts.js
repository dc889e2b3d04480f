// What /models says of one version.

import { byId, callout, fill, h, whenChanged } from "../dom.js";
import * as format from "../format.js";
import { backendName, stateBadge } from "./labels.js";

const STATES = {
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

function notices({ state, error, others }) {
  const tone = (text) => (text ? "bad" : "");
  return [
    state in STATES && callout(tone(error), STATES[state][0], error ?? STATES[state][1]),
    others.map((other) => {
      const title = (state === "ready" && OTHER_STATES[other.state]) || `Another copy is ${other.state}`;
      return callout(tone(other.error), title, other.error);
    }),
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

function serving({ batching, workers, notes }) {
  const fact = (name, ...value) => [h("dt", {}, name), h("dd", {}, value)];
  const verdict = batching.enabled ? `On, up to ${batching.max_size} rows. ` : "Off. ";
  return h(
    "dl",
    {},
    fact("Batching", h("strong", {}, verdict), batching.reason),
    workers.length > 0 &&
      fact("Workers", workers.map(({ pid, state }) => (pid ? `${state} (pid ${pid})` : state)).join(", ")),
    notes.length > 0 && fact("Notes", notes.map((note) => h("p", {}, note))),
  );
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
    item.outputs.length > 0 && h("div", { class: "card facts" }, signature(item), serving(item)),
  );
});
