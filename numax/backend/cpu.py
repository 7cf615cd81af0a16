"""The NumPy and numba back end. No result depends on the number of threads."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numax.backend import cpu_kernels
from numax.backend.cpu_distances import compute_dense_distances
from numax.backend.cpu_products import add_product
from numax.backend.protocol import (
    MIN_DISTORTION,
    NEGLIGIBLE_WEIGHT,
    Laplacian,
    PowerSum,
    get_padded_width,
)
from numax.core.arrays import BLOCK_ELEMENTS, Array, Floats, Indices, to_host
from numax.core.memory import CACHE_LINE_BYTES, allocate_aligned
from numax.core.threads import get_thread_count, map_in_threads

# A thread's task costs at least this many multiply-adds, about 0.2 ms, to repay its dispatch.
MIN_TASK_COST = 2**23
# A pair kernel's access to one cache line costs as much as this many multiply-adds.
LINE_COST = 80
# Above this many columns, BLAS repays its packing.
MAX_THIN_COLUMNS = 128
# A sum over points is split into this many partial sums at most, whatever the thread count.
MAX_PARTIAL_SUMS = 16
# The Laplacian of a list this long runs on up to half as many threads as there are point ranges.
MIN_SCHEDULED_PAIRS, N_RANGES = 2**16, 4


class CpuBackend:
    """See :class:`numax.backend.protocol.Backend`."""

    xp: Any = np
    device: Any = "cpu"
    block_elements = BLOCK_ELEMENTS

    def to_device(self, array: Array, dtype: DTypeLike | None = None) -> NDArray[Any]:  # noqa: D102
        return np.asarray(to_host(array), dtype)

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return zeros that start on a cache line, on disk if memory is short."""
        return allocate_aligned(shape, dtype, spill=True)

    def can_cache(self, n_bytes: int) -> bool:
        """Return True: :meth:`allocate` spills to disk."""
        return True

    def multiply(self, points: Floats, factor: Floats) -> Floats:  # noqa: D102
        width = get_padded_width(factor.shape[1], points.dtype)
        padded = allocate_aligned((len(factor), width), points.dtype)
        padded[:, : factor.shape[1]] = factor
        images = allocate_aligned((len(points), width), points.dtype)
        _run_in_parts(
            lambda rows: _multiply(points[rows], padded, images[rows]),
            len(points),
            points.size * width,
            uses_blas=width > MAX_THIN_COLUMNS,
        )
        return images

    def multiply_transposed(self, points: Floats, images: Floats) -> Floats:  # noqa: D102
        width = images.shape[1]
        blocks = _split(len(points), min(points.size * width // MIN_TASK_COST, MAX_PARTIAL_SUMS))
        sums = allocate_aligned((len(blocks), points.shape[1], width), points.dtype)

        def add_blocks(part: slice) -> None:
            for rows, out in zip(blocks[part], sums[part], strict=True):
                _multiply(points[rows].T, images[rows], out)

        _run_in_parts(add_blocks, len(blocks), points.size * width, width > MAX_THIN_COLUMNS)
        return sums.sum(axis=0)

    def compute_distances(self, rows: Floats, gains: Floats, pairs: Indices) -> Floats:  # noqa: D102
        out = np.empty(len(pairs))
        compute_dense_distances(rows, gains, pairs, out)
        return out

    def compute_ratios(self, images: Floats, pairs: Indices, distances: Floats) -> Floats:  # noqa: D102
        out = np.empty(len(pairs))
        _run_in_parts(
            lambda part: cpu_kernels.compute_ratios(
                images, pairs[part], distances[part], out[part]
            ),
            len(pairs),
            LINE_COST * len(pairs) * _count_lines(images),
        )
        return out

    def build_laplacian(self, pairs: Indices, distances: Floats, n_points: int) -> Laplacian:  # noqa: D102
        rounds = _schedule_edges(pairs, n_points)

        def apply_laplacian(rows: Floats, coefficients: Floats) -> Floats:
            out, weights = (
                allocate_aligned(rows.shape, rows.dtype),
                np.empty(len(pairs), rows.dtype),
            )
            np.divide(coefficients, distances, out=weights)

            def add_batches(batches: list[Indices], part: slice) -> None:
                for edges in batches[part]:
                    cpu_kernels.add_laplacian(rows, weights, edges, out)

            for batches in rounds:
                cost = 2 * LINE_COST * _count_lines(rows) * sum(map(len, batches))
                _run_in_parts(partial(add_batches, batches), len(batches), cost)
            return out

        return apply_laplacian

    def compute_power_sum(  # noqa: D102
        self, ratios: Floats, lower: Floats, upper: Floats, widths: Floats, power: int
    ) -> PowerSum:
        values = np.empty_like(ratios)
        cpu_kernels.compute_distortions(ratios, lower, upper, widths, values)
        worst = max(float(values.max()), MIN_DISTORTION)
        cutoff = worst * NEGLIGIBLE_WEIGHT ** (1 / power)
        total = max(
            cpu_kernels.raise_to_power(values, cutoff, 1 / worst, power.bit_length() - 1), 1.0
        )
        cpu_kernels.convert_to_gradient(values, ratios, total)
        return PowerSum(worst, total, values)


CPU = CpuBackend()


def _schedule_edges(pairs: Indices, n_points: int) -> list[list[Indices]]:
    """Group edges (head, tail, pair index) into rounds of batches that have no point in common.

    The points are cut into ranges, and round r has the edges between ranges g and g XOR r. Threads
    can then update disjoint rows, in an order that does not depend on their number.
    """
    edges = np.empty((len(pairs), 3), np.int32)
    edges[:, :2], edges[:, 2] = pairs, np.arange(len(pairs))
    if len(pairs) < MIN_SCHEDULED_PAIRS:
        return [[edges]]
    heads, tails = (edges[:, :2] // (n_points // N_RANGES + 1)).astype(np.uint8).T
    keys = (heads ^ tails) * N_RANGES + np.minimum(heads, tails)
    ends = np.bincount(keys, minlength=N_RANGES**2).cumsum()
    batches = np.split(edges.take(keys.argsort(stable=True), axis=0), ends[:-1])
    return [[*filter(len, batches[part])] for part in _split(len(batches), N_RANGES)]


def _multiply(left: Floats, right: Floats, out: Floats) -> None:
    """Write ``left @ right`` to ``out``, which holds zeros."""
    if out.shape[1] > MAX_THIN_COLUMNS:
        np.matmul(left, right, out=out)
    else:
        add_product(left, right, out)


def _run_in_parts(
    function: Callable[[slice], None], count: int, cost: int, uses_blas: bool = False
) -> None:
    """Call ``function`` on a partition of ``range(count)``: one part for each thread used."""
    n_parts = cost // MIN_TASK_COST
    parts = _split(count, min(n_parts, get_thread_count()) if n_parts > 1 else 1)
    map_in_threads(function, parts, uses_blas=uses_blas)


def _split(count: int, n_parts: int) -> list[slice]:
    n_parts = max(min(n_parts, count), 1)
    return [slice(*ends) for ends in pairwise(count * k // n_parts for k in range(n_parts + 1))]


def _count_lines(rows: Floats) -> int:
    return rows.shape[1] * rows.itemsize // CACHE_LINE_BYTES
