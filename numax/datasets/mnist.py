"""MNIST (LeCun, Cortes and Burges), from ``NUMAX_DATA`` or downloaded into the user's cache."""

import os
from pathlib import Path
from typing import Literal

import numpy as np

from numax.core.arrays import Indices, Matrix
from numax.core.idx import read_idx

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
PREFIXES = {"train": "train", "test": "t10k"}


def load_mnist(
    split: Literal["train", "test"] = "train", *, size: Literal[20, 28] = 28
) -> tuple[Indices, Indices]:
    """Return MNIST's images, one per row, and their labels.

    Parameters
    ----------
    split : {"train", "test"}
        60,000 images or 10,000.
    size : {28, 20}
        28 is the published form. 20 is the form that NuMax's authors used: each digit's bounding
        box, centred in 20 x 20.

    Returns
    -------
    X : uint8 ndarray of shape (n_samples, size ** 2)
    y : uint8 ndarray of shape (n_samples,)
    """
    if split not in PREFIXES:
        raise ValueError(f"split must be 'train' or 'test', but is {split!r}.")
    if size not in (20, 28):
        raise ValueError(f"size must be 28 or 20, but is {size!r}.")
    images = read_idx(_fetch_file(f"{PREFIXES[split]}-images-idx3-ubyte.gz"))
    labels = read_idx(_fetch_file(f"{PREFIXES[split]}-labels-idx1-ubyte.gz"))
    if size == 20:
        images = _center_bounding_boxes(images, size)
    return images.reshape(len(images), -1), labels


def _fetch_file(name: str) -> Path:
    if directory := os.environ.get("NUMAX_DATA"):
        return Path(directory, "mnist", name)
    import pooch

    try:
        return Path(pooch.retrieve(MIRROR + name, CHECKSUMS[name], name, pooch.os_cache("numax")))
    except OSError as error:
        raise OSError(
            f"Could not download {MIRROR + name} ({type(error).__name__}). "
            "To use a copy, set NUMAX_DATA to a directory that holds the four files in mnist/."
        ) from error


def _center_bounding_boxes(images: Indices, size: int) -> Indices:
    out = np.zeros((len(images), size, size), images.dtype)
    (tops, heights), (lefts, widths) = (
        _find_extents(images.any(axis=2)),
        _find_extents(images.any(axis=1)),
    )
    for image, canvas, top, height, left, width in zip(
        images, out, tops, heights, lefts, widths, strict=True
    ):
        box = image[top : top + height, left : left + width]
        row, column = (size - height) // 2, (size - width) // 2
        canvas[row : row + height, column : column + width] = box
    return out


def _find_extents(mask: Matrix) -> tuple[list[int], list[int]]:
    """Return the start and the length of the range that holds each row's True values."""
    starts = mask.argmax(axis=1)
    return starts.tolist(), (mask.shape[1] - mask[:, ::-1].argmax(axis=1) - starts).tolist()
