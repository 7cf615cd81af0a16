"""Rank adaptation for the Burer-Monteiro factor.

With D = -sum y_k v_k v_k', a stationary W solves the SDP when no eigenvalue of D exceeds 1.
Eigenvectors that violate this become new columns, and columns that decay to zero are dropped.
"""

import numpy as np

from numax.core.arrays import Floats
from numax.core.linalg import (
    draw_complement,
    orthogonalize_columns,
    orthonormalize,
    update_eigenpairs,
)
from numax.pairs.operator import PairOperator

# Below this fraction of the mean squared norm, a column's direction is float32 rounding noise.
NOISE_ENERGY = 1e-7


def count_tracked_directions(rank: int) -> int:
    """Return how many eigenvectors to track beyond ``rank``, which limits its growth per step."""
    return max(16, rank // 5)


def shrink_rank(
    constraints: PairOperator,
    factor: Floats,
    multipliers: Floats,
    min_energy: float,
    initial_energy: float,
) -> Floats:
    """Drop the decaying columns below ``min_energy`` times the mean, but never the largest."""
    factor, energies = orthogonalize_columns(factor)
    mean_energy = _compute_mean_energy(constraints, factor)
    kept = energies >= NOISE_ENERGY * mean_energy
    small = np.flatnonzero(kept & (energies < min_energy * mean_energy))
    if len(small):  # A column grows if its Rayleigh quotient under D exceeds 1.
        columns = factor[:, small]
        products = (columns * constraints.apply_adjoint(-multipliers, columns)).sum(axis=0)
        kept[small] = products >= energies[small]
    if not kept[0] and energies[0] > 0:  # Zero is a saddle, which a collapsed factor never leaves.
        factor[:, 0] *= np.sqrt(initial_energy * mean_energy / energies[0])
    kept[0] = True
    return factor[:, kept]


def grow_rank(
    constraints: PairOperator,
    factor: Floats,
    multipliers: Floats,
    tracked: Floats | None,
    tol: float,
    initial_energy: float,
    krylov_depth: int,
) -> tuple[Floats, Floats | None]:
    """Add the columns whose absence costs more trace than an error of ``tol`` in the ratios.

    ``tracked`` approximates the leading eigenvectors of D outside the factor's range. Its update is
    returned with the factor.
    """
    if not multipliers.any():
        return factor, tracked
    basis, mean_energy = orthonormalize(factor), _compute_mean_energy(constraints, factor)

    def apply_deflated(block: Floats) -> Floats:
        image = constraints.apply_adjoint(-multipliers, block)
        return image - basis @ (basis.T @ image)

    tracked = draw_complement(basis, tracked, count_tracked_directions(basis.shape[1]))
    if tracked.shape[1] == 0:
        return factor, None
    eigenvalues, tracked = update_eigenpairs(
        apply_deflated, tracked, tracked.shape[1], krylov_depth
    )
    # An eigenvalue of 1 + g lowers the dual bound by the fraction g.
    threshold = 1 + tol * np.abs(multipliers).sum() / (mean_energy * factor.shape[1])
    count = int((eigenvalues > threshold).sum())
    norms = np.sqrt(initial_energy * mean_energy * np.minimum(eigenvalues[:count] - 1, 1))
    return np.hstack([factor, tracked[:, :count] * norms.astype(factor.dtype)]), tracked[:, count:]


def _compute_mean_energy(constraints: PairOperator, factor: Floats) -> float:
    """Return the columns' mean squared norm, with a floor in case the factor has collapsed."""
    return max(float(np.square(factor).sum()), constraints.compute_band_width()) / factor.shape[1]
