// Picks the view that shows a reply as an answer to the items that were sent.

import { entitiesView } from "./entities.js";
import { labelsView, rankingView, wordsView } from "./labels.js";
import { maskView, objectsView } from "./objects.js";
import { pagesView } from "./pages.js";
import { scanView } from "./scan.js";
import { tableView } from "./table.js";
import { similarityView, vectorView } from "./vectors.js";

const BY_ROUTE = {
  classify: ["Labels", labelsView],
  detect: ["Boxes", objectsView],
  segment: ["Mask", maskView],
  ocr: ["Text", pagesView],
  embed: ["Vector", vectorView],
  entities: ["Entities", entitiesView],
  "v2/rerank": ["Ranking", rankingView],
};

function choose({ request, scan, isTable, results }) {
  if (scan) return ["From above", scanView];
  if (isTable) return ["Table", tableView];
  if (results?.[0]?.words) return ["Heaviest words", wordsView];
  if (request.route === "embed" && results.length > 1) return ["Similarity", similarityView];
  return BY_ROUTE[request.route];
}

/** Its `name` and `content`, or undefined for a request that only the tensors' views suit. */
export async function answerOf(run) {
  const [name, view] = choose(run) ?? [];
  return view && { name, content: await view(run) };
}
