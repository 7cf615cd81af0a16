"""The Gaussian matrices that stand in where a learned map would be no shorter."""

from bisect import bisect_left
from math import comb

import numpy as np
from scipy.stats import chi2

from numax.calibration.trial import Candidate
from numax.core.arrays import Floats
from numax.core.limits import require_memory
from numax.fitting.recipes import MatrixFactory


def create_gaussian_factory(n_features: int, seed: int) -> MatrixFactory:
    """Return nested standard normal matrices, with up to one component for each feature."""

    def build(size: int) -> Floats:
        return np.random.default_rng(seed).standard_normal((size, n_features))

    return MatrixFactory(build, n_features)


def compute_gaussian_size(
    n_samples: int, n_features: int, delta: float, n_failures: float
) -> tuple[int, float]:
    """Return the least size with ``n_failures`` expected pairs outside the band, and its scale.

    Each pair's ratio is chi-squared, whatever the data. The size is at most ``n_features``.
    """
    tail = min(n_failures / comb(n_samples, 2), 0.5) / 2

    def is_enough(size: int) -> bool:
        return bool(chi2.isf(tail, size) * (1 - delta) <= chi2.ppf(tail, size) * (1 + delta))

    size = 1 + bisect_left(range(1, n_features), True, key=is_enough)
    return size, float(chi2.isf(tail, size) + chi2.ppf(tail, size)) / 2


def build_fallback(
    n_samples: int, n_features: int, delta: float, failure_probability: float, seed: int
) -> Candidate:
    """Return a Gaussian matrix that almost surely meets ``delta``, or else the identity."""
    size, scale = compute_gaussian_size(n_samples, n_features, delta, failure_probability)
    require_memory(3 * 8 * size * n_features, f"A matrix of {size:,} components")
    if size == n_features:
        return Candidate(np.eye(size), 1.0, size)
    return Candidate(create_gaussian_factory(n_features, seed).build(size), scale, size)
