// The list of every version of every model.

import { byId, fill, h, whenChanged } from "../dom.js";
import * as format from "../format.js";
import { backendName, stateBadge } from "./labels.js";

const FILTER_FROM = 12;

const list = byId("model-list");
const filter = byId("filter");
let rows = new Map();
let revealed;

/** All that a row shows, so that it is rebuilt only when that changes. */
const summaryOf = ({ name, link, version, task, backend, device, state, others }) => ({
  name,
  link,
  facts: [`v${version}`, task, backendName(backend), device].filter(Boolean).join(" · "),
  states: [state, ...others.map((other) => other.state)],
});

function row({ name, link, facts, states }) {
  const parts = [
    h("span", { class: "name" }, name),
    h("span", { class: "muted" }, facts),
    h("span", { class: "states" }, states.map(stateBadge)),
  ];
  return h("li", {}, h("a", { href: link }, parts));
}

function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  let matches = 0;
  for (const { name, facts, states, element } of rows.values()) {
    const shown = [name, facts, ...states].join(" ").toLowerCase();
    element.hidden = !words.every((word) => shown.includes(word));
    matches += !element.hidden;
  }
  byId("no-match").hidden = matches > 0 || !filter.value;
}

/** Scrolls the list alone, where scrollIntoView would move the page too. */
function reveal(link) {
  const [inner, outer] = [link.getBoundingClientRect(), list.getBoundingClientRect()];
  list.scrollTop += Math.min(0, inner.top - outer.top) + Math.max(0, inner.bottom - outer.bottom);
}

filter.addEventListener("input", applyFilter);

const showRows = whenChanged((summaries) => {
  const focused = list.contains(document.activeElement) && document.activeElement.href;
  const keyed = summaries.map((summary) => [JSON.stringify(summary), summary]);
  rows = new Map(keyed.map(([key, summary]) => [key, rows.get(key) ?? { ...summary, element: row(summary) }]));
  fill(list, [...rows.values()].map(({ element }) => element));
  if (focused) [...list.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
  filter.hidden = summaries.length < FILTER_FROM && !filter.value;
  applyFilter();
});

function tally(models) {
  const [ready, idle] = ["ready", "idle"].map((state) => models.filter((item) => item.state === state).length);
  return `${format.count(ready)} of ${format.count(models.length)} ready${idle ? `, ${format.count(idle)} idle` : ""}`;
}

export function showList(versions, currentLink) {
  showRows(versions.map(summaryOf));
  for (const { link, element } of rows.values()) {
    element.firstChild.ariaCurrent = link === currentLink ? "page" : null;
    if (link === currentLink && link !== revealed) reveal(element);
  }
  revealed = currentLink;
  byId("ready-count").textContent = versions.length ? tally(versions.filter((item) => item.isDefault)) : "";
}
