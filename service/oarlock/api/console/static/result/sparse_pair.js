// A sparse result that a model returns as two outputs: indices [dims, nnz] and values [nnz, ...].

import { isFloat, sizeOf } from "../data/elements.js";

const MOST_CELLS = 1 << 24;

/** The pair as one tensor seen from above, where each cell has its value of greatest magnitude. */
export function fromAbove(outputs) {
  const indices = outputs.find(({ dtype, shape }) => /^int/.test(dtype) && shape.length === 2 && shape[0] >= 3);
  const entries = outputs.find((other) => isFloat(other) && other.shape[0] === indices?.shape[1]);
  if (!entries?.values?.length || !indices.values) return undefined;

  const [dims, count] = indices.shape;
  const row = (axis) => Float64Array.from(indices.values.subarray(axis * count, (axis + 1) * count), Number);
  const rows = [0, dims - 2, dims - 1].map(row);
  const shape = rows.map((places) => places.reduce((a, b) => Math.max(a, b), 0) + 1);
  if (sizeOf(shape) > MOST_CELLS) return undefined;

  const values = new Float32Array(sizeOf(shape));
  const width = entries.values.length / count;
  entries.values.forEach((value, at) => {
    const entry = Math.floor(at / width);
    const cell = (rows[0][entry] * shape[1] + rows[1][entry]) * shape[2] + rows[2][entry];
    if (Number.isNaN(value) || Math.abs(value) > Math.abs(values[cell])) values[cell] = value;
  });
  return { name: `${entries.name} from above`, dtype: "float32", shape, values, sparse: true };
}
