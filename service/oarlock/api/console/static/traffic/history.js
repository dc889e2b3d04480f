// Each model's recent traffic, from the differences between readings of /metrics.

import { quantile, samples } from "./prometheus.js";

export const WINDOW_SECONDS = 120;
/** Readings further apart than this make a gap, not an average over the time between. */
export const GAP_SECONDS = 8;

const TOTALS = ["request_seconds_sum", "request_seconds_count", "batch_size_sum", "batch_size_count"];
const NAMES = new Set([...TOTALS, "request_seconds_bucket", "requests_total", "queue_depth"]);

/** Stands for all models, and for the requests that reached none. */
export const SERVER = Symbol("server");

export const now = () => Date.now() / 1000;

/** By model, with its versions added up: what each counter has gained, and the queue's depth. */
function changes(reading, before) {
  const server = { buckets: new Map(), ok: 0, failed: 0, unauthorized: 0, unrouted: 0 };
  const models = new Map([[SERVER, server]]);
  for (const { id, name, labels, value } of reading) {
    if (!models.has(labels.model)) models.set(labels.model, { buckets: new Map() });
    const sums = models.get(labels.model);
    const change = name === "queue_depth" ? value : value - (before.get(id) ?? 0);
    if (change < 0) return new Map(); // The counters have started again.
    if (name === "request_seconds_bucket") {
      const bound = Number(labels.le.replace("Inf", "Infinity"));
      sums.buckets.set(bound, (sums.buckets.get(bound) ?? 0) + change);
    } else {
      const key = name !== "requests_total" ? name : labels.outcome === "ok" ? "ok" : "failed";
      sums[key] = (sums[key] ?? 0) + change;
      if (name !== "requests_total") continue;
      server[key] += change;
      if (!labels.model) server[labels.outcome === "unauthorized" ? "unauthorized" : "unrouted"] += change;
    }
  }
  return models;
}

function point(sums, time, seconds) {
  const mean = (name) => (sums[`${name}_count`] ? sums[`${name}_sum`] / sums[`${name}_count`] : null);
  const milliseconds = (value) => (value === null ? null : value * 1000);
  return {
    time,
    ok: (sums.ok ?? 0) / seconds,
    failed: (sums.failed ?? 0) / seconds,
    failures: sums.failed ?? 0,
    ...("unrouted" in sums && { "no model": sums.unrouted / seconds, "no key": sums.unauthorized / seconds }),
    mean: milliseconds(mean("request_seconds")),
    p99: milliseconds(quantile(0.99, sums.buckets)),
    rows: mean("batch_size"),
    waiting: sums.queue_depth ?? 0,
  };
}

export class History {
  #points = new Map();
  // By process: behind a load balancer, one replica's counters must not be taken from another's.
  #lastReadings = new Map();
  #missed = new Map();
  #lastTime = -Infinity;

  add(metricsText, time = now()) {
    const reading = [...samples(metricsText, NAMES)];
    const process = /^process_start_time_seconds (.*)$/m.exec(metricsText)?.[1];
    const last = this.#lastReadings.get(process);
    const wasAway = time - this.#lastTime > GAP_SECONDS;
    for (const [model, sums] of last && time > last.time ? changes(reading, last.values) : []) {
      const requests = (sums.ok ?? 0) + (sums.failed ?? 0);
      if (wasAway && requests) this.#missed.set(model, { time, requests, failures: sums.failed ?? 0 });
      if (time - last.time > GAP_SECONDS) continue;
      const kept = this.of(model).filter((old) => time - old.time <= WINDOW_SECONDS);
      this.#points.set(model, [...kept, point(sums, time, time - last.time)]);
    }
    for (const [other, { time: read }] of this.#lastReadings) {
      if (time - read > GAP_SECONDS) this.#lastReadings.delete(other);
    }
    this.#lastReadings.set(process, { time, values: new Map(reading.map(({ id, value }) => [id, value])) });
    this.#lastTime = time;
  }

  /** The `requests` and `failures` of a recent time in which the page read nothing, as in a hidden tab. */
  missed(model) {
    const found = this.#missed.get(model);
    return found && now() - found.time <= WINDOW_SECONDS ? found : undefined;
  }

  of(model) {
    return this.#points.get(model) ?? [];
  }
}
