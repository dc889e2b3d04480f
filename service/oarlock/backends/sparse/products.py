"""A convolution's arithmetic: gather, product and accumulation in one pass, in the processor's registers.

Every output element is its bias plus its products, tap by tap and channel by channel, in that order. So its
bits depend neither on the threads nor on which other sites share its block, as they would with a BLAS.

Numba notices a change only in the file of the function that it cached, so both functions stay in this one.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from oarlock.spec.tensors import Array

# A tile of sums takes 12 of AVX2's 16 registers, which leaves room for the weights and an input.
STRIP_BYTES = 64
_TILE_PAIRS = 6


def convolve(
    values: Array,
    weight: Array,
    bias: Array,
    relu: bool,
    starts: Array,
    sources: Array,
    targets: Array,
    output: Array,
) -> None:
    """Fills one block's rows. `weight` is `[taps, strips, input channels, a strip of output channels]`."""
    rows, channels = output.shape
    for row in range(rows):
        for channel in range(channels):
            output[row, channel] = bias[channel]
    for tap in range(len(weight)):
        end = starts[tap + 1]
        for first in range(starts[tap], end, _TILE_PAIRS):
            for strip in range(weight.shape[1]):
                _add_tile(values, weight, sources, targets, output, tap, strip, first, end - 1)
    if relu:
        for row in range(rows):
            for channel in range(channels):
                value = output[row, channel]
                output[row, channel] = 0 if value < 0 else value


@intrinsic  # type: ignore[untyped-decorator]
def _add_tile(
    typing: Any,
    values: Any,
    weight: Any,
    sources: Any,
    targets: Any,
    output: Any,
    tap: Any,
    strip: Any,
    first: Any,
    last: Any,
) -> Any:
    """`output[targets[pairs], strip] += values[sources[pairs]] @ weight[tap, strip]` for a tile of pairs.

    It is written as LLVM vectors because Numba's own loops keep their sums in memory. A tile that passes the
    `last` pair repeats it, which is harmless: all sums are loaded before any is stored.
    """
    array_types = (values, weight, sources, targets, output)
    bits = output.dtype.bitwidth
    lanes, aligned = STRIP_BYTES * 8 // bits, bits // 8

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, argument)
            for kind, argument in zip(array_types, arguments, strict=False)
        ]
        values, weight, sources, targets, output = arrays
        tap, strip, first, last = arguments[len(arrays) :]
        integer, vector = tap.type, ir.VectorType(context.get_data_type(array_types[-1].dtype), lanes)
        zero = integer(0)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f{bits}"
        )

        def address(array: Any, *indices: Any) -> Any:
            shape, strides = (cgutils.unpack_tuple(builder, part) for part in (array.shape, array.strides))
            return cgutils.get_item_pointer2(context, builder, array.data, shape, strides, "C", indices)

        def vector_at(array: Any, *indices: Any) -> Any:
            return builder.bitcast(address(array, *indices), vector.as_pointer())

        def in_every_lane(number: Any) -> Any:
            lane = builder.insert_element(vector(ir.Undefined), number, ir.IntType(32)(0))
            return builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), lanes)(None))

        tile = []
        for place in range(_TILE_PAIRS):
            pair = builder.add(first, integer(place))
            pair = builder.select(builder.icmp_signed("<", pair, last), pair, last)
            source, target = (
                builder.zext(builder.load(address(rows, pair)), integer) for rows in (sources, targets)
            )
            stored = vector_at(output, target, builder.mul(strip, integer(lanes)))
            total = cgutils.alloca_once_value(builder, builder.load(stored, align=aligned))
            tile.append((address(values, source, zero), total, stored))
        with cgutils.for_range(builder, builder.extract_value(weight.shape, 2)) as channel:
            weights = builder.load(vector_at(weight, tap, strip, channel.index, zero), align=aligned)
            for row, total, _ in tile:
                value = in_every_lane(builder.load(builder.gep(row, [channel.index])))
                builder.store(builder.call(multiply_add, [value, weights, builder.load(total)]), total)
        for _, total, stored in tile:
            builder.store(builder.load(total), stored, align=aligned)

    return types.void(*array_types, *[types.int64] * 4), generate
