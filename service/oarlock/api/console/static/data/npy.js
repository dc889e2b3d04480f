// Reads a .npy file, so that it can be described and shown beside the result.

import { fromBytes, sizeOf } from "./elements.js";

const KINDS = { f: "float", i: "int", u: "uint" };

/** Throws for what it cannot read. The server is the judge of the file, and gets it unchanged. */
export function readNpy(buffer) {
  const view = new DataView(buffer);
  const [start, length] = view.getUint8(6) === 1 ? [10, view.getUint16(8, true)] : [12, view.getUint32(8, true)];
  const header = new TextDecoder().decode(new Uint8Array(buffer, start, length));
  const [, order, kind, width] = /'descr':\s*'([<>|])([bfiu])(\d)'/.exec(header);
  const dtype = kind === "b" ? "bool" : `${KINDS[kind]}${width * 8}`;
  const shape = (/'shape':\s*\((.*?)\)/.exec(header)[1].match(/\d+/g) ?? []).map(Number);
  const isPlain = order !== ">" && /'fortran_order':\s*False/.test(header);
  const data = buffer.slice(start + length, start + length + sizeOf(shape) * width);
  return { name: "input", dtype, shape, values: isPlain ? fromBytes(dtype, data) : null, sparse: false };
}
