"""Factors over the leading principal axes: their start, and how many axes they need."""

import numpy as np

from numax.core.arrays import Floats, to_host
from numax.optimize.problem import Problem
from numax.optimize.tracked_pairs import TrackedPairs

# A pair that the factor maps to zero has no gradient. Random entries give it about this ratio.
RANDOM_RATIO = 1e-3


def count_degrees_of_freedom(problem: Problem, size: int) -> int:
    """Return how many entries of a factor with ``size`` components the samples determine."""
    return size * min(problem.settings.axes_per_component * size, problem.basis.n_dims)


def build_principal_factor(
    problem: Problem, size: int, n_axes: int | None = None, random_ratio: float = RANDOM_RATIO
) -> Floats:
    """Return the leading principal axes of the samples that are not held out, as a factor.

    It has ``n_axes`` rows: by default, one for each axis of the basis.
    """
    basis, n_samples = problem.basis, len(problem.pair_set.points)
    factor = np.eye(min(n_axes or basis.n_dims, basis.n_dims), size)
    if len(problem.held_out):
        n_used = min(problem.settings.axes_per_component * size, len(factor))
        held_out = basis.get_coordinates(problem.held_out, n_dims=n_used).astype(np.float64)
        scatter = np.diag(n_samples * basis.variances[:n_used]) - held_out.T @ held_out
        factor[:n_used] = np.linalg.eigh(scatter).eigenvectors[:, ::-1][:, :size]
    return factor + problem.rng.normal(0, np.sqrt(random_ratio / size), factor.shape)


def extend_axes(
    problem: Problem, factor: Floats, tracked: TrackedPairs, delta: float, n_pairs: int = 128
) -> Floats:
    """Append rows that are nearly zero, until the ``n_pairs`` worst pairs could meet ``delta``."""
    (n_axes, size), n_dims = factor.shape, problem.basis.n_dims
    if n_axes == n_dims:
        return factor
    secants = to_host(
        problem.pair_set.build_operator(tracked.select_worst(n_pairs), 0.0).get_secants()
    )
    retained = np.square(secants).cumsum(axis=1).min(axis=0)
    n_needed = int(np.searchsorted(retained, (1 - delta) / (1 + delta))) + 1
    n_needed = min(max(n_needed, problem.settings.axes_per_component * size, n_axes), n_dims)
    new_rows = problem.rng.normal(0, np.sqrt(RANDOM_RATIO / size), (n_needed - n_axes, size))
    return np.vstack([factor, new_rows.astype(factor.dtype)])
