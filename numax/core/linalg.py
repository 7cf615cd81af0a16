"""Dense linear algebra on factors, and a warm-started eigensolver.

The eigensolver extends the previous basis B by its residual block, the part of M B outside B, and
applies Rayleigh-Ritz to that span. No matrix of the operator's size is formed.
"""

from collections.abc import Callable

import numpy as np

from numax.core.arrays import Floats

type Operator = Callable[[Floats], Floats]

# Directions below ``fraction`` of a block's largest squared norm are rounding error.
RANK_TOLERANCE = 1e-9


def orthonormalize(block: Floats, against: Floats | None = None) -> Floats:
    """Return an orthonormal basis for the part of ``block`` outside the orthonormal ``against``."""
    for _ in range(2):  # Once leaves an error that grows with the cancellation; twice does not.
        floor = RANK_TOLERANCE * float(np.square(block).sum(axis=0).max(initial=0))
        if against is not None:
            block = block - against @ (against.T @ block)
        precise = block.astype(np.float64)
        energies, eigenvectors = np.linalg.eigh(precise.T @ precise)
        kept = energies > floor
        block = block @ (eigenvectors[:, kept] / np.sqrt(energies[kept])).astype(block.dtype)
    return block


def update_eigenpairs(
    operator: Operator, basis: Floats, count: int, depth: int = 1
) -> tuple[Floats, Floats]:
    """Improve an orthonormal ``basis`` towards the ``count`` largest eigenpairs, largest first.

    ``depth`` is the number of residual blocks to add. The values never overestimate.
    """
    images = newest = operator(basis)
    for _ in range(depth):
        residual = orthonormalize(newest, against=basis)
        if residual.shape[1] == 0:
            break
        newest = operator(residual)
        basis, images = np.hstack([basis, residual]), np.hstack([images, newest])
    values, eigenvectors = np.linalg.eigh(basis.T @ images)
    return values[::-1][:count], basis @ eigenvectors[:, ::-1][:, :count]


def draw_complement(basis: Floats, previous: Floats | None, count: int) -> Floats:
    """Return up to ``count`` directions outside ``basis``: the ``previous`` ones, then new ones."""
    n_dims, rank = basis.shape
    count = min(count, n_dims - rank)
    known = basis[:, :0] if previous is None else previous[:, :count].astype(basis.dtype)
    # Any fixed draw will do: it only has to overlap every eigenvector.
    drawn = np.random.default_rng(rank).standard_normal((n_dims, count - known.shape[1]))
    return orthonormalize(np.hstack([known, (drawn / np.sqrt(n_dims)).astype(basis.dtype)]), basis)


def orthogonalize_columns(factor: Floats) -> tuple[Floats, Floats]:
    """Rotate a factor to orthogonal columns, largest first. Also return their squared norms."""
    precise = factor.astype(np.float64)
    energies, rotation = np.linalg.eigh(precise.T @ precise)
    return (precise @ rotation[:, ::-1]).astype(factor.dtype), energies[::-1].clip(0)


def solve_procrustes(factor: Floats, target: Floats) -> Floats:
    """Rotate a factor's columns so that their inner product with ``target`` is greatest."""
    left, _, right = np.linalg.svd(factor.T @ target)
    return factor @ (left @ right)


def truncate_by_variance(factor: Floats, variances: Floats, rank: int) -> Floats:
    """Keep the ``rank`` linear combinations of a factor's columns whose outputs vary most."""
    eigenvectors = np.linalg.eigh(factor.T @ (factor * variances[:, None]))[1]
    return factor @ eigenvectors[:, ::-1][:, :rank]


def resize_factor(factor: Floats, rank: int) -> Floats:
    """Keep a factor's largest columns, or add small ones along leading axes outside its range."""
    factor, energies = orthogonalize_columns(factor)
    if rank <= factor.shape[1]:
        return factor[:, :rank]
    complement = np.linalg.qr(np.hstack([factor, np.eye(len(factor), rank)]))[0]
    return np.hstack([factor, complement[:, factor.shape[1] : rank] * np.sqrt(energies[-1]) / 2])


def count_leading_axes(energies: Floats, fraction: float) -> int:
    """Return how many leading axes hold ``fraction`` of the total energy."""
    return int(np.searchsorted(np.cumsum(energies) / energies.sum(), fraction)) + 1
