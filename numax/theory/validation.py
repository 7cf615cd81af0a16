"""Argument validation for the formulas."""

from math import inf
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from numax.core.arrays import Floats, Matrix, is_sparse
from numax.data.validation import as_matrix


def check_integer(minimum: int = 1, maximum: float = inf, /, **values: int) -> None:
    """Raise ValueError unless each value is an integer from ``minimum`` to ``maximum``."""
    for name, value in values.items():
        if not (isinstance(value, Integral) and minimum <= value <= maximum):
            limits = f"of at least {minimum}" if maximum == inf else f"from {minimum} to {maximum}"
            raise ValueError(f"{name} must be an integer {limits}, got {value!r}.")


def check_fraction(**values: float) -> None:
    """Raise ValueError unless each value is in the open interval (0, 1)."""
    for name, value in values.items():
        if not 0 < value < 1:
            raise ValueError(f"{name} must lie strictly between 0 and 1, got {value!r}.")


def check_nonnegative(**values: float) -> None:
    """Raise ValueError for a negative or non-finite value."""
    for name, value in values.items():
        if not 0 <= value < inf:
            raise ValueError(f"{name} must be finite and not negative, got {value!r}.")


def check_dense_matrix(values: Matrix, name: str) -> Floats:
    """Return a dense, finite, 2-D float64 array."""
    matrix = as_matrix(values, name, min_rows=1)
    return np.ascontiguousarray(matrix.toarray() if is_sparse(matrix) else matrix, np.float64)


def check_vector(values: ArrayLike, name: str) -> Floats:
    """Return a finite, 1-D float64 array."""
    if np.ndim(values) != 1:
        raise ValueError(f"{name} must be a vector, got shape {np.shape(values)}.")
    return check_dense_matrix(np.reshape(values, (-1, 1)), name)[:, 0]
