// The requests that the console sends.
//
// Each has `kind`, `target` ({model, version}), `route`, `url`, `type` and `body`. The body goes exactly
// as it was typed, fetched or dropped: nothing here rewrites it.

import { url } from "../api.js";

const JSON_TYPE = "application/json";
const ANY_FILE = "application/octet-stream";
const ARRAY_TYPES = { npy: "application/x-npy", npz: "application/x-npz" };
const PICTURE_ENDINGS = ["png", "jpg", "jpeg", "webp", "tif", "tiff", "bmp", "gif", "avif", "heic", "heif"];

/** Where a model's items go. Without a task they still become tensors. */
export const routeOf = ({ task }) => (task === "rerank" ? "v2/rerank" : (task ?? "predict"));

function request(kind, route, target, body, type, query = target) {
  return { kind, route, target, body, type, url: url(route, query) };
}

/** The query names the model, so that a body that cannot be read still counts as that model's failure. */
function queryFor({ model, version }, text) {
  try {
    const named = JSON.parse(text);
    if (typeof named.model === "string" && named.model !== model) return {};
    if (named.version != null) return { model };
  } catch {
    // The server says what is wrong with it.
  }
  return { model, version };
}

export const typedRequest = (route, target, text) =>
  request("typed", route, target, text, JSON_TYPE, queryFor(target, text));

/** The reply brings back each row's cells as the server read them. */
export const csvRequest = (route, target, body) => request("csv", route, target, body, "text/csv", { ...target, keep: "*" });

/** `source` is where the body was fetched from. */
export const exampleRequest = (route, target, blob, source) => ({
  ...request("example", route, target, blob, JSON_TYPE),
  source,
});

/** It goes as the part of a form, which tells the server that an .npy file is a scan and no tensor. */
export const scanRequest = (target, file, fields) => ({
  ...request("scan", "predict", target, file, undefined, { ...target, fields }),
  fields,
});

/** The endings of the files that a model takes. None are listed where it takes any. */
export function endingsFor({ task, takes }) {
  if (takes === "anything") return [];
  if (task === "ocr") return ["pdf", ...PICTURE_ENDINGS];
  const own = { text: ["txt"], rows: ["csv", "tsv"], scans: ["bin"] }[takes] ?? PICTURE_ENDINGS;
  return [...own, ...Object.keys(ARRAY_TYPES)];
}

/** Undefined for a kind of file that the model does not take. */
export function fileRequest(model, target, file) {
  const ending = file.name.split(".").pop().toLowerCase();
  const send = (kind, type, route = routeOf(model)) => request(kind, route, target, file, type);
  if (model.takes === "anything") return send("file", ANY_FILE);
  const endings = endingsFor(model);
  const isPicture = PICTURE_ENDINGS.includes(ending) || file.type.startsWith("image/");
  if (isPicture && endings.includes("png")) return send("image", file.type || `image/${ending}`);
  if (!endings.includes(ending)) return undefined;
  if (model.takes === "scans" && ending !== "npz") return scanRequest(target, file);
  if (ending in ARRAY_TYPES) return send(ending, ARRAY_TYPES[ending], "predict");
  if (ending === "pdf") return send("pdf", "application/pdf");
  return ending === "txt" ? send("text") : csvRequest(routeOf(model), target, file);
}

export function fetchOptions({ kind, type, accept, body }) {
  const headers = { ...(type && { "Content-Type": type }), ...(accept && { Accept: accept }) };
  if (kind !== "scan") return { method: "POST", headers, body };
  const form = new FormData();
  form.append("scan", body);
  return { method: "POST", headers, body: form };
}
