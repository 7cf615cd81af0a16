"""Radius search among the fitted points, from their outputs."""

from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from numax.core.arrays import Floats, Indices, Mask, Matrix, is_sparse, to_dense
from numax.data.containers import as_array, is_real
from numax.data.points import Points
from numax.data.validation import as_matrix, check_number
from numax.scan.runner import ProgressCallback
from numax.search.candidates import find_candidates
from numax.search.intervals import DistanceBounds, require_all_pairs
from numax.search.refinement import measure_originals
from numax.search.summary import get_output_summary

if TYPE_CHECKING:
    from numax.estimators.base import Embedding


@dataclass(frozen=True)
class FoundPairs:
    """The result of :func:`find_pairs`. No pair within ``radius`` is missing from it.

    Attributes
    ----------
    pairs : ndarray of shape (n_pairs, 2)
        Sorted, with the smaller index first.
    certain : ndarray of shape (n_pairs,)
        Whether the pair is proven to lie within ``radius``. The others possibly do.
    distances : ndarray of shape (n_pairs,)
        The original distances: measured if the originals were given, and else estimated.
    radius : float
    n_samples : int
    n_candidates : int
        The pairs that the outputs alone could not rule out.
    """

    pairs: Indices = field(repr=False)
    certain: Mask = field(repr=False)
    distances: Floats = field(repr=False)
    radius: float
    n_samples: int
    n_candidates: int

    @property
    def exact(self) -> bool:
        """Whether these are exactly the pairs within ``radius``, as they are with the originals."""
        return bool(self.certain.all())

    def to_graph(self) -> csr_array:
        """Return the symmetric matrix of ``distances``, for ``metric="precomputed"``.

        The diagonal and the distances of duplicates are stored zeros. Each row is sorted by
        distance, as scikit-learn expects. With ``eps=radius``, DBSCAN links every certain pair,
        and each possible one whose estimate is within the radius.
        """
        diagonal, (first, second) = np.arange(self.n_samples), self.pairs.T
        rows = np.concatenate([diagonal, first, second])
        columns = np.concatenate([diagonal, second, first])
        values = np.concatenate([np.zeros(self.n_samples), self.distances, self.distances])
        order, row_starts = np.lexsort([values, rows]), np.append(0, np.bincount(rows).cumsum())
        return csr_array((values[order], columns[order], row_starts), (self.n_samples,) * 2)

    def to_dict(self) -> dict[str, Any]:
        """Return the counts, ready for JSON."""
        return {
            "radius": self.radius,
            "n_samples": self.n_samples,
            "n_candidates": self.n_candidates,
            "n_pairs": len(self.pairs),
            "n_certain": int(self.certain.sum()),
            "exact": self.exact,
        }

    def __str__(self) -> str:
        scope = f"pairs of the {self.n_samples:,} fitted points lie within {self.radius:.6g}"
        if self.exact:
            return f"Exactly {len(self.pairs):,} {scope}, out of {self.n_candidates:,} candidates."
        n_certain = int(self.certain.sum())
        return (
            f"{n_certain:,} {scope} for certain, and {len(self.pairs) - n_certain:,} more "
            "possibly. No other pair does."
        )


def find_pairs(
    model: Embedding,
    Y: Any,
    radius: float,
    originals: Any = None,
    *,
    n_jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> FoundPairs:
    """Find every pair of fitted points whose original distance may be at most ``radius``.

    Parameters
    ----------
    model : fitted Embedding
        Its certificate must cover all pairs, with no classes or weights.
    Y : array-like of shape (n_samples, n_components)
        The model's transform of all the fitted points, in their order. It may have been stored in
        float32, float16 or int8. Anything else is refused, by a sketch that the model keeps.
    radius : float
        A plain distance, not squared. Under the cosine metric it is between unit vectors, so a
        similarity of at least c is a radius of ``sqrt(2 - 2 c)``.
    originals : array-like or sparse matrix of shape (n_samples, n_features), optional
        The fitted points, which make the result exact. Of a memory map, only the candidates' rows
        are read.
    n_jobs, progress
        As in :func:`numax.distortion`.

    Raises
    ------
    MemoryError
        If the radius selects more pairs than fit in memory.
    """
    summary, linear_map = get_output_summary(model), model.linear_map_
    require_all_pairs(model.certificate_, summary)
    check_number("radius", radius, Real, 0)
    Y = to_dense(as_matrix(Y, "Y"))
    if Y.shape[1] != model.n_components_:
        raise ValueError(
            f"Y has {Y.shape[1]} columns, but the model has {model.n_components_} components."
        )
    dtype, error = summary.identify_storage(Y)
    if originals is not None:
        originals = _check_originals(originals, (len(Y), model.n_features_in_))

    bounds = DistanceBounds(model.certificate_, summary, summary.get_unit(dtype), error)
    radius = float(radius)
    pairs, reduced = find_candidates(Points(Y), bounds.bound_reduced(radius), n_jobs, progress)
    lower, upper = bounds.bound_original(reduced)
    counts = radius, len(Y), len(pairs)
    if originals is None:
        return FoundPairs(pairs, upper <= radius, bounds.estimate_original(reduced), *counts)

    distances = measure_originals(originals, pairs, Y, linear_map, bounds)
    if len(violations := pairs[(distances < lower) | (distances > upper)]):
        raise ValueError(
            f"originals is not the fitted data: the distance between its rows {violations[0, 0]} "
            f"and {violations[0, 1]} is outside the certified interval."
        )
    within = distances <= radius
    return FoundPairs(pairs[within], within[within], distances[within], *counts)


def _check_originals(originals: Any, shape: tuple[int, int]) -> Matrix:
    """Check the type and the shape, without reading a memory map."""
    originals = as_array(originals, "originals")
    if not (isinstance(originals, np.ndarray) and is_real(originals.dtype)):
        originals = as_matrix(originals, "originals")
    if originals.shape != shape:
        raise ValueError(f"originals has shape {originals.shape}, but the fitted data had {shape}.")
    return originals if is_sparse(originals) else np.asarray(originals)
