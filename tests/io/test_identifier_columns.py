"""Numeric identifiers are never taken for features, and integer features are not refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import datasets

from numax.io import read_vectors

RNG = np.random.default_rng(0)
X = RNG.integers(-99, 99, (40, 4)) / 16
IDENTIFIERS = {
    "row numbers": np.arange(1, 41),
    "shuffled keys": RNG.choice(10**6, 40, replace=False),
    "descending floats": np.arange(40.0)[::-1],
}


def save_table(path, frame):
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path, index=False)
    return path


@pytest.mark.parametrize("name", ["movieId", "#FID", "IID", "sample.id", "userID", "Label"])
def test_identifier_is_detected_by_name(tmp_path, name):
    path = save_table(tmp_path / "a.csv", pd.DataFrame(X).add_prefix("f").assign(**{name: 7}))
    with pytest.raises(ValueError, match=f"'{name}' is named like identifiers"):
        read_vectors(path)
    assert read_vectors(path, feature_column=name).X.shape == (40, 5)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("kind", IDENTIFIERS)
def test_identifier_is_detected_by_values(tmp_path, kind, suffix):
    frame = pd.DataFrame(X).add_prefix("f").assign(subject=IDENTIFIERS[kind])
    path = save_table(tmp_path / f"a{suffix}", frame)
    with pytest.raises(ValueError, match="'subject' holds a different integer in every row"):
        read_vectors(path)
    assert_array_equal(read_vectors(path, id_column="subject").X, X)
    assert_array_equal(read_vectors(path, feature_column="subject").X, frame)


def test_row_numbers_without_a_header_are_detected_across_parts(tmp_path):
    for index, rows in enumerate(np.split(np.c_[IDENTIFIERS["row numbers"], X], 8)):
        np.savetxt(tmp_path / f"{index}.txt", rows, "%g")
    with pytest.raises(ValueError, match="'column0' holds a different integer"):
        read_vectors(tmp_path)


FEATURES = {
    "wine": lambda: datasets.load_wine().data,
    "digits": lambda: datasets.load_digits().data[:30],
    "int8 embeddings": lambda: np.random.default_rng(1).integers(-128, 128, (35, 384)),
    "counts": lambda: np.random.default_rng(1).integers(10**6, size=(40, 8)),
    "huge floats": lambda: np.c_[X, 1e20 * np.random.default_rng(1).random(40)],
    "late repeat": lambda: np.c_[np.resize(X, (300, 4)), np.arange(300) % 299],
}


@pytest.mark.parametrize("kind", FEATURES)
def test_integer_features_are_accepted(tmp_path, kind):
    frame = pd.DataFrame(FEATURES[kind]()).add_prefix("f").rename(columns={"f0": "malic_acid"})
    assert_array_equal(read_vectors(save_table(tmp_path / "a.parquet", frame)).X, frame)
