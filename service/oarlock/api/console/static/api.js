// Calls to the server's public API, with the key where there is one.

import * as format from "./format.js";

const ROOT = new URL("..", import.meta.url);
const KEY_ITEM = `oarlock key ${ROOT.pathname}`;

/** Half of what a string can hold in Chromium, where a longer reply reads as an empty one. */
const MOST_REPLY_BYTES = 250e6;

export class ApiError extends Error {
  /** `status` is 0 where no reply came. */
  constructor(message, status = 0, code = "") {
    super(message);
    Object.assign(this, { status, code });
  }
}

function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // Storage is blocked, so the key lasts until the page reloads.
  }
}

let key = withStorage((storage) => storage.getItem(KEY_ITEM));

export const storedKey = () => key;

export const hasKey = () => Boolean(key);

export function setKey(value) {
  key = value;
  withStorage((storage) => (value ? storage.setItem(KEY_ITEM, value) : storage.removeItem(KEY_ITEM)));
}

export function url(path, query = {}) {
  const address = new URL(path, ROOT);
  address.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  return address.href;
}

/** With `ofItems`, the example is for the model's task. */
export const exampleUrl = ({ model, version }, ofItems) =>
  url(`models/${encodeURIComponent(model)}/example`, { version, task: ofItems });

async function bodyOf(response) {
  let size = 0;
  const bounded = new TransformStream({
    transform(piece, stream) {
      if ((size += piece.length) > MOST_REPLY_BYTES) throw new RangeError();
      stream.enqueue(piece);
    },
  });
  try {
    const body = await new Response(response.body?.pipeThrough(bounded)).blob();
    return body.slice(0, body.size, response.headers.get("Content-Type") ?? "");
  } catch {
    if (size <= MOST_REPLY_BYTES) throw new ApiError(`The reply broke off after ${format.bytes(size)}.`);
    const advice = "Send less, or run the copied curl or Python, which have no such limit.";
    throw new ApiError(`The reply is past the ${format.bytes(MOST_REPLY_BYTES)} that the console can read. ${advice}`);
  }
}

/** The `body` of a successful reply as a Blob, with its `headers`, or else an ApiError. */
export async function exchange(address, { headers = {}, ...options } = {}) {
  // A header holds bytes, and the server compares the key's UTF-8.
  const bearer = key && { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` };
  let response;
  try {
    response = await fetch(new URL(address, ROOT), { cache: "no-store", headers: { ...headers, ...bearer }, ...options });
  } catch {
    throw new ApiError("The server did not answer.");
  }
  const body = await bodyOf(response);
  if (response.ok) return { body, headers: response.headers };
  const refusal = await json(body).catch(() => null); // A proxy's errors are not JSON.
  const message = [refusal?.error, refusal?.message].find((text) => typeof text === "string"); // Rerank has `message`.
  throw new ApiError(message ?? `The reply was HTTP ${response.status}.`, response.status, refusal?.code ?? "");
}

export const call = async (address, options) => (await exchange(address, options)).body;

export const json = async (blob) => JSON.parse(await blob.text());
