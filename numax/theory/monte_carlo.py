"""Widths by simulation, each with its standard error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numax.core.arrays import Floats, iter_row_blocks
from numax.theory.validation import (
    check_dense_matrix,
    check_integer,
    check_nonnegative,
    check_vector,
)
from numax.theory.widths import Kind, check_kind


class Estimate(NamedTuple):
    """A mean over independent draws, and its standard error."""

    value: float
    standard_error: float


def estimate_width(
    points: ArrayLike | Callable[[Floats], Floats],
    kind: Kind = "gaussian",
    *,
    n_features: int | None = None,
    n_draws: int = 1000,
    random_state: int | np.random.Generator | None = None,
) -> Estimate:
    """Estimate ``E sup <g, t>`` over a set.

    Parameters
    ----------
    points : array of shape (n_samples, n_features), or callable
        The set, or its support function: given directions of shape (n_draws, n_features), the
        largest inner product of each with a member of the set.
    kind : {"gaussian", "spherical", "rademacher"}
        The distribution of g.
    n_features : int, optional
        Needed with a support function.
    n_draws : int
        Directions to average over.
    random_state : int or Generator, optional
    """
    if callable(points):
        if n_features is None:
            raise ValueError("A support function needs n_features.")
        directions = _draw_directions(kind, n_draws, n_features, random_state)
        suprema = check_vector(points(directions), "The support function's result")
        if len(suprema) != n_draws:
            raise ValueError(f"The support function returned {len(suprema)} of {n_draws} values.")
        return _estimate_mean(suprema)
    X = check_dense_matrix(points, "points")
    directions = _draw_directions(kind, n_draws, X.shape[1], random_state)
    block_maxima = [
        (X[block] @ directions.T).max(axis=0) for block in iter_row_blocks(len(X), n_draws)
    ]
    return _estimate_mean(np.max(block_maxima, axis=0))


def secant_width(
    X: ArrayLike,
    kind: Kind = "gaussian",
    *,
    min_distance: float = 0.0,
    n_draws: int = 128,
    random_state: int | np.random.Generator | None = None,
) -> Estimate:
    """Estimate the width of the unit secants of ``X``, in both signs, without building them.

    The time is of order ``n_samples^2 * (n_features + n_draws)``; memory is linear in the data.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    kind, n_draws, random_state
        As for :func:`estimate_width`.
    min_distance : float
        Pairs within this distance are excluded. Duplicates always are.
    """
    from numax.theory.secant_support import compute_secant_support

    points = check_dense_matrix(X, "X")
    check_nonnegative(min_distance=min_distance)
    directions = _draw_directions(kind, n_draws, points.shape[1], random_state)
    return _estimate_mean(compute_secant_support(points, directions, min_distance))


def _draw_directions(
    kind: Kind, n_draws: int, n_features: int, random_state: int | np.random.Generator | None
) -> Floats:
    """Return random directions, one per row."""
    check_kind(kind)
    check_integer(2, n_draws=n_draws)
    check_integer(n_features=n_features)
    normal = np.random.default_rng(random_state).standard_normal((n_draws, n_features))
    if kind == "spherical":
        return normal / np.linalg.norm(normal, axis=1, keepdims=True)
    return normal if kind == "gaussian" else np.copysign(1.0, normal)


def _estimate_mean(suprema: Floats) -> Estimate:
    return Estimate(float(suprema.mean()), float(suprema.std(ddof=1) / np.sqrt(len(suprema))))
