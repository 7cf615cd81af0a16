from functools import partial

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from numax.datasets.poses import ROTATING_OBJECTS, rotated_objects, shifted_discs, shifted_squares
from numax.sensing import IsomapClassifier, measure, multiscale_matrices, smashed_filter

OBJECTS = {name: partial(rotated_objects, name) for name in ROTATING_OBJECTS}
SHAPES = {"disc": shifted_discs, "square": shifted_squares}
BLOCKS = multiscale_matrices((32, 32), 20, random_state=0)
MATRIX = np.vstack(BLOCKS)


def make_grid(side):
    return np.mgrid[-4 : 4 : side * 1j, -4 : 4 : side * 1j].reshape(2, -1).T


@pytest.mark.parametrize(("draw", "area"), [(shifted_discs, 36 * np.pi), (shifted_squares, 144)])
def test_shapes_have_the_expected_area_and_centroid(draw, area):
    (image,) = draw([[2.3, -4.0]]).reshape(1, 32, 32)
    axis = np.arange(32) - 15.5
    assert image.sum() == pytest.approx(area, rel=0.01)
    centroid = np.array([image.sum(axis=0) @ axis, image.sum(axis=1) @ axis]) / image.sum()
    assert centroid == pytest.approx([2.3, -4], abs=0.02)


@pytest.mark.parametrize("name", ROTATING_OBJECTS)
def test_objects_rotate_clockwise_without_clipping(name):
    images = rotated_objects(name, np.arange(0, 360, 10)).reshape(-1, 32, 32)
    np.testing.assert_allclose(images[10], np.rot90(images[1], -1), atol=1e-12)
    np.testing.assert_allclose(images.sum(axis=(1, 2)), 0.57 * 16**2, rtol=0.02)


def test_blocks_have_unit_components_and_increasing_bandwidth():
    np.testing.assert_allclose(np.linalg.norm(MATRIX, axis=1), 1)
    assert np.all(np.diff([np.diff(block.reshape(-1, 32, 32)).std() for block in BLOCKS]) > 0)
    assert set(BLOCKS[-1].ravel()) == {-1 / 32, 1 / 32}


@pytest.mark.parametrize(("snr_db", "tolerance"), [(np.inf, 0.01), (20, 2)])
def test_the_smashed_filter_finds_object_and_angle(snr_db, tolerance):
    angles = np.random.default_rng(0).uniform(0, 360, (3, 6))
    X = np.vstack([*map(rotated_objects, ROTATING_OBJECTS, angles, strict=True)])
    Y = measure(MATRIX, X, snr_db, random_state=0)
    match = smashed_filter(BLOCKS, Y, OBJECTS, np.arange(0, 360, 45))
    np.testing.assert_array_equal(match.labels, np.repeat(ROTATING_OBJECTS, 6))
    assert np.abs((match.poses[:, 0] - angles.ravel() + 180) % 360 - 180).max() < tolerance
    # No pose of an exhaustive search fits better.
    dense = np.vstack([draw(np.arange(360)) for draw in OBJECTS.values()]) @ MATRIX.T
    exhaustive = np.linalg.norm(Y[:, None] - dense, axis=2).min(axis=1)
    assert np.all(match.residuals.min(axis=1) <= exhaustive * 1.001)


@pytest.mark.parametrize("matrices", [BLOCKS, MATRIX])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_two_parameters_in_different_units(matrices, dtype):
    units = np.array([1e-4, 1e5])
    shapes = {
        name: lambda poses, draw=draw: draw(poses / units).astype(dtype)
        for name, draw in SHAPES.items()
    }
    shifts = np.random.default_rng(0).uniform(-4, 4, (5, 2))
    match = smashed_filter(matrices, shifted_discs(shifts) @ MATRIX.T, shapes, make_grid(3) * units)
    assert set(match.labels) == {"disc"}
    np.testing.assert_allclose(match.poses / units, shifts, atol=1e-3)


def test_reaching_max_iter_warns():
    Y = rotated_objects("tee", [100]) @ MATRIX.T
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        smashed_filter(MATRIX, Y, OBJECTS, [0, 180], max_iter=1)


@pytest.mark.parametrize("expected", SHAPES)
def test_isomap_distinguishes_discs_from_squares(expected):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((40, 32 * 32))
    training = np.vstack([draw(make_grid(8)) for draw in SHAPES.values()])
    model = IsomapClassifier().fit(training @ A.T, np.repeat([*SHAPES], 64))
    for _ in range(3):
        batch = measure(A, SHAPES[expected](rng.uniform(-4, 4, (60, 2))), 20, random_state=rng)
        assert model.predict(batch).tolist() == [expected] * 60
    np.testing.assert_allclose(
        model.residual_variances(np.tile(batch, (3, 1))), model.residual_variances(batch)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rotated_objects("teapot", [0]), "name must"),
        (lambda: shifted_discs([1, 2]), "shifts must"),
        (lambda: shifted_squares([[1, 2]], radius=0), "radius"),
        (lambda: multiscale_matrices((8, 8), 4), "widths"),
        (lambda: smashed_filter(BLOCKS, np.ones((1, 4)), OBJECTS, [0, 9]), "Y has 4 columns"),
        (lambda: smashed_filter(BLOCKS, np.ones((1, 20)), OBJECTS, [0]), "grid must vary"),
        (lambda: smashed_filter(BLOCKS, np.ones((1, 20)), {}, [0, 9]), "one manifold"),
        (lambda: smashed_filter(np.eye(2), np.eye(2), OBJECTS, [0, 9]), r"shape \(2, 1024\)"),
        (lambda: IsomapClassifier().fit(np.eye(2), [0, 1]).predict(np.eye(2)), "2 distinct"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
