"""A matrix that stays in a device's memory, and that host code can index like an array."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numax.core.arrays import (
    Array,
    get_namespace,
    is_tensor,
    iter_row_blocks,
    map_row_blocks,
    to_device_of,
    to_host,
)
from numax.core.memory import allocate

# The dtypes that every torch operation supports, and whose values float64 holds exactly.
DEVICE_DTYPES = frozenset(
    {"uint8", "int8", "int16", "int32", "bfloat16", "float16", "float32", "float64"}
)


@dataclass(frozen=True, eq=False)
class TensorMatrix:
    """A finite, contiguous 2-D ``tensor``. Indexing copies only the selection to the host."""

    tensor: Array

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of rows and of columns."""
        return tuple(self.tensor.shape)

    @property
    def size(self) -> int:
        """The number of entries."""
        return self.tensor.numel()

    @property
    def dtype(self) -> np.dtype:
        """The NumPy dtype of the entries."""
        return self[:0].dtype

    def __len__(self) -> int:
        return len(self.tensor)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        parts = key if isinstance(key, tuple) else (key,)
        key = tuple(to_device_of(self.tensor, p) if isinstance(p, np.ndarray) else p for p in parts)
        return to_host(self.tensor[key])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Copy all rows to the host, or to a temporary file if memory is short."""
        out = allocate(self.shape, dtype or self.dtype)
        for block in iter_row_blocks(*out.shape):
            out[block] = self[block]
        return out


def wrap_device_tensor(X: Any, min_rows: int = 2) -> TensorMatrix | None:
    """Wrap a dense CUDA tensor that is a valid matrix of samples, and otherwise return None.

    Any other input goes through the host's validation, which converts it or names its fault.
    """
    if isinstance(X, TensorMatrix):
        return X
    if not (is_tensor(X) and X.is_cuda and X.layout == get_namespace(X).strided and X.ndim == 2):
        return None
    has_dtype = str(X.dtype).removeprefix("torch.") in DEVICE_DTYPES
    if not (has_dtype and len(X) >= min_rows and X.shape[1]):
        return None
    tensor = X.detach().contiguous()
    is_finite = map_row_blocks(lambda block: bool(tensor[block].isfinite().all()), tensor)
    return TensorMatrix(tensor) if all(is_finite) else None
