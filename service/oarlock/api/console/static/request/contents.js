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

/** Browsers pass over a WebP file's rotation, which the server follows. */
async function isWebpWithExif(file) {
  const start = new Uint8Array(await file.slice(0, 21).arrayBuffer());
  return String.fromCharCode(...start.slice(8, 16)) === "WEBPVP8X" && Boolean(start[20] & 8);
}

async function inspect({ kind, body, fields, holdsItems }) {
  const blob = new Blob([body]);
  if (holdsItems) return ofItems(await json(blob));
  if (kind === "image") return (await isWebpWithExif(body)) ? {} : { image: await loadImage(body, body.name) };
  if (kind === "scan") return { scan: body, fields };
  if (kind === "csv") return { isTable: true };
  if (["npz", "pdf", "file"].includes(kind)) return {};
  return { inputs: (await read(kind === "npy" ? "npy" : "inputs", blob)).tensors };
}

/** It has `inputs`, and one of `image`, `texts`, `isTable` and `scan` where the request holds such items. */
export function contentsOf(request) {
  // If the body is at fault, the server says how.
  if (!known.has(request)) known.set(request, inspect(request).catch(() => ({})));
  return known.get(request).then((found) => ({ inputs: [], ...found }));
}
