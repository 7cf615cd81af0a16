"""Image manifolds with sharp edges: shapes that shift, and objects that rotate.

A pixel's value is its signed distance to the outline, clipped to one pixel's width. So an image
changes continuously with its pose, however small the move.
"""

import numpy as np
from numpy.typing import ArrayLike

from numax.core.arrays import Floats

# Each object is a union of bars (x, y, half width, half height), in units of half the image.
# They have nearly equal areas, so brightness does not distinguish them, and no rotation maps one
# onto itself.
_BARS = {
    "ell": [(-0.3, 0.0, 0.15, 0.6), (0.05, 0.45, 0.5, 0.15)],
    "tee": [(0.0, -0.45, 0.5, 0.15), (0.0, 0.0, 0.15, 0.6)],
    "flag": [(-0.3, 0.0, 0.1, 0.7), (0.05, -0.4, 0.35, 0.24)],
}
ROTATING_OBJECTS = tuple(_BARS)


def shifted_discs(shifts: ArrayLike, image_size: int = 32, radius: float = 6.0) -> Floats:
    """Draw a disc at each shift from the centre of the image.

    Parameters
    ----------
    shifts : array of shape (n_samples, 2)
        Rightwards and downwards, in pixels.
    image_size : int
        Pixels on a side.
    radius : float
        In pixels.

    Returns
    -------
    ndarray of shape (n_samples, image_size**2)
        Flattened images, from 0 outside the shape to 1 inside.
    """
    x, y = _shift_pixel_coordinates(shifts, image_size, radius)
    return _rasterize(np.hypot(x, y) - radius)


def shifted_squares(shifts: ArrayLike, image_size: int = 32, radius: float = 6.0) -> Floats:
    """Draw a square of side ``2 * radius`` at each shift, as :func:`shifted_discs` does discs."""
    x, y = _shift_pixel_coordinates(shifts, image_size, radius)
    return _rasterize(np.maximum(np.abs(x), np.abs(y)) - radius)


def rotated_objects(name: str, degrees: ArrayLike, image_size: int = 32) -> Floats:
    """Draw one of ``ROTATING_OBJECTS``, rotated clockwise by each angle.

    Parameters
    ----------
    name : {"ell", "tee", "flag"}
    degrees : array of shape (n_samples,) or (n_samples, 1)
    image_size : int
        Pixels on a side.

    Returns
    -------
    ndarray of shape (n_samples, image_size**2)
        Flattened images, from 0 outside the object to 1 inside.
    """
    if name not in _BARS:
        raise ValueError(f"name must be one of {ROTATING_OBJECTS}, got {name!r}.")
    column = np.reshape(degrees, (-1, 1)) if np.ndim(degrees) < 2 else degrees
    angles = np.radians(_check_poses(column, "degrees", 1))
    cos, sin = np.cos(angles), np.sin(angles)
    pixel_x, pixel_y = _get_pixel_coordinates(image_size)
    x, y = cos * pixel_x + sin * pixel_y, cos * pixel_y - sin * pixel_x
    distance = np.full(x.shape, np.inf)
    for bar_x, bar_y, half_width, half_height in np.array(_BARS[name]) * image_size / 2:
        bar_distance = np.maximum(np.abs(x - bar_x) - half_width, np.abs(y - bar_y) - half_height)
        np.minimum(distance, bar_distance, out=distance)
    return _rasterize(distance)


def _check_poses(values: ArrayLike, name: str, n_parameters: int) -> Floats:
    """Return the poses with shape (n_parameters, n_samples, 1, 1), to broadcast over pixels."""
    poses = np.asarray(values, np.float64)
    if poses.shape[1:] != (n_parameters,) or not np.isfinite(poses).all():
        raise ValueError(f"{name} must be finite, of shape (n_samples, {n_parameters}).")
    return poses.T[..., None, None]


def _get_pixel_coordinates(image_size: int) -> tuple[Floats, Floats]:
    """Return the pixels' coordinates about the image's centre, as a row and as a column."""
    if image_size < 1:
        raise ValueError(f"image_size must be at least 1, got {image_size!r}.")
    axis = np.arange(image_size) - (image_size - 1) / 2
    return axis[None, :], axis[:, None]


def _shift_pixel_coordinates(
    shifts: ArrayLike, image_size: int, radius: float
) -> tuple[Floats, Floats]:
    if not 0 < radius < np.inf:
        raise ValueError(f"radius must be positive and finite, got {radius!r}.")
    (pixel_x, pixel_y), (shift_x, shift_y) = (
        _get_pixel_coordinates(image_size),
        _check_poses(shifts, "shifts", 2),
    )
    return pixel_x - shift_x, pixel_y - shift_y


def _rasterize(distance: Floats) -> Floats:
    return np.clip(0.5 - distance, 0, 1).reshape(-1, distance.shape[-1] ** 2)
