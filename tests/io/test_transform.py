"""What is stored: its precision, and the identifiers beside it."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from numax.data.certificate import Certificate
from numax.data.linear_map import LinearMap
from numax.io import Vectors, open_vectors, read_vectors, transform_file, write_vectors
from numax.io.rounding import TOLERANCE


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_transform(X, output, map_type="f8", source="x.npy", **options):
    components = np.random.default_rng(0).normal(size=(12, X.shape[1])) / 12**0.5
    linear_map = LinearMap(components.astype(map_type), X.mean(axis=0).astype(map_type))
    write_vectors(source, [Vectors(X)])
    with open_vectors(source) as opened:
        return transform_file(linear_map, opened, output, **options), linear_map(X)


def generate_close_pair(gap, scale=1.0):
    """Return 300 points, one more near the first, and copies of both."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(301, 20))
    X[-1] = X[0] + gap * rng.normal(size=20)
    return scale * X[[*range(301), 0, 0, -1, -1]]


@pytest.mark.parametrize("gap", 10.0 ** -np.arange(13))
def test_fvecs_keeps_every_distance_or_is_refused(tmp_path, gap):
    X = generate_close_pair(gap)
    try:
        result, exact = run_transform(X, "y.fvecs")
    except ValueError as error:
        assert gap < 1e-3 and "--dtype float32" in str(error)
        assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]
        result, exact = run_transform(X, "y.fvecs", dtype="float32")
        assert result.lossy and "does not cover" in str(result)
    else:
        assert not result.lossy
        stored = read_vectors("y.fvecs").X[:301]
        assert_allclose(pdist(stored) ** 2, pdist(exact[:301]) ** 2, rtol=2 * TOLERANCE)


@pytest.mark.parametrize(("scale", "cause"), [(1e-50, "changes a squared"), (1e50, "infinity")])
def test_fvecs_is_refused_beyond_the_range_of_float32(scale, cause):
    with pytest.raises(ValueError, match=cause):
        run_transform(generate_close_pair(1, scale), "y.fvecs")


def test_rounding_check_ignores_duplicate_pairs():
    certificate = Certificate(0.8, 1.2, None, None, 1, 1, min_distance=1e-6)
    assert not run_transform(generate_close_pair(1e-8), "y.fvecs", certificate=certificate)[0].lossy


def test_large_column_does_not_hide_rounding_error():
    X = generate_close_pair(1)
    X[:, 0] = 1.7e9 + 1e8 * (np.arange(len(X)) % 2)
    with pytest.raises(ValueError, match="changes a squared"):
        run_transform(X, "y.fvecs", certificate=Certificate(0.8, 1.2, None, None, 1, 1, True, 1e3))


@pytest.mark.parametrize("suffix", [".npy", ".parquet"])
@pytest.mark.parametrize(
    ("map_type", "input_type", "dtype", "expected_type"),
    [
        ("f4", "f4", None, "f4"),
        ("f4", "f2", None, "f4"),
        ("f4", "f8", None, "f8"),
        ("f4", "i8", None, "f8"),
        ("f8", "f4", None, "f8"),
        ("f4", "f4", "f8", "f8"),
        ("f4", "f4", "f2", "f2"),
        ("f4", "f8", "f4", "f4"),
    ],
)
def test_output_equals_that_of_the_map(suffix, map_type, input_type, dtype, expected_type):
    X = generate_close_pair(1e-7).astype(input_type)
    result, exact = run_transform(X, f"y{suffix}", map_type, "x.parquet", dtype=dtype)
    assert_array_equal(read_vectors(f"y{suffix}").X, exact.astype(expected_type), strict=True)
    assert result.lossy == (np.dtype(expected_type).itemsize < exact.itemsize)


def test_fvecs_is_refused_if_it_rounds_float64_input_of_a_float32_map():
    with pytest.raises(ValueError, match="changes a squared distance"):
        run_transform(generate_close_pair(1e-7), "y.fvecs", "f4")


@pytest.mark.parametrize(
    ("output", "dtype", "cause"),
    [("y.npy", "f2", "infinity in row"), ("y.fvecs", "f2", "in float16"), ("y.npy", "i1", "int8")],
)
def test_unsuitable_dtype_is_refused(output, dtype, cause):
    with pytest.raises(ValueError, match=cause):
        run_transform(generate_close_pair(1, 1e6), output, dtype=dtype)


def write_output(name, ids=None):
    carried = {"id": np.array(ids, object)} if ids else {}
    return write_vectors(name, [Vectors(np.eye(2, dtype="f4"), carried)])


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("first", "second"), [(["a", "b"], ["b", "a"]), (["a", "b"], None), (None, ["a", "b"])]
)
def test_two_outputs_share_only_the_same_identifiers(tmp_path, first, second):
    write_output("z.npy", first)
    before = read_directory(tmp_path)
    with pytest.raises(ValueError, match=r"z\.ids\.csv: z\.fvecs cannot share it with z\.npy"):
        write_output("z.fvecs", second)
    assert read_directory(tmp_path) == before
    write_output("z.fvecs", first)
    assert read_directory(tmp_path).items() > before.items()


def test_own_sidecar_is_replaced_or_removed(tmp_path):
    write_output("z.npy", ["a", "b"])
    write_output("z.npy", ["c", "d"])
    assert (tmp_path / "z.ids.csv").read_text().split() == ['"id"', '"c"', '"d"']
    assert "z.ids.csv described the rows that were replaced" in str(write_output("z.npy"))
    assert list(read_directory(tmp_path)) == ["z.npy"]


@pytest.mark.parametrize("new_ids", [None, ["c", "d"]])
@pytest.mark.parametrize("origin", ["no output", "output by numpy", "edited sidecar"])
def test_foreign_sidecar_is_neither_removed_nor_replaced(tmp_path, origin, new_ids):
    if origin == "output by numpy":
        np.save("z.npy", np.eye(2))
    elif origin == "edited sidecar":
        write_output("z.npy", ["a", "b"])
    (tmp_path / "z.ids.csv").write_text('"id"\n"x"\n"y"\n')
    before = read_directory(tmp_path)
    with pytest.raises(ValueError, match=r"z\.ids\.csv: .* no record of writing"):
        write_output("z.npy", new_ids)
    assert read_directory(tmp_path) == before


def test_sidecar_of_a_moved_output_is_kept(tmp_path):
    write_output("z.npy", ["a", "b"])
    (tmp_path / "z.npy").rename("moved.npy")
    with pytest.raises(ValueError, match="would not describe"):
        write_output("z.npy")
    assert (tmp_path / "z.ids.csv").exists()


def test_binary_identifiers_stay_binary_or_become_hexadecimal(tmp_path):
    for name in ("z.parquet", "z.npy", "z.mat"):
        write_output(name, [b"\xff\x00", None])
    assert pq.read_table("z.parquet")["id"].to_pylist() == [b"\xff\x00", None]
    assert '"ff00"' in (tmp_path / "z.ids.csv").read_text()
    assert_array_equal(read_vectors("z.mat", id_column="id").carried["id"], ["ff00", ""])


def test_column_may_start_with_a_batch_of_nulls():
    batches = [Vectors(np.ones((1, 2)), {"id": np.array([cell], object)}) for cell in (None, "a")]
    write_vectors("z.parquet", batches)
    assert pq.read_table("z.parquet")["id"].to_pylist() == [None, "a"]
