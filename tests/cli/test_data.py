from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import numax
from numax.cli.data import DataArgument

FIT = "--method pca --delta 0.5"


@pytest.fixture
def shards(table):
    Path("shards").mkdir()
    rows = pd.DataFrame({"id": range(60), "text": "a", "vector": list(table.to_numpy())})
    for number, start in {1: 0, 2: 20, 10: 40}.items():
        rows[start : start + 20].to_parquet(f"shards/part-{number}.parquet", index=False)


@pytest.mark.parametrize(
    "data",
    ["shards", "shards/*.parquet", " ".join(f"shards/part-{n}.parquet" for n in (1, 10, 2))],
)
def test_shards_are_one_data_set(run, table, shards, data):
    assert "leaving out id, text" in run(f"fit {data} {FIT} -o model.npz").err
    run(f"verify model.npz {data}")
    run(f"transform model.npz {data} --id-column id -o out.parquet")
    written = pd.read_parquet("out.parquet")
    assert list(written.id) == list(range(60))
    expected = numax.load("model.npz").transform(table.to_numpy())
    np.testing.assert_allclose(np.stack(written.embedding), expected, atol=1e-9)


def test_no_part_is_replaced_or_held_out(run, shards):
    run(f"fit shards {FIT} -o model.npz")
    assert "would replace" in run("transform model.npz shards -o shards/part-2.parquet", 1).err
    assert "a part of it" in run(f"fit shards {FIT} --held-out shards/part-2.parquet", 2).err


def test_labels_from_files(run, table):
    np.save("y.npy", np.arange(60) % 2)
    np.save("unseen.npy", table[:9] + 1)
    np.save("unseen-y.npy", np.arange(9) % 2)
    unseen = "--held-out unseen.npy --held-out-labels unseen-y.npy"
    messages = run(f"fit data.npy --labels y.npy {FIT} {unseen} -o model.npz").err
    assert "labels from y.npy" in messages and "labels from unseen-y.npy" in messages
    run("transform model.npz data.npy --labels y.npy -o out.csv")
    assert list(pd.read_csv("out.csv").label) == [0, 1] * 30
    assert "would replace" in run("transform model.npz data.npy --labels y.npy -o y.npy", 1).err


def test_memory_limit_spills_shards_to_disk(tmp_path):
    expected = np.random.default_rng(0).random((600, 256))
    for index, rows in enumerate(np.split(expected, 2)):
        np.savez(tmp_path / f"{index}.npz", rows)
    X = DataArgument.from_options(str(tmp_path), {"max_memory": 2e6}).read().X
    assert isinstance(X.base, np.memmap)
    np.testing.assert_array_equal(X, expected)


def test_feature_column_overrides_identifier_detection(run, table):
    table.assign(year=range(1960, 2020)).to_csv("years.csv", index=False)
    assert "'year' holds a different integer" in run(f"fit years.csv {FIT}", 1).err
    assert "65 features" in run(f"fit years.csv --feature-column year {FIT} -o model.npz").err
    run("transform model.npz years.csv -o out.npy")
