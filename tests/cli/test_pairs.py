import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import numax


@pytest.fixture
def model(table):
    model = numax.PCAEmbedding(n_components=16).fit(table)
    model.save("m.npz")
    return model


@pytest.fixture
def expected(table):
    return np.column_stack(np.triu_indices(len(table), 1))[pdist(table) <= 25]


@pytest.mark.parametrize("suffix", ["npy", "csv", "parquet", "mat"])
def test_int8_codes_give_the_exact_pairs_from_any_format(run, table, model, expected, suffix):
    assert "step" in run(f"transform m.npz data.npy --dtype int8 -o codes.{suffix}").out
    np.testing.assert_array_equal(
        numax.io.read_vectors(f"codes.{suffix}").X, model.transform(table, "int8")
    )
    line = f"pairs m.npz codes.{suffix} --radius 25 --originals data.npy -o pairs.parquet --json"
    report = run(line).report
    assert report["exact"] and report["n_candidates"] > report["n_pairs"] == len(expected) > 0
    np.testing.assert_array_equal(pd.read_parquet("pairs.parquet")[["first", "second"]], expected)


def test_possible_pairs_are_marked_and_keep_their_identifiers(run, model, expected):
    run("transform m.npz data.csv --id-column id --id-column digit -o short.parquet")
    line = "pairs m.npz short.parquet --id-column id --id-column digit --radius 25 -o pairs.csv"
    assert "more possibly" in run(line).out
    pairs = pd.read_csv("pairs.csv", dtype={"second_id": str})
    assert pairs["second_id"].tolist() == [f"{index:03}" for index in pairs["second"]]
    is_true = [pair in expected.tolist() for pair in pairs[["first", "second"]].values.tolist()]
    assert sum(is_true) == len(expected) and (pairs["certain"] <= is_true).all()


def test_no_pairs_give_a_header_alone(run, model):
    run("transform m.npz data.npy -o short.npy")
    line = "pairs m.npz short.npy --radius 1 --originals data.csv -o pairs.csv"
    run(f"{line} --originals-id-column id --originals-id-column digit")
    pairs = pd.read_csv("pairs.csv")
    assert pairs.empty and "first_id" in pairs


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("pairs m.npz data.npy --radius 1", 1, "16 components"),
        ("pairs m.npz data.npy --radius 1 -o out.npy", 1, ".csv, .tsv, .parquet"),
        ("pairs m.npz data.npy --radius 1 --originals data.csv -o data.csv", 1, "would replace"),
        ("pairs m.npz data.npy --radius 1 --originals-key train", 2, "need --originals"),
        ("transform m.npz data.npy --dtype int8 -o out.fvecs", 1, "Cannot write"),
    ],
)
def test_bad_input_names_its_cause(run, model, line, code, cause):
    assert cause in run(line, code).err
