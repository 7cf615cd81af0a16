import gzip
import struct

import numpy as np
import pytest

from numax.core.idx import read_idx

IMAGES = np.arange(24).reshape(2, 3, 4)
HEADER = struct.pack(">HBB3I", 0, 0x08, 3, *IMAGES.shape)


@pytest.fixture(params=["", ".gz"])
def save(request, tmp_path):
    def save(content):
        path = tmp_path / f"images-idx3-ubyte{request.param}"
        path.write_bytes(gzip.compress(content) if request.param else content)
        return path

    return save


@pytest.mark.parametrize(("code", "dtype"), [(0x08, "u1"), (0x0B, ">i2"), (0x0D, ">f4")])
def test_shape_type_and_values_are_kept(save, code, dtype):
    header = struct.pack(">HBB3I", 0, code, 3, *IMAGES.shape)
    images = read_idx(save(header + IMAGES.astype(dtype).tobytes()))
    np.testing.assert_array_equal(images, IMAGES.astype(dtype), strict=True)


@pytest.mark.parametrize(
    "content",
    [b"", HEADER[:9], HEADER + bytes(23), HEADER + bytes(25), HEADER[:4] + b"\xff" * 99],
    ids=["empty", "cut header", "short", "long", "huge shape"],
)
def test_wrong_length_is_refused(save, content):
    with pytest.raises(ValueError, match="truncated or damaged"):
        read_idx(save(content))


def test_truncated_file_is_refused(save):
    path = save(HEADER + bytes(24))
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(ValueError, match="truncated or damaged"):
        read_idx(path)


def test_another_format_is_refused(save):
    with pytest.raises(ValueError, match="IDX header"):
        read_idx(save(b"<html>Not found</html>"))


@pytest.mark.parametrize("high", [1, 256], ids=["zeros", "noise"])
@pytest.mark.parametrize("padding", [0, 300_000])
def test_members_of_a_gzip_file_are_joined(tmp_path, high, padding):
    values = np.random.default_rng(0).integers(high, size=700_000, dtype=np.uint8)
    content = struct.pack(">HBBI", 0, 0x08, 1, len(values)) + values.tobytes()
    parts = content[:3], b"", content[3:400_000], content[400_000:]
    path = tmp_path / "a.idx.gz"
    path.write_bytes(b"".join(gzip.compress(part) + bytes(padding) for part in parts))
    np.testing.assert_array_equal(read_idx(path), values)


def test_wrong_checksum_is_refused(tmp_path):
    compressed = gzip.compress(HEADER + bytes(24))
    (path := tmp_path / "a.idx.gz").write_bytes(compressed[:-8] + bytes(4) + compressed[-4:])
    with pytest.raises(ValueError, match="truncated or damaged"):
        read_idx(path)


def test_memory_estimate_includes_the_item_size(tmp_path, monkeypatch):
    monkeypatch.setattr("numax.core.limits.get_available_bytes", lambda: 5000)
    path = tmp_path / "a.idx.gz"
    path.write_bytes(gzip.compress(struct.pack(">HBBI", 0, 0x0E, 1, 1000) + bytes(8000)))
    with pytest.raises(MemoryError, match="needs about 8e-06 GB"):
        read_idx(path)
