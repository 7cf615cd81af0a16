"""The CPU's passes over a pair list: distance ratios, the graph Laplacian and the power sum."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from numax.backend.cpu_vectors import emit_broadcast, get_line_pointer, iterate_rolled
from numax.core.arrays import Floats, Indices
from numax.core.jit import emit_prefetch, intrinsic, kernel
from numax.core.memory import CACHE_LINE_BYTES

# A pair's second row is at a random address, so it is prefetched this many pairs in advance.
PREFETCH_DISTANCE = 12
# Values for this many pairs stay in the L1 cache between passes.
BLOCK_PAIRS = 1024


@kernel
def compute_ratios(rows: Floats, pairs: Indices, distances: Floats, out: Floats) -> None:
    """Write ``|row_i - row_j|^2 / distance``, summed in the dtype of the padded ``rows``."""
    n_lines = rows.shape[1] * rows.itemsize // CACHE_LINE_BYTES
    for k in range(len(pairs)):
        upcoming = pairs[min(k + PREFETCH_DISTANCE, len(pairs) - 1), 1]
        ends = pairs[k, 0], pairs[k, 1], upcoming
        out[k] = _sum_squared_differences(rows, ends, n_lines) / distances[k]


@kernel
def add_laplacian(rows: Floats, weights: Floats, edges: Indices, out: Floats) -> None:
    """Add the Laplacian of the padded ``rows`` to ``out``, for edges (head, tail, weight index)."""
    n_lines = rows.shape[1] * rows.itemsize // CACHE_LINE_BYTES
    active, gains = np.empty(BLOCK_PAIRS, np.int64), np.empty(BLOCK_PAIRS, rows.dtype)
    for first in range(0, len(edges), BLOCK_PAIRS):
        count = 0
        for edge in range(first, min(first + BLOCK_PAIRS, len(edges))):
            active[count], gains[count] = edge, weights[edges[edge, 2]]
            count += gains[count] != 0  # Without a branch, which would be unpredictable.
        for k in range(count):
            edge, upcoming = active[k], active[min(k + PREFETCH_DISTANCE, count - 1)]
            ends = np.int64(edges[edge, 0]), np.int64(edges[edge, 1]), np.int64(edges[upcoming, 1])
            _add_edge(rows, ends, n_lines, gains[k], out)


@kernel
def compute_distortions(
    ratios: Floats, lower: Floats, upper: Floats, widths: Floats, out: Floats
) -> None:
    """Write ``dist(ratio, [lower, upper]) / width``."""
    for k in range(len(ratios)):
        out[k] = max(lower[k] - ratios[k], ratios[k] - upper[k], 0.0) / widths[k]


@kernel
def raise_to_power(values: Floats, cutoff: float, gain: float, n_squarings: int) -> float:
    """Replace each value by ``(gain * value)^(2^n_squarings)``, or by 0 up to ``cutoff``.

    Returns the sum of the results.
    """
    total = 0.0
    for first in range(0, len(values), BLOCK_PAIRS):
        block = values[first : first + BLOCK_PAIRS]
        for k in range(len(block)):
            block[k] = block[k] * gain if block[k] > cutoff else 0.0
        for _ in range(n_squarings):
            for k in range(len(block)):
                block[k] *= block[k]
        for k in range(len(block)):
            total += block[k]
    return total


@kernel
def convert_to_gradient(weights: Floats, ratios: Floats, total: float) -> None:
    """Divide each non-zero weight by ``total * (ratio - 1)``."""
    for k in range(len(ratios)):
        weights[k] = weights[k] / (total * (ratios[k] - 1)) if weights[k] else 0.0


@intrinsic
def _sum_squared_differences(typing: Any, rows: Any, ends: Any, n_lines: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = 8 * CACHE_LINE_BYTES // rows.dtype.bitwidth
        vector = ir.VectorType(context.get_data_type(rows.dtype), lanes)
        total = cgutils.alloca_once_value(builder, vector(None))
        with iterate_rolled(builder, values[2]) as line:
            sources = _get_end_pointers(context, builder, rows, values[0], values[1], line)
            step = builder.fsub(*map(builder.load, sources))
            builder.store(builder.fadd(builder.load(total), builder.fmul(step, step)), total)
        sums = builder.load(total)
        while (half := sums.type.count // 2) > 0:
            mask = ir.VectorType(ir.IntType(32), half)
            halves = (mask([*range(start, start + half)]) for start in (0, half))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, each) for each in halves))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return rows.dtype(rows, ends, n_lines), emit


@intrinsic
def _add_edge(typing: Any, rows: Any, ends: Any, n_lines: Any, weight: Any, out: Any) -> Any:
    """Add ``weight * (rows[i] - rows[j])`` to ``out[i]``, and subtract it from ``out[j]``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        with iterate_rolled(builder, values[2]) as line:
            sources = _get_end_pointers(context, builder, rows, values[0], values[1], line)
            targets = _get_end_pointers(context, builder, out, values[4], values[1], line)
            step = builder.fsub(*map(builder.load, sources))
            term = builder.fmul(emit_broadcast(builder, values[3], step.type), step)
            for target, add in zip(targets, (builder.fadd, builder.fsub), strict=True):
                builder.store(add(builder.load(target), term), target)

    return types.void(rows, ends, n_lines, rows.dtype, out), emit


def _get_end_pointers(
    context: Any, builder: Any, array_type: Any, value: Any, ends: Any, line: Any
) -> list[Any]:
    """Emit pointers to one cache line of rows ``ends[:2]``, and prefetch that of ``ends[2]``."""
    *pointers, upcoming = (
        get_line_pointer(context, builder, array_type, value, row, line)
        for row in cgutils.unpack_tuple(builder, ends)
    )
    emit_prefetch(builder, upcoming)
    return pointers
