// Numbers, sizes and shapes as people read them.

export const count = (number) => number.toLocaleString("en");

/** Three digits, for a rate or a time. */
export const rough = (number) =>
  number.toLocaleString("en", { maximumSignificantDigits: 3, notation: number >= 1e4 ? "compact" : "standard" });

/** A tensor's element: an integer in full, and a float to five digits, or to two past the point if that is more. */
export function element(value) {
  if (typeof value !== "number" || Number.isSafeInteger(value)) return String(value);
  return String(Number(Math.abs(value) < 1000 ? value.toPrecision(5) : value.toFixed(2)));
}

export const duration = (milliseconds) =>
  milliseconds < 1000 ? `${rough(milliseconds)} ms` : `${rough(milliseconds / 1000)} s`;

export const percent = (share) => `${(100 * share).toFixed(2)}%`;

export function bytes(size) {
  if (size < 1e3) return `${size} B`;
  return size < 1e6 ? `${rough(size / 1e3)} kB` : `${rough(size / 1e6)} MB`;
}

export const shape = (sizes) => (sizes ? `[${sizes.join(", ")}]` : "any shape");
