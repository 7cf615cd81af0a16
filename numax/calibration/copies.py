"""Rows that repeat one another, as after oversampling. Only one of them is an independent draw."""

import numpy as np
from scipy.spatial import KDTree

from numax.core.arrays import Indices, to_dense, to_host
from numax.core.threads import get_thread_count
from numax.data.duplicates import get_rounding, sample_pair_indices
from numax.data.points import Points

# Distinct rows are almost never nearer than copies in a random projection of this dimension, and a
# k-d tree is still fast in it.
SKETCH_DIMENSIONS = 8


def find_first_copies(points: Points) -> Indices:
    """Return, for each row, the least index of a row that equals it up to rounding.

    A user's ``min_distance`` plays no part: rows within it may well be independent draws.
    """
    if points.duplicate_rule.rounding is None:  # The default rule might refuse such data.
        rounding = _estimate_rounding(points)
        points = Points(points.source, points.metric, min_distance=rounding, backend=points.backend)
    first = np.arange(len(points))
    probes = np.random.default_rng(0).standard_normal((points.n_features, SKETCH_DIMENSIONS))
    sketch = to_host(points.project(first, probes / np.linalg.norm(probes, 2), points.backend))

    def merge_duplicates(pairs: Indices) -> bool:
        pairs = np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1)
        heads, tails = pairs[points.is_duplicate(pairs, points.compute_distances(pairs))].T
        first[tails] = heads
        while (first[first] != first).any():
            first[:] = first[first]
        return len(heads) > 0

    # Sorting finds the exact copies, thousands of which would make the tree's search quadratic.
    order = np.argsort(sketch[:, 0], kind="stable")
    merge_duplicates(np.column_stack([order[:-1], order[1:]]))
    # The projection lengthens no distance, and the factor 2 allows for its rounding.
    radius = 2 * np.sqrt(points.duplicate_limit)
    while True:
        indices = list_distinct_rows(first)
        tree, workers = KDTree(sketch[indices], balanced_tree=False), get_thread_count()
        nearest = tree.query(tree.data, 2, distance_upper_bound=radius, workers=workers)[1]
        rows, columns = np.nonzero(nearest < len(indices))
        if not merge_duplicates(indices[np.column_stack([rows, nearest[rows, columns]])]):
            return first


def list_distinct_rows(first_copies: Indices) -> Indices:
    """Return ``np.unique(first_copies)`` in linear time: the rows that are their own first copy."""
    return np.flatnonzero(first_copies == np.arange(len(first_copies)))


def _estimate_rounding(points: Points) -> float:
    """Return what rounding explains of a row's largest value."""
    rounding = get_rounding(points.dtype)
    if points.metric.unit_outputs:
        return rounding
    rows = points.data[sample_pair_indices(len(points))[:, 0]].astype(np.float64)
    return rounding * float(np.median(to_dense(abs(rows).max(axis=1))))
