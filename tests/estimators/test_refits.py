"""A warm refit keeps stored outputs usable, or says that they are not."""

import warnings

import numpy as np
import pytest
from core.brute import assert_certificate_is_exact

import numax
from numax import NuMax, NuMaxBudget, NuMaxOrthonormal

DIGITS = np.random.default_rng(0).permutation(numax.datasets.load_digits()[0])
OLD, ALL = DIGITS[:400], DIGITS[:500]


@pytest.mark.parametrize(
    "model",
    [
        NuMax(n_components=24),
        NuMax(0.3, 24),
        NuMax(n_components=24, metric="cosine"),
        NuMax(n_components=24, metric="cosine", prefixes=[12]),
        NuMaxOrthonormal(n_components=24),
        NuMaxBudget(24, max_trace=30),
    ],
    ids=repr,
)
def test_stored_outputs_stay_near_their_new_images(model, tmp_path):
    stored = model.set_params(warm_start=True).fit_transform(OLD)
    assert model.drift_ is None
    model.save(tmp_path / "model.npz")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        refitted = numax.load(tmp_path / "model.npz").fit(ALL)
    assert_certificate_is_exact(refitted, ALL)
    images = refitted.transform(OLD)
    moved = np.linalg.norm(images - stored) / np.linalg.norm(images - np.roll(images, 1, axis=0))
    assert moved < 0.2 and refitted.drift_ == pytest.approx(moved, rel=0.2)
    nearest = np.square(images[:, None] - stored).sum(axis=2).argmin(axis=1)
    assert np.mean(nearest == np.arange(len(OLD))) > 0.99


def test_another_size_says_that_stored_outputs_must_be_redone():
    model = NuMax(n_components=12, warm_start=True).fit(OLD[:100])
    with pytest.warns(UserWarning, match="transform any stored vectors again"):
        model.set_params(n_components=14).fit(OLD[:100])
    assert model.drift_ is None


@pytest.mark.parametrize("data", [OLD[:80], OLD[1:200]], ids=["fewer", "shifted"])
def test_missing_samples_are_said_to_be_uncovered(data):
    model = NuMax(n_components=12, warm_start=True).fit(OLD[:100])
    with pytest.warns(UserWarning, match="100 samples of the earlier fit.*no longer covered"):
        model.fit(data)
