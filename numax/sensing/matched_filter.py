"""The compressive matched filter: classification of known signals from noisy measurements.

For ``y = A (s_i + noise)`` with white noise of standard deviation sigma, the most likely class
minimises

    (y - A s_i)' inverse(A A') (y - A s_i).

Whitening by ``A A'`` turns this into a nearest-template rule, and the distance between two
whitened templates is that of the signals' projections onto the rows of A.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import pdist, squareform
from scipy.special import ndtr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from numax.core.arrays import Floats, Matrix
from numax.sensing.recovery import compute_compact_svd, find_nearest_indices
from numax.sensing.validation import check_dense_matrix, check_sensing_matrix


def matched_filter_bound(
    n_classes: int, distance: float, sigma: float, *, compression: float = 1.0, delta: float = 0.0
) -> float:
    """Bound the error rate: ``(p - 1)/2 exp(-distance^2 compression (1 - delta) / 8 sigma^2)``.

    Parameters
    ----------
    n_classes : int
        The number p of templates.
    distance : float
        The minimum distance between two templates, before measurement.
    sigma : float
        The standard deviation of the noise on each feature.
    compression : float
        ``n_components / n_features``.
    delta : float
        The projector onto the matrix's rows must keep ``compression * (1 - delta)`` of every
        squared distance between templates.
    """
    _check_sigma(sigma)
    if not (n_classes >= 1 and distance >= 0 and 0 < compression <= 1 and 0 <= delta < 1):
        raise ValueError(
            "The bound needs n_classes >= 1, distance >= 0, 0 < compression <= 1 and "
            f"0 <= delta < 1; got {n_classes}, {distance}, {compression} and {delta}."
        )
    exponent = (distance / sigma) ** 2 * compression * (1 - delta) / 8
    return min(1.0, float((n_classes - 1) / 2 * np.exp(-exponent)))


class MatchedFilter(ClassifierMixin, BaseEstimator):
    """Classify measurements by maximum likelihood among equally probable templates.

    Both ``fit`` and ``predict`` take measurements, of shape (n_samples, n_components). A class's
    template is the mean of its samples, so one noiseless sample per class is enough.

    Parameters
    ----------
    matrix : array of shape (n_components, n_features), optional
        The sensing matrix, of any rank, where the noise enters before it. Omit it for
        sensor noise, which is white already.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    whitener_ : ndarray of shape (n_components, rank)
    templates_ : ndarray of shape (n_classes, rank)
        The whitened class means.
    """

    def __init__(self, matrix: Matrix | None = None) -> None:
        self.matrix = matrix

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Average the measurements ``X`` of each class in ``y``."""
        Y, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        if self.matrix is None:
            self.whitener_: Floats = np.eye(Y.shape[1])
        else:
            U, s, _ = compute_compact_svd(check_sensing_matrix(self.matrix))
            Y = check_dense_matrix(Y, "X (the measurements)", len(U))
            self.whitener_ = U / s
        self.classes_ = np.unique(labels)
        means = np.array([Y[labels == label].mean(axis=0) for label in self.classes_])
        self.templates_ = means @ self.whitener_
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the most likely class of each measurement."""
        check_is_fitted(self)
        Y = validate_data(self, X, dtype=np.float64, reset=False)
        return self.classes_[find_nearest_indices(Y @ self.whitener_, self.templates_)]

    def pairwise_error(self, sigma: float) -> Floats:
        """Return the exact probability that class j has a higher likelihood than the true class i.

        The array has shape (n_classes, n_classes) and a zero diagonal. Class i's error rate lies
        between the largest entry of row i and that row's sum.
        """
        _check_sigma(sigma)
        return squareform(ndtr(-self._compute_distances() / (2 * sigma)))

    def error_bound(self, sigma: float) -> float:
        """Return :func:`matched_filter_bound` at the whitened templates' minimum distance."""
        min_distance = float(self._compute_distances().min(initial=np.inf))
        return matched_filter_bound(len(self.classes_), min_distance, sigma)

    def _compute_distances(self) -> Floats:
        check_is_fitted(self)
        return pdist(self.templates_)


def _check_sigma(sigma: float) -> None:
    if not 0 < sigma < np.inf:
        raise ValueError(f"sigma must be positive and finite, got {sigma!r}.")
