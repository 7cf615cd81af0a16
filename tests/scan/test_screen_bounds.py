"""Each precision of the screen by itself: no pair on or beyond a limit is ever cleared."""

import numpy as np
import pytest
from numba.core.registry import cpu_target
from scipy.spatial.distance import cdist

from numax.core.arrays import to_host
from numax.core.bounds import PairBounds
from numax.data.basis import FeatureAxes
from numax.data.points import Points
from numax.scan.blocks import Block, CoordinateError, Coordinates, Limits
from numax.scan.dense import screen_in_float64
from numax.scan.screen import QuantizedTile
from numax.scan.settings import ScanSettings
from numax.scan.simd import DotProduct, detect_dot_products, select_dot_products
from numax.scan.tiling import Tiling

N = 150
FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
# Plain IR has both shapes on any host. Integer products run where the host has the instruction.
PRODUCTS = {DotProduct(32, "", 4), DotProduct(32, "", 16), *detect_dot_products()}
PRODUCTS |= {*select_dot_products("+avx2")} if "+avx2" in FEATURES else set()
OTHER_PRECISIONS = ["float64", "torch"]
NEVER_REFINE = ScanSettings(coarse_tolerance=1, fine_tolerance=1, buffer_columns=2 * N)
main_precisions = pytest.mark.parametrize(
    "precision",
    [pytest.param(detect_dot_products()[0], id="coarsest"), *OTHER_PRECISIONS],
    indirect=True,
)
all_precisions = pytest.mark.parametrize(
    "precision",
    [*(pytest.param(p, id=f"{p.bits}-bit-{p.lanes}") for p in sorted(PRODUCTS)), *OTHER_PRECISIONS],
    indirect=True,
)


@pytest.fixture
def precision(request, open_device_backend):
    """A dot product of the CPU kernel, "float64", or the back end of the float16 screen.

    The Triton kernel shares that screen's bound, and test_device.py compares it with plain torch.
    """
    return open_device_backend("torch") if request.param == "torch" else request.param


def build_datasets():
    rng = np.random.default_rng(0)
    normal, rows = rng.standard_normal((N, 300)), np.arange(N)[:, None]
    # All of a point's rounding errors are parallel to it, which is the worst case for the bound.
    signs, codes = rng.choice([-1.0, 1.0], (2, 64))[rows[:, 0] % 2], rng.integers(100, 127, (N, 1))
    return {
        "isotropic": normal,
        "decaying": normal / np.arange(1, 301),
        "decaying, with exceptions": normal * np.where(rows % 9, 0.9 ** np.arange(300), 1),
        "three features": normal[:, :3],
        "full scale": np.sign(normal[:, :1]) * np.ones(600) + 1e-3 * normal[:, 1:2],
        "parallel errors": signs * np.hstack([[[127]] * N, codes + 0.499 * np.ones(63)]),
        "parallel float16 errors": signs * (1024.499 + 8 * codes) * np.ones(64),
        "beyond float16's range": normal[:, :30] * 2.0 ** -(rows % 50),
        "heavy tails": normal[:, :70] * np.exp(6 * normal[:, -1:]),
        "clusters": normal[:, :20] + 1e8 * normal[np.arange(N) % 3, 20:40],
    }


DATASETS = build_datasets()


def build_block(spaces, index, dtype, bounds):
    coordinates = [
        Coordinates(
            space.get_rows(index).astype(dtype),
            np.arange(len(index)),
            CoordinateError.compute(space, FeatureAxes(space), dtype),
        )
        for space in spaces
    ]
    bounds = bounds.take(index)
    return Block(index, *coordinates, labels=bounds.labels, widths=bounds.widths)


def find_candidates(precision, tiling, get_limits):
    tile = tiling.whole
    if precision == "float64":
        return np.concatenate([*screen_in_float64(tiling, tile.diagonal, get_limits)])
    if not isinstance(precision, DotProduct):
        from numax.scan.device_screen import DeviceScreen

        screen = DeviceScreen(tiling, precision, NEVER_REFINE)
        return to_host(screen.screen_in_float16(tile, get_limits))
    quantized = QuantizedTile(tiling, tile, precision, NEVER_REFINE)
    pairs, end, _ = quantized.screen_band(tile.rows, 0, tile.diagonal, get_limits)
    assert end == len(tiling.right)
    return pairs


def flag_candidates(precision, X, Y, limits, bounds=None, n_left=N, dtypes=(np.float32,) * 2):
    """Return a matrix that marks the candidates between the first ``n_left`` points and all."""
    spaces = [Points(X)] if Y is None else [Points(X), Points(Y)]
    left, right = (
        build_block(spaces, np.arange(count), dtype, bounds or PairBounds())
        for count, dtype in zip((n_left, N), dtypes, strict=True)
    )
    unit = (spaces[0].unit / spaces[-1].unit) ** 2
    limits = limits._replace(distance=limits.distance * spaces[0].unit ** 2, unit=unit)
    counts = np.zeros((n_left, N), int)
    np.add.at(counts, tuple(find_candidates(precision, Tiling(left, right), limits.take).T), 1)
    assert counts.max() == 1
    return counts > 0


def compute_row_quantiles(values, *fractions):
    """Return limits that lie exactly on a pair of each row."""
    return np.nanquantile(values, fractions, axis=1, method="nearest")


def compute_ratios(X, Y):
    distances = cdist(X, X, "sqeuclidean")
    return cdist(Y, Y, "sqeuclidean") / np.where(distances > 0, distances, np.nan)


@all_precisions
@pytest.mark.parametrize("name", DATASETS)
def test_pairs_on_or_beyond_a_limit_are_candidates(precision, name):
    X = DATASETS[name]
    Y = X[:, ::2] * np.linspace(1, 2, X[:, ::2].shape[1])
    distances, ratios = cdist(X, X, "sqeuclidean"), compute_ratios(X, Y)
    lower, upper = compute_row_quantiles(ratios, 0.1, 0.9)
    (distance,) = compute_row_quantiles(distances, 0.05)
    expected = (ratios <= lower[:, None]) | (ratios >= upper[:, None])
    expected |= distances <= distance[:, None]
    dtypes = (np.float64 if name == "clusters" else np.float32,) * 2
    flags = flag_candidates(precision, X, Y, Limits(distance, lower, upper), dtypes=dtypes)
    assert flags[expected].all()
    if name in ("isotropic", "three features"):
        excess = 127 / precision.max_code if getattr(precision, "bits", 0) == 8 else 0.05
        assert flags.mean() < (1 + excess) * expected.mean()


@all_precisions
@pytest.mark.parametrize("n_left", [1, 9])
@pytest.mark.parametrize("dtypes", [(np.float32, np.float64), (np.float64, np.float32)])
def test_the_two_sides_may_differ_in_precision(precision, n_left, dtypes):
    rng = np.random.default_rng(13)
    X = rng.standard_normal((N, 32)) + 1e5 * rng.standard_normal((3, 32))[np.arange(N) // 50]
    Y = X @ (np.eye(32) + 3e-4 * rng.standard_normal((32, 32)))
    ratios = compute_ratios(X, Y)[:n_left]
    lower, upper = compute_row_quantiles(ratios[:, :50], 0.3, 0.7)
    flags = flag_candidates(precision, X, Y, Limits(0.0, lower, upper), None, n_left, dtypes)
    assert flags[(ratios <= lower[:, None]) | (ratios >= upper[:, None])].all()


@main_precisions
@pytest.mark.parametrize("name", DATASETS)
def test_distances_without_images(precision, name):
    distances = cdist(DATASETS[name], DATASETS[name], "sqeuclidean")
    (limit,) = compute_row_quantiles(distances, 0.3)
    flags = flag_candidates(precision, DATASETS[name], None, Limits(limit))
    assert flags[distances <= limit[:, None]].all()


@main_precisions
def test_classes_and_weights_give_each_pair_its_own_limits(precision):
    X, rng = DATASETS["isotropic"][:, :10], np.random.default_rng(1)
    Y, labels, widths = 1.4 * X[:, :5], np.arange(N) % 3, 10 ** rng.uniform(-2, 0.5, N)
    ratios = 1 + (compute_ratios(X, Y) - 1) / np.minimum(widths[:, None], widths)
    lower, upper = compute_row_quantiles(ratios, 0.1, 0.9)
    same_class = labels[:, None] == labels
    expected = np.where(same_class, ratios >= upper[:, None], ratios <= lower[:, None])
    flags = flag_candidates(precision, X, Y, Limits(0.0, lower, upper), PairBounds(labels, widths))
    assert flags[expected].all() and flags.diagonal().all()
    assert flags.mean() < 1.5 * expected.mean()
