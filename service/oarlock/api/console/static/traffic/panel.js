// The four live plots.

import { byId, fill } from "../dom.js";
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
  const note = isIdle ? "no requests seen yet" : "all versions of this model";
  byId("traffic-note").textContent = metricsError ? `Cannot read /metrics. ${metricsError}` : note;
  for (const plot of plots) plot.show(points);
}
