"""The product of a tall matrix and a thin one on the CPU.

BLAS copies both operands into packed panels. With a few dozen output columns that copy takes as
long as the arithmetic, so this kernel reads the tall operand in place, with any strides. Its
register tile is ``TILE_ROWS`` rows by one cache line of the padded output.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from numax.backend.cpu_vectors import emit_broadcast, get_line_pointer, iterate_rolled
from numax.core.arrays import Floats
from numax.core.jit import emit_prefetch, intrinsic, kernel
from numax.core.memory import CACHE_LINE_BYTES

# Six cache lines of accumulators fill 12 of AVX2's 16 registers.
TILE_ROWS = 6
# Terms summed per tile. This many rows of the thin operand stay in the L1 or L2 cache.
TILE_DEPTH = 128


@kernel
def add_product(left: Floats, right: Floats, out: Floats) -> None:
    """Add ``left @ right`` to ``out``. ``right`` and ``out`` are padded and C-contiguous."""
    n_rows, depth = left.shape
    n_lines = out.shape[1] * out.itemsize // CACHE_LINE_BYTES
    row_stride, term_stride = left.strides
    if term_stride < row_stride:  # Read `left` in memory order, and prefetch what comes next.
        for row in range(0, n_rows, TILE_ROWS):
            for line in range(n_lines):
                ahead = (TILE_ROWS + 2 * line) * row_stride
                _add_tile(left, right, out, (row, line, 0, depth, ahead, 2 * term_stride))
        return
    for first in range(0, depth, TILE_DEPTH):
        count = min(TILE_DEPTH, depth - first)
        for row in range(0, n_rows, TILE_ROWS):
            for line in range(n_lines):
                ahead = TILE_DEPTH * term_stride
                _add_tile(left, right, out, (row, line, first, count, ahead, term_stride))


@intrinsic
def _add_tile(typing: Any, left: Any, right: Any, out: Any, tile: Any) -> Any:
    """Add ``count`` terms, from ``first``, to one cache line of ``TILE_ROWS`` rows of ``out``.

    ``tile`` is ``(row, line, first, count, prefetch_offset, prefetch_stride)``, the last two in
    bytes. Rows past the end repeat the last row, so an edge tile needs no separate code.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(left)(context, builder, values[0])
        row, line, first, count, offset, stride = cgutils.unpack_tuple(builder, values[3])
        row_stride, term_stride = cgutils.unpack_tuple(builder, array.strides)
        last = builder.sub(builder.extract_value(array.shape, 0), row.type(1))
        rows = [builder.add(row, row.type(step)) for step in range(TILE_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", r, last), r, last) for r in rows]
        origin = cgutils.pointer_add(builder, array.data, builder.mul(first, term_stride))
        sources = [cgutils.pointer_add(builder, origin, builder.mul(r, row_stride)) for r in rows]
        targets = [get_line_pointer(context, builder, out, values[2], r, line) for r in rows]
        sums = [cgutils.alloca_once_value(builder, builder.load(target)) for target in targets]
        with iterate_rolled(builder, count) as term:
            ahead = builder.add(offset, builder.mul(term, stride))
            emit_prefetch(builder, cgutils.pointer_add(builder, sources[0], ahead))
            index = builder.add(first, term)
            vector = builder.load(get_line_pointer(context, builder, right, values[1], index, line))
            for source, total in zip(sources, sums, strict=True):
                pointer = cgutils.pointer_add(builder, source, builder.mul(term, term_stride))
                scalar = emit_broadcast(builder, builder.load(pointer), vector.type)
                product = builder.fmul(scalar, vector, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for total, target in zip(sums, targets, strict=True):
            builder.store(builder.load(total), target)

    return types.void(left, right, out, tile), emit
