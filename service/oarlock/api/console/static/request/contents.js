// What a request holds, as far as the browser can tell. It is only for display.

import { json } from "../api.js";
import { read } from "../data/reader.js";
import { decodeBase64 } from "../data/json_tensors.js";
import { loadImage } from "../dom.js";

const known = new WeakMap();

const asBlob = (base64) => new Blob([decodeBase64(base64)]);

async function ofItems({ input, query, documents }) {
  if (documents) return { query, texts: documents };
  if (input.image) return { image: await loadImage(asBlob(input.image), "The example") };
  return input.scan ? { scan: asBlob(input.scan), fields: input.fields } : { texts: input.text };
}

async function inspect({ kind, body, fields, holdsItems }) {
  const blob = new Blob([body]);
  if (holdsItems) return ofItems(await json(blob));
  if (kind === "image") return { image: await loadImage(body, body.name) };
  if (kind === "scan") return { scan: body, fields };
  if (kind === "csv") return { table: await read("csv", blob) };
  if (kind === "text") return { texts: [await body.text()] };
  if (["npz", "pdf", "file"].includes(kind)) return {};
  return { inputs: (await read(kind === "npy" ? "npy" : "inputs", blob)).tensors };
}

/** It has `inputs`, and one of `image`, `texts`, `table` and `scan` where the request holds such items. */
export function contentsOf(request) {
  // If the body is at fault, the server says how.
  if (!known.has(request)) known.set(request, inspect(request).catch(() => ({})));
  return known.get(request).then((found) => ({ inputs: [], ...found }));
}
