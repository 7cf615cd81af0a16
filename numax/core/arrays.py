"""Array types, exact conversions, and iteration over row blocks.

Where a module says so, ``Floats``, ``Indices`` and ``Mask`` may also be torch tensors.
"""

import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numax.core.threads import map_in_threads

type Floats = NDArray[np.floating[Any]]
type Indices = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]
# A NumPy array or a SciPy sparse matrix: the two share no static type.
type Matrix = Any
# A NumPy array or a torch tensor.
type Array = Any

# Large enough for a matrix product to reach full speed, small enough for the last-level cache.
BLOCK_ELEMENTS = 2**20
# A pass over this many elements on a device outlasts its launch, and takes 128 MB in float64.
DEVICE_BLOCK_ELEMENTS = 2**24
# Small enough to stay in the L2 cache through several element-wise passes.
CACHE_ELEMENTS = 2**15
# Float64 represents every integer up to this magnitude.
MAX_EXACT_INTEGER = 2**53


def iter_row_blocks(n_rows: int, n_columns: int, elements: int = BLOCK_ELEMENTS) -> Iterator[slice]:
    """Split ``n_rows`` rows into slices of about ``elements`` elements each."""
    step = max(1, elements // max(1, n_columns))
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))


def map_row_blocks[R](
    function: Callable[[slice], R], X: Matrix, n_columns: int | None = None
) -> list[R]:
    """Apply ``function`` to blocks of the rows of ``X``: on threads, or in turn for a tensor."""
    if is_tensor(X):
        return [*map(function, iter_row_blocks(len(X), X.shape[1], DEVICE_BLOCK_ELEMENTS))]
    return map_in_threads(function, iter_row_blocks(X.shape[0], n_columns or X.shape[1]))


def is_tensor(array: Any) -> bool:
    """Return whether ``array`` is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def get_namespace(array: Array) -> Any:
    """Return the module, ``numpy`` or ``torch``, whose functions operate on ``array``."""
    return sys.modules["torch"] if is_tensor(array) else np


def to_host(array: Array) -> NDArray[Any]:
    """Return a tensor as a NumPy array, and a NumPy array unchanged."""
    if not is_tensor(array):
        return array
    if array.dtype == (torch := get_namespace(array)).bfloat16:
        from ml_dtypes import bfloat16

        return to_host(array.view(torch.int16)).view(bfloat16)
    return array.cpu().numpy()


def to_device_of(reference: Array, array: Array) -> Array:
    """Return ``array`` in the same library and on the same device as ``reference``."""
    if not is_tensor(reference):
        return to_host(array)
    return (
        array
        if is_tensor(array)
        else sys.modules["torch"].tensor(np.ascontiguousarray(array), device=reference.device)
    )


def convert_like(reference: Array, array: Array) -> Array:
    """Return ``array`` on the device of ``reference``, and in its dtype."""
    return get_namespace(reference).asarray(to_device_of(reference, array), dtype=reference.dtype)


def take_rows(array: Array, index: Array | slice) -> Array:
    """Return ``array[index]``. On narrow rows NumPy's ``take`` is several times faster."""
    if not isinstance(array, np.ndarray) or not isinstance(index, np.ndarray):
        return array[index]
    return array.take(np.flatnonzero(index) if index.dtype == bool else index, axis=0)


def find_nonzero(mask: Array) -> Array:
    """Return the indices of the true entries of a 1-D array or tensor."""
    return get_namespace(mask).where(mask)[0]


def sort_values(values: Array) -> Array:
    """Return a 1-D array or tensor in ascending order."""
    return values.sort().values if is_tensor(values) else np.sort(values)


def to_slice(index: Indices | slice) -> Indices | slice:
    """Return consecutive indices as a slice, which selects rows without copying them."""
    if isinstance(index, slice) or not len(index) or index[-1] - index[0] != len(index) - 1:
        return index
    return slice(int(index[0]), int(index[-1]) + 1) if (np.diff(index) == 1).all() else index


def is_sparse(X: Matrix) -> bool:
    """Return whether ``X`` is a SciPy sparse matrix, without importing SciPy."""
    return hasattr(X, "tocsr")


def to_dense(X: Matrix) -> Floats:
    """Return a sparse matrix as an array, and an array unchanged."""
    return X.toarray() if is_sparse(X) else X


def is_low_precision(dtype: np.dtype) -> bool:
    """Return whether ``dtype`` is float32, float16 or bfloat16, whose NumPy kind is not "f"."""
    return dtype.name in ("float32", "float16", "bfloat16")


def exceeds_float64(X: Matrix) -> bool:
    """Return whether a cast to float64 may round ``X``: long doubles, and very large integers."""
    if X.dtype.kind in "iu" and X.dtype.itemsize == 8 and X.size:
        return max(int(X.max()), -int(X.min())) > MAX_EXACT_INTEGER
    return X.dtype.kind == "f" and X.dtype.itemsize > 8


def subtract_origin(rows: Matrix, origin: Floats, dtype: DTypeLike = np.float64) -> Floats:
    """Return ``rows - origin`` in ``dtype``, without first rounding ``rows`` to it."""
    if not exceeds_float64(rows):
        return np.subtract(rows, origin, dtype=dtype)
    if rows.dtype.kind == "f":
        return (rows - origin).astype(dtype)
    low_bits = rows & (2**64 // MAX_EXACT_INTEGER - 1)  # The high bits are exact in float64.
    return np.subtract(rows - low_bits, origin, dtype=dtype) + low_bits.astype(dtype)


def require_float64(X: Matrix, reason: str) -> None:
    """Raise a ``ValueError`` that names a column with a value that float64 would round."""
    if not exceeds_float64(X):
        return
    for block in iter_row_blocks(X.shape[0], 1 if is_sparse(X) else X.shape[1]):
        part = X[block].tocoo() if is_sparse(X) else X[block]
        values = part.data if is_sparse(X) else part
        if len(rounded := np.argwhere(subtract_origin(values, values.astype(np.float64)))):
            column = part.col[rounded[0, 0]] if is_sparse(X) else rounded[0, 1]
            raise ValueError(
                f"Column {column} holds {values[tuple(rounded[0])]}, which float64 would round, "
                f"{reason}. Subtract the column's offset first."
            )


def stack_rows(first: Matrix, second: Matrix) -> Matrix:
    """Concatenate two matrices without rounding any value. The result is sparse if either is."""
    dtype = first.dtype
    if second.dtype != dtype:
        if dtype.kind in "biu" and second.dtype.kind in "biu":
            dtype = np.result_type(dtype, second.dtype)
        else:
            fits_float32 = is_low_precision(dtype) and is_low_precision(second.dtype)
            dtype = np.dtype(np.float32 if fits_float32 else np.float64)
        if dtype.kind == "f":
            for part in (first, second):
                require_float64(part, "as it must beside points of another type")
    if is_sparse(first) or is_sparse(second):
        from scipy import sparse

        # SciPy has no 16-bit floats.
        dtype = np.dtype(np.float32) if is_low_precision(dtype) else dtype
        parts = [sparse.csr_array(part.astype(dtype, copy=False)) for part in (first, second)]
        return sparse.vstack(parts, "csr")
    return np.concatenate([first, second], dtype=dtype, casting="unsafe")


def compute_squared_norms(rows: Array) -> Array:
    """Return the squared Euclidean norm of each row of an array or a tensor."""
    return (rows * rows).sum(1) if is_tensor(rows) else np.einsum("ij,ij->i", rows, rows)


def compute_dot(left: Array, right: Array) -> float:
    """Return the inner product of two arrays or tensors of one shape, summed in their dtype."""
    return float((left * right).sum() if is_tensor(left) else np.vdot(left, right))


def sum_in_float64(values: Array) -> float:
    """Return the sum of an array or a tensor, accumulated in float64."""
    return float(values.sum(dtype=get_namespace(values).float64))


def require_finite(X: Matrix, name: str = "X", first_row: int = 0) -> None:
    """Raise a ``ValueError`` that names the first row that contains NaN or infinity."""

    def check_block(block: slice) -> None:
        part = X[block].tocoo() if is_sparse(X) else X[block]
        values = part.data if is_sparse(X) else part
        finite = np.isfinite(values)
        if not finite.all():
            index = tuple(np.argwhere(~finite)[0])
            row = first_row + block.start + (part.row[index] if is_sparse(X) else index[0])
            kind = "NaN" if np.isnan(values[index]) else "infinity"
            raise ValueError(f"{name} contains {kind} in row {row}.")

    if X.dtype.kind not in "biu":
        map_in_threads(check_block, iter_row_blocks(X.shape[0], 1 if is_sparse(X) else X.shape[1]))


def build_zero_row_error(row: int) -> ValueError:
    """Return the error for a zero row under the cosine metric."""
    return ValueError(f"Row {row} is all zeros, so it has no direction for metric='cosine'.")


def compute_checksum(X: Matrix) -> int:
    """Digest the rows of ``X``, so that a later fit can tell whether it still has them."""
    digest = 0
    for part in (X.data, X.indices.astype(np.int64)) if is_sparse(X) else (X,):
        for block in iter_row_blocks(len(part), part[:1].size):
            digest = zlib.crc32(np.ascontiguousarray(part[block]).view(np.uint8).data, digest)
    return digest
