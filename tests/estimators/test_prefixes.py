"""One matrix whose first rows are good maps too."""

import numpy as np
import pytest
from core.brute import assert_certificate_holds, assert_certificate_is_exact
from variants.oracle import assert_survives_saving

import numax
from numax import NuMax, NuMaxClass, PCAEmbedding
from numax.pairs.pair_set import PairSet

X, LABELS = (part[:250] for part in numax.datasets.load_digits())


def first_outputs(model, size):
    Y = model.transform(X)[:, :size]
    return Y / np.linalg.norm(Y, axis=1, keepdims=True) if model.metric == "cosine" else Y


@pytest.mark.parametrize("delta", [None, 0.3])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_each_prefix_is_certified_and_beats_pca(metric, delta, tmp_path):
    model = NuMax(delta, 24, prefixes=[16, 10], metric=metric).fit(X)
    assert_certificate_is_exact(model, X)
    assert model.certificate_.delta <= (delta or 0.2)
    assert list(model.prefix_certificates_) == [10, 16]
    for size, certificate in model.prefix_certificates_.items():
        assert_certificate_holds(certificate, X, first_outputs(model, size), metric == "cosine")
        rival = PCAEmbedding(n_components=size, metric=metric).fit(X)
        assert certificate.delta < rival.certificate_.delta
    assert_survives_saving(model, X, tmp_path)


def test_prefixes_keep_the_bounds_of_classes():
    model = NuMaxClass(0.3, 20, prefixes=[10], max_memory=1e9).fit(X, LABELS)
    certificate, same = model.prefix_certificates_[10], LABELS[:, None] == LABELS
    before, after = (np.square(Z[:, None] - Z).sum(axis=2) for Z in (X, first_outputs(model, 10)))
    ratios = (after + np.eye(len(X))) / (before + np.eye(len(X))) / certificate.scale
    np.fill_diagonal(ratios, 0)
    assert certificate.lower == pytest.approx(ratios[~same].min())
    assert certificate.upper == pytest.approx(ratios[same].max())


def test_only_the_sizes_asked_for_are_scanned(monkeypatch):
    sizes, scan = set(), PairSet.scan
    monkeypatch.setattr(
        PairSet, "scan", lambda *a, **k: sizes.add(k.get("prefix")) or scan(*a, **k)
    )
    NuMax(n_components=16, prefixes=[8]).fit(X)
    assert sizes == {8, None}


@pytest.mark.parametrize("size", [8, 12])
def test_prefixes_within_and_beyond_the_span(size):
    model = NuMax(n_components=size + 1, prefixes=[3, size]).fit(X[:10])
    for prefix, certificate in model.prefix_certificates_.items():
        assert_certificate_holds(certificate, X[:10], model.transform(X[:10])[:, :prefix])


@pytest.mark.parametrize(
    "options",
    [{"prefixes": [4]}, *({"n_components": 8, "prefixes": each} for each in ([8], [0], [2.5], 4))],
    ids=str,
)
def test_bad_prefixes(options):
    with pytest.raises(ValueError, match="prefix"):
        NuMax(**options).fit(X)
