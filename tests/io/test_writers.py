import csv
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import loadmat

from numax.data.linear_map import LinearMap
from numax.io import Vectors, open_vectors, read_vectors, transform_file, write_vectors

IDS = np.array(["007", "NA", 'a,"b"\tc\nd', "", "é", "-1", "+1.5e-3"], object)
LABELS = 2**62 + np.arange(7)
MAP = LinearMap(*(np.random.default_rng(0).standard_normal(size, "f4") for size in [(3, 64), 64]))


def read_output(path):
    """Read an output with another library than the one that wrote it."""
    if path.suffix == ".mat":
        file = loadmat(path)
        return file["embedding"], ["".join(cell) for cell in file["id"].flat], file["y"].ravel()
    if path.suffix == ".parquet":
        table = pd.read_parquet(path)
        return np.stack(table["embedding"]), table["id"], table["y"]
    is_text = path.suffix in (".csv", ".tsv")
    with (path if is_text else path.with_suffix(".ids.csv")).open(newline="") as stream:
        _, *rows = csv.reader(stream, delimiter="\t" if path.suffix == ".tsv" else ",")
    X = [list(map(float, row[2:])) for row in rows] if is_text else read_vectors(path).X
    return X, [row[0] for row in rows], [int(row[1]) for row in rows]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("suffix", [".npy", ".csv", ".tsv", ".parquet", ".fvecs", ".mat"])
def test_values_and_carried_columns_round_trip(tmp_path, suffix, dtype):
    X = (np.random.default_rng(1).normal(size=(7, 3)) * [1e-20, 1, 1e20]).astype(dtype)
    parts = [Vectors(X[s], {"id": IDS[s], "y": LABELS[s]}) for s in (slice(4), slice(4, 7))]
    result = write_vectors(tmp_path / f"out{suffix}", parts)
    values, ids, labels = read_output(result.paths[0])
    assert_array_equal(values, X.astype("f4") if suffix == ".fvecs" else X)
    assert (list(ids), list(labels)) == (list(IDS), list(LABELS))
    assert set(tmp_path.glob("[!.]*")) == set(result.paths)
    assert bool(result.notes) == ((suffix, dtype) == (".fvecs", "f8"))


def test_spreadsheet_formulas_are_escaped(tmp_path):
    cells = np.array(["=1+1", "+cmd|' /C calc'!A0", "@SUM(A1)", "\t=A1", "+A1-B1", "-A1", "@a"])
    result = write_vectors(tmp_path / "out.csv", [Vectors(np.ones((7, 1)), {"=id": cells})])
    assert list(pd.read_csv(tmp_path / "out.csv")["'=id"]) == [f"'{cell}" for cell in cells]
    assert "apostrophe" in str(result)


def test_matlab_variable_names_are_valid(tmp_path):
    carried = {"_row id": np.array(["a", None], object)}
    write_vectors(tmp_path / "out.mat", [Vectors(np.ones((2, 1)), carried)])
    vectors = read_vectors(tmp_path / "out.mat", id_column="x_row_id")
    assert list(vectors.carried["x_row_id"]) == ["a", ""]


@pytest.mark.parametrize(
    ("name", "batch", "cause"),
    [
        ("out.xlsx", Vectors(np.ones((7, 1))), r"\.npy, \.csv"),
        ("out.csv", Vectors(np.ones((7, 1)), {"y0": IDS}), "called 'y0'"),
        ("out.fvecs", Vectors(np.full((7, 1), 1e300)), "infinity in row 0"),
        ("out.mat", Vectors(np.broadcast_to(1.0, (2**25, 8))), "at most 2 GB"),
    ],
)
def test_unrepresentable_output_is_refused(tmp_path, name, batch, cause):
    with pytest.raises(ValueError, match=cause):
        write_vectors(tmp_path / name, [batch])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".npy", ".csv", ".parquet", ".mat"])
def test_interrupt_leaves_the_old_output(tmp_path, suffix):
    def batches():
        yield Vectors(np.ones((7, 2)), {"id": IDS})
        raise KeyboardInterrupt

    (path := tmp_path / f"out{suffix}").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_vectors(path, batches())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("output", ["y.npy", "y.mat"])
def test_transform_streams_in_order(tmp_path, output):
    np.save(tmp_path / "x.npy", X := np.random.default_rng(1).random((100_000, 64), "f4"))
    progress = []
    tracemalloc.start()
    with open_vectors(tmp_path / "x.npy") as source:
        transform_file(MAP, source, tmp_path / output, progress.append)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.nbytes / 3
    assert len(progress) > 1 and progress[-1] == len(X)
    np.testing.assert_allclose(read_vectors(tmp_path / output).X, MAP(X), atol=1e-4, strict=True)


def test_transform_takes_sparse_rows(tmp_path):
    X = sparse.random_array((9, 64), density=0.1, format="csr", random_state=0)
    sparse.save_npz(tmp_path / "x.npz", X)
    with open_vectors(tmp_path / "x.npz") as source:
        transform_file(MAP, source, tmp_path / "y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), MAP(X), atol=1e-12)


def test_transform_names_the_cause_of_a_failure(tmp_path):
    late_nan = np.ones((20_000, 64), "f4")
    late_nan[-1, 0] = np.nan
    for X, output, cause in [
        (np.ones((64, 5)), "y.npy", "--transpose"),
        (np.ones((5, 64)), "x.npy", "would replace"),
        (late_nan, "y.npy", "NaN in row 19999"),
    ]:
        np.save(tmp_path / "x.npy", X)
        with open_vectors(tmp_path / "x.npy") as source, pytest.raises(ValueError, match=cause):
            transform_file(MAP, source, tmp_path / output)
    assert not (tmp_path / "y.npy").exists()


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2"])
@pytest.mark.parametrize("suffix", [".npy", ".csv", ".parquet", ".fvecs", ".mat"])
def test_file_of_any_type_can_be_converted(tmp_path, suffix, dtype):
    X = np.arange(1, 13).reshape(4, 3).astype(dtype)
    np.save(tmp_path / "in.npy", X)
    with open_vectors(tmp_path / "in.npy") as source:
        write_vectors(tmp_path / f"out{suffix}", source.batches())
    assert_array_equal(read_vectors(tmp_path / f"out{suffix}").X, X)


@pytest.mark.parametrize("second", [np.eye(2), sparse.csr_array(np.eye(3))], ids=["narrow", "CSR"])
def test_sparse_or_mismatched_batch_is_refused(tmp_path, second):
    with pytest.raises(ValueError, match="dense and of one width"):
        write_vectors(tmp_path / "out.npy", [Vectors(np.eye(3)), Vectors(second)])
    assert not list(tmp_path.iterdir())
