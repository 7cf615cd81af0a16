"""Vectors from an array, and the selection of one array among several."""

import math
import mmap
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from numax.core.arrays import is_sparse, iter_row_blocks
from numax.data.containers import as_array, is_real
from numax.io.errors import FileError, format_list
from numax.io.source import ReadOptions, Source, Vectors

# Anything with ``shape`` and ``dtype`` that reads an ndarray when given one slice per axis.
type LazyArray = Any
type Shapes = Mapping[str, tuple[int, ...]]
# The row width that sizes a sparse batch: the row is short, but its embedding is dense.
SPARSE_ROW_ELEMENTS = 256


class SliceReader:
    """A :data:`LazyArray` that wraps a function which reads a slice."""

    def __init__(self, shape: Any, read: Callable[[tuple[slice, ...]], np.ndarray]) -> None:
        self.shape, self._read = tuple(shape), read
        self.dtype = read((slice(0, 1),) * len(shape)).dtype

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        return self._read(index)


class ArraySource(Source):
    """The slices of an array along its first axis, or its last, each flattened to a row."""

    def __init__(self, path: Path, array: LazyArray, options: ReadOptions) -> None:
        super().__init__(path, options)
        is_complex, transpose = array.dtype.kind == "c", options.transpose
        if array.dtype.type is np.void and not array.dtype.names:
            problem = f"it holds raw {array.dtype.itemsize}-byte values"
            remedy = "Save it as float32 or with safetensors"
            raise FileError(path, f"{problem}, since npy cannot name bfloat16 or float8. {remedy}")
        if not (is_complex or is_real(array.dtype)):
            raise FileError(path, f"it holds {array.dtype.name} values, not numbers")
        self.is_sparse = is_sparse(array)
        if len(array.shape) == 1:
            array, transpose = array[(slice(None),)][None], False
        if not array.shape or 0 in array.shape:
            raise FileError(path, f"it holds no rows. Its shape is {_format_shape(array.shape)}")
        self.details += [f"flattened from {_format_shape(array.shape)}"] * (len(array.shape) > 2)
        self.details += ["samples in columns"] * transpose + ["complex, as re, im"] * is_complex
        if self.is_sparse:
            # SciPy's kernels do not check indices, so a damaged file could crash them.
            if hasattr(array, "check_format"):
                array.check_format(full_check=True)
            array, transpose = (array.T if transpose else array).tocsr(), False
        self._array, self._axis = array, len(array.shape) - 1 if transpose else 0
        self.is_loaded = isinstance(array, np.ndarray) and array.dtype.isnative
        self.dtype = np.empty(0, array.dtype.newbyteorder("=")).real.dtype
        self.n_samples: int = array.shape[self._axis]
        self.n_features = math.prod(array.shape) // self.n_samples * (1 + is_complex)

    def read_batches(self, whole: bool) -> Iterator[Vectors]:
        """Slice the array."""
        array, width = self._array, SPARSE_ROW_ELEMENTS if self.is_sparse else self.n_features
        blocks = iter_row_blocks(self.n_samples, width, self.options.batch_elements)
        for block in [slice(None)] if whole else blocks:
            if self.is_sparse:
                yield Vectors(as_array(array if whole else array[block]))
                continue
            index = (block if a == self._axis else slice(None) for a in range(len(array.shape)))
            rows = np.moveaxis(array[tuple(index)], self._axis, 0)
            yield Vectors(as_array(rows.reshape(len(rows), -1)).astype(self.dtype, copy=False))
            # Otherwise the mapped pages stay in the resident set until the end of the file.
            if not whole and getattr(array, "mode", "") == "r" and hasattr(mmap, "MADV_DONTNEED"):
                array._mmap.madvise(mmap.MADV_DONTNEED)


def select_array(
    path: Path, options: ReadOptions, shapes: Shapes, load: Callable[[str], LazyArray]
) -> ArraySource:
    """Open one array of a file that names its arrays, with others as identifiers and labels."""
    carried = [str(name) for name in options.carried]
    contents = format_list([f"{name} ({_format_shape(shapes[name])})" for name in shapes], 30)
    candidates = [options.key] if options.key else [name for name in shapes if name not in carried]
    for name in (*candidates, *carried):
        if name not in shapes:
            raise FileError(path, f"it has no array {name!r}. It holds {contents}")
    if not candidates:
        raise FileError(path, "it holds no array of features")
    if len(candidates) > 1:
        problem = f"it holds several arrays: {contents}. Choose one with --key"
        raise FileError(path, problem, candidates)

    source = ArraySource(path, load(candidates[0]), options)
    source.set_role_columns(carried)
    source.details.insert(0, f"array {candidates[0]}")
    source.details += [f"carrying {format_list(carried)}"] * bool(carried)
    for name, array in zip(carried, map(load, carried), strict=True):
        if is_sparse(array) or [n for n in array.shape if n != 1] not in ([source.n_samples], []):
            problem = f"{name!r} ({_format_shape(array.shape)}) is not one value for each sample"
            raise FileError(path, f"{problem}. If samples are in columns, add --transpose")
        source.carried[name] = as_column(array[(slice(None),) * len(array.shape)])
        source.set_row_count(len(source.carried[name]), f"values in {name!r}")
    return source


def as_column(values: np.ndarray) -> np.ndarray:
    """Flatten identifiers or labels, converting text to ``str`` objects."""
    if values.dtype.kind in "biuf":
        return np.array(values.ravel(), values.dtype.newbyteorder("="))
    return np.array([v.decode() if isinstance(v, bytes) else str(v) for v in values.flat], object)


def _format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "scalar"
