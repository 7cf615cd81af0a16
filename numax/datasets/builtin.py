"""Data sets that need no download."""

import numpy as np

from numax.core.arrays import Floats, Indices


def load_digits() -> tuple[Floats, Indices]:
    """Return scikit-learn's 1,797 digits of 8 x 8 pixels (Alpaydin and Kaynak), with labels."""
    from sklearn import datasets

    return datasets.load_digits(return_X_y=True)


def load_squares(image_size: int = 16, square_size: int = 4, blur: float = 1.0) -> Floats:
    """Draw a white square at every position where it fits in a black image: a 2-D manifold.

    Parameters
    ----------
    image_size, square_size : int
        Pixels on a side.
    blur : float
        The standard deviation of a Gaussian blur, in pixels. It is reflected at the borders.

    Returns
    -------
    ndarray of shape ((image_size - square_size + 1) ** 2, image_size ** 2)
    """
    from scipy.ndimage import gaussian_filter

    if not 0 < square_size < image_size:
        raise ValueError(f"square_size must be from 1 to {image_size - 1}, but is {square_size}.")
    if not 0 <= blur < np.inf:
        raise ValueError(f"blur must be finite and non-negative, but is {blur}.")
    offsets = np.arange(image_size) - np.arange(image_size - square_size + 1)[:, None]
    bars = ((offsets >= 0) & (offsets < square_size)).astype(np.float64)
    bars = gaussian_filter(bars, (0, blur), mode="reflect")
    return np.kron(bars, bars)
