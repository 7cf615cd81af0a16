import gzip
import os
import struct

import numpy as np
import pytest
from core.brute import assert_meets_delta

import numax
from numax.datasets import load_digits, load_mnist, load_squares

needs_mnist = pytest.mark.skipif(not os.environ.get("NUMAX_DATA"), reason="NUMAX_DATA is not set")


def test_digits_have_the_expected_shape_and_labels():
    X, y = load_digits()
    assert (X.shape, X.max(), y[:10].tolist()) == ((1797, 64), 16, list(range(10)))


def test_unblurred_squares_cover_every_position():
    images = load_squares(5, 2, blur=0).reshape(4, 4, 5, 5)
    for row, column in np.ndindex(4, 4):
        expected = np.pad(np.ones((2, 2)), ((row, 3 - row), (column, 3 - column)))
        np.testing.assert_array_equal(images[row, column], expected)


def test_blur_preserves_the_pixel_sum():
    X = load_squares()
    assert X.shape == (169, 256)
    assert X.max() < 1
    np.testing.assert_allclose(X.sum(axis=1), 16)


@pytest.mark.parametrize("options", [{"square_size": 16}, {"square_size": 0}, {"blur": -1}])
def test_invalid_square_options_raise(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        load_squares(**options)


@pytest.fixture
def images(tmp_path, monkeypatch):
    """Write three synthetic images as the test split under NUMAX_DATA."""
    images = np.zeros((3, 28, 28), np.uint8)
    images[0, 2:22, 8:28], images[1, 20:25, 1:4], images[2, 27, 0] = 255, 7, 1
    (tmp_path / "mnist").mkdir()
    for name, array in [("images-idx3", images), ("labels-idx1", np.uint8([4, 0, 9]))]:
        header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        file = tmp_path / "mnist" / f"t10k-{name}-ubyte.gz"
        file.write_bytes(gzip.compress(header + array.tobytes()))
    monkeypatch.setenv("NUMAX_DATA", str(tmp_path))
    return images


def test_mnist_as_published(images):
    X, y = load_mnist("test")
    np.testing.assert_array_equal(X, images.reshape(3, 784), strict=True)
    assert y.tolist() == [4, 0, 9]


def test_mnist_with_centred_boxes(images):
    expected = np.zeros((3, 20, 20), np.uint8)
    expected[0], expected[1, 7:12, 8:11], expected[2, 9, 9] = 255, 7, 1
    np.testing.assert_array_equal(load_mnist("test", size=20)[0], expected.reshape(3, 400))


def test_invalid_mnist_options_raise(images):
    with pytest.raises(FileNotFoundError, match="train-images"):
        load_mnist("train")
    with pytest.raises(ValueError, match="split"):
        load_mnist("validation")
    with pytest.raises(ValueError, match="size"):
        load_mnist("test", size=14)


@needs_mnist
def test_cropping_real_mnist_preserves_the_pixel_sum():
    (X, y), (cropped, _) = load_mnist("test"), load_mnist("test", size=20)
    assert (X.shape, cropped.shape, y[:5].tolist()) == ((10000, 784), (10000, 400), [7, 2, 1, 0, 4])
    np.testing.assert_array_equal(X.sum(axis=1), cropped.sum(axis=1))


@needs_mnist
@pytest.mark.parametrize("delta", [0.01, 0.4, 0.9])
def test_defaults_converge_on_real_mnist(delta):
    X = load_mnist("test")[0][:80]
    assert_meets_delta(numax.NuMax(delta).fit(X), X)
