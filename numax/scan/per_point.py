"""Scans in which each left point has its own limits, such as its extreme ratios so far."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import pairwise
from threading import Event

import numpy as np

from numax.core.arrays import Floats, Indices, iter_row_blocks, to_host
from numax.data.basis import Axes, get_screening_axes
from numax.scan.blocks import Block, Limits, LimitsGetter
from numax.scan.evaluator import ExactEvaluator
from numax.scan.runner import ProgressCallback, ScanRunner
from numax.scan.tiling import Tile, Tiling


def find_point_extremes(
    evaluator: ExactEvaluator,
    left: Indices,
    right: Indices,
    *,
    runner: ScanRunner,
    axes: Axes | None = None,
    within: tuple[float, float] = (np.inf, -np.inf),
    progress: ProgressCallback | None = None,
) -> tuple[Floats, Floats]:
    """Return the extreme ratios of each of the samples ``left`` with the samples ``right``.

    The two may overlap. Ratios are weighted as in :class:`PairBounds`, and duplicates are skipped.
    Ratios ``within`` two limits are reported as the limits, which is much faster.

    Returns
    -------
    lower, upper : ndarray of shape (len(left),)
        They are inf and -inf for a sample that has no pair with such a bound.
    """
    points, bounds = evaluator.points, evaluator.bounds
    lower, upper = (np.full(len(points), limit, np.float64) for limit in within)

    def get_limits(index: Indices) -> Limits:
        return Limits(0.0, lower[index], upper[index], evaluator.unit)

    def record_pairs(pairs: Indices) -> None:
        pair_list, ratios = evaluator.measure_pairs(pairs)
        low, high = map(to_host, bounds.compute_one_sided_ratios(pair_list.pairs, ratios))
        samples = to_host(pair_list.pairs[:, 0])
        np.minimum.at(lower, samples, low)
        np.maximum.at(upper, samples, high)

    if len(left) and len(right):
        axes = axes or runner.choose_axes(points, len(left) * len(right))
        axes = get_screening_axes(points, axes)
        sides = [np.unique(left), np.unique(right)]
        blocks = runner.build_blocks(points, axes, sides, evaluator.images, bounds)
        scan_per_point(blocks[0], blocks[1], get_limits, record_pairs, runner, progress)
    return lower[left], upper[left]


def scan_per_point(
    left: Block,
    right: Block,
    get_limits: LimitsGetter,
    record_pairs: Callable[[Indices], None],
    runner: ScanRunner,
    progress: ProgressCallback | None = None,
) -> None:
    """Pass ``record_pairs`` every pair that may be outside its left point's limits.

    It may tighten those limits: all pairs of one left point are recorded by one thread. The right
    points come in random rounds, each as large as all before it, so each round improves a point's
    best k about k times.
    """
    ranks = np.random.default_rng(0).permutation(len(right))
    rounds = np.frexp(ranks // runner.settings.first_round_size)[1]
    tiling, stop = Tiling(left, right.take(np.argsort(rounds, kind="stable"))), Event()
    round_ends = [0, *np.bincount(rounds).cumsum().tolist()]
    n_done: dict[int, int] = {}

    def scan_rows(rows: slice) -> None:
        for start, end in pairwise(round_ends):
            for tile in Tile(rows, slice(start, end)).split(screen.side):
                for pairs in runner.iter_batches(screen.find_candidates(tile, get_limits), stop):
                    record_pairs(pairs)
                n_done[rows.start] += tile.n_pairs

    with runner.open_screen(tiling, stop) as screen:
        n_parts = screen.n_threads * -(-len(left) // (screen.n_threads * screen.side))
        parts = list(iter_row_blocks(len(left), 1, -(-len(left) // n_parts)))
        n_done.update((rows.start, 0) for rows in parts)
        tasks = (partial(scan_rows, rows) for rows in parts)
        with closing(runner.run_tasks(tasks, screen.n_threads, stop)) as results:
            for _ in results:
                if progress:
                    progress(sum(n_done.values()), tiling.whole.n_pairs)
