import numpy as np
import pytest
from numpy.testing import assert_allclose

from numax import sensing


def draw_complex(seed, *shape):
    return np.random.default_rng(seed).standard_normal((*shape, 2)).view(complex)[..., 0]


def test_a_measurement_is_the_real_part_of_an_inner_product():
    A, X = draw_complex(0, 5, 8), draw_complex(1, 3, 8)
    expected = [[np.vdot(row, x).real for row in A] for x in X]
    assert_allclose(sensing.measure(A, X), expected)
    assert_allclose(sensing.measure(A.view(float), X), expected)


def test_both_parts_of_a_product_recover_the_signal():
    B, X = draw_complex(0, 8, 8), draw_complex(1, 3, 8)
    A, Y = np.vstack([B.conj(), 1j * B.conj()]), np.hstack([(X @ B.T).real, (X @ B.T).imag])
    assert_allclose(sensing.pseudo_inverse(A, Y).view(complex), X)
    assert_allclose(sensing.nearest_signal(A, Y, X[::-1]).view(complex), X)


def test_basis_pursuit_recovers_complex_coefficients():
    A, D = draw_complex(0, 30, 32), draw_complex(1, 40, 32)
    X = (1 + 2j) * D[[3]] - 1j * D[[17]]
    result = sensing.basis_pursuit(A, sensing.measure(A, X), dictionary=np.vstack([D, 1j * D]))
    assert_allclose(result.signals.view(complex), X, atol=1e-6)


def test_a_manifold_may_render_complex_signals():
    def render_tone(poses):
        return np.exp(1j * poses * np.arange(16))

    A = draw_complex(0, 12, 16)
    Y = sensing.measure(A, render_tone(np.array([[0.33]])))
    match = sensing.smashed_filter(A, Y, {"tone": render_tone}, grid=np.linspace(0, 1, 21))
    assert match.poses[0, 0] == pytest.approx(0.33, abs=1e-3)
