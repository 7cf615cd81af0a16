"""Classification of a batch from manifolds that are known only through coarse samples.

A batch from the same manifold as a class's samples fills the gaps between them, and Isomap
embeds the union with a low residual variance. A batch from another manifold raises that variance.
"""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import SparseEfficiencyWarning
from scipy.spatial.distance import pdist, squareform
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.manifold import Isomap
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from numax.core.arrays import Floats


class IsomapClassifier(ClassifierMixin, BaseEstimator):
    """Assign a whole batch to the class that minimises Isomap's residual variance.

    All samples passed to one call of ``predict`` must belong to one class.

    Parameters
    ----------
    n_components : int
        The dimension of the manifolds.
    n_neighbors : int
        Neighbours of each point in Isomap's graph.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    samples_ : list of ndarray
        The training measurements of each class.
    """

    def __init__(self, n_components: int = 2, n_neighbors: int = 10) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Store the measurements ``X``, of shape (n_samples, n_measurements), by class."""
        Y, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        self.samples_ = [Y[labels == label] for label in self.classes_]
        return self

    def residual_variances(self, X: ArrayLike) -> Floats:
        """Return Isomap's residual variance for the batch ``X`` joined to each class.

        That is ``1 - R^2`` between the graph's geodesic distances and the embedded ones.
        """
        check_is_fitted(self)
        batch = validate_data(self, X, dtype=np.float64, reset=False)
        return np.array(
            [
                self._compute_residual_variance(np.vstack([samples, batch]))
                for samples in self.samples_
            ]
        )

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the batch's one class, repeated for each of its samples."""
        best = self.residual_variances(X).argmin()
        return self.classes_[np.full(np.shape(X)[0], best)]

    def _compute_residual_variance(self, points: Floats) -> float:
        # Duplicates of a point would fill its neighbourhood.
        points = np.unique(points, axis=0)
        if len(points) <= max(self.n_neighbors, 2):
            raise ValueError(
                f"A class and the batch hold only {len(points)} distinct points, too few for "
                f"n_neighbors={self.n_neighbors}."
            )
        isomap = Isomap(
            n_neighbors=self.n_neighbors, n_components=self.n_components, eigen_solver="dense"
        )
        with warnings.catch_warnings():
            # A wrong class often disconnects the graph, which Isomap repairs by a shortest edge.
            warnings.filterwarnings("ignore", "The number of connected components")
            warnings.simplefilter("ignore", SparseEfficiencyWarning)
            embedded = pdist(isomap.fit_transform(points))
        geodesic = squareform(isomap.dist_matrix_, checks=False)
        return float(1 - np.corrcoef(geodesic, embedded)[0, 1] ** 2)
