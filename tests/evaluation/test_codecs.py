import json

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from numax.data.linear_map import LinearMap
from numax.evaluation.codecs import check_codec, compare_codec


def create_inputs(normalize=False):
    X = np.random.default_rng(0).normal(size=(680, 12)) * 0.9 ** np.arange(12)
    return {"Short": LinearMap(np.eye(12)[:4], np.zeros(12), normalize)}, X[:640], X[640:]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_recall_is_that_of_a_plain_search(metric):
    maps, base, queries = create_inputs(metric == "cosine")
    short, alone = compare_codec("Flat", maps, base, queries, metric).results
    true_neighbors = cdist(queries, base, metric).argsort()[:, :10]
    neighbors = cdist(queries[:, :4], base[:, :4], metric).argsort()
    for count, recall in [(10, short.recall), (100, short.reranked_recall)]:
        expected = (neighbors[:, :count, None] == true_neighbors[:, None]).any(axis=1).mean()
        assert recall == pytest.approx(expected, abs=0.003) and recall < 1
    assert (short.bytes_per_vector, alone.bytes_per_vector, alone.recall) == (16, 48, 1)


def test_unit_vectors_are_searched_in_the_better_way():
    # Among nearly parallel vectors, a code's error in length outweighs their inner products.
    _, base, queries = create_inputs()
    (alone,) = compare_codec("SQ4", {}, base + 20, queries + 20, "cosine").results
    assert not alone.inner_product and alone.recall > 0.7


def test_ties_and_inverted_lists_lose_nothing():
    _, base, queries = create_inputs()
    copies = sparse.csr_array(np.repeat(base[:40], 16, axis=0))
    (alone,) = compare_codec("IVF4,Flat", {}, copies, queries).results
    assert alone.recall == 1
    assert alone.bytes_per_vector == pytest.approx(48 + 8, abs=1)  # Lists store identifiers.


def test_a_codec_that_suits_only_some_lengths_is_shown_for_those():
    comparison = compare_codec("PQ6x4", *create_inputs())
    short, alone = json.loads(json.dumps(comparison.to_dict()))["results"]
    assert short["recall"] is None and "multiple" in short["refusal"]
    assert alone["bytes_per_vector"] == 3 and alone["recall"] < alone["reranked_recall"]
    assert len(str(comparison).splitlines()) == 4


def test_a_codec_that_suits_none_is_refused():
    for refused in (
        lambda: check_codec("PQ5", 12),
        lambda: compare_codec("Nonsense", *create_inputs()),
    ):
        with pytest.raises(ValueError, match=r"^faiss cannot use the codec [^\n/]*$"):
            refused()
