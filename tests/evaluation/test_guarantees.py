"""Evaluation of models that were fitted with ``coverage``, a risk estimate or prefixes."""

import numpy as np
import pytest
from core.brute import draw_points

import numax
from numax.evaluation import compare, verify

FITTED, NEW = draw_points(300), draw_points(400, seed=1)
DRIFTED = NEW + 3 * np.outer(np.arange(400) % 2, np.eye(12)[-1])


@pytest.mark.parametrize(
    "model",
    [
        numax.NuMax(0.3, coverage=0.9),
        numax.NuMax(n_components=7, coverage=0.9),
        numax.PCAEmbedding(0.3, coverage=0.9, metric="cosine"),
        numax.NuMax(0.3, trace_slack=0),
    ],
    ids=["delta", "size", "cosine baseline", "estimate"],
)
def test_a_saved_model_passes_fresh_data_and_fails_drifted_data(model, tmp_path):
    model.fit(FITTED).save(tmp_path / "model.npz")
    model = numax.load(tmp_path / "model.npz")
    fresh, drifted = (verify(model, X, against=FITTED) for X in (NEW, DRIFTED))
    assert fresh.passed and not fresh.notes and drifted.passed is False
    assert (drifted.measurement.new_points.worst_rows % 2).all()
    assert verify(model, FITTED).passed


def test_every_method_is_held_to_the_same_guarantee():
    found = compare(FITTED, X_test=NEW, delta=0.4, coverage=0.9)
    assert found.met and "90% of new points" in found.tables[0].title
    assert all(" needs " in sentence for sentence in found.tables[0].findings)
    assert all(each.new_points.share_outside < 0.15 for each in found.results)
    first, *_, gaussian = found.at_equal_size
    assert first.guaranteed_delta <= 0.4 < gaussian.guaranteed_delta


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_fitted_prefixes_are_measured_as_they_were_certified(metric):
    model = numax.NuMax(n_components=8, prefixes=[4], metric=metric).fit(FITTED[:80])
    result = verify(model, FITTED[:80])
    assert result.passed
    assert result.prefixes[4].certificate.delta == pytest.approx(
        model.prefix_certificates_[4].delta
    )
