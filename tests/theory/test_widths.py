import numpy as np
import pytest

from numax import theory

KINDS = ["gaussian", "spherical", "rademacher"]


def compute_unit_secants(X, min_distance=0.0):
    secants = (X[:, None] - X).reshape(-1, X.shape[1])
    norms = np.linalg.norm(secants, axis=1)
    return secants[norms > min_distance] / norms[norms > min_distance, None]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_features", [1, 3, 200])
@pytest.mark.parametrize(
    ("width", "dual_norm"),
    [(theory.ball_width, 2), (theory.cube_width, 1), (theory.l1_ball_width, np.inf)],
)
def test_closed_forms_match_simulation(width, dual_norm, n_features, kind):
    value, error = theory.estimate_width(
        lambda G: np.linalg.norm(G, dual_norm, axis=1),
        kind,
        n_features=n_features,
        n_draws=4000,
        random_state=0,
    )
    assert width(n_features, kind) == pytest.approx(value, abs=4 * error + 1e-9)


def test_closed_forms_hold_in_huge_dimensions():
    assert theory.ball_width(10**12) == pytest.approx(1e6, rel=1e-11)
    assert 0.9 < theory.l1_ball_width(10**9) / theory.finite_width_bound(2 * 10**9) < 1


def test_the_standard_error_is_the_spread_of_the_estimates():
    corners = np.vstack([np.eye(5), -np.eye(5)])
    runs = np.array(
        [theory.estimate_width(corners, n_draws=50, random_state=s) for s in range(300)]
    )
    assert runs[:, 0].std() == pytest.approx(runs[:, 1].mean(), rel=0.15)
    assert runs[:, 0].mean() == pytest.approx(theory.l1_ball_width(5), rel=0.01)


def test_a_finite_set_obeys_its_bounds():
    points = 3 * np.random.default_rng(0).choice([-1, 1], (3000, 100)) / 10
    gaussian, _, rademacher = (
        theory.estimate_width(points, k, random_state=0).value for k in KINDS
    )
    bound = theory.finite_width_bound(len(points), radius=3)
    assert 0.8 * bound < min(gaussian, rademacher) <= max(gaussian, rademacher) < bound
    assert rademacher <= np.sqrt(np.pi / 2) * gaussian


@pytest.mark.parametrize("sparsity", [1, 10, 150])
def test_the_sparse_bound_holds_within_a_factor(sparsity):
    def evaluate_support(G):
        return np.sqrt(np.sort(G**2)[:, -sparsity:].sum(axis=1))

    value, _ = theory.estimate_width(evaluate_support, n_features=300, random_state=0)
    assert value < theory.sparse_width_bound(300, sparsity) < 1.7 * value


@pytest.mark.parametrize(("kind", "min_distance"), list(zip(KINDS, [0, 1e-6, 2], strict=True)))
def test_secant_width_equals_that_of_the_explicit_set(kind, min_distance):
    rng = np.random.default_rng(0)
    X = 1e4 + rng.standard_normal((30, 12)) * (np.arange(12) < 3)
    # Near-duplicates add new directions, and a Gram matrix alone would lose them.
    X = np.vstack([X, X[:3], X[:5] + 1e-9 * rng.standard_normal((5, 12))])
    options = {"n_draws": 50, "random_state": 1}
    expected = theory.estimate_width(compute_unit_secants(X, min_distance), kind, **options)
    assert theory.secant_width(X, kind, min_distance=min_distance, **options) == pytest.approx(
        expected, rel=1e-8
    )


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_the_secants_of_a_dense_plane_fill_a_circle(scale):
    rng = np.random.default_rng(0)
    X = scale * rng.standard_normal((1100, 2)) @ rng.standard_normal((2, 9))
    value, error = theory.secant_width(X, random_state=0)
    assert value == pytest.approx(theory.ball_width(2), abs=3 * error)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.ball_width(3, "cauchy"), "kind"),
        (lambda: theory.cube_width(0), "n_features"),
        (lambda: theory.estimate_width(np.eye(2), n_draws=1), "n_draws"),
        (lambda: theory.estimate_width(np.ravel), "n_features"),
        (lambda: theory.estimate_width(np.ravel, n_features=2), "2000 of 1000"),
        (lambda: theory.secant_width(np.ones((4, 2))), "no secants"),
        (lambda: theory.secant_width([[0, 1], [np.nan, 2]]), "NaN in row 1"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
