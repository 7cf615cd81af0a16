import json
from functools import partialmethod
from math import comb

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from scipy.stats import binom, chisquare

import numax
from numax.cli import main
from numax.datasets import load_digits
from numax.optimize import sampling

X, LABELS = (part[:300] for part in load_digits())
HEADS, TAILS = np.triu_indices(len(X), 1)


def compute_ratios(model, data):
    points = data.astype(float)
    if model.metric == "cosine":
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        found = pdist(model.transform(data), "sqeuclidean") / pdist(points, "sqeuclidean")
    return found / model.certificate_.scale


@pytest.fixture
def spy(monkeypatch):
    """Record the rows that a fit chose, and the pairs that it then drew."""
    seen, choose, draw = {}, sampling.sample_subset, sampling.sample_uniform_pairs
    monkeypatch.setattr(
        "numax.estimators.subsets.sample_subset", lambda *a: seen.setdefault("chosen", choose(*a))
    )
    monkeypatch.setattr(
        sampling, "sample_uniform_pairs", lambda *a: seen.setdefault("drawn", draw(*a))
    )
    return seen


@pytest.mark.parametrize(
    "variant", ["plain", "classes", "cosine", "size", "importance", "float32", "sparse"]
)
def test_every_figure_matches_brute_force(spy, variant):
    data = X[np.arange(300) % 280].astype(np.float32 if variant == "float32" else float)
    labels = LABELS[np.arange(300) % 280]
    weights = 1 + np.arange(300) % 2 * (variant == "importance")
    kind = numax.NuMaxClass if variant == "classes" else numax.NuMax
    goal = {"n_components": 12} if variant == "size" else {"delta": 0.4}
    model = kind(**goal, max_pairs=4000, metric="cosine" if variant == "cosine" else "euclidean")
    given = sparse.csr_array(data) if variant == "sparse" else data
    found = model.fit(given, labels, importance=weights if weights.max() > 1 else None).certificate_

    low = high = 1 + (compute_ratios(model, data) - 1) * np.maximum(weights[HEADS], weights[TAILS])
    if variant == "classes":
        same = labels[HEADS] == labels[TAILS]
        low, high = np.where(same, np.nan, low), np.where(same, high, np.nan)
    pair_indices = np.zeros((300, 300), int)
    pair_indices[HEADS, TAILS] = np.arange(len(HEADS))
    drawn, chosen = pair_indices[tuple(spy["drawn"].T)], spy["chosen"]
    scanned = np.isin(HEADS, chosen) & np.isin(TAILS, chosen)
    scanned[drawn] = True
    duplicate = HEADS % 280 == TAILS % 280
    counted = scanned & ~duplicate
    # The worst fitted pair defines the band, so rounding puts it on either side.
    excess = np.where(duplicate, -1, np.fmax(1 - low, high - 1) - found.sample_delta)[drawn]

    assert not found.exhaustive
    assert comb(len(chosen), 2) <= 4000 < comb(len(chosen) + 1, 2)
    assert (found.n_pairs, found.n_skipped) == (counted.sum(), (scanned & duplicate).sum())
    assert found.lower == pytest.approx(np.nanmin(low[counted]))
    assert found.upper == pytest.approx(np.nanmax(high[counted]))
    assert found.lower == pytest.approx(low[pair_indices[found.lower_pair]])
    assert found.upper == pytest.approx(high[pair_indices[found.upper_pair]])
    assert found.sample_size == 4000
    assert (excess > 1e-9).sum() <= found.sample_violations <= (excess > -1e-9).sum()
    assert np.isin(model.support_pairs_, chosen).all()


def test_the_bound_holds_as_often_as_it_says(monkeypatch):
    # At a low confidence, a bound that is too tight and one that is too loose both show.
    certify_sample = partialmethod(sampling.SubsetFit.certify_sample, confidence=0.7)
    monkeypatch.setattr(sampling.SubsetFit, "certify_sample", certify_sample)
    n_fits, failures = 100, 0
    for seed in range(n_fits):
        model = numax.NuMax(0.4, max_pairs=400, trace_slack=0, random_state=seed).fit(X[:60])
        fraction = np.mean(np.abs(compute_ratios(model, X[:60]) - 1) > 0.4)
        failures += fraction > model.certificate_.violation_bound
    assert binom.ppf(0.001, n_fits, 0.25) <= failures <= binom.ppf(0.999, n_fits, 0.3)


@pytest.mark.parametrize("count", [0, 1, 17, 199])
def test_the_limit_is_exact(count):
    bound = sampling.compute_binomial_upper_bound(count, 200, 0.99)
    assert binom.cdf(count, 200, bound) == pytest.approx(0.01)
    assert sampling.compute_binomial_upper_bound(200, 200, 0.99) == 1


def test_pairs_are_drawn_uniformly():
    drawn = sampling.sample_uniform_pairs(6, 30_000, np.random.default_rng(0))
    pairs, counts = np.unique(drawn, axis=0, return_counts=True)
    np.testing.assert_array_equal(pairs.T, np.triu_indices(6, 1))
    assert chisquare(counts).pvalue > 0.001


def test_a_cap_that_covers_all_pairs_changes_nothing():
    plain, capped, short = (
        numax.NuMax(0.4, max_pairs=cap).fit(X[:50]) for cap in (None, 1225, 1224)
    )
    assert capped.certificate_ == plain.certificate_
    assert capped.certificate_.exhaustive and not short.certificate_.exhaustive
    np.testing.assert_array_equal(capped.components_, plain.components_)


def test_certificates_load_with_the_sample_and_without(tmp_path):
    model = numax.NuMax(0.4, max_pairs=1000).fit(X)
    model.save(tmp_path / "model.npz")
    loaded = numax.load(tmp_path / "model.npz").certificate_
    assert loaded == model.certificate_
    assert "may be worse" in str(loaded) and "99% confidence" in str(loaded)
    older = {key: value for key, value in loaded.to_dict().items() if "violation" not in key}
    assert numax.Certificate.from_dict(older).violation_bound is None


@pytest.mark.parametrize("params", [{"max_pairs": 0}, {"max_pairs": 1e3}, {"n_neighbors": 5}])
def test_unusable_caps_are_refused(params):
    with pytest.raises(ValueError, match="max_pairs"):
        numax.NuMax(**{"max_pairs": 100} | params).fit(X)


@pytest.mark.parametrize(
    ("data", "cap", "code", "meets", "words"),
    [
        (X, 500, 3, False, "NOT met"),
        (np.arange(300.0)[:, None] * [1, 2], 500, 4, None, "NOT proven"),
        (X[:30], 500, 0, True, "exhaustive"),
    ],
)
def test_the_command_line_verdict(tmp_path, capsys, data, cap, code, meets, words):
    np.save(tmp_path / "data.npy", data)
    line = ["fit", str(tmp_path / "data.npy"), "--delta", "0.4", "--max-pairs", str(cap)]
    assert main(line) == code
    assert words in capsys.readouterr().out
    assert main([*line, "--json"]) == code
    assert json.loads(capsys.readouterr().out)["meets_delta"] is meets


def test_a_warm_start_on_the_command_line_does_not_inherit_the_cap(tmp_path, capsys):
    numax.NuMax(0.4, max_pairs=500).fit(X[:80]).save(tmp_path / "model.npz")
    assert (
        main(["fit", "digits", "--first", "80", "--warm-start", str(tmp_path / "model.npz")]) == 0
    )
    assert "exhaustive" in capsys.readouterr().out
