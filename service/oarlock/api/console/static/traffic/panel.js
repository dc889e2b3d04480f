// The four live plots.

import { byId, fill } from "../dom.js";
import { count } from "../format.js";
import { Plot } from "./plot.js";

const plots = [
  { title: "Requests", unit: "per second", series: ["ok", "failed"], least: 2 },
  { title: "Latency", unit: "ms", series: ["mean", "p99"], least: 1 },
  { title: "Batch size", unit: "mean rows per run", series: ["rows"], least: 2 },
  { title: "Queue depth", unit: "requests", series: ["waiting"], least: 2 },
].map((options) => new Plot(options));

fill(byId("plots"), plots.map((plot) => plot.element));

export function showTraffic(points, metricsError) {
  const isIdle = points.every((point) => !point.ok && !point.failed);
  // The legend shows only the last second, and one failure would be gone from it before it is read.
  const failures = points.reduce((sum, point) => sum + point.failures, 0);
  const failed = failures ? `; ${count(failures)} failed in the last two minutes` : "";
  const note = isIdle ? "no requests seen yet" : `all versions of this model${failed}`;
  byId("traffic-note").textContent = metricsError ? `Cannot read /metrics. ${metricsError}` : note;
  for (const plot of plots) plot.show(points);
}
