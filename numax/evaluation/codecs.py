"""Bytes per vector and recall of a faiss codec, behind each of some maps and on its own."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from numax.core.arrays import Floats, Indices, Matrix, iter_row_blocks, to_dense
from numax.core.limits import require_memory
from numax.data.validation import as_matrix, check_choice
from numax.evaluation.encoding import OutputMap
from numax.io.runtimes import wrap_faiss_errors

N_NEIGHBORS, N_CANDIDATES = 10, 100
# Squared distances that agree to this relative tolerance are tied in float32.
TIE_RTOL = 1e-5
CODEC_ALONE = "Codec alone"


@dataclass(frozen=True)
class CodecResult:
    """One index. It has a ``refusal``, and no figures, if the codec cannot take its vectors.

    Attributes
    ----------
    bytes_per_vector : float
        The growth of the saved index, so a graph's links count and the codebooks do not.
    recall, reranked_recall : float
        The fraction of the true neighbours among the first results, and among the candidates,
        from which ranking by the original vectors would pick them.
    inner_product : bool
        Whether that search did better than L2. Unit vectors are tried both ways, since codes
        change their lengths, and which search that harms more depends on the data.
    """

    name: str
    n_dimensions: int
    bytes_per_vector: float | None = None
    recall: float | None = None
    reranked_recall: float | None = None
    inner_product: bool = False
    refusal: str | None = None


@dataclass(frozen=True)
class CodecComparison:
    """What :func:`compare_codec` measured. Print it for a table."""

    codec: str
    n_neighbors: int
    n_candidates: int
    results: list[CodecResult]

    def to_dict(self) -> dict[str, Any]:
        """Return every field, ready for JSON."""
        return asdict(self)

    def __str__(self) -> str:
        width = max(len(result.name) for result in self.results)
        lines = [
            f"Recall@{self.n_neighbors} with the faiss codec {self.codec}, before and after "
            f"re-ranking {self.n_candidates} candidates by the original vectors:",
            f"{'':{width}}  Dimensions  Bytes per vector  Recall  Re-ranked  Search",
        ]
        for each in self.results:
            figures = each.refusal or (
                f"{each.bytes_per_vector:16,.0f}  {each.recall:6.3f}  {each.reranked_recall:9.3f}"
                f"  {'inner product' if each.inner_product else 'L2'}"
            )
            lines.append(f"{each.name:{width}}  {each.n_dimensions:10,}  {figures}")
        return "\n".join(lines)


def check_codec(codec: str, n_dimensions: int) -> None:
    """Refuse, before any fit, a factory string that faiss cannot build at this length."""
    with wrap_faiss_errors(codec) as faiss:
        faiss.index_factory(n_dimensions, codec)


def compare_codec(
    codec: str,
    maps: Mapping[str, OutputMap],
    base: Matrix,
    queries: Matrix,
    metric: str = "euclidean",
) -> CodecComparison:
    """Index ``base`` behind each map and as it is, and search it for the neighbours of ``queries``.

    Parameters
    ----------
    codec : str
        A faiss factory string, such as ``"RR,PQ64x4fs"``. It is trained on ``base``. Every list of
        an inverted file is searched, so that the figures are those of the codes.
    maps : mapping of str to LinearMap, or to any OutputMap
    base, queries : array or sparse matrix of shape (n_samples, n_features)
    metric : {"euclidean", "cosine"}
        What defines the true neighbours. One that ties with the last of them counts as found.
    """
    check_choice("metric", metric, ("euclidean", "cosine"))
    sets = as_matrix(base, "The base"), as_matrix(queries, "The queries", min_rows=1)
    if sets[0].shape[1] != sets[1].shape[1]:
        raise ValueError("The base and the queries must have the same number of features.")
    require_memory(20 * sum(np.prod(X.shape) for X in sets), "Searching for neighbours")
    originals = [to_dense(X) for X in sets]
    if metric == "cosine":
        originals = [normalize(X.astype(np.float64)) for X in originals]
    mean = originals[0].mean(axis=0, dtype=np.float64)
    base_rows, query_rows = ((X - mean).astype(np.float32) for X in originals)
    n_neighbors, n_candidates = min(N_NEIGHBORS, len(base_rows)), min(N_CANDIDATES, len(base_rows))
    true_neighbors = _search_index("Flat", base_rows, query_rows, n_neighbors)[0]
    radii = _compute_distances(base_rows, query_rows, true_neighbors).max(axis=1, keepdims=True) * (
        1 + TIE_RTOL
    )

    def measure(
        name: str, base_vectors: Floats, query_vectors: Floats, inner_product: bool
    ) -> CodecResult:
        try:
            neighbors, n_bytes = _search_index(
                codec, base_vectors, query_vectors, n_candidates, inner_product
            )
        except ValueError as error:
            return CodecResult(name, base_vectors.shape[1], refusal=str(error))
        hits = (_compute_distances(base_rows, query_rows, neighbors) <= radii) & (neighbors >= 0)
        reranked = float(np.minimum(hits.sum(axis=1), n_neighbors).mean() / n_neighbors)
        recall = float(hits[:, :n_neighbors].mean())
        return CodecResult(name, base_vectors.shape[1], n_bytes, recall, reranked, inner_product)

    def measure_best(
        name: str, base_vectors: Floats, query_vectors: Floats, unit_length: bool
    ) -> CodecResult:
        attempts = [
            measure(name, base_vectors, query_vectors, flag)
            for flag in [False] + [True] * unit_length
        ]
        return max(attempts, key=lambda each: (each.recall or 0) + (each.reranked_recall or 0))

    results = [
        measure_best(name, f(sets[0]), f(sets[1]), f.metric.unit_outputs)
        for name, f in maps.items()
    ]
    results.append(measure_best(CODEC_ALONE, originals[0], originals[1], metric == "cosine"))
    if all(result.refusal for result in results):
        raise ValueError(results[0].refusal)
    return CodecComparison(codec, n_neighbors, n_candidates, results)


def _search_index(
    codec: str, base: Floats, queries: Floats, count: int, inner_product: bool = False
) -> tuple[Indices, float]:
    """Return each query's ``count`` first results, with -1 for none, and the bytes per vector."""
    with wrap_faiss_errors(codec) as faiss:
        metric = faiss.METRIC_INNER_PRODUCT if inner_product else faiss.METRIC_L2
        index = faiss.index_factory(base.shape[1], codec, metric)
        index.train(base := np.ascontiguousarray(base, np.float32))
        empty_bytes = len(faiss.serialize_index(index))
        index.add(base)
        if (inverted := faiss.try_extract_index_ivf(index)) is not None:
            inverted.nprobe = inverted.nlist
        n_bytes = (len(faiss.serialize_index(index)) - empty_bytes) / len(base)
        return index.search(queries, count)[1], n_bytes


def _compute_distances(base: Floats, queries: Floats, neighbors: Indices) -> Floats:
    blocks = iter_row_blocks(len(queries), neighbors.shape[1] * base.shape[1])
    return np.vstack([np.square(base[neighbors[b]] - queries[b, None]).sum(axis=2) for b in blocks])
