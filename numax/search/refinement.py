"""Measuring candidate pairs in the original data, of which only their rows are read."""

from collections.abc import Iterator

import numpy as np

from numax.core.arrays import Floats, Indices, Matrix, is_sparse
from numax.data.linear_map import LinearMap
from numax.data.points import Points
from numax.search.intervals import DistanceBounds

# Numbers of the original data in one group of rows. Two groups are in memory at a time.
GROUP_ELEMENTS = 2**24


def measure_originals(
    originals: Matrix,
    pairs: Indices,
    Y: Matrix,
    linear_map: LinearMap,
    bounds: DistanceBounds,
    group_elements: int = GROUP_ELEMENTS,
) -> Floats:
    """Return the original distances of ``pairs``, after checking their rows against ``Y``."""
    row_size = originals.nnz // originals.shape[0] if is_sparse(originals) else originals.shape[1]
    distances, checked = np.empty(len(pairs)), np.zeros(len(Y), bool)
    for batch in _iter_batches(pairs, len(Y), max(group_elements // max(row_size, 1), 1)):
        index, local_pairs = np.unique(pairs[batch], return_inverse=True)
        rows = originals[index]
        if (unchecked := ~checked[index]).any():
            _check_rows(rows[unchecked], index[unchecked], Y, linear_map, bounds)
            checked[index] = True
        points = Points(rows, linear_map.metric)
        distances[batch] = np.sqrt(points.compute_squared_differences(local_pairs)) / points.unit
    return distances


def _iter_batches(pairs: Indices, n_samples: int, group_size: int) -> Iterator[Indices]:
    """Group the rows that occur, and yield the indices of the pairs between each two groups."""
    occurs = np.zeros(n_samples, bool)
    occurs[pairs] = True
    groups = ((occurs.cumsum() - 1) // group_size)[pairs]
    keys = groups[:, 0] * n_samples + groups[:, 1]
    order = np.argsort(keys, kind="stable")
    yield from filter(len, np.split(order, np.flatnonzero(np.diff(keys[order])) + 1))


def _check_rows(
    rows: Matrix, index: Indices, Y: Matrix, linear_map: LinearMap, bounds: DistanceBounds
) -> None:
    """Refuse original rows whose outputs are not those in ``Y``."""
    try:
        outputs = linear_map(rows)
    except ValueError as error:
        raise ValueError(
            "originals is not the fitted data: a row is not finite, or is zero under the cosine "
            "metric."
        ) from error
    errors = np.hypot.reduce(outputs - Y[index].astype(np.float64) * bounds.unit, axis=1)
    if len(different := index[np.abs(errors) > bounds.slack]):
        raise ValueError(
            f"originals is not the fitted data: its row {different[0]} does not transform to row "
            f"{different[0]} of Y. Give the same rows and columns as in the fit, in the same order."
        )
