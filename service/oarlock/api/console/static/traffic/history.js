// Each model's recent traffic, from the differences between readings of /metrics.

import { quantile, samples } from "./prometheus.js";

export const WINDOW_SECONDS = 120;
/** Readings further apart than this make a gap, not an average over the time between. */
export const GAP_SECONDS = 8;

const TOTALS = ["request_seconds_sum", "request_seconds_count", "batch_size_sum", "batch_size_count"];
const NAMES = new Set([...TOTALS, "request_seconds_bucket", "requests_total", "queue_depth"]);

export const now = () => Date.now() / 1000;

/** By model, with its versions added up: what each counter has gained, and the queue's depth. */
function changes(reading, before) {
  const models = new Map();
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

  add(metricsText, time = now()) {
    for (const [process, last] of this.#lastReadings) {
      if (time - last.time > GAP_SECONDS) this.#lastReadings.delete(process);
    }
    const reading = [...samples(metricsText, NAMES)];
    const process = /^process_start_time_seconds (.*)$/m.exec(metricsText)?.[1];
    const last = this.#lastReadings.get(process);
    if (last && time > last.time) {
      for (const [model, sums] of changes(reading, last.values)) {
        const kept = this.of(model).filter((old) => time - old.time <= WINDOW_SECONDS);
        this.#points.set(model, [...kept, point(sums, time, time - last.time)]);
      }
    }
    this.#lastReadings.set(process, { time, values: new Map(reading.map(({ id, value }) => [id, value])) });
  }

  of(model) {
    return this.#points.get(model) ?? [];
  }
}
