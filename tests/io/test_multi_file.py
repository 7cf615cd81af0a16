import gzip
import json
import struct

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from numax.io import open_vectors, read_vectors

X = np.random.default_rng(0).integers(-99, 99, (9, 4)) / 8
FRAME = pd.DataFrame(X, columns=[*"abcd"]).assign(id=[f"d{row}" for row in range(9)])
SAVE = {
    ".parquet": lambda frame, path: frame.to_parquet(path, index=False),
    ".csv": lambda frame, path: frame.to_csv(path, index=False),
    ".jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    ".npz": lambda frame, path: np.savez(
        path, X=np.ascontiguousarray(frame[[*"abcd"]]), id=np.array(frame.id, str)
    ),
}


def write_shards(directory, suffix):
    directory.mkdir()
    for number, rows in {1: slice(2), 2: slice(2, 7), 3: slice(0), 10: slice(7, 9)}.items():
        SAVE[suffix](FRAME[rows], directory / f"part-{number}{suffix}")
    for other in ("_SUCCESS", "README.md", f"_temporary{suffix}", f".part-1{suffix}"):
        (directory / other).write_text("not vectors")
    return directory


@pytest.mark.parametrize("suffix", SAVE)
@pytest.mark.parametrize(
    "name",
    [
        lambda f: f,
        lambda f: f.parent,
        lambda f: f / "p*",
        lambda f: [f / "_SUCCESS", *sorted(f.glob("p*"))],
    ],
    ids=["directory", "parent", "glob", "list"],
)
def test_parts_are_read_in_natural_order(tmp_path, suffix, name):
    with open_vectors(name(write_shards(tmp_path / "shards", suffix)), id_column="id") as source:
        for batches in (list(source.batches()), [source.read()]):
            assert_array_equal(np.vstack([batch.X for batch in batches]), X)
            assert [i for batch in batches for i in batch.carried["id"]] == list(FRAME.id)
    assert (source.n_samples, len(source.paths)) == (9, 4)


def test_unrelated_names_keep_their_order_and_types_are_promoted(tmp_path):
    np.save(tmp_path / "train.npy", X[:4].astype("f4"))
    np.save(tmp_path / "test.npy", X[4:] / 3)
    vectors = read_vectors([tmp_path / "train.npy", tmp_path / "test.npy"])
    assert_array_equal(vectors.X, np.vstack([X[:4], X[4:] / 3]), strict=True)


def test_sparse_parts_stay_sparse(tmp_path):
    for number, rows in enumerate(np.split(X, 3)):
        sparse.save_npz(tmp_path / f"{number}.npz", sparse.csc_array(rows))
    read = read_vectors(tmp_path).X
    assert read.format == "csr"
    assert_array_equal(read.toarray(), X)


@pytest.mark.parametrize(
    "mismatched",
    [
        FRAME.drop(columns="d"),
        FRAME.rename(columns={"d": "e"}),
        FRAME[[*"bacd", "id"]],
        FRAME.astype(dict.fromkeys("abcd", int)),
    ],
)
def test_mismatched_part_is_named(tmp_path, mismatched):
    mismatched.to_parquet(write_shards(tmp_path / "shards", ".parquet") / "part-4.parquet")
    with pytest.raises(ValueError, match=r"\A[^ ]*part-4.parquet: [^\n]*\Z"):
        open_vectors(tmp_path / "shards", id_column="id")


@pytest.mark.parametrize("argument", ["", "data", "data/*.parquet"])
@pytest.mark.parametrize(
    ("log", "table_format"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
def test_table_with_a_log_is_refused(tmp_path, log, table_format, argument):
    write_shards(tmp_path / "data", ".parquet")
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    with pytest.raises(ValueError, match=table_format):
        open_vectors(tmp_path / argument, id_column="id")
    assert_array_equal(read_vectors(tmp_path / "data/part-1.parquet", id_column="id").X, X[:2])


@pytest.mark.parametrize("argument", ["", "*", "*.arrow"])
def test_hugging_face_manifest_excludes_cache_files(tmp_path, argument):
    for name in ("data-0.arrow", "cache-f00.arrow"):
        FRAME.to_feather(tmp_path / name)
    (tmp_path / "dataset_info.json").write_text("{}")
    (tmp_path / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": "data-0.arrow"}]})
    )
    assert_array_equal(read_vectors(tmp_path / argument, id_column="id").X, X)
    (tmp_path / "data-0.arrow").unlink()
    with pytest.raises(FileNotFoundError, match=r"data-0\.arrow"):
        read_vectors(tmp_path, id_column="id")


def test_json_beside_other_formats_is_metadata(tmp_path):
    FRAME.to_json(tmp_path / "part-0.json", orient="records")
    assert_array_equal(read_vectors(tmp_path, id_column="id").X, X)
    np.save(tmp_path / "x.npy", 2 * X)
    assert_array_equal(read_vectors(tmp_path).X, 2 * X)


def test_hive_partition_values_are_columns(tmp_path):
    labels = ["a b"] * 4 + ["c/d"] * 5
    FRAME.assign(kind=labels).to_parquet(tmp_path, partition_cols=["kind"], index=False)
    vectors = read_vectors(tmp_path, id_column="id", label_column="kind")
    assert_array_equal(vectors.X, X)
    assert list(vectors.labels) == labels


def test_signed_and_unsigned_identifiers_concatenate_exactly(tmp_path):
    ids = [2**60 + 1, 2**64 - 1]
    for index, value in enumerate(ids):
        (tmp_path / f"{index}.jsonl").write_text(json.dumps({"id": value, "x": [1, 2]}))
    assert read_vectors(tmp_path, id_column="id").carried["id"].tolist() == ids


def test_empty_directory_and_unmatched_glob_are_refused(tmp_path):
    with pytest.raises(ValueError, match="no file of vectors"):
        open_vectors(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"\*.npy"):
        open_vectors(tmp_path / "*.npy")


@pytest.mark.parametrize("part_count", [1, 2])
@pytest.mark.parametrize("suffix", SAVE)
def test_data_larger_than_memory_is_spilled_to_disk(tmp_path, monkeypatch, suffix, part_count):
    frame = FRAME.iloc[np.arange(36_000) % 9]
    for index, rows in enumerate(np.split(np.arange(len(frame)), part_count)):
        SAVE[suffix](frame.iloc[rows], tmp_path / f"{index}{suffix}")
    monkeypatch.setattr("numax.core.limits.get_available_bytes", lambda: 10**6)
    vectors = read_vectors(tmp_path, label_column="id")
    assert isinstance(vectors.X.base, np.memmap)
    assert_array_equal(vectors.X, frame[[*"abcd"]])
    assert list(vectors.labels) == list(frame.id)


Y = np.arange(9, dtype=np.uint8) % 3
LABELS = {
    "y.npy": lambda path: np.save(path, Y[:, None]),
    "names.npy": lambda path: np.save(path, Y.astype(str)),
    "y-idx1-ubyte.gz": lambda path: path.write_bytes(
        gzip.compress(struct.pack(">HBBI", 0, 8, 1, 9) + Y.tobytes())
    ),
    "y.txt": lambda path: path.write_text("".join(f"{' ' * i}{y} \r\n" for i, y in enumerate(Y))),
    "y.csv": lambda path: pd.DataFrame({"label": Y}).to_csv(path, index=False),
}


@pytest.mark.parametrize("name", LABELS)
def test_labels_come_from_a_second_file(tmp_path, name):
    LABELS[name](labels := write_shards(tmp_path / "shards", ".csv") / name)
    with open_vectors(labels.parent, id_column="id", labels=labels) as source:
        for batches in (list(source.batches()), [source.read()]):
            assert [str(y) for batch in batches for y in batch.labels] == list(Y.astype(str))
    assert labels in source.paths


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("shape", [8, 10, (9, 2)])
def test_label_count_mismatch_is_refused(tmp_path, suffix, shape):
    SAVE[suffix](FRAME, path := tmp_path / f"x{suffix}")
    np.save(tmp_path / "y.npy", np.zeros(shape))
    with pytest.raises(ValueError, match="label"):
        read_vectors(path, id_column="id", labels=tmp_path / "y.npy")


def test_labels_are_stripped(tmp_path):
    (tmp_path / "a.csv").write_text("a,kind\n1,cat\n2, cat \n3,dog\t\n")
    assert list(read_vectors(tmp_path / "a.csv", label_column="kind").labels) == [
        "cat",
        "cat",
        "dog",
    ]
