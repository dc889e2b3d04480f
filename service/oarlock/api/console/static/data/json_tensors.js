// The tensors in a request or reply, each as {name, dtype, shape, values, sparse} with flat, dense values.

import { fromBytes, fromLists, sizeOf, zeros } from "./elements.js";

const MOST_ELEMENTS = 1 << 26;
const STRING_OR_LONG_INTEGER = /"[^"\\]*(?:\\.[^"\\]*)*"|(?<![\d.eE+-])-?\d{16,}(?![\d.eE])/g;

/** As JSON.parse, but an integer that a double might round arrives as a string. */
export const parseExactly = (text) =>
  JSON.parse(text.replace(STRING_OR_LONG_INTEGER, (token) => (token[0] === '"' ? token : `"${token}"`)));

function nestedShape(node) {
  return Array.isArray(node) ? [node.length, ...nestedShape(node[0])] : [];
}

function scattered(dtype, shape, indices, entries) {
  const values = zeros(dtype, sizeOf(shape));
  const width = sizeOf(shape.slice(indices.length));
  const flat = fromLists(dtype, entries.length * width, entries);
  for (let entry = 0; entry < entries.length; entry++) {
    const site = indices.reduce((offset, row, axis) => offset * shape[axis] + row[entry], 0);
    for (let part = 0; part < width; part++) values[site * width + part] = flat[entry * width + part];
  }
  return values;
}

export function decodeBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return bytes.buffer;
}

/** `values` is null for a form that is not drawn, or a tensor that is too large to be. */
export function readTensor(name, node) {
  const form = node?.constructor === Object ? node : { data: node };
  const { dtype = "float64", shape = nestedShape(form.data) } = form;
  let values = null;
  if (sizeOf(shape) <= MOST_ELEMENTS) {
    if ("data" in form) values = fromLists(dtype, sizeOf(shape), form.data);
    else if (form.b64 && form.dtype) values = fromBytes(dtype, decodeBase64(form.b64));
    else if (form.indices && form.shape) values = scattered(dtype, shape, form.indices, form.values);
  }
  return { name, dtype, shape, values, sparse: "values" in form };
}
