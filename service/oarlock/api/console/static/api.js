// Calls to the server's public API, with the key where there is one.

const ROOT = new URL("..", import.meta.url);
const KEY_ITEM = `oarlock key ${ROOT.pathname}`;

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

export const exampleUrl = ({ model, version }) => url(`models/${encodeURIComponent(model)}/example`, { version });

/** The body of a successful reply as a Blob, or else an ApiError. */
export async function call(address, { headers = {}, ...options } = {}) {
  // A header holds bytes, and the server compares the key's UTF-8.
  const bearer = key && { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` };
  let response, body;
  try {
    response = await fetch(new URL(address, ROOT), { cache: "no-store", headers: { ...headers, ...bearer }, ...options });
    body = await response.blob();
  } catch {
    throw new ApiError("The server did not answer.");
  }
  if (response.ok) return body;
  const refusal = await json(body).catch(() => null); // A proxy's errors are not JSON.
  const message = typeof refusal?.error === "string" ? refusal.error : `The reply was HTTP ${response.status}.`;
  throw new ApiError(message, response.status, refusal?.code ?? "");
}

export const json = async (blob) => JSON.parse(await blob.text());
