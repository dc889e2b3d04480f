// How a model's requests are shared among its versions: aliases, the split and the shadow.

import { h } from "../dom.js";
import * as format from "../format.js";
import { versionLink } from "./labels.js";

function agreement({ same, different, failed, skipped, largest_difference: largest }) {
  const compared = same + different + failed;
  if (!compared) return " has had no request to compare yet.";
  const rest = Object.entries({ different, failed, skipped }).filter(([, count]) => count);
  return [
    " agreed on ",
    h("strong", {}, `${format.count(same)} of ${format.count(compared)}`),
    // Rounded down, so that 100% means every one.
    ` requests (${Math.floor((1000 * same) / compared) / 10}%).`,
    rest.length > 0 && ` ${rest.map(([result, count]) => `${format.count(count)} ${result}`).join(", ")}.`,
    largest > 0 && ` The largest difference is ${format.element(largest)}.`,
  ];
}

/** Pairs of a heading and what to show under it, which is false where there is nothing. */
export function routingFacts({ name, aliases, traffic, shadow }) {
  const link = (version) => versionLink(name, version);
  const listed = (object, write) => {
    const parts = Object.entries(object).map((entry, at) => [at > 0 && ", ", write(...entry)]);
    return parts.length > 0 && parts;
  };
  return [
    ["Split", listed(traffic, (version, share) => [h("strong", {}, `${share}%`), " to ", link(version)])],
    ["Aliases", listed(aliases, (alias, version) => [h("code", {}, alias), " is ", link(version)])],
    ["Shadow", shadow && [link(shadow.version), agreement(shadow)]],
  ];
}
