"""Argument validation for the decoders."""

import numpy as np

from numax.core.arrays import Floats, Matrix, is_sparse
from numax.data.validation import as_matrix


def check_dense_matrix(values: Matrix, name: str, n_columns: int | None = None) -> Floats:
    """Return a dense, finite float64 matrix. A complex column counts as two of ``n_columns``."""
    checked = as_matrix(values, name, min_rows=1)
    dense = np.ascontiguousarray(checked.toarray() if is_sparse(checked) else checked, np.float64)
    if n_columns not in (None, dense.shape[1]):
        raise ValueError(f"{name} has {dense.shape[1]} columns, but {n_columns} are expected.")
    return dense


def check_sensing_matrix(matrix: Matrix, name: str = "matrix") -> Floats:
    """Return a nonzero sensing matrix of shape (n_components, n_features)."""
    dense = check_dense_matrix(matrix, name)
    if not dense.any():
        raise ValueError(f"{name} is all zeros.")
    return dense
