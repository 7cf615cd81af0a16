import cvxpy as cp
import numpy as np
import pytest
from scipy.fft import dct
from scipy.linalg import hadamard

from numax.sensing import basis_pursuit, pursuit

NORMAL = np.random.default_rng(0).standard_normal((16, 32))
MATRICES = {
    "gaussian": NORMAL,
    "tied signs": hadamard(32)[np.random.default_rng(0).permutation(32)[:12]],
    "zeros and ones": (NORMAL > 1) * 1.0,
    "repeated atoms": np.tile(NORMAL[:, :16], 2),
    "rank-deficient": NORMAL[:, :7] @ NORMAL[:7],
    "graded rows": NORMAL * np.geomspace(1, 1e-3, 16)[:, None],
    "tall": NORMAL.T,
}


def draw_sparse_signs(n_samples, n_atoms, sparsity):
    rng = np.random.default_rng(1)
    signs = rng.choice([-1.0, 1.0], (n_samples, n_atoms))
    return rng.permuted(signs * (np.arange(n_atoms) < sparsity), axis=1)


def solve_min_l1_norm(A, y, radius):
    x = cp.Variable(A.shape[1])
    fit = cp.norm(A @ x - y) <= radius if radius else A @ x == y
    return cp.Problem(cp.Minimize(cp.norm1(x)), [fit]).solve(solver=cp.CLARABEL)


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("name", MATRICES)
def test_the_homotopy_alone_matches_cvxpy(name, noise, monkeypatch):
    monkeypatch.setattr(pursuit, "_solve_conic", None)
    A = MATRICES[name]
    Y = np.vstack([draw_sparse_signs(30, A.shape[1], sparsity) for sparsity in (2, 12)]) @ A.T
    Y += noise / 10 * np.random.default_rng(2).standard_normal(Y.shape)
    radii = noise * (1 + np.linalg.norm(Y, axis=1))
    result = basis_pursuit(A, Y, noise_norm=radii)
    assert np.all(np.linalg.norm(result.signals @ A.T - Y, axis=1) <= radii + 1e-10)
    assert result.gap.max() < 1e-10
    for i in (0, -1):
        expected = solve_min_l1_norm(A, Y[i], radii[i])
        assert np.abs(result.coefficients[i]).sum() == pytest.approx(expected, rel=1e-5, abs=1e-8)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_signals_sparse_in_an_overcomplete_dictionary_are_recovered_exactly(scale):
    dictionary = np.vstack([np.eye(128), dct(np.eye(128), norm="ortho", axis=0)])
    A = np.random.default_rng(0).standard_normal((60, 128))
    codes = scale * draw_sparse_signs(50, 256, 5)
    result = basis_pursuit(A / scale, codes @ dictionary @ A.T / scale, dictionary)
    np.testing.assert_allclose(result.coefficients, codes, atol=1e-10 * scale)
    np.testing.assert_allclose(result.signals, codes @ dictionary, atol=1e-10 * scale)


def test_measurements_within_the_noise_give_zero():
    result = basis_pursuit(np.eye(2), [[0, 0], [0.3, 0.4], [3, 0]], noise_norm=[0, 0.5, 1])
    np.testing.assert_allclose(result.signals, [[0, 0], [0, 0], [2, 0]])
    assert not basis_pursuit(np.eye(2), np.zeros((3, 2))).signals.any()


@pytest.mark.parametrize("noise_norm", [0, 0.5])
def test_cvxpy_is_the_fallback_for_a_failed_homotopy(noise_norm, monkeypatch):
    Y = draw_sparse_signs(3, 32, 6) @ NORMAL.T
    expected = basis_pursuit(NORMAL, Y, noise_norm=noise_norm)
    monkeypatch.setattr(pursuit, "solve_homotopy", lambda *_: None)
    result = basis_pursuit(NORMAL, Y, noise_norm=noise_norm)
    np.testing.assert_allclose(result.signals, expected.signals, atol=1e-3)
    assert result.gap.max() <= pursuit.TOLERANCE


def test_a_feasible_but_suboptimal_solution_raises(monkeypatch):
    def solve_least_squares(atoms, y, radius, code, dual):
        code[:], dual[:] = y @ np.linalg.pinv(atoms), y

    monkeypatch.setattr(pursuit, "solve_homotopy", solve_least_squares)
    monkeypatch.setattr(pursuit, "_solve_conic", solve_least_squares)
    with pytest.raises(RuntimeError, match="row 1 of Y"):
        basis_pursuit(NORMAL, [np.zeros(16), NORMAL[:, 0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Row 1 of Y lies 1.41421 from"),
        ({"noise_norm": 1.4}, "Raise noise_norm"),
        ({"noise_norm": -1}, "noise_norm must"),
        ({"noise_norm": [2, 2, 2]}, "noise_norm must"),
        ({"dictionary": np.eye(4)}, "dictionary has 4 columns"),
        ({"dictionary": [[1, -1, 0]]}, "all zeros"),
    ],
)
def test_invalid_or_infeasible_problems_raise(options, message):
    with pytest.raises(ValueError, match=message):
        basis_pursuit(np.ones((2, 3)), [[1, 1], [1, -1]], **options)
