"""Allocation of large arrays: in memory while the budget allows, and else on disk."""

import shutil
import tempfile
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numax.core.limits import get_memory_budget

CACHE_LINE_BYTES = 64


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros: in memory if the budget allows, or else mapped from an unnamed file."""
    n_bytes, budget = prod(shape) * np.dtype(dtype).itemsize, get_memory_budget()
    if not n_bytes or budget.is_negligible(n_bytes):
        return np.zeros(shape, dtype)
    if n_bytes <= budget.get_free_bytes():
        return budget.track_array(np.zeros(shape, dtype))
    directory = tempfile.gettempdir()
    if n_bytes > shutil.disk_usage(directory).free:  # A write to a full disk raises SIGBUS.
        raise MemoryError(
            f"An array of {n_bytes / 1e9:.3g} GB fits neither in memory nor in {directory}. "
            "Set TMPDIR to a directory with more free space."
        )
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def allocate_aligned(
    shape: tuple[int, ...], dtype: DTypeLike, *, spill: bool = False
) -> NDArray[Any]:
    """Return zeros that start on a cache line. With ``spill``, they come from :func:`allocate`."""
    n_bytes = prod(shape) * np.dtype(dtype).itemsize
    buffer = (allocate if spill else np.zeros)((n_bytes + CACHE_LINE_BYTES,), np.uint8)
    return buffer[-buffer.ctypes.data % CACHE_LINE_BYTES :][:n_bytes].view(dtype).reshape(shape)
