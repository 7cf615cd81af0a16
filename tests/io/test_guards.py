import gzip
import struct

import numpy as np
import pytest
from scipy import sparse
from scipy.io import mmwrite, savemat

from numax.io import check_outputs, get_column_order, open_vectors, read_pairs, read_vectors

X = np.arange(6000, dtype=np.uint8).reshape(600, 10)
UNSTREAMABLE_FORMATS = {
    "fortran.npz": lambda path: np.savez(path, np.asfortranarray(X)),
    "sparse.npz": lambda path: sparse.save_npz(path, sparse.csr_array(X)),
    "a.mat": lambda path: savemat(path, {"X": X}),
    "a.mtx": lambda path: mmwrite(path, X),
    "a.idx.gz": lambda path: path.write_bytes(
        gzip.compress(struct.pack(">HBB2I", 0, 8, 2, *X.shape) + X.tobytes())
    ),
}


@pytest.fixture
def low_memory(monkeypatch):
    monkeypatch.setattr("numax.core.limits.get_available_bytes", lambda: 5000)


@pytest.mark.parametrize("name", UNSTREAMABLE_FORMATS)
def test_file_larger_than_memory_is_refused(tmp_path, low_memory, name):
    UNSTREAMABLE_FORMATS[name](tmp_path / name)
    with pytest.raises(ValueError, match=r"does not fit in memory.*needs about"):
        read_vectors(tmp_path / name)


def test_mapped_and_streamed_files_need_no_free_memory(tmp_path, low_memory):
    np.save(tmp_path / "a.npy", X)
    np.savez(tmp_path / "a.npz", X)
    assert np.array_equal(read_vectors(tmp_path / "a.npy").X, X)
    with open_vectors(tmp_path / "a.npz") as source:
        assert np.array_equal(np.vstack([batch.X for batch in source.batches()]), X)


def test_check_outputs_leaves_no_files(tmp_path):
    data, link, new = (tmp_path / name for name in ("data", "link", "new"))
    data.touch()
    link.symlink_to(data)
    check_outputs([new, None], [data])
    for outputs in ([link], [new, new]):
        with pytest.raises(ValueError, match="would replace"):
            check_outputs(outputs, [data])
    with pytest.raises(OSError, match="does not exist"):
        check_outputs([new / "inside"])
    assert sorted(tmp_path.iterdir()) == [data, link]


def test_columns_are_found_by_name():
    assert get_column_order([*"abc"], [*"CAB"]) == [1, 2, 0]
    assert get_column_order([*"aA"], [*"Aa"]) == [1, 0]
    assert get_column_order([*"abc"], [*"abc"]) is get_column_order([*"abc"], None) is None
    with pytest.raises(ValueError, match="lacks 'c', and has the unknown 'd'"):
        get_column_order([*"abc"], [*"abd"])


@pytest.mark.parametrize(
    "text", ["0,1\n2,5\n", "\ufeffsource;target\r\n0;1\r\n\r\n2;5", "0 1\n2.0\t5"]
)
def test_pairs_are_read_from_text(tmp_path, text):
    (tmp_path / "pairs.csv").write_bytes(text.encode())
    assert read_pairs(tmp_path / "pairs.csv").tolist() == [[0, 1], [2, 5]]


@pytest.mark.parametrize("text", ["", "0,1,2", "0,1\n2", "0,1.5", "0,x", "0,inf"])
def test_invalid_pairs_are_refused(tmp_path, text):
    (tmp_path / "pairs.csv").write_text(text)
    with pytest.raises(ValueError, match="two integer row indices"):
        read_pairs(tmp_path / "pairs.csv")


def test_importance_is_read_with_the_tables_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("x;w;y;kind\n1,5;0,5;2;a\n3;2;4,5;b\n")
    vectors = read_vectors(tmp_path / "a.csv", importance_column="w", label_column="kind")
    assert (vectors.importance.tolist(), vectors.feature_names) == ([0.5, 2], ["x", "y"])
    with pytest.raises(ValueError, match="'kind' must hold numbers"):
        read_vectors(tmp_path / "a.csv", importance_column="kind")
