"""Jobs that compare distances with a threshold: radius search, deduplication and clustering."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

from numax.core.arrays import Floats, Indices, Mask
from numax.data.certificate import Certificate
from numax.data.points import Points
from numax.evaluation.retrieval import TIE_RTOL
from numax.search.quantiles import compute_pairwise_distances

# The jobs hold every distance among at most this many points: 64 MB.
MAX_SAMPLES = 4000
# Pairs per sample that the radius selects: for near-duplicates, and as DBSCAN's eps. The second
# gives a sample four neighbours on average, which is what DBSCAN asks of a core sample.
SEARCH_PAIRS_PER_SAMPLE, CLUSTER_PAIRS_PER_SAMPLE = 0.25, 2.0


@dataclass(frozen=True)
class ThresholdScores:
    """How well one embedding does the jobs.

    Attributes
    ----------
    candidates : float or None
        The pairs that an exact radius search must check, for each true pair. None if the
        certificate does not bound all pairs.
    precision : float
        The fraction of the closest reduced pairs that are among as many closest original ones.
    cluster_agreement : float
        The adjusted Rand index between DBSCAN's labels before and after the map, with radii that
        select as many pairs. Noise counts as one label.
    """

    candidates: float | None
    precision: float
    cluster_agreement: float


class ThresholdJobs:
    """The true results among a sample of the fitted points ``index``, to score embeddings against.

    Attributes
    ----------
    index : ndarray of shape (n_sampled,)
    radius : float
        Of the search.
    """

    def __init__(self, points: Points, index: Indices) -> None:
        self.index = np.sort(np.random.default_rng(0).permutation(index)[:MAX_SAMPLES])
        distances = compute_pairwise_distances(points, self.index)
        # Any map finds duplicates, so the radii select their pairs in addition.
        n_duplicates = int(np.count_nonzero(distances <= points.min_distance))
        search_count, cluster_count = (
            n_duplicates + max(int(rate * len(self.index)), 1)
            for rate in (SEARCH_PAIRS_PER_SAMPLE, CLUSTER_PAIRS_PER_SAMPLE)
        )
        self._true_pairs = _select_closest(distances, search_count)
        self.radius = float(distances[self._true_pairs].max())
        links = _select_closest(distances, cluster_count)
        self._n_links, self._clusters = int(links.sum()), _find_clusters(links)

    @property
    def n_true_pairs(self) -> int:
        """The pairs within ``radius``."""
        return int(np.count_nonzero(self._true_pairs))

    def score(self, Y: Floats, certificate: Certificate) -> ThresholdScores:
        """Do the jobs on the outputs ``Y`` of all points."""
        distances = compute_pairwise_distances(Points(Y[self.index]), np.arange(len(self.index)))
        candidates = None
        if certificate.scope == "all pairs" and certificate.exhaustive:
            limit = self.radius * (certificate.scale * certificate.upper) ** 0.5 * (1 + TIE_RTOL)
            candidates = float(np.count_nonzero(distances <= limit) / self.n_true_pairs)
        precision = self._true_pairs[_select_closest(distances, self.n_true_pairs)].mean()
        clusters = _find_clusters(_select_closest(distances, self._n_links))
        agreement = adjusted_rand_score(self._clusters, clusters)
        return ThresholdScores(candidates, float(precision), float(agreement))


def _select_closest(distances: Floats, count: int) -> Mask:
    """Mark the ``count`` smallest distances, and any that tie with the last of them."""
    rank = min(count, len(distances)) - 1
    return distances <= np.partition(distances, rank)[rank] * (1 + TIE_RTOL)


def _find_clusters(links: Mask) -> Indices:
    """Return DBSCAN's labels, given which pairs are neighbours in ``pdist``'s order."""
    adjacency = squareform(links)
    np.fill_diagonal(adjacency, True)
    return DBSCAN(1.0, metric="precomputed").fit_predict(csr_array(adjacency, dtype=np.float64))
