import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.utils.estimator_checks import check_estimator

from numax.sensing import MatchedFilter, matched_filter_bound

TEMPLATES, MATRIX = np.split(np.random.default_rng(0).standard_normal((13, 40)), [3])
# Rows of very different norms, so that a filter without whitening would fail.
MATRIX *= np.geomspace(1, 100, 10)[:, None]


def simulate_measurements(A, n_classes, sigma, n_samples=30_000):
    labels = np.arange(n_samples) % n_classes
    Y = np.random.default_rng(1).normal(TEMPLATES[labels], sigma) @ A.T
    return MatchedFilter(A).fit(TEMPLATES[:n_classes] @ A.T, range(n_classes)), Y, labels


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_estimator_checks():
    check_estimator(MatchedFilter())


def test_predict_minimizes_the_mahalanobis_distance():
    model, Y, _ = simulate_measurements(MATRIX, 3, sigma=3, n_samples=500)
    distances = cdist(Y, TEMPLATES @ MATRIX.T, "mahalanobis", VI=np.linalg.inv(MATRIX @ MATRIX.T))
    np.testing.assert_array_equal(model.predict(Y), distances.argmin(axis=1))


@pytest.mark.parametrize("A", [MATRIX, np.vstack([MATRIX, MATRIX[:4] + MATRIX[4:8]])])
@pytest.mark.parametrize("sigma", [1, 3])
def test_the_pairwise_error_is_exact_at_any_rank(A, sigma):
    model, Y, labels = simulate_measurements(A, 2, sigma)
    error = model.pairwise_error(sigma)[0, 1]
    assert 1 - model.score(Y, labels) == pytest.approx(error, abs=4 * np.sqrt(error / len(Y)))


def test_the_error_lies_between_its_bounds():
    model, Y, labels = simulate_measurements(MATRIX, 3, sigma=1.2)
    pairwise = model.pairwise_error(1.2)
    error = 1 - model.score(Y, labels)
    assert pairwise.max(axis=1).mean() < error < pairwise.sum(axis=1).mean()
    distance_ratios = pdist(TEMPLATES @ np.linalg.pinv(MATRIX) @ MATRIX) / pdist(TEMPLATES)
    delta = max(1 - distance_ratios.min() ** 2 * 4, 0)
    theoretical_bound = matched_filter_bound(
        3, pdist(TEMPLATES).min(), 1.2, compression=0.25, delta=delta
    )
    assert pairwise.sum(axis=1).max() < model.error_bound(1.2) <= theoretical_bound + 1e-12 < 1


def test_the_bound_matches_a_reference_value():
    bound = matched_filter_bound(5, distance=8, sigma=0.5, compression=0.25, delta=0.5)
    assert bound == pytest.approx(2 * np.exp(-4))


def test_identical_templates_have_error_one_half():
    model = MatchedFilter([[1, 0]]).fit([[2], [2]], ["a", "b"])
    assert (model.pairwise_error(1)[0, 1], model.error_bound(1)) == pytest.approx((0.5, 0.5))


def test_invalid_input_raises():
    with pytest.raises(ValueError, match=r"measurements\) has 40 columns, but 10"):
        MatchedFilter(MATRIX).fit(TEMPLATES, [0, 1, 2])
    with pytest.raises(ValueError, match="sigma"):
        MatchedFilter().fit(TEMPLATES, [0, 1, 2]).pairwise_error(0)
    with pytest.raises(ValueError, match="compression"):
        matched_filter_bound(3, 1, 1, compression=2)
