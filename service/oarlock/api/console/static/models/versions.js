// The entries of /models, grouped into versions.

const BEST_FIRST = ["ready", "idle", "loading", "failed", "draining", "stopped"];
const byState = (a, b) => BEST_FIRST.indexOf(a.state) - BEST_FIRST.indexOf(b.state);

/** With no version, the link follows the one that requests reach. */
export const linkTo = (model, version) => `#${new URLSearchParams({ model, ...(version && { version }) })}`;

/** As the server ranks versions for a request that names none. Among equals, the newest wins. */
function byReach(a, b) {
  const rank = ({ state, version, traffic, shadow }) =>
    ["ready", "idle"].includes(state) ? (shadow?.version === version ? 1 : 2 + (traffic[version] ?? 0)) : 0;
  return rank(b) - rank(a) || (rank(a) ? 0 : byState(a, b));
}

/**
 * One item for each version, by name and then newest first. It has the fields of its best entry, and:
 * `others`, its further entries while it is replaced in place; `isDefault`, whether a request that
 * names no version reaches it; `failures`, the newer versions that have failed; and `link`, its address in the page.
 */
export function versionsOf(entries) {
  const models = new Map();
  for (const entry of entries) {
    if (!models.has(entry.name)) models.set(entry.name, new Map());
    const model = models.get(entry.name);
    model.set(entry.version, [...(model.get(entry.version) ?? []), entry]);
  }
  return [...models].flatMap(([name, model]) => {
    const versions = [...model.values()]
      .map((twins) => twins.sort(byState))
      .map(([best, ...others]) => ({ ...best, others }))
      .sort((a, b) => b.version - a.version);
    const [reached] = [...versions].sort(byReach);
    return versions.map((item) => {
      const isDefault = item === reached;
      const failures = versions.filter((other) => other.state === "failed" && other.version - item.version > 0);
      return { ...item, isDefault, failures, link: linkTo(name, isDefault ? undefined : item.version) };
    });
  });
}

/** The version or alias asked for, or the model's default if none is. With no name, the first model in the best state. */
export function pick(versions, name, version) {
  if (name === null) return versions.filter((item) => item.isDefault).sort(byState)[0];
  const own = versions.filter((item) => item.name === name);
  return own.find((item) => (version ? item.version === (item.aliases[version] ?? version) : item.isDefault));
}
