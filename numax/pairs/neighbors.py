"""Pairs of nearest neighbours, found exactly.

The scan's screen clears the pairs that are further apart than their anchor's k-th nearest so far,
and the others are measured by subtraction in float64.
"""

import numpy as np

from numax.core.arrays import Indices, iter_row_blocks, to_host
from numax.core.jit import kernel
from numax.core.memory import allocate
from numax.data.basis import PrincipalBasis
from numax.scan.blocks import Limits
from numax.scan.per_point import scan_per_point
from numax.scan.runner import ProgressCallback, ScanRunner

# In up to this many dimensions, a k-d tree is faster than the screen.
MAX_TREE_DIMS = 8


def find_neighbor_pairs(
    basis: PrincipalBasis,
    n_neighbors: int,
    anchors: Indices,
    candidates: Indices,
    *,
    runner: ScanRunner,
    progress: ProgressCallback | None = None,
) -> Indices:
    """Pair each of ``anchors`` with its nearest other points in ``candidates``, a superset.

    Returns
    -------
    ndarray of shape (n_anchors * n_neighbors, 2)
        The anchor first, in the anchors' order and then the nearest first. Fewer if there are not
        that many other points. It is the search's only large array, and may spill to disk.
    """
    pairs = allocate((len(anchors), min(n_neighbors, len(candidates) - 1), 2), np.int64)
    if pairs.size and basis.n_dims <= MAX_TREE_DIMS:
        _search_tree(basis, anchors, candidates, pairs)
    elif pairs.size:
        _search_by_scan(basis, anchors, candidates, pairs, runner, progress)
    pairs[:, :, 0] = anchors[:, None]
    return pairs.reshape(-1, 2)


def _search_tree(
    basis: PrincipalBasis, anchors: Indices, candidates: Indices, pairs: Indices
) -> None:
    from scipy.spatial import KDTree

    base, count = basis.get_coordinates(candidates, np.float64), pairs.shape[1]
    tree = KDTree(base)
    for block in iter_row_blocks(len(anchors), 8 * count):
        queries = base[np.searchsorted(candidates, anchors[block])]
        found = candidates[tree.query(queries, count + 1)[1]]
        # A point is its own nearest, unless duplicates displace it. Then drop the furthest.
        others = found != anchors[block, None]
        others[others.all(axis=1), -1] = False
        pairs[block, :, 1] = found[others].reshape(-1, count)


def _search_by_scan(
    basis: PrincipalBasis,
    anchors: Indices,
    candidates: Indices,
    heaps: Indices,
    runner: ScanRunner,
    progress: ProgressCallback | None,
) -> None:
    """Keep a max-heap of (squared distance, sample index) for each anchor.

    A distance is stored as its int64 bit pattern, which has the same order.
    """
    points, heap_indices = basis.points, np.zeros(len(basis.points), np.int64)
    heap_indices[anchors], distances = np.arange(len(anchors)), heaps.view(np.float64)[:, :, 0]
    distances[:] = np.inf

    def get_limits(rows: Indices) -> Limits:
        furthest = distances[heap_indices[rows], 0]
        return Limits(np.where(furthest > 0, furthest, -np.inf))  # Nothing beats distance 0.

    def record(pairs: Indices) -> None:
        measured = to_host(points.compute_squared_differences(pairs))
        _push_pairs(heaps, heap_indices, to_host(pairs), measured.view(np.int64))

    (right,) = runner.build_blocks(points, basis, [candidates])
    scan_per_point(
        right.take(np.isin(right.index, anchors)), right, get_limits, record, runner, progress
    )
    _sort_heaps(heaps)
    repeats = np.flatnonzero(heap_indices[anchors] != np.arange(len(anchors)))
    heaps[repeats] = heaps[heap_indices[anchors[repeats]]]


@kernel
def _push_pairs(heaps: Indices, heap_indices: Indices, pairs: Indices, distances: Indices) -> None:
    """Push measured pairs onto their anchors' heaps. The lower sample index wins a tie."""
    for k in range(len(pairs)):
        heap, entry = heap_indices[pairs[k, 0]], (distances[k], pairs[k, 1])
        if pairs[k, 0] != pairs[k, 1] and entry < (heaps[heap, 0, 0], heaps[heap, 0, 1]):
            _replace_top(heaps[heap], heaps.shape[1], entry)


@kernel
def _sort_heaps(heaps: Indices) -> None:
    for heap in heaps:
        for size in range(len(heap) - 1, 0, -1):
            last = heap[size, 0], heap[size, 1]
            heap[size, 0], heap[size, 1] = heap[0, 0], heap[0, 1]
            _replace_top(heap, size, last)


@kernel
def _replace_top(heap: Indices, size: int, entry: tuple[int, int]) -> None:
    node = 0
    while 2 * node + 1 < size:
        child, other = 2 * node + 1, min(2 * node + 2, size - 1)
        tied = (heap[other, 0] == heap[child, 0]) & (heap[other, 1] > heap[child, 1])
        child += (heap[other, 0] > heap[child, 0]) | tied
        if entry >= (heap[child, 0], heap[child, 1]):
            break
        heap[node, 0], heap[node, 1], node = heap[child, 0], heap[child, 1], child
    heap[node, 0], heap[node, 1] = entry
