import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from numax import sensing


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("noise", ["sensor", "signal"])
@pytest.mark.parametrize("snr_db", [20, 0, -6])
def test_a_random_matrix_measures_at_the_requested_snr(rng, noise, snr_db):
    A, X = 7 * rng.standard_normal((30, 50)), 3 * rng.standard_normal((1000, 50))
    errors = sensing.measure(A, X, snr_db, noise=noise, random_state=1) - X @ A.T
    assert 20 * np.log10((X @ A.T).std() / errors.std()) == pytest.approx(snr_db, abs=0.15)
    assert errors.std() == pytest.approx(sensing.noise_level(A, X, snr_db), rel=0.02)


def test_noise_scales_with_the_matrix_norm_and_not_the_captured_energy(rng):
    X = rng.standard_normal((20, 4)) * [9, 9, 0, 0]
    aligned, orthogonal = np.eye(4)[:2], np.eye(4)[2:]
    assert sensing.noise_level(aligned, X, 6) == pytest.approx(
        sensing.noise_level(orthogonal, X, 6)
    )
    unscaled, scaled = (sensing.measure(gain * aligned, X, 6, random_state=1) for gain in (1, 50))
    np.testing.assert_allclose(scaled, 50 * unscaled)
    np.testing.assert_array_equal(sensing.measure(csr_array(aligned), X), X[:, :2])


def test_three_evenly_spread_vectors_are_a_tight_frame():
    angles = 2 * np.pi * np.arange(3) / 3
    frame = np.c_[np.cos(angles), np.sin(angles)]
    assert sensing.frame_bounds(frame) == pytest.approx((1.5, 1.5))
    np.testing.assert_allclose(sensing.dual_frame(frame), frame / 1.5, atol=1e-15)


def test_a_wide_matrix_is_a_frame_only_for_its_span(rng):
    A = rng.standard_normal((3, 8))
    lower, upper = sensing.frame_bounds(A, on_span=True)
    X = rng.standard_normal((20_000, 3)) @ A
    ratios = np.sum((X @ A.T) ** 2, axis=1) / np.sum(X**2, axis=1)
    assert (lower, upper) == pytest.approx((ratios.min(), ratios.max()), rel=0.01)
    assert sensing.frame_bounds(A) == pytest.approx((0, upper))


@pytest.mark.parametrize(("shape", "rank"), [((9, 5), 5), ((5, 9), 5), ((7, 9), 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_pseudo_inverse_is_least_squares_at_any_rank(rng, shape, rank, dtype):
    A = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    Y = rng.standard_normal((4, shape[0]))
    expected = np.linalg.lstsq(A, Y.T)[0].T
    np.testing.assert_allclose(sensing.pseudo_inverse(A.astype(dtype), Y), expected, atol=1e-4)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_the_nearest_signal_matches_brute_force(rng, offset):
    A, training = rng.standard_normal((4, 10)), offset + rng.standard_normal((200, 10))
    Y = training[:50] @ A.T + rng.standard_normal((50, 4))
    expected = training[cdist(Y, training @ A.T).argmin(axis=1)]
    np.testing.assert_array_equal(sensing.nearest_signal(A, Y, training), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sensing.measure(np.eye(3), np.ones((2, 4))), "X has 4 columns, but 3"),
        (lambda: sensing.measure(np.eye(3), np.eye(3), np.nan), "snr_db"),
        (lambda: sensing.measure(np.eye(3), np.eye(3), noise="pink"), "noise must"),
        (lambda: sensing.measure(1j * np.eye(3), np.eye(3)), "3 columns, but 6"),
        (lambda: sensing.pseudo_inverse(np.ones((2, 3)), np.eye(3)), "Y has 3 columns, but 2"),
        (lambda: sensing.pseudo_inverse(np.eye(2), [1, 2]), "shape"),
        (lambda: sensing.frame_bounds(np.zeros((2, 3))), "all zeros"),
        (lambda: sensing.nearest_signal(np.eye(2), [[np.nan, 0]], np.eye(2)), "NaN"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
