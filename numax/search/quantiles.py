"""Matching quantiles of the original and the reduced distances, from a sample of the points."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import squareform

from numax.core.arrays import Floats, Indices, is_sparse, iter_row_blocks, subtract_origin
from numax.data.points import CLOSE_FRACTION, Points

# One point in so many is sampled, within limits, which keeps the cost small beside a fit's. The
# lowest bin is then the closest 0.012% to 0.003% of all pairs.
SAMPLE_STRIDE, MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE = 8, 512, 1024
# Sorted distances are averaged in bins that double in size, starting with this many.
FIRST_BIN_SIZE = 16


@dataclass(frozen=True)
class DistanceQuantiles:
    """Increasing distances, such that ``original[k]`` and ``reduced[k]`` have the same rank."""

    original: Floats
    reduced: Floats

    @classmethod
    def estimate(cls, points: Points, Y: Floats, min_distance: float) -> Self:
        """Sort the distances within a sample of ``points``, and within the same rows of ``Y``."""
        size = np.clip(len(points) // SAMPLE_STRIDE, MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE)
        index = np.sort(np.random.default_rng(0).permutation(len(points))[:size])
        original = compute_pairwise_distances(points, index)
        reduced = compute_pairwise_distances(Points(Y[index]), np.arange(len(index)))
        distinct = original > min_distance
        if not distinct.any():
            return cls(np.ones(1), np.ones(1))
        count = np.count_nonzero(distinct)
        # Bins are smallest in both tails, where the ratio of the quantiles changes fastest.
        ranks = FIRST_BIN_SIZE << np.arange(int(count // (2 * FIRST_BIN_SIZE)).bit_length())
        edges = np.unique([0, *ranks, *(count - ranks), count])
        original, reduced = (
            np.add.reduceat(np.sort(distances[distinct]), edges[:-1]) / np.diff(edges)
            for distances in (original, reduced)
        )
        return cls(original, reduced)


def interpolate_distances(distances: Floats, source: Floats, target: Floats) -> Floats:
    """Map ``source`` to ``target`` piecewise linearly, and at a constant ratio beyond both ends."""
    inside = np.interp(distances, np.append(0, source), np.append(0, target))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(distances > source[-1], distances * (target[-1] / source[-1]), inside)


def compute_pairwise_distances(points: Points, index: Indices) -> Floats:
    """Return the distances among the points ``index``, in the input's units and ``pdist``'s order.

    They come from a Gram matrix, except for close pairs, whose digits it would cancel.
    """
    data, gains = points.data, points.gains[index, None]
    if is_sparse(data):
        rows = data[index].multiply(gains).tocsr()
        squared = (rows @ rows.T).toarray()
    else:
        squared = np.zeros((len(index), len(index)))
        for columns in iter_row_blocks(points.n_features, len(index)):
            rows = subtract_origin(data[index, columns], points.mean[columns]) * gains
            squared += rows @ rows.T
    norms = squared.diagonal().copy()
    squared *= -2
    squared += norms
    squared += norms[:, None]
    close = np.argwhere(np.triu(squared <= CLOSE_FRACTION * norms, 1))
    squared[tuple(close.T)] = points.compute_squared_differences(index[close])
    return np.sqrt(squareform(squared, checks=False)) / points.unit
