// The requests that the console sends.
//
// Each has `kind`, `target` ({model, version}), `url`, `type` and `body`. The body goes exactly as it
// was typed, fetched or dropped: nothing here parses and rewrites it.

import { url } from "../api.js";
import { read } from "../data/reader.js";

const FILE_TYPES = {
  npy: "application/x-npy",
  npz: "application/x-npz",
  png: "image/png",
  jpg: "image/jpeg",
  jpeg: "image/jpeg",
  webp: "image/webp",
};

export const ACCEPTED_FILES = Object.keys(FILE_TYPES).map((ending) => `.${ending}`).join();

const asJson = (kind, target, body) => ({ kind, target, body, url: url("predict"), type: "application/json" });

export const typedRequest = (target, text) => asJson("typed", target, text);

export const exampleRequest = (target, blob) => asJson("example", target, blob);

/** Undefined for a kind of file that the server does not take. */
export function fileRequest(target, file) {
  const ending = file.name.split(".").pop().toLowerCase();
  const type = Object.hasOwn(FILE_TYPES, ending) ? FILE_TYPES[ending] : file.type.startsWith("image/") && file.type;
  if (!type) return undefined;
  const kind = type.startsWith("image/") ? "image" : ending;
  return { kind, target, body: file, url: url("predict", target), type };
}

async function decoded(file) {
  const image = Object.assign(new Image(), { alt: file.name });
  image.src = await new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(file);
  });
  await image.decode();
  return image;
}

/** What a request holds, as `inputs` or an `image`, as far as the browser can tell. It is only for display. */
export async function contentsOf({ kind, body }) {
  try {
    if (kind === "image") return { inputs: [], image: await decoded(body) };
    if (kind === "npz") return { inputs: [] };
    return { inputs: (await read(kind === "npy" ? "npy" : "inputs", new Blob([body]))).tensors };
  } catch {
    return { inputs: [] }; // If the body is at fault, the server says how.
  }
}
