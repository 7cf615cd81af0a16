"""Plots of vectors: a matrix's rows, and the pairs that it distorts most."""

from math import isqrt, prod
from numbers import Integral

import numpy as np
from matplotlib.figure import Figure

from numax.core.arrays import Matrix, to_dense
from numax.data.validation import as_matrix, check_number
from numax.estimators.base import Embedding
from numax.evaluation.measurement import Measurement
from numax.plots.canvas import create_grid, prepare_axes

type ImageShape = tuple[int, int]
IMAGES_PER_LINE = 8


def rows_as_images(
    model: Embedding,
    shape: ImageShape | None = None,
    n_rows: int = 24,
    figure: Figure | None = None,
) -> Figure:
    """Show the first rows of a matrix as images, red for positive and blue for negative.

    Parameters
    ----------
    model : fitted Embedding
    shape : tuple of int, optional
        The height and width of an image. By default a square.
    n_rows : int
        The maximum number of rows to show. Each has its own colour scale.
    figure : Figure, optional
    """
    check_number("n_rows", n_rows, Integral, least=1)
    rows = model.components_[:n_rows]
    shape = _check_image_shape(shape or (isqrt(rows.shape[1]),) * 2, rows.shape[1])
    width, height = min(len(rows), IMAGES_PER_LINE), -(-len(rows) // IMAGES_PER_LINE)
    figure, axes = create_grid(figure, height, width, (1.1 * width, 1.25 * height))
    for index, (ax, row) in enumerate(zip(axes.flat, rows, strict=False)):
        peak = np.abs(row).max() or 1
        ax.imshow(row.reshape(shape), cmap="RdBu_r", vmin=-peak, vmax=peak)
        ax.set_title(f"row {index}", fontsize="small")
    for ax in axes.flat:
        ax.set_axis_off()
    return figure


def worst_pairs(
    measurement: Measurement,
    X: Matrix,
    shape: ImageShape | None = None,
    n_pairs: int = 6,
    figure: Figure | None = None,
) -> Figure:
    """Show the most distorted pairs, one in each column: both points, and their difference.

    Parameters
    ----------
    measurement : Measurement
        Of the points ``X``.
    X : array-like or sparse matrix of shape (n_samples, n_features)
    shape : tuple of int, optional
        The height and width of an image. Without it, points are drawn as curves.
    n_pairs : int
        At most eight.
    figure : Figure, optional
    """
    check_number("n_pairs", n_pairs, Integral, least=1)
    X, pairs = as_matrix(X), measurement.worst_pairs[:n_pairs]
    if X.shape[0] != measurement.n_points:
        raise ValueError(f"X has {X.shape[0]} points, but {measurement.n_points} were measured.")
    shape = shape and _check_image_shape(shape, X.shape[1])
    size = (1.4 if shape else 1.9) * len(pairs), 4.8
    figure, axes = create_grid(figure, 3, len(pairs), size, sharex=True, sharey="row")
    for column, pair, ratio in zip(axes.T, pairs, measurement.worst_ratios, strict=False):
        points = to_dense(X[pair]).astype(np.float64)
        difference = points[0] - points[1]
        titles = f"ratio {ratio:.3f}\npoint {pair[0]}", f"point {pair[1]}", "difference"
        point_style = {"cmap": "gray_r", "vmin": points.min(), "vmax": points.max()}
        difference_style = {
            "cmap": "RdBu_r",
            "vmin": -np.abs(difference).max(),
            "vmax": np.abs(difference).max(),
        }
        for ax, title, vector in zip(column, titles, (*points, difference), strict=True):
            ax.set_title(title, fontsize="small")
            if shape:
                ax.imshow(
                    vector.reshape(shape),
                    **(difference_style if vector is difference else point_style),
                )
                ax.set(xticks=[], yticks=[])
            else:
                prepare_axes(ax)[1].plot(
                    vector, color="C3" if vector is difference else "C0", linewidth=1
                )
    if not shape:
        figure.supxlabel("feature", fontsize="medium")
    return figure


def _check_image_shape(shape: tuple[int, ...], n_features: int) -> ImageShape:
    if len(shape) != 2 or prod(shape) != n_features:
        raise ValueError(f"{n_features} features make no image of shape {shape}. Give the shape.")
    return shape[0], shape[1]
