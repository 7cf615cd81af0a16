"""The IDX format, in which MNIST and its relatives are published."""

import gzip
import math
import os
import struct
import zlib
from pathlib import Path

import numpy as np

from numax.core.arrays import iter_row_blocks
from numax.core.limits import require_memory

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
# DEFLATE spends at least two bits on a run of 258 bytes.
_MAX_COMPRESSION_RATIO = 1032
# Small enough to stay in cache between reading, inflating and copying.
_CHUNK_BYTES = 2**17


def read_idx(path: str | os.PathLike[str]) -> np.ndarray:
    """Read an IDX file in its own shape and type (big-endian, if wider than a byte).

    A name that ends in ``.gz`` is decompressed into memory; any other is memory-mapped.

    Raises
    ------
    ValueError
        If the file is not IDX, or does not hold the bytes that its header declares.
    MemoryError
        If it is compressed, and would not fit in free memory.
    """
    try:
        return _parse_idx(Path(path))
    except (EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}.") from error


def _parse_idx(path: Path) -> np.ndarray:
    compressed = path.suffix.lower() == ".gz"
    with gzip.open(path) if compressed else path.open("rb") as stream:
        zeros, code, ndim = struct.unpack(">HBB", stream.read(4))
        if zeros or code not in _TYPES or not ndim:
            raise ValueError(f"{path} does not start with an IDX header.")
        shape, dtype = struct.unpack(f">{ndim}I", stream.read(4 * ndim)), np.dtype(_TYPES[code])
        expected_bytes, size = math.prod(shape) * dtype.itemsize, path.stat().st_size
        if not compressed and expected_bytes == size - stream.tell():
            return np.memmap(path, dtype, "r", stream.tell(), shape)
        if compressed and expected_bytes <= _MAX_COMPRESSION_RATIO * size:
            require_memory(expected_bytes, "Loading it whole")
            # Pages that are never written take no memory, so a false header costs nothing.
            content = np.empty(expected_bytes, np.uint8)
            pieces = (
                content[block].data for block in iter_row_blocks(expected_bytes, 1, _CHUNK_BYTES)
            )
            if all(stream.readinto(piece) == len(piece) for piece in pieces) and not stream.read(1):
                return content.view(dtype).reshape(shape)
    raise ValueError(
        f"{path} is truncated or damaged: it does not hold the {expected_bytes:,} bytes "
        f"that its header declares for shape {shape}."
    )
