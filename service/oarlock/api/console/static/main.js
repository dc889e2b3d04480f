// The page: polls the server, and shows the model that the address names.

import { call, hasKey, json, setKey } from "./api.js";
import { byId, fill, h, whenChanged } from "./dom.js";
import { askForKey } from "./key_prompt.js";
import { showFacts } from "./models/facts.js";
import { versionLink } from "./models/labels.js";
import { showList } from "./models/list.js";
import { pick, versionsOf } from "./models/versions.js";
import { showTrial } from "./request/panel.js";
import { History, SERVER } from "./traffic/history.js";
import { showServerTraffic, showTraffic } from "./traffic/panel.js";

const POLL_MS = 1000;
const SLOWEST_POLL_MS = 4000;
const PATIENCE_MS = 10_000;

const history = new History();
let versions = null;
let metricsError = null;
let isLive = false;

const poll = (path) => call(path, { signal: AbortSignal.timeout(PATIENCE_MS) });

const showConnection = whenChanged((state, label, problem = "") => {
  Object.assign(byId("connection"), { className: `state ${state}`, textContent: label });
  Object.assign(byId("offline"), { hidden: !problem, textContent: problem });
});

const numbersOf = (name) => versions.filter((item) => item.name === name).map((item) => item.version);

function whyNothing(name, version, numbers, hasModels) {
  if (!hasModels && hasKey()) return ["No models for this key", "It has been granted none that the server has."];
  if (!hasModels) return ["No models yet", "Put a Paddle or ONNX model into a folder of its own in the repository."];
  if (!numbers.length && hasKey()) return [`This key has no model named “${name}”`, "Pick one from the list."];
  if (!numbers.length) return [`There is no model named “${name}”`, "It may have been removed. Pick another from the list."];
  const links = numbers.map((number, at) => [at > 0 && ", ", versionLink(name, number)]);
  return [`“${name}” has no version ${version}`, ["It may have been retired. The model now has ", links, "."]];
}

const showNothing = whenChanged((...wanted) => {
  const [title, advice] = whyNothing(...wanted);
  fill(byId("nothing"), h("h1", {}, title), h("p", {}, advice));
});

function render() {
  if (!versions) return;
  const wanted = new URLSearchParams(location.hash.slice(1));
  const [name, version] = [wanted.get("model"), wanted.get("version")];
  const shown = pick(versions, name, version);
  // From here on, another model that turns ready first must not take this one's place.
  if (shown && !wanted.has("model")) location.replace(shown.link);
  byId("console").hidden = false;
  showList(versions, shown?.link);
  byId("model").hidden = !shown;
  byId("nothing").hidden = Boolean(shown);
  document.title = shown ? `${shown.name} · Oarlock` : "Oarlock";
  showServerTraffic(history, SERVER, metricsError);
  if (!shown) return showNothing(name, version, numbersOf(name), versions.length > 0);
  showFacts(shown);
  showTraffic(history, shown.name, metricsError);
  showTrial(shown, version ? shown.version : undefined, isLive);
}

async function readMetrics() {
  try {
    history.add(await (await poll("metrics")).text());
    metricsError = null;
  } catch (error) {
    metricsError = error.message;
  }
}

async function refresh() {
  try {
    versions = versionsOf((await json(await poll("models"))).models);
    await readMetrics();
    isLive = true;
    showConnection("ready", "Live");
  } catch (error) {
    isLive = false;
    if (error.status === 401) {
      versions = null;
      byId("console").hidden = byId("forget-key").hidden = true;
      showConnection("stopped", "Locked");
      await askForKey();
      return refresh();
    }
    const stale = versions ? " The page shows what it last saw." : "";
    showConnection("failed", "Disconnected", `Cannot list the models. ${error.message}${stale} Retrying…`);
  }
  byId("key-prompt").hidden = true;
  byId("forget-key").hidden = !hasKey();
  render();
}

addEventListener("hashchange", render);
byId("skip").addEventListener("click", () => document.querySelector("main").focus());
byId("forget-key").addEventListener("click", () => {
  setKey(null);
  window.history.replaceState(null, "", location.pathname); // The next key may not have this model.
  location.reload();
});

for (;;) {
  const started = performance.now();
  if (!document.hidden || !versions) await refresh().catch(reportError);
  // A thousand models take long to list, and the page must not keep the server or itself busy with that.
  const pause = Math.min(SLOWEST_POLL_MS, Math.max(POLL_MS, 2 * (performance.now() - started)));
  await new Promise((resolve) => setTimeout(resolve, pause));
}
