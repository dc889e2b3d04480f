// A tensor's elements as a typed array.

const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  float32: Float32Array,
  float64: Float64Array,
};

export const sizeOf = (shape) => shape.reduce((product, size) => product * size, 1);

export const isFloat = (tensor) => tensor.dtype.startsWith("float");

function fromHalf(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  const sign = bits >> 15 ? -1 : 1;
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 2 ** (exponent - 15) * (1 + fraction) : 2 ** -14 * fraction);
}

export const fromBytes = (dtype, buffer) =>
  dtype === "float16" ? Float32Array.from(new Uint16Array(buffer), fromHalf) : new ARRAYS[dtype](buffer);

export const zeros = (dtype, size) =>
  dtype === "string" ? Array(size).fill("") : new (ARRAYS[dtype] ?? Float32Array)(size);

/** From nested lists, in which NaN, the infinities and long integers are strings. */
export function fromLists(dtype, size, lists) {
  const values = zeros(dtype, size);
  const convert = dtype === "string" ? String : dtype.endsWith("int64") ? BigInt : Number;
  let at = 0;
  (function walk(node) {
    if (Array.isArray(node)) node.forEach(walk);
    else values[at++] = convert(node);
  })(lists);
  return values;
}
