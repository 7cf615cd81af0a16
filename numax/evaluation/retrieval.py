"""Searching the training points for the neighbours of held-out ones."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from numax.core.arrays import Floats, Indices, Matrix, is_sparse
from numax.core.limits import require_memory
from numax.data.points import Points
from numax.evaluation.split import Split

N_NEIGHBORS = 10
# Distances that agree to this relative tolerance are tied.
TIE_RTOL = 1e-9


class Retrieval:
    """The true neighbours of each held-out point, to score embeddings against.

    Attributes
    ----------
    n_neighbors : int
        Ten, unless there are fewer training points.
    raw_error : float or None
        The nearest-neighbour error with no embedding, if there are labels.
    """

    def __init__(self, points: Points, split: Split) -> None:
        self._points, self._labels = points, split.labels
        self._base, self._queries = split.train_index, split.test_index
        self.n_neighbors = min(N_NEIGHBORS, len(self._base))
        neighbors = self._find_neighbors(points)
        self._radii = self._compute_distances(neighbors).max(axis=1, keepdims=True) * (1 + TIE_RTOL)
        self.raw_error = self._compute_error(neighbors)

    def score(self, Y: Matrix) -> tuple[float, float | None]:
        """Return the recall and the nearest-neighbour error of a search among the outputs ``Y``.

        A neighbour counts as correct if it is no further than the last true one, so ties are fair.
        """
        neighbors = self._find_neighbors(Points(Y))
        recall = float((self._compute_distances(neighbors) <= self._radii).mean())
        return recall, self._compute_error(neighbors)

    def _find_neighbors(self, points: Points) -> Indices:
        if is_sparse(points.data):
            rows = points.data.multiply(points.gains[:, None]).tocsr()
            base, queries = rows[self._base], rows[self._queries]
        else:
            require_memory(8 * len(points) * points.n_features, "Searching for neighbours")
            base, queries = points.get_rows(self._base), points.get_rows(self._queries)
        search = NearestNeighbors(n_neighbors=self.n_neighbors, algorithm="brute").fit(base)
        return self._base[search.kneighbors(queries, return_distance=False)]

    def _compute_distances(self, neighbors: Indices) -> Floats:
        pairs = np.column_stack([np.repeat(self._queries, self.n_neighbors), neighbors.ravel()])
        return self._points.compute_distances(pairs).reshape(neighbors.shape)

    def _compute_error(self, neighbors: Indices) -> float | None:
        if self._labels is None:
            return None
        return float((self._labels[neighbors[:, 0]] != self._labels[self._queries]).mean())
