"""Wild cells, offsets and wide numbers, against exact arithmetic."""

import re

import numpy as np
import pytest
from core.brute import (
    assert_certificate_holds,
    assert_certificate_is_exact,
    assert_meets_delta,
    compute_squared_distances,
    draw_points,
)
from ml_dtypes import bfloat16
from scipy import sparse

import numax
from numax import NuMax, PCAEmbedding
from numax.core.arrays import stack_rows
from numax.data.metric import COSINE, EUCLIDEAN
from numax.data.points import Points
from numax.evaluation import verify

DIGITS = numax.datasets.load_digits()[0][:150].astype(float)
NANOSECONDS = 1_700_000_000_000_000_000
FLOATS = [bfloat16, np.float16, np.float32, np.float64, np.longdouble]


def with_cell(value, dtype, column=5):
    X = DIGITS.astype(dtype)
    X[3, column] = value
    return X


def with_column(values, X=DIGITS):
    return np.column_stack([X, np.resize(values, len(X))]).astype(np.float32)


@pytest.mark.parametrize(
    "X",
    [
        with_cell(1e11, np.float32),
        with_cell(1e11, np.float32, column=0),
        with_column([1.7e9, 1.7e9 + 86400]),
        with_column(20240101),
        (DIGITS + 2000).astype(np.float16),
        (DIGITS / 2 + 1000).astype(np.float16),
        (DIGITS + 1e7 * (np.arange(150)[:, None] % 3)).astype(np.float32),
    ],
    ids=["wild", "wild among zeros", "dates", "constant", "half", "half in halves", "clusters"],
)
def test_distinct_digits_are_all_bounded(X):
    model = NuMax(0.2).fit(X)
    assert_meets_delta(model, X)
    # A fit that saw only the large values would have one or two components.
    assert model.certificate_.n_skipped == 0 and model.n_components_ > 5
    assert verify(model, X).measurement.certificate.n_skipped == 0


@pytest.mark.parametrize("small", [[0] * 9 + [1], [0.5, 1, 1.5], np.linspace(0, 1, 40) ** 2])
def test_a_small_column_counts_beside_several_large_ones(small):
    days = 1.7e9 + 86400 * 100 * (np.arange(40)[:, None] // 10 * [1, 2, 3])
    X = with_column(small, days)
    model = NuMax(0.2).fit(X)
    assert model.certificate_.n_skipped == (compute_squared_distances(X) == 0).sum()
    assert_meets_delta(model, X)


@pytest.mark.parametrize("value", [1e20, 1e300])
def test_what_float64_cannot_resolve_is_refused_by_name(value):
    with pytest.raises(ValueError, match=re.escape(f"{value:g} in row 3, column 5")):
        NuMax(0.2).fit(with_cell(value, np.float64))


def test_a_default_distance_saved_alone_hides_no_visible_pair():
    X = with_column([1.7e9, 1.7e9 + 86400])
    model = NuMax(0.2, min_distance=1600).fit(X)
    assert model.n_components_ == 1 and verify(model, X).passed
    assert verify(model.set_params(min_distance=None), X).passed is False


def test_an_explicit_distance_alone_decides():
    X = with_cell(1e20, np.float64)
    model = NuMax(0.2, min_distance=1e9).fit(X)
    assert (model.certificate_.n_pairs, model.certificate_.rounding) == (149, None)
    assert verify(model, X).passed


@pytest.mark.parametrize("metric", [EUCLIDEAN, COSINE], ids=["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", FLOATS[:4])
@pytest.mark.parametrize("rows", [DIGITS, draw_points(150)], ids=["digits", "normal"])
def test_copies_a_rounding_apart_are_duplicates(rows, dtype, metric):
    rows = rows.astype(dtype)
    points = Points(np.vstack([rows, np.nextafter(rows[:20], dtype(99))]), metric)
    assert not len(points.build_pair_list(np.c_[:20, 150:170]).pairs)


def test_embeddings_from_two_orders_of_arithmetic_are_duplicates():
    rng = np.random.default_rng(0)
    hidden, weights = rng.random((100, 32), "f4") - 0.4, rng.standard_normal((32, 96), "f4")
    X = np.vstack([hidden @ weights, hidden[:, ::-1].copy() @ weights[::-1].copy()])
    assert PCAEmbedding(0.3).fit(X).certificate_.n_skipped == 100


def test_one_wild_cell_leaves_the_scan_few_pairs_to_recheck():
    assert Points(with_cell(1e11, np.float32)).min_distance < 0.1


@pytest.mark.parametrize("offset", [NANOSECONDS, -NANOSECONDS, 2**63 + NANOSECONDS])
def test_large_integers_are_certified_as_they_are(offset):
    X = np.random.default_rng(0).integers(0, 1000, (100, 4)).astype("u8" if offset > 0 else "i8")
    small = X.copy()
    X[:, 0] += offset
    model = NuMax(0.2).fit(X)
    assert_meets_delta(model, X)
    assert_certificate_holds(model.certificate_, small, model.transform(X))
    assert_certificate_holds(numax.distortion(X, small[:, :2]), X, small[:, :2])
    with pytest.raises(ValueError, match="Column 0 holds"):
        NuMax(0.2).fit(sparse.csr_array(X))
    with pytest.raises(ValueError, match="Column 0 holds"):
        stack_rows(X, draw_points(3, 4))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("angle", [1e-5, 1e-9, 3e-12])
def test_nearly_parallel_samples_keep_their_digits(angle, container):
    X = np.vstack([draw_points(10), 3.7 * (draw_points(10) + angle * draw_points(10, seed=1))])
    found = Points(container(X), COSINE).compute_distances(np.column_stack(np.triu_indices(20, 1)))
    np.testing.assert_allclose(found, compute_squared_distances(X, cosine=True), rtol=1e-10)


def awkward_table(seed):
    """Draw columns with their own scales and offsets, some wild cells, and some near copies."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype([*FLOATS, np.int32, np.int64, np.uint64, np.uint8][seed % 9])
    X = draw_points(rng.integers(20, 50), rng.integers(3, 9), seed)
    n_samples, n_features = X.shape
    X = np.where(rng.random(n_features) < 0.3, np.rint(2 * X), X)
    if dtype.kind in "iu":
        largest = np.iinfo(dtype).max // 4
        X = np.rint(np.abs(X) * 10).astype(dtype)
        X += (largest // 1000 ** rng.integers(7, size=n_features)).astype(dtype)
        wild = largest
    else:
        top = {2: 3, 4: 7}.get(dtype.itemsize, 15)
        X *= np.where(rng.random(n_features) < 0.2, 10 ** rng.uniform(-top / 2, top / 2), 1)
        X = X.astype(np.longdouble) + 10 ** rng.uniform(-top, top, n_features)
        wild = 10 ** rng.uniform(2, 4.5 if dtype == np.float16 else 15)
    X = X.astype(dtype)
    X[-4:] = X[:4]
    X[-1, 0], X[-2, -1] = X[5, 0], X[6, -1]
    if dtype.kind not in "iu":
        X[-3] = np.nextafter(X[-3], dtype.type(0))
    for _ in range(rng.integers(3)):
        X[rng.integers(n_samples), rng.integers(n_features)] = wild
    return X


def assert_true_or_refused(seed):
    """Return whether the table was certified."""
    X = awkward_table(seed)
    kind = [NuMax, PCAEmbedding][seed // 9 % 2]
    try:
        model = kind(0.3, metric="cosine" if seed % 4 == 0 else "euclidean").fit(X)
    except ValueError as error:
        assert re.search(r"cannot resolve .* in row \d+, column \d+", str(error)), seed
        return False
    assert_certificate_is_exact(model, X)
    assert verify(model, X).passed == (model.certificate_.delta <= 0.3), seed
    return True


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_awkward_tables_get_a_true_certificate_or_a_refusal():
    assert np.mean([assert_true_or_refused(seed) for seed in range(72)]) > 0.6
