// The list of every version of every model.

import { byId, fill, h, whenChanged } from "../dom.js";
import { backendName, stateBadge } from "./labels.js";

const FILTER_FROM = 12;

const list = byId("model-list");
const filter = byId("filter");
let revealed;

function row(item, currentLink) {
  const facts = [`v${item.version}`, backendName(item.backend), item.device].filter(Boolean).join(" · ");
  const link = h(
    "a",
    { href: item.link, "aria-current": item.link === currentLink && "page" },
    h("span", { class: "name" }, item.name),
    h("span", { class: "muted" }, facts),
    h("span", { class: "states" }, [item, ...item.others].map(({ state }) => stateBadge(state))),
  );
  return h("li", { "data-name": item.name.toLowerCase() }, link);
}

function applyFilter() {
  for (const item of list.children) item.hidden = !item.dataset.name.includes(filter.value.trim().toLowerCase());
}

/** Scrolls the list alone, where scrollIntoView would move the page too. */
function reveal(link) {
  if (!link) return;
  const [inner, outer] = [link.getBoundingClientRect(), list.getBoundingClientRect()];
  list.scrollTop += Math.min(0, inner.top - outer.top) + Math.max(0, inner.bottom - outer.bottom);
}

filter.addEventListener("input", applyFilter);

export const showList = whenChanged((versions, currentLink) => {
  const focused = list.contains(document.activeElement) && document.activeElement.href;
  fill(list, versions.map((item) => row(item, currentLink)));
  [...list.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
  if (currentLink !== revealed) reveal(list.querySelector("[aria-current]"));
  revealed = currentLink;

  const models = versions.filter((item) => item.isDefault);
  const ready = models.filter((item) => item.state === "ready");
  byId("ready-count").textContent = models.length ? `${ready.length} of ${models.length} ready` : "";
  filter.hidden = versions.length < FILTER_FROM && !filter.value;
  applyFilter();
});
