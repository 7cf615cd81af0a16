"""The validated input of one fit, and the principal basis and the pair set built from it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from numax.backend.cpu import CPU
from numax.backend.protocol import Backend
from numax.core.arrays import Indices, Matrix, is_sparse, to_device_of
from numax.core.bounds import PairBounds
from numax.core.limits import require_memory
from numax.core.memory import allocate
from numax.core.pair_list import deduplicate_pairs
from numax.core.tensor_matrix import TensorMatrix
from numax.data.basis import PrincipalBasis, compute_principal_basis, estimate_basis_bytes
from numax.data.duplicates import DuplicateRule
from numax.data.metric import Metric
from numax.data.points import Points
from numax.optimize.monitor import Monitor
from numax.pairs.all_pairs import AllPairs
from numax.pairs.listed import ListedPairs
from numax.pairs.neighbors import find_neighbor_pairs
from numax.pairs.pair_set import PairSet, compute_pair_capacity
from numax.scan.runner import ScanRunner

# Peak bytes per sample (norms, permutations, scan tables) and per pair while its list is pruned.
BYTES_PER_SAMPLE, BYTES_PER_PAIR = 200, 120
# With at most this many features a rotation is cheap, so more coordinates than this are not cached.
MAX_CHEAP_FEATURES, MAX_CACHED_COORDINATES = 256, 2**26


@dataclass(frozen=True)
class TrainingSet:
    """The validated arguments of one call of ``fit``, and the resources that run it.

    Attributes
    ----------
    min_distance : float, DuplicateRule or None
        As in :class:`Points`.
    listed_pairs : ndarray of shape (n_pairs, 2), or None
        The ``pairs`` argument of ``fit``.
    seed : int
        Of any random matrix. It is the same for every subset of the samples.
    basis : PrincipalBasis, optional
        The basis of ``X``, if the caller has already computed it.
    """

    X: Matrix
    metric: Metric
    min_distance: float | DuplicateRule | None
    bounds: PairBounds
    listed_pairs: Indices | None
    runner: ScanRunner
    monitor: Monitor
    rng: np.random.Generator
    seed: int
    basis: PrincipalBasis | None = None
    backend: Backend = CPU

    def take(self, indices: Indices) -> Self:
        """Return the samples at ``indices``, copied to a temporary file if memory is short."""
        X = self.X
        if is_sparse(X):
            subset = X[indices]
        elif isinstance(X, TensorMatrix):
            subset = TensorMatrix(X.tensor[to_device_of(X.tensor, indices)])
        else:
            subset = allocate((len(indices), X.shape[1]), X.dtype)
            np.take(X, indices, axis=0, out=subset, mode="clip")
        return replace(self, X=subset, bounds=self.bounds.take(indices), basis=None)

    def build_pair_set(
        self, delta: float | None, n_neighbors: int | None, max_pairs: int | None
    ) -> PairSet:
        """Return the pairs to bound: the listed pairs and nearest neighbours, or else all."""
        basis = self.basis or build_training_basis(
            self.X, self.metric, self.min_distance, self.backend
        )
        pairs = self.listed_pairs
        if n_neighbors is not None:
            indices = np.arange(len(basis.points))
            nearest = find_neighbor_pairs(basis, n_neighbors, indices, indices, runner=self.runner)
            pairs = deduplicate_pairs(nearest if pairs is None else np.vstack([pairs, nearest]))
        self.bounds.require_lower_bound(pairs, delta or 0.0)
        if pairs is None:
            return AllPairs.from_basis(basis, self.bounds, self.rng, self.runner)
        if len(pairs) > (max_pairs or np.inf):
            raise ValueError(
                f"{len(pairs):,} pairs are listed or neighbours, and max_pairs={max_pairs}. "
                "Such pairs are never sampled: list fewer, or raise max_pairs."
            )
        return ListedPairs.from_pairs(basis, self.bounds, pairs, self.runner)


def build_training_basis(
    X: Matrix, metric: Metric, min_distance: float | DuplicateRule | None, backend: Backend = CPU
) -> PrincipalBasis:
    """Compute the principal axes of ``X``. Raise if all samples are equal or memory is short."""
    n_samples, n_features = X.shape
    overhead = BYTES_PER_SAMPLE * n_samples + BYTES_PER_PAIR * compute_pair_capacity(n_samples)
    require_memory(estimate_basis_bytes(X) + overhead, "Fitting this data")

    points = Points(X, metric, min_distance=min_distance, backend=backend)
    if not points.norms.any():
        raise ValueError(f"All {n_samples} points are equal, so there is no distance to keep.")
    basis = compute_principal_basis(points, backend)
    is_cheap_to_recompute = (
        n_features <= MAX_CHEAP_FEATURES and n_samples * basis.n_dims > MAX_CACHED_COORDINATES
    )
    if backend is not CPU or n_samples < n_features or not (is_sparse(X) or is_cheap_to_recompute):
        basis.store()
    return basis
