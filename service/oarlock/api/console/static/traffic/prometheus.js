// Reads Prometheus' text format.

const SAMPLE = /^oarlock_(\w+)\{(.*)\} (\S+)$/s;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/gs;

const unescaped = (text) => text.replace(/\\(.)/gs, (_, letter) => (letter === "n" ? "\n" : letter));

/** Oarlock's labelled samples of these names, which are given without their prefix. `id` names a series. */
export function* samples(text, names) {
  for (const line of text.split("\n")) {
    const [, name, labelText, value] = SAMPLE.exec(line) ?? [];
    if (!names.has(name)) continue;
    const labels = Object.fromEntries([...labelText.matchAll(LABEL)].map(([, key, raw]) => [key, unescaped(raw)]));
    yield { id: `${name}{${labelText}}`, name, labels, value: Number(value) };
  }
}

/** As `histogram_quantile` estimates it. `buckets` maps an upper bound to a cumulative count. */
export function quantile(share, buckets) {
  const rank = share * (buckets.get(Infinity) ?? 0);
  if (!rank) return null;
  let [lower, below] = [0, 0];
  for (const [upper, count] of [...buckets].sort(([a], [b]) => a - b)) {
    if (count >= rank) return upper === Infinity ? lower : lower + ((upper - lower) * (rank - below)) / (count - below);
    [lower, below] = [upper, count];
  }
}
