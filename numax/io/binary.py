"""Readers for npy, npz, IDX, Matrix Market, and the fvecs and fbin families."""

import gzip
import math
import zipfile
from contextlib import ExitStack
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np

from numax.core.idx import read_idx
from numax.io.arrays import ArraySource, select_array
from numax.io.errors import FileError
from numax.io.source import ReadOptions, Source, require_free_memory

# By the letters before "vecs" or "bin".
_DTYPES = {"f": "<f4", "i": "<i4", "b": "u1", "u8": "u1", "i8": "i1", "f16": "<f2"}


class _NpyStream:
    """An npy stream, read only when it is sliced."""

    def __init__(self, path: Path, stream: IO[bytes], size: int) -> None:
        npy = np.lib.format
        is_version_1 = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        self.shape, self._is_fortran, self.dtype = read_header(stream)
        self._path, self._stream, self._start, self._size = path, stream, stream.tell(), size

    def validate(self) -> _NpyStream:
        if self.dtype.hasobject:
            raise FileError(self._path, "it holds pickled objects. Save numbers or str instead")
        _check_size(self._path, self.shape, self.dtype, self._size - self._start)
        return self

    @cached_property
    def _loaded(self) -> np.ndarray:
        require_free_memory(self._size)
        self._stream.seek(0)
        return np.lib.format.read_array(self._stream)

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        if self._is_fortran or not index or index[0] == slice(None):
            return self._loaded[index]
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._stream.seek(self._start + index[0].start * row_bytes)
        content = self._stream.read((index[0].stop - index[0].start) * row_bytes)
        return np.frombuffer(content, self.dtype).reshape(-1, *self.shape[1:])


def open_npy(path: Path, options: ReadOptions, resources: ExitStack) -> Source:
    """Map an npy file into memory."""
    _NpyStream(path, resources.enter_context(path.open("rb")), path.stat().st_size).validate()
    return ArraySource(path, np.load(path, mmap_mode="r"), options)


def open_npz(path: Path, options: ReadOptions, resources: ExitStack) -> Source:
    """Open an array of an npz file, or the matrix that ``scipy.sparse.save_npz`` wrote."""
    archive = resources.enter_context(zipfile.ZipFile(path))
    members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
    arrays = {m.filename[:-4]: _NpyStream(path, archive.open(m), m.file_size) for m in members}
    resources.callback(arrays.clear)  # Their streams keep the file open.
    if {"format", "shape", "data"} <= arrays.keys() and options.key is None:
        from scipy.sparse import load_npz

        require_free_memory(sum(info.file_size for info in members))
        return select_array(path, options, {"sparse": ()}, lambda _: load_npz(path))
    shapes = {name: array.shape for name, array in arrays.items()}
    return select_array(path, options, shapes, lambda name: arrays[name].validate())


def open_idx(path: Path, options: ReadOptions, resources: ExitStack) -> Source:
    """Open an IDX file, with or without gzip."""
    return ArraySource(path, read_idx(path), options)


def open_vecs(path: Path, options: ReadOptions, resources: ExitStack) -> Source:
    """Map an fvecs, ivecs or bvecs file, in which each vector follows its int32 length."""
    dtype, content = np.dtype(_DTYPES[path.suffix[1].lower()]), np.memmap(path, np.uint8, "r")
    n_features = int(content[:4].view("<u4")[0])
    records = content.reshape(-1, 4 + n_features * dtype.itemsize)
    for row in np.flatnonzero(records[:, :4].view("<u4")[:, 0] != n_features)[:1]:
        raise FileError(path, f"row {row} does not have the {n_features} values of row 0")
    return ArraySource(path, records[:, 4:].view(dtype), options)


def open_bin(path: Path, options: ReadOptions, resources: ExitStack) -> Source:
    """Map an fbin file or a variant: the numbers of rows and columns as uint32, then the rows."""
    dtype, shape = (
        np.dtype(_DTYPES[path.suffix[1:-3].lower()]),
        np.fromfile(path, "<u4", 2).tolist(),
    )
    _check_size(path, shape, dtype, path.stat().st_size - 8)
    return ArraySource(path, np.memmap(path, dtype, "r", 8, tuple(shape)), options)


def open_mtx(path: Path, options: ReadOptions, resources: ExitStack) -> Source:
    """Load a Matrix Market file. One of coordinates stays sparse."""
    from scipy.io import mminfo, mmread

    require_free_memory(path.stat().st_size)
    text = (gzip.decompress if path.suffix.lower() == ".gz" else bytes)(path.read_bytes())
    if not text.endswith(b"\n") or b"\0" in text:  # Either can crash SciPy's parser.
        raise FileError(path, "it is truncated or damaged, or its last line lacks a line break")
    require_free_memory(24 * sum(mminfo(BytesIO(text))[:3]))
    return ArraySource(path, mmread(BytesIO(text), spmatrix=False), options)


def _check_size(path: Path, shape: tuple[int, ...], dtype: np.dtype, size: int) -> None:
    if (expected := math.prod(shape) * dtype.itemsize) != size:
        problem = f"its header declares {expected:,} bytes and {size:,} follow"
        raise FileError(path, f"it is truncated or damaged: {problem}")
