import cvxpy as cp
import numpy as np
import pytest

from numax import theory
from numax.theory import BallPair, Ellipsoid, separation


def estimate_disjoint_probability(first, second, n_components, n_trials):
    matrices = np.random.default_rng(0).standard_normal((n_trials, n_components, len(first.center)))
    return np.mean([separation(first.project(A), second.project(A)) > 1 for A in matrices])


def draw_ellipsoids(seed, n_features, n_axes, distance):
    rng = np.random.default_rng(seed)
    axes = [rng.standard_normal((n_features, k)) / n_features for k in n_axes]
    center = distance * np.eye(n_features)[0]
    return Ellipsoid(center, axes[0]), Ellipsoid(0 * center, axes[1])


@pytest.mark.parametrize("n_axes", [(5, 5), (2, 7), (3, 2), (1, 4)])
def test_separation_matches_a_cone_programme(n_axes):
    first, second = draw_ellipsoids(0, 5, n_axes, distance=1)
    u, v = cp.Variable(n_axes[0]), cp.Variable(n_axes[1])
    intersection = first.center + first.axes @ u == second.center + second.axes @ v
    expected = cp.Problem(cp.Minimize(cp.maximum(cp.norm(u), cp.norm(v))), [intersection]).solve()
    assert separation(first, second) == pytest.approx(expected, rel=1e-6)


def test_separation_of_degenerate_ellipsoids():
    segment, point = Ellipsoid([0, 0], [[2], [0]]), Ellipsoid([3, 0], 0)
    assert separation(segment, point) == pytest.approx(1.5)
    assert separation(point, segment) == pytest.approx(1.5)
    assert separation(segment, Ellipsoid([0, 1e-3], [[5], [0]])) == np.inf
    assert separation(point, Ellipsoid([0, 0], 0)) == np.inf
    assert separation(point, point) == separation(segment, segment) == 0
    assert separation(Ellipsoid([0, 0], 1), Ellipsoid([3, 4], 1.5)) == pytest.approx(2)


@pytest.mark.parametrize("n_components", [2, 5, 9])
def test_disjoint_probability_matches_simulation(n_components):
    pair, center = BallPair(20, 3, (1, 0.5)), 3 * np.eye(20)[0]
    observed = estimate_disjoint_probability(
        Ellipsoid(center, 1), Ellipsoid(0 * center, 0.5), n_components, 600
    )
    assert pair.disjoint_probability(n_components) == pytest.approx(observed, abs=0.05)


@pytest.mark.parametrize(("n_features", "distance"), [(2, 2.5), (5, 2.1), (30, 9), (200, 3)])
def test_the_width_of_a_circular_cone(n_features, distance):
    pair = BallPair(n_features, distance)

    def evaluate_support(G):
        norms = np.linalg.norm(G, axis=1)
        return norms * np.cos(np.maximum(np.arccos(G[:, 0] / norms) - np.arcsin(pair.sine), 0))

    value, error = theory.estimate_width(
        evaluate_support, n_features=n_features, n_draws=20_000, random_state=0
    )
    assert pair.width == pytest.approx(value, abs=4 * error)


@pytest.mark.parametrize("distance", [2.2, 3, 8])
def test_ball_bounds_agree_with_the_exact_distribution(distance):
    pair = BallPair(400, distance)
    assert pair.rows(0.5) == pytest.approx(pair.statistical_dimension, abs=1.5)
    assert pair.statistical_dimension == pytest.approx(pair.width**2, abs=1)
    assert pair.disjoint_probability(pair.rows(0.01) - 1) < 0.99
    assert pair.disjoint_probability(pair.rows(0.01)) >= 0.99
    n_components = theory.eclipse_rows(pair.width, 0.01)
    assert pair.rows(0.01) < n_components
    assert theory.escape_probability(pair.width, n_components) >= 0.99
    assert theory.escape_probability(pair.width, n_components - 3) < 0.99
    for m in range(1, 420, 7):
        assert theory.escape_probability(pair.width, m) <= pair.disjoint_probability(m)


def test_the_ellipsoid_bound_exceeds_the_exact_width_of_balls():
    for distance, max_ratio in [(3, 3.5), (10, 1.6)]:
        center = distance * np.eye(100)[0]
        bound = theory.cone_width_bound(Ellipsoid(center, 1), Ellipsoid(0 * center, 1))
        assert 1 < bound / BallPair(100, distance).width < max_ratio


def test_eclipse_rows_keep_ellipsoids_disjoint():
    first, second = draw_ellipsoids(1, 40, (40, 40), distance=1.2)
    n_components = theory.eclipse_rows(theory.cone_width_bound(first, second), 0.1)
    assert n_components < 40
    assert estimate_disjoint_probability(first, second, n_components, 100) >= 0.9
    assert estimate_disjoint_probability(first, second, 2, 100) < 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BallPair(10, 2), "overlap or touch"),
        (lambda: BallPair(10, 5, (1, -1)), "second_radius"),
        (lambda: BallPair(10, 5).rows(1), "failure_probability"),
        (lambda: theory.eclipse_rows(3, -0.1), "failure_probability"),
        (lambda: theory.cone_width_bound(*draw_ellipsoids(0, 5, (5, 5), 0.1)), "overlap"),
        (lambda: theory.cone_width_bound(*draw_ellipsoids(0, 5, (5, 5), 0)), "overlap"),
        (lambda: Ellipsoid([0, 0], np.eye(3)), "3 rows for 2"),
        (lambda: Ellipsoid([0, 0], 1).project(np.eye(3)), "3 columns for 2"),
        (lambda: separation(Ellipsoid([0, 0], 1), Ellipsoid([0], 1)), "2 and 1 features"),
    ],
)
def test_invalid_geometry_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
