"""Files of released format versions, for every estimator. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import numax
from numax.evaluation import verify
from numax.evaluation.promise import Claim

FILES = sorted(Path(__file__).parent.glob("version-*/*.npz"))
POINTS = np.arange(1, 25)[:, None] ** np.arange(1, 7) % 29 / 2.0 ** np.arange(6)
# Coverage fits need more samples.
MANY_POINTS = np.arange(1, 101)[:, None] ** np.arange(1, 7) % 101 / 2.0 ** np.arange(6)
pytestmark = pytest.mark.parametrize("file", FILES, ids=lambda f: f"{f.parent.name}-{f.stem}")


def get_training_data(file):
    X = MANY_POINTS if "coverage" in file.stem else POINTS
    return X - X.mean(axis=0) if file.stem == "dictionary" else X, np.arange(len(X)) % 3


def test_it_opens_whole(file, tmp_path):
    model, (X, y) = numax.load(file), get_training_data(file)
    with np.load(file) as arrays:
        contents = json.loads(str(arrays["contents"]))
        Y = (X - arrays["mean"]) @ arrays["components"].T
        for name, value in contents["details"].items():
            if name.endswith("_") and name not in ("history_", "status_"):
                expected = arrays[value["array"]] if isinstance(value, dict) else value
                np.testing.assert_equal(getattr(model, name), expected)
    assert contents["params"].items() <= model.get_params().items()
    assert len(getattr(model, "history_", [])) == len(contents["details"].get("history_", []))
    Y /= np.linalg.norm(Y, axis=1, keepdims=True) if contents["normalize"] else 1
    np.testing.assert_allclose(model.transform(X), Y, atol=1e-12)
    assert verify(model, X, y).passed is (None if file.stem == "dictionary" else True)
    assert getattr(model, "status_", None) == contents["details"].get("status_")
    if guarantee := contents["details"].get("guarantee"):
        assert guarantee.items() <= vars(model.guarantee_).items()
    prefixes = contents["details"].get("prefixes", {})
    assert list(getattr(model, "prefix_certificates_", {})) == [int(size) for size in prefixes]
    if not contents["normalize"] and file.stem != "dictionary":
        assert Claim.from_model(model).was_fitted_to(X[::-1])
        assert not Claim.from_model(model).was_fitted_to(16 * X)
    model.save(tmp_path / "again.npz")
    again = numax.load(tmp_path / "again.npz")
    assert (again.certificate_, again.promise_) == (model.certificate_, model.promise_)
    assert again.guarantee_ == model.guarantee_


def test_it_starts_a_refit(file):
    model, (X, y) = numax.load(file), get_training_data(file)
    if "warm_start" not in model.get_params():
        assert model.fit(X).certificate_.delta == pytest.approx(numax.load(file).certificate_.delta)
        return
    size = model.n_components_
    cold, before = clone(model).fit(X, y), model.certificate_.delta
    model.set_params(warm_start=True).fit(X, y)
    assert model.n_iter_ <= cold.n_iter_
    if "version-2" in str(file) and not model.coverage:  # Calibration starts afresh.
        assert model.n_components_ == size
    assert model.certificate_.delta <= (model.delta or 1.02 * before)
