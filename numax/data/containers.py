"""Conversion of other libraries' containers to real arrays.

No optional library is imported here: a container that is passed in has loaded its own.
"""

import re
from numbers import Integral
from typing import Any

import numpy as np

from numax.core.arrays import (
    MAX_EXACT_INTEGER,
    Matrix,
    get_namespace,
    is_sparse,
    is_tensor,
    to_host,
)

# Column types of pandas, polars and Arrow that float64 holds without loss.
_PLAIN_COLUMN = re.compile(r"bool(ean)?|(half)?float\d*|double|u?int(8|16|32)", re.IGNORECASE)


def as_array(X: Any, name: str = "X") -> Any:
    """Return ``X`` as an array if NumPy would fail on it or misread it, and otherwise as it is.

    A column of lists is stacked, and a torch tensor is detached. bfloat16 stays bfloat16. Each
    complex feature becomes two real ones, its real and then its imaginary part. Real arrays,
    real sparse matrices and data frames of numbers are returned untouched.

    Raises
    ------
    ValueError
        If a cell is masked, rows differ in length, or an integer would have to be rounded.
    """
    if isinstance(X, np.ndarray):
        X = _remove_mask(X, name) if hasattr(X, "mask") else X
        X = _convert_objects(X, name) if X.dtype.kind == "O" and X.ndim else X
        return _interleave_complex(X) if X.dtype.kind == "c" else X
    if is_sparse(X):
        return _interleave_complex(X) if X.dtype.kind == "c" else X
    if is_tensor(X):
        return as_array(_convert_tensor(X, get_namespace(X)), name)
    if isinstance(X, list | tuple):
        return as_array(np.fromiter(X, object, len(X)), name)
    if hasattr(X, "columns") and hasattr(X, "shape"):
        return _convert_frame(X, name)
    return as_array(np.asanyarray(X), name) if hasattr(X, "__array__") else X


def is_real(dtype: np.dtype) -> bool:
    """Return whether ``dtype`` holds real numbers. NumPy gives bfloat16 no numeric kind."""
    return dtype.kind in "biuf" or dtype.name == "bfloat16"


def require_exact(integers: np.ndarray, column: str, first_row: int = 0) -> None:
    """Raise a ``ValueError`` if float64 would round one of the ``integers`` of ``column``."""
    if integers.dtype.kind in "iu":
        for row in np.flatnonzero((integers > MAX_EXACT_INTEGER) | (integers < -MAX_EXACT_INTEGER)):
            _require_float(integers[row], first_row + int(row), column)


def _require_float(cell: Any, row: int, column: str) -> None:
    if isinstance(cell, Integral) and (abs(int(cell)) >= 2**1023 or int(cell) != float(cell)):
        raise ValueError(
            f"{column} holds {cell} in row {row}, which float64 would round. "
            "Subtract an offset from that column, or convert it yourself."
        )


def _remove_mask(X: Any, name: str) -> np.ndarray:
    if np.ma.is_masked(X):
        index = np.argwhere(np.atleast_1d(X.mask))[0, 0]
        where = f"in row {index}" if X.ndim > 1 else f"at position {index}"
        raise ValueError(f"{name} has a masked cell {where}. Fill or drop it.")
    return X.data


def _interleave_complex(X: Matrix) -> Matrix:
    """View complex features as pairs of real ones. Contiguous dense data is not copied."""
    if not is_sparse(X):
        return np.ascontiguousarray(X).view(X.real.dtype)
    X = X.tocsr()
    columns = 2 * X.indices.astype(np.int64)[:, None] + [0, 1]
    parts = _interleave_complex(X.data), columns.ravel(), 2 * X.indptr.astype(np.int64)
    return type(X)(parts, shape=(*X.shape[:-1], 2 * X.shape[-1]))


def _convert_tensor(tensor: Any, torch: Any) -> Matrix:
    tensor = tensor.detach().cpu()
    if tensor.layout != torch.strided:
        from scipy.sparse import coo_array

        tensor = tensor.to_sparse_coo().coalesce()
        values = _convert_tensor(tensor.values(), torch)
        # SciPy has no 16-bit floating types.
        values = values.astype(np.float32) if values.itemsize == 2 else values
        return coo_array((values, tuple(tensor.indices().numpy())), shape=tuple(tensor.shape))
    return to_host(tensor.resolve_conj().resolve_neg())


def _convert_objects(objects: np.ndarray, name: str) -> np.ndarray:
    """Stack rows, or infer the dtype of scalars. The caller rejects a non-numeric result."""
    cells = objects.tolist()
    lengths = [_get_length(row) for row in cells]
    for row, length in enumerate(lengths):
        if length != lengths[0]:
            found, first = (f"{count or 'no'} values" for count in (length, lengths[0]))
            raise ValueError(f"Row {row} of {name} has {found}, and row 0 has {first}.")
        if length and not isinstance(cells[row], list | tuple):
            cells[row] = as_array(cells[row], f"Row {row} of {name}")
    values = np.array(cells)
    if values.dtype.kind in "fO" and values.ndim in (1, 2):
        large = values.dtype.kind == "O" or np.abs(values) >= np.float64(MAX_EXACT_INTEGER)
        for row, *column in np.argwhere(np.broadcast_to(large, values.shape)):
            if column:
                _require_float(cells[row][column[0]], row, f"Column {column[0]} of {name}")
            else:
                _require_float(cells[row], row, name)
    return objects if values.dtype.kind in "SU" and objects.ndim > 1 else values


def _get_length(row: Any) -> int | None:
    has_length = isinstance(row, list | tuple) or getattr(row, "shape", ()) != ()
    return len(row) if has_length and not is_sparse(row) else None


def _convert_frame(frame: Any, name: str) -> Any:
    """Return the frame, unless its one column holds vectors or its numbers are complex."""
    types = list(frame.dtypes if hasattr(frame, "dtypes") else frame.schema.types)
    inexact_types = {kind for kind in set(types) if not _PLAIN_COLUMN.fullmatch(str(kind))}
    if not inexact_types:
        return frame
    if any(str(kind).startswith("complex") for kind in inexact_types):
        return as_array(np.asarray(frame), name)
    # Integers alone stay integers, except pandas' nullable ones, which scikit-learn makes floats.
    is_integer = all(re.fullmatch(r"u?int\d+", str(kind), re.IGNORECASE) for kind in set(types))
    is_nullable = any(hasattr(kind, "na_value") for kind in set(types))
    if is_integer and not is_nullable and np.asarray(frame[:1]).dtype.kind in "iu":
        return frame
    column_names = getattr(frame, "column_names", frame.columns)
    for index, (column_name, kind) in enumerate(zip(column_names, types, strict=True)):
        if kind in inexact_types:
            column = frame.iloc[:, index] if hasattr(frame, "iloc") else frame[column_name]
            values = as_array(column, described := f"Column {column_name!r} of {name}")
            if values.ndim > 1 and len(types) > 1:
                raise ValueError(f"{described} holds whole vectors. Pass that column alone.")
            if values.ndim > 1:
                return values
            require_exact(values, described)
    return frame
