"""The public function: its arguments, its progress reports, and cancellation."""

import threading
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pytest
from core.brute import assert_certificate_holds, draw_points
from scipy import sparse
from scipy.spatial.distance import cdist

import numax
from numax.scan.distortion import build_evaluator, compute_certificate
from numax.scan.per_point import find_point_extremes
from numax.scan.runner import ScanRunner, Screen
from numax.scan.settings import ScanSettings


def test_one_query_among_distant_clusters():
    rng = np.random.default_rng(13)
    centers = 1e5 * rng.standard_normal((3, 32))
    X = centers[rng.integers(3, size=3000)] + rng.standard_normal((3000, 32))
    query = centers[:1] + rng.standard_normal((1, 32))
    A = np.eye(32) + 3e-4 * rng.standard_normal((32, 32))
    ratios = cdist(query @ A, X @ A, "sqeuclidean") / cdist(query, X, "sqeuclidean")
    certificate = numax.distortion(query, query @ A, against=(X, X @ A))
    assert certificate.delta == pytest.approx(np.abs(ratios - 1).max(), rel=1e-9)
    assert "pairs between sets" in str(certificate)


def test_the_second_set_may_be_sparse():
    X, Y = draw_points(60), draw_points(60)[:, :5]
    dense_result, sparse_result = (
        numax.distortion(X[:9], Y[:9], against=(container(X[9:]), Y[9:]))
        for container in (np.asarray, sparse.csr_array)
    )
    assert sparse_result.lower_pair == dense_result.lower_pair
    assert sparse_result.upper == pytest.approx(dense_result.upper)


def test_copies_are_counted_and_not_scanned():
    X, totals = draw_points(40)[np.arange(400) % 40], []
    X[1::40] = X[0] + 1e-9  # Copies of a near duplicate, whose pairs with the others are skipped.
    Y = X[:, :5].copy()
    Y[42] *= 3  # Equal points with different images are not copies.
    found = numax.distortion(X, Y, min_distance=1e-6, progress=lambda _, n: totals.append(n))
    assert_certificate_holds(found, X, Y)
    assert totals[-1] == 41 * 40 // 2


@pytest.mark.parametrize(
    ("X", "Y", "options", "message"),
    [
        (draw_points(5), draw_points(4), {}, "5 points, but Y has 4"),
        (draw_points(5), np.full((5, 2), np.nan), {}, "Y contains NaN in row 0"),
        (draw_points(5).astype(str), draw_points(5), {}, "must hold numbers"),
        (np.ones((50, 2)), draw_points(50), {}, "are equal"),
        (sparse.csr_array(np.ones((5, 20))), draw_points(5), {}, "are equal"),
        (draw_points(5), draw_points(5), {"scale": 0}, "scale"),
    ],
)
def test_invalid_input_is_refused(X, Y, options, message):
    with pytest.raises(ValueError, match=message):
        numax.distortion(X, Y, **options)


@pytest.mark.parametrize(
    ("against", "message"),
    [
        (draw_points(5, 4), "must be a pair"),
        (
            (draw_points(5, 4), draw_points(6, 2)),
            r"against\[0\] has 5 points, but against\[1\] has 6",
        ),
        ((draw_points(5, 3), draw_points(5, 2)), r"X has 4 columns, but against\[0\] has 3"),
        ((draw_points(5, 4), draw_points(5, 3)), r"Y has 2 columns, but against\[1\] has 3"),
        ((draw_points(5, 4), draw_points(5, 2) * np.nan), r"against\[1\] contains NaN in row 0"),
    ],
)
def test_an_invalid_second_set_is_refused(against, message):
    with pytest.raises(ValueError, match=message):
        numax.distortion(draw_points(9, 4), draw_points(9, 2), against=against)


def build_identity_evaluator(n_samples):
    return build_evaluator(draw_points(n_samples), draw_points(n_samples), "euclidean", 1.0, None)


@pytest.mark.parametrize("n_right", [0, 1])
def test_a_point_with_no_partner_has_no_extremes(n_right):
    evaluator, sides = build_identity_evaluator(5), (np.arange(1), np.arange(n_right))
    extremes = find_point_extremes(evaluator, *sides, runner=ScanRunner())
    np.testing.assert_equal(extremes, ([np.inf], [-np.inf]))


def test_progress_rises_to_the_number_of_pairs():
    reports, total, X = [], 1100 * 1099 // 2, draw_points(1100)
    numax.distortion(X, X[:, :5], n_jobs=2, progress=lambda *report: reports.append(report))
    assert len(reports) > 1 and reports == sorted(reports)
    assert reports[-1] == (total, total)


@dataclass(frozen=True)
class BlockingRunner(ScanRunner):
    """Its screen blocks until the scan is stopped."""

    started: list = field(default_factory=list)

    @contextmanager
    def open_screen(self, tiling, stop):
        def find_candidates(tile, get_limits):
            self.started.append(tile)
            stop.wait()
            yield np.empty((0, 2), int)

        yield Screen(find_candidates, side=4, n_threads=2)


@pytest.mark.parametrize("pilot_min_pairs", [1000, 10**6], ids=["pilot", "no pilot"])
def test_progress_can_cancel_a_scan_while_no_tile_finishes(pilot_min_pairs):
    def cancel(*report):
        raise TimeoutError(*report)

    settings = ScanSettings(progress_interval_seconds=0, pilot_min_pairs=pilot_min_pairs)
    runner, n_threads = BlockingRunner(settings=settings), threading.active_count()
    with pytest.raises(TimeoutError) as caught:
        compute_certificate(build_identity_evaluator(100), runner, cancel)
    assert caught.value.args == (0, 4950)
    assert len(runner.started) <= 2 and threading.active_count() <= n_threads


def test_a_stopped_tile_measures_nothing_more():
    stop, runner = threading.Event(), ScanRunner(settings=ScanSettings(batch_size=16))
    batches = runner.iter_batches(iter([np.zeros((50, 2), int)] * 2), stop)
    next(batches)
    stop.set()
    with pytest.raises(CancelledError):
        next(batches)
