"""A convolution's arithmetic: gather, product and accumulation in one pass, in the processor's registers.

Every output element is its bias plus its products, tap by tap and channel by channel, in that order. So its
bits depend neither on the threads nor on which other sites share its block, as they would with a BLAS.

Numba notices a change only in the file of the function that it cached, so both functions stay in this one.
"""

from typing import Any

import numpy as np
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
    """Fills one block's rows. `weight` is `[taps, strips, input channels, a strip of output channels]`.

    `bias` is repeated for several rows, because a loop as short as one row is not vectorised.
    """
    flat, zero = output.reshape(output.size), output.dtype.type(0)
    for start in range(0, len(flat), len(bias)):
        rows = flat[start:]
        for at in range(min(len(rows), len(bias))):
            rows[at] = bias[at]
    for tap in range(len(weight)):
        end = starts[tap + 1]
        for first in range(starts[tap], end, _TILE_PAIRS):
            _add_tile(values, weight, sources, targets, output, tap, first, end - 1)
    if relu:
        for at in range(len(flat)):
            # Without the addition LLVM stores only what changed, through a mask, which is slow on AMD.
            flat[at] = np.maximum(flat[at], zero) + zero


@intrinsic  # type: ignore[untyped-decorator]
def _add_tile(
    typing: Any,
    values: Any,
    weight: Any,
    sources: Any,
    targets: Any,
    output: Any,
    tap: Any,
    first: Any,
    last: Any,
) -> Any:
    """`output[targets[pairs]] += values[sources[pairs]] @ weight[tap]` for a tile of pairs, strip by strip.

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
        tap, first, last = arguments[len(arrays) :]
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

        def rows_of(place: int, limit: Any) -> tuple[Any, Any]:
            """The input and output rows of the pair at this distance from the tile's first."""
            pair = builder.add(first, integer(place))
            pair = builder.select(builder.icmp_signed("<", pair, limit), pair, limit)
            source, target = (
                builder.zext(builder.load(address(rows, pair)), integer) for rows in (sources, targets)
            )
            return address(values, source, zero), vector_at(output, target, zero)

        tile = [rows_of(place, last) for place in range(_TILE_PAIRS)]
        # The processor cannot guess which input rows come next.
        bytes_at, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        prefetch = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.VoidType(), [bytes_at, flag, flag, flag]), "llvm.prefetch.p0"
        )
        for place in range(_TILE_PAIRS, 2 * _TILE_PAIRS):
            row, _ = rows_of(place, builder.sub(sources.nitems, integer(1)))
            builder.call(prefetch, [builder.bitcast(row, bytes_at), flag(0), flag(3), flag(1)])
        totals = [cgutils.alloca_once(builder, vector) for _ in tile]
        with cgutils.for_range(builder, builder.extract_value(weight.shape, 1)) as strip:
            strip_weights = vector_at(weight, tap, strip.index, zero, zero)
            places = [builder.gep(row, [strip.index]) for _, row in tile]
            for total, place in zip(totals, places, strict=True):
                builder.store(builder.load(place, align=aligned), total)
            with cgutils.for_range(builder, builder.extract_value(weight.shape, 2)) as channel:
                weights = builder.load(builder.gep(strip_weights, [channel.index]), align=aligned)
                for total, (row, _) in zip(totals, tile, strict=True):
                    value = in_every_lane(builder.load(builder.gep(row, [channel.index])))
                    builder.store(builder.call(multiply_add, [value, weights, builder.load(total)]), total)
            for total, place in zip(totals, places, strict=True):
                builder.store(builder.load(total), place, align=aligned)

    return types.void(*array_types, *[types.int64] * 3), generate
