from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import beta, binom

from numax.core.statistics import (
    compute_binomial_upper_bound,
    compute_calibration_size,
    compute_mutual_coverage,
    count_matchings,
    iter_matchings,
)
from numax.evaluation import compute_fraction_upper_bound


@pytest.mark.parametrize("n_points", [2, 3, 4, 9, 30])
def test_matchings_are_disjoint_and_hold_every_pair_once(n_points):
    order = np.random.default_rng(0).permutation(n_points)
    pairs = np.vstack([*iter_matchings(order, count_matchings(n_points))])
    assert sorted(map(tuple, pairs)) == list(combinations(range(n_points), 2))
    for matching in pairs.reshape(count_matchings(n_points), -1):
        assert len(set(matching)) == 2 * (n_points // 2)


def compute_coverage(counts, n_pairs, truth, bound):
    values, weights = np.unique(counts, return_counts=True)
    return np.average([bound(value / n_pairs) >= truth for value in values], weights=weights)


@pytest.mark.parametrize("chance", [0.01, 0.028, 0.032, 0.06, 0.2])
def test_bound_covers_when_bad_points_spoil_all_their_pairs(chance):
    n_points, n_pairs, truth = 100, 4950, 1 - (1 - chance) ** 2
    good = n_points - np.random.default_rng(0).binomial(n_points, chance, 20_000)
    counts = n_pairs - good * (good - 1) // 2

    def as_if_independent(fraction):
        return beta.ppf(0.95, fraction * n_pairs + 1, n_pairs * (1 - fraction))

    assert (
        compute_coverage(
            counts,
            n_pairs,
            truth,
            lambda fraction: compute_fraction_upper_bound(fraction, n_points),
        )
        > 0.95
    )
    assert compute_coverage(counts, n_pairs, truth, as_if_independent) < 0.75


@pytest.mark.parametrize("count", [1, 5, 59])
def test_bound_covers_for_a_sample_of_matchings(count):
    pairs = np.vstack([*iter_matchings(np.arange(60), count)])
    x = np.random.default_rng(1).random((2000, 60))
    counts = (x[:, pairs].sum(axis=2) > 1.5).sum(axis=1)
    counts -= counts % count  # Fewer distinct values, rounded against the bound.
    assert (
        compute_coverage(
            counts, len(pairs), 1 / 8, lambda u: compute_fraction_upper_bound(u, 60, 0.9)
        )
        > 0.9
    )


@pytest.mark.parametrize("n_points", [2, 100, 10**7])
def test_with_no_bad_pair_the_bound_is_the_best_possible(n_points):
    assert compute_fraction_upper_bound(0, n_points) == pytest.approx(
        1 - 0.05 ** (2 / n_points), rel=1e-6
    )


@pytest.mark.parametrize("fraction", [0.001, 0.02, 0.3])
def test_bound_is_tighter_than_that_of_bentkus(fraction):
    bentkus = brentq(
        lambda p: np.e * binom.cdf(np.ceil(500 * fraction), 500, p) - 0.05, fraction, 1
    )
    assert fraction < compute_fraction_upper_bound(fraction, 1000) < bentkus


def test_extreme_and_bad_arguments():
    assert compute_fraction_upper_bound(1, 50) == 1
    with pytest.raises(ValueError, match="confidence"):
        compute_fraction_upper_bound(0.1, 50, 95)


@pytest.mark.parametrize("count", [1, 7, 199])
def test_the_binomial_bound_leaves_exactly_the_stated_tail(count):
    assert binom.cdf(count, 200, compute_binomial_upper_bound(count, 200, 0.95)) == pytest.approx(
        0.05
    )
    assert compute_binomial_upper_bound(200, 200, 0.95) == 1


@pytest.mark.parametrize(("allowance", "size"), [(0, 299), (1, 473), (3, 773)])
def test_calibration_takes_the_fewest_points_that_prove_the_coverage(allowance, size):
    assert compute_calibration_size(0.99, 0.95, allowance) == size
    assert binom.cdf(allowance, size, 0.01) <= 0.05 < binom.cdf(allowance, size - 1, 0.01)


@pytest.mark.parametrize("allowance", [0, 1, 5, 100])
def test_counting_the_calibration_samples_proves_less(allowance):
    size = compute_calibration_size(0.99, 0.95, allowance)
    assert 0.96 < compute_mutual_coverage(size, allowance, 0.95) < 0.99
    assert compute_mutual_coverage(size, allowance + 1, 0.95) < compute_mutual_coverage(
        size, allowance, 0.95
    )
