"""Checks on the points and labels that a map is evaluated on."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numax.core.arrays import Indices, Matrix, build_zero_row_error
from numax.data.linear_map import LinearMap
from numax.data.validation import as_matrix
from numax.io.columns import get_column_order


def encode_labels(y: ArrayLike, n_samples: int) -> Indices:
    """Return a class index for each point's label."""
    labels = np.asarray(y)
    if labels.shape != (n_samples,):
        raise ValueError(f"y must hold {n_samples} labels, but has shape {labels.shape}.")
    sortable = labels.astype(str) if labels.dtype == object else labels
    return np.unique(sortable, return_inverse=True)[1]


def encode_joint_labels(first: Any, n_first: int, second: Any, n_second: int) -> Indices | None:
    """Encode the labels of two sets of points together. Either both have them, or neither."""
    if first is None and second is None:
        return None
    if (np.shape(first), np.shape(second)) != ((n_first,), (n_second,)):
        raise ValueError("Give a label for every training and held-out point, or none at all.")
    return encode_labels(np.concatenate([first, second]), n_first + n_second)


def get_column_names(X: Any) -> list[str] | None:
    """Return the names of a data frame's columns, if all of them are text."""
    names = list(getattr(X, "columns", [None]))
    return names if all(isinstance(name, str) for name in names) else None


def check_held_out(
    X: Any,
    n_features: int,
    metric: str,
    names: list[str] | None = None,
    title: str = "The held-out data",
    min_rows: int = 2,
) -> Matrix:
    """Check points that are to be measured, and order a frame's columns by ``names``."""
    order, X = get_column_order(names, get_column_names(X)), as_matrix(X, title, min_rows=min_rows)
    X = X if order is None else X[:, order]
    if X.shape[1] != n_features:
        raise ValueError(f"{title} has {X.shape[1]} features, not {n_features}.")
    if metric == "cosine" and len(zeros := np.flatnonzero((X != 0).sum(axis=1) == 0)):
        raise ValueError(f"{title}: {build_zero_row_error(zeros[0])}")
    return X


def check_map_input(
    X: Any,
    linear_map: LinearMap,
    names: list[str] | None,
    title: str = "The fitted data",
    min_rows: int = 2,
) -> Matrix | None:
    """Do as :func:`check_held_out` for a map's input, which may be None."""
    n_features, metric = linear_map.components.shape[1], linear_map.metric.name
    return None if X is None else check_held_out(X, n_features, metric, names, title, min_rows)
