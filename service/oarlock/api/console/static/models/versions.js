// The entries of /models, grouped into versions.

const BEST_FIRST = ["ready", "loading", "failed", "draining", "stopped"];
const byState = (a, b) => BEST_FIRST.indexOf(a.state) - BEST_FIRST.indexOf(b.state);

/**
 * One item for each version, by name and then newest first. It has the fields of its best entry, and:
 * `others`, its further entries while it is replaced in place; `isDefault`, whether a request that
 * names no version reaches it; and `link`, its address in the page.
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
    const [reached] = [...versions].sort(byState);
    return versions.map((item) => {
      const isDefault = item === reached;
      const link = `#${new URLSearchParams({ model: name, ...(isDefault ? {} : { version: item.version }) })}`;
      return { ...item, isDefault, link };
    });
  });
}

/** The version asked for, or else the model's default. With no name, the first model in the best state. */
export function pick(versions, name, version) {
  if (name === null) return versions.filter((item) => item.isDefault).sort(byState)[0];
  const own = versions.filter((item) => item.name === name);
  return own.find((item) => item.version === version) ?? own.find((item) => item.isDefault);
}
