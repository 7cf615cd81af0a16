import numpy as np
import pytest

from numax.sensing import separating_hyperplane


@pytest.mark.parametrize("scales", [[1, 1], [1e-9, 1e9]])
@pytest.mark.parametrize("gap", [1, 1e-6, 0, -1e-6])
def test_two_squares_are_separable_exactly_when_a_gap_remains(gap, scales):
    square = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    transform = np.array([[0.6, 0.8], [-0.8, 0.6]]) * scales
    first, second = square @ transform, (square + np.array([1 + gap, 0.3])) @ transform
    plane = separating_hyperplane(first, second)
    assert (plane is not None) == (gap > 0)
    if plane:
        assert (first @ plane.normal + plane.offset).min() == pytest.approx(plane.margin)
        assert (second @ plane.normal + plane.offset).max() == pytest.approx(-plane.margin)
        assert np.linalg.norm(plane.normal) == pytest.approx(1)


def test_a_projection_can_close_the_gap():
    first, second = [[0, 0], [2, 0]], [[1, 1], [3, 1]]
    assert separating_hyperplane(first, second, [[1, 0]]) is None
    assert separating_hyperplane(first, second, [[0, 2], [0, 0]]).margin == pytest.approx(1)
    assert separating_hyperplane([[1, 1]], [[1, 1]]) is None


def test_rounding_error_neither_opens_nor_closes_a_gap():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((40, 40))).Q
    line = (1e6 + np.arange(8.0))[:, None] * basis[0]
    assert separating_hyperplane(line[::2], line[1::2]) is None
    assert separating_hyperplane(line[:4], line[4:], basis[1:]) is None
    assert separating_hyperplane(line[:4], line[4:], basis).margin > 0.1


def test_random_labels_follow_the_counting_theorem():
    # Of all labellings of 2 (m + 1) generic points in m dimensions, half are separable.
    rng, is_separable = np.random.default_rng(0), []
    X = rng.standard_normal((14, 30))
    for labels in rng.random((200, 14)) < 0.5:
        A = rng.standard_normal((6, 30))
        is_separable.append(separating_hyperplane(X[labels], X[~labels], A) is not None)
    assert np.mean(is_separable) == pytest.approx(0.5, abs=0.1)


def test_mismatched_feature_counts_raise():
    with pytest.raises(ValueError, match="second has 3 columns"):
        separating_hyperplane(np.eye(2), np.eye(3))
