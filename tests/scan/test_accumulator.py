"""How an accumulator divides its capacity between the two sides of the band."""

import numpy as np
import pytest

from numax.core.pair_list import PairList
from numax.scan.accumulator import ScanAccumulator

CAPACITY = 100


def draw_measured_pairs(n_shrunk, n_stretched):
    """Return pairs and their ratios. Every stretched pair is worse than every shrunk one."""
    rng = np.random.default_rng(0)
    ratios = np.r_[rng.uniform(0.7, 0.8, n_shrunk), rng.uniform(1.4, 1.5, n_stretched)]
    ratios = rng.permutation(np.r_[ratios, rng.uniform(0.95, 1.05, 300)])
    rows = np.arange(len(ratios))
    return PairList(np.column_stack([rows, rows + 1]), np.ones(len(rows))), ratios


@pytest.mark.parametrize("n_parts", [1, 7, 60])
@pytest.mark.parametrize(
    ("n_violating", "n_kept"),
    [((900, 900), (50, 50)), ((20, 900), (20, 80)), ((900, 0), (100, 0)), ((30, 40), (30, 40))],
)
def test_each_side_has_half_of_the_capacity_and_what_the_other_leaves(n_violating, n_kept, n_parts):
    (pair_list, ratios), accumulator = (
        draw_measured_pairs(*n_violating),
        ScanAccumulator(0.1, CAPACITY),
    )
    for part in np.array_split(np.arange(len(ratios)), n_parts):
        fork = accumulator.fork()
        fork.add_pairs(pair_list.take(part), ratios[part], ratios[part])
        accumulator.merge(fork)
    ranked = np.argsort(ratios)
    expected = np.sort(np.r_[ranked[: n_kept[0]], ranked[len(ranked) - n_kept[1] :]])
    np.testing.assert_array_equal(accumulator.build_pair_list().pairs, pair_list.pairs[expected])


def test_a_full_side_narrows_only_its_own_limit():
    (pair_list, ratios), accumulator = draw_measured_pairs(20, 900), ScanAccumulator(0.1, CAPACITY)
    accumulator.add_pairs(pair_list, ratios, ratios)
    lower, upper = accumulator.get_limits()
    assert lower == pytest.approx(0.9) and 1.48 < upper < 1.5


def test_ties_at_the_threshold_go_to_the_earliest_pairs():
    pair_list, accumulator = draw_measured_pairs(0, 900)[0], ScanAccumulator(0.1, CAPACITY)
    for part in np.array_split(np.arange(len(pair_list.pairs))[::-1], 5):
        accumulator.add_pairs(pair_list.take(part), *np.full((2, len(part)), 1.5))
    np.testing.assert_array_equal(accumulator.build_pair_list().pairs, pair_list.pairs[:CAPACITY])
