"""The search for neighbours is exact, whatever float32 makes of the data."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from numax.data.metric import COSINE, EUCLIDEAN
from numax.estimators.training import build_training_basis
from numax.pairs import neighbors
from numax.scan.runner import ScanRunner
from numax.scan.settings import ScanSettings

FADING = np.random.default_rng(0).standard_normal((321, 80)) / np.arange(1, 81)
DATA = {
    "fading": FADING,
    "white": np.random.default_rng(1).standard_normal((321, 40)),
    "three dimensions": FADING[np.random.default_rng(2).integers(200, size=321), :3],
    "tight clusters": FADING[np.arange(321) % 5] + 1e-7 * FADING[::-1],
    "an outlier": np.vstack([FADING, 1e5 * FADING[:1]]),
    "duplicates": FADING[np.random.default_rng(3).integers(20, size=321)],
    "ties": np.random.default_rng(4).integers(2, size=(321, 12)).astype(np.uint8),
    "sparse": sparse.random(321, 400, density=0.05, format="csr", random_state=0),
}


RUNNER = ScanRunner(settings=ScanSettings(band_size=32, max_tile_side=100))


def assert_nearest(X, k, anchors, among, normalize=False):
    basis = build_training_basis(X, COSINE if normalize else EUCLIDEAN, None)
    pairs = neighbors.find_neighbor_pairs(basis, k, anchors, among, runner=RUNNER)
    dense = X.toarray() if sparse.issparse(X) else X.astype(float)
    if normalize:
        dense /= np.linalg.norm(dense, axis=1, keepdims=True)
    distances = cdist(dense, dense)
    np.fill_diagonal(distances, np.inf)
    k = min(k, len(among) - 1)
    assert np.array_equal(pairs[:, 0], anchors.repeat(k)) and np.isin(pairs, among).all()
    assert len(np.unique(pairs, axis=0)) == len(pairs)
    expected = np.sort(distances[np.ix_(anchors, among)])[:, :k]
    np.testing.assert_allclose(distances[*pairs.T].reshape(-1, k), expected, rtol=1e-9)


@pytest.mark.parametrize("k", [1, 7, 100, 1000])
@pytest.mark.parametrize("name", DATA)
def test_neighbours_are_those_of_a_double_loop(name, k):
    everyone = np.arange(DATA[name].shape[0])
    assert_nearest(DATA[name], k, everyone, everyone)


@pytest.mark.parametrize("normalize", [False, True])
def test_some_anchors_among_some_points(normalize):
    assert_nearest(FADING, 5, np.arange(0, 321, 4), np.arange(0, 321, 2), normalize)


def test_an_anchor_may_come_twice_and_in_any_order():
    basis, anchors = build_training_basis(FADING, EUCLIDEAN, None), np.array([7, 300, 7, 2])
    every = neighbors.find_neighbor_pairs(
        basis, 4, np.arange(321), np.arange(321), runner=RUNNER
    ).reshape(321, 4, 2)
    found = neighbors.find_neighbor_pairs(basis, 4, anchors, np.arange(321), runner=RUNNER)
    np.testing.assert_array_equal(found, every[anchors].reshape(-1, 2))
