"""Validation of user input."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from numax.core.arrays import Floats, Indices, Matrix, is_sparse, require_finite
from numax.core.pair_list import deduplicate_pairs
from numax.data.containers import as_array, is_real


def as_matrix(X: Any, name: str = "X", min_rows: int = 2) -> Matrix:
    """Return a finite, real 2-D array or CSR matrix in its own dtype, or raise a ``ValueError``."""
    X = as_array(X, name)
    X = X.tocsr() if is_sparse(X) else np.asarray(X)
    if X.dtype.kind == "O":
        X = X.astype(np.float64)
    if not is_real(X.dtype):
        raise ValueError(f"{name} must hold numbers, but holds values of type {X.dtype}.")
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError(f"{name} must have one row a point, but has shape {X.shape}.")
    if X.shape[0] < min_rows:
        raise ValueError(f"{name} has {X.shape[0]} sample(s), but needs at least {min_rows}.")
    require_finite(X, name)
    return X


def check_delta(delta: float) -> float:
    """Return ``delta`` if it lies strictly between 0 and 1."""
    if not (isinstance(delta, Real) and 0 < delta < 1):
        raise ValueError(f"delta must lie strictly between 0 and 1, but is {delta!r}.")
    return float(delta)


def check_number(
    name: str, value: Any, kind: type, least: float, *, optional: bool = False
) -> None:
    """Require a ``Real`` or an ``Integral`` of at least ``least``."""
    if value is None and optional:
        return
    number: Any = value if isinstance(value, kind) and not isinstance(value, bool) else np.nan
    if not number >= least:
        noun = "whole number" if kind is Integral else "number"
        raise ValueError(f"{name} must be a {noun} of at least {least}, but is {value!r}.")


def check_tol(tol: float) -> None:
    """Require a relative gap that a solver can reach."""
    if not (isinstance(tol, Real) and 1e-6 <= tol < 1):
        raise ValueError(f"tol must be at least 1e-6 and below 1, but is {tol!r}.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Require one of a few names."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(choices)}, but is {value!r}.")


def as_importance(importance: Any, n_samples: int) -> Floats:
    """Return one positive weight for each point, or raise a ``ValueError``."""
    weights = np.asarray(importance, dtype=np.float64)
    if weights.shape != (n_samples,):
        raise ValueError(
            f"importance must hold one weight for each of {n_samples} points, "
            f"but has shape {weights.shape}."
        )
    invalid = ~((weights > 0) & (weights < np.inf))
    if invalid.any():
        row = int(invalid.argmax())
        raise ValueError(
            f"importance must be positive and finite, but is {weights[row]} in row {row}."
        )
    return weights


def as_pairs(pairs: Any, n_samples: int) -> Indices:
    """Return distinct pairs of sample indices, the smaller first, or raise a ``ValueError``."""
    pairs = np.asarray(pairs)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs) or pairs.dtype.kind not in "iu":
        raise ValueError("pairs must be whole row numbers, in an array of shape (n_pairs, 2).")
    outside = ((pairs < 0) | (pairs >= n_samples)).any(axis=1)
    if outside.any():
        index = int(outside.argmax())
        raise ValueError(
            f"Pair {index} is {pairs[index].tolist()}, but rows run from 0 to {n_samples - 1}."
        )
    return deduplicate_pairs(pairs.astype(np.int64))
