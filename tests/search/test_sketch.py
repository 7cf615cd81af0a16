import numpy as np
import pytest

from numax.search.sketch import bound_norm, compute_sketch


def test_the_projections_are_those_of_saved_models():
    sketch = compute_sketch(np.arange(3 * 5000.0).reshape(-1, 3) % 7)
    assert sketch[[0, -1]] == pytest.approx([-233.839675, -6.349393])


@pytest.mark.parametrize("n_changed", [1, 5000])
def test_the_bound_exceeds_the_norm_by_about_its_safety_factor(n_changed):
    difference = np.zeros((5000, 3))
    difference[-n_changed:] = np.random.default_rng(0).normal(size=(n_changed, 3))
    assert 2.5 < bound_norm(compute_sketch(difference)) / np.linalg.norm(difference) < 6
