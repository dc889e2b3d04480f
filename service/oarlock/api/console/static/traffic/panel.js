// The live plots of one model, and of the whole server.

import { byId, fill } from "../dom.js";
import { count } from "../format.js";
import { Plot } from "./plot.js";

const plots = [
  { title: "Requests", unit: "per second", series: ["ok", "failed"], least: 2 },
  { title: "Latency", unit: "ms", series: ["mean", "p99"], least: 1 },
  { title: "Batch size", unit: "mean rows per run", series: ["rows"], least: 2 },
  { title: "Queue depth", unit: "requests", series: ["waiting"], least: 2 },
].map((options) => new Plot(options));

const serverPlots = [
  { title: "All requests", unit: "per second", series: ["ok", "failed"], least: 2 },
  { title: "Refused before a model", unit: "per second", series: ["no model", "no key"], least: 2 },
].map((options) => new Plot(options));

fill(byId("plots"), plots.map((plot) => plot.element));
fill(byId("server-plots"), serverPlots.map((plot) => plot.element));

function noteOn(history, model, subject) {
  const [points, missed] = [history.of(model), history.missed(model)];
  if (!missed && points.every((point) => !point.ok && !point.failed)) return "no requests seen in the last two minutes";
  // The legend shows only the last second, and one failure would be gone from it before it is read.
  const failures = points.reduce((sum, point) => sum + point.failures, 0);
  const notes = [
    subject,
    failures && `${count(failures)} failed in the last two minutes`,
    missed && `${count(missed.requests)} came while this page was not watching, of which ${count(missed.failures)} failed`,
  ];
  return notes.filter(Boolean).join("; ");
}

const shower = (id, own, subject) => (history, model, metricsError) => {
  byId(id).textContent = metricsError ? `Cannot read /metrics. ${metricsError}` : noteOn(history, model, subject);
  for (const plot of own) plot.show(history.of(model));
};

export const showTraffic = shower("traffic-note", plots, "all versions of this model");
export const showServerTraffic = shower("server-note", serverPlots, "every model that you may see");
