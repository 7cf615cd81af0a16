"""No certificate may be false, whatever the data."""

import numpy as np
import pytest
from core.brute import assert_certificate_is_exact, assert_meets_delta, draw_points
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from numax import NuMax

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@st.composite
def awkward_points(draw):
    """Draw clusters with an offset and near-duplicates, as harsh as their type can hold."""
    dtype = draw(st.sampled_from([np.float16, np.float32, np.float64]))
    n_samples, n_features = draw(st.integers(8, 40)), draw(st.integers(3, 10))
    seed, eps = draw(st.integers(0, 999)), float(np.finfo(dtype).eps)
    spread, offset = (draw(st.sampled_from([0, eps**-0.25, eps**-0.5])) for _ in range(2))
    centres = draw_points(3, n_features, seed + 1)[np.arange(n_samples) % 3]
    X = draw_points(n_samples, n_features, seed) + spread * centres + offset
    jitter = draw(st.sampled_from([0, eps, 100 * eps, eps**0.5]))
    X[-3:] = X[:3] * (1 + jitter * draw_points(3, n_features, seed + 2))
    return draw(st.sampled_from([np.asarray, np.asfortranarray]))(X.astype(dtype))


@seeded
@given(X=awkward_points(), delta=st.sampled_from([0.05, 0.2, 0.6]))
def test_no_pair_lies_outside_delta(X, delta):
    assert_meets_delta(NuMax(delta).fit(X), X)


@seeded
@given(X=awkward_points(), n_components=st.integers(2, 3))
def test_a_fixed_size_reports_its_true_distortion(X, n_components):
    assert_certificate_is_exact(NuMax(n_components=n_components).fit(X), X)


@settings(seeded, max_examples=15)
@given(X=awkward_points())
def test_no_pair_lies_outside_delta_under_cosine(X):
    assert_meets_delta(NuMax(0.3, metric="cosine").fit(X), X)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csr_matrix])
def test_the_certificate_is_of_the_float32_output(container, metric):
    X = container(draw_points().astype(np.float32))
    model = NuMax(0.3, metric=metric).fit(X)
    assert model.transform(X).dtype == np.float32
    assert_meets_delta(model, X)


def test_parallel_samples_are_duplicates_under_cosine_even_with_no_least_distance():
    X = np.vstack([draw_points(20), 3 * draw_points(20)])
    model = NuMax(0.3, metric="cosine", min_distance=0).fit(X)
    assert model.certificate_.n_skipped == 20
    assert_meets_delta(model, X)


def test_a_warm_start_does_not_carry_a_scale_into_another_metric():
    X = draw_points()
    model = NuMax(None, 6, metric="cosine", warm_start=True).fit(X)
    assert model.certificate_.scale != 1
    assert_meets_delta(model.set_params(metric="euclidean", delta=0.5).fit(X), X)
