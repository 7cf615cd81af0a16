"""The scan of all pairs, within one set of points or between two."""

import time
from dataclasses import replace
from math import comb
from typing import NamedTuple

import numpy as np

from numax.core.arrays import Indices
from numax.core.pair_list import order_pairs
from numax.data.basis import Axes, get_screening_axes
from numax.data.points import CLOSE_FRACTION
from numax.scan.accumulator import ScanAccumulator
from numax.scan.blocks import Block, Limits
from numax.scan.evaluator import ExactEvaluator
from numax.scan.ordering import remove_copies
from numax.scan.runner import ProgressCallback, ScanRunner, scan_tiles
from numax.scan.tiling import Tiling


def scan_all_pairs(
    evaluator: ExactEvaluator,
    index: Indices,
    axes: Axes,
    accumulator: ScanAccumulator,
    *,
    runner: ScanRunner,
    progress: ProgressCallback | None = None,
    against: Indices | None = None,
) -> int:
    """Scan all pairs of the sorted samples ``index`` into ``accumulator``, and return their number.

    With ``against``, other sorted samples, scan only the pairs that have one end in each set.
    """
    points, sides = evaluator.points, [index] if against is None else [index, against]
    n_pairs = comb(len(index), 2) if against is None else len(index) * len(against)
    if not n_pairs:
        return 0
    multiplicities = np.ones(len(points), np.int64)
    for number, side in enumerate(sides):
        sides[number], counts = remove_copies(evaluator, side)
        multiplicities[sides[number]] = counts
    if against is None:
        accumulator.n_skipped += int(multiplicities @ (multiplicities - 1)) // 2
    axes = get_screening_axes(points, axes)
    blocks = runner.build_blocks(points, axes, sides, evaluator.images, evaluator.bounds)
    evaluator = replace(evaluator, multiplicities=multiplicities)
    _scan_blocks(evaluator, blocks, accumulator, runner, progress)
    return n_pairs


def _scan_blocks(
    evaluator: ExactEvaluator,
    blocks: list[Block],
    accumulator: ScanAccumulator,
    runner: ScanRunner,
    progress: ProgressCallback | None,
) -> None:
    """Scan the pairs within one block, or between two, starting from the limits of a sample."""
    tiling, settings = Tiling(blocks[0], blocks[-1]), runner.settings
    n_pairs, stride, rng = tiling.whole.n_pairs, settings.pilot_stride, np.random.default_rng(0)
    if n_pairs > settings.pilot_min_pairs:
        holds_all = accumulator.capacity >= 2 * n_pairs  # Then no threshold may rise.
        capacity = accumulator.capacity // stride**2 + settings.pilot_extra_pairs
        pilot = accumulator.fork(None if holds_all else capacity)
        samples = [block.take(rng.permutation(len(block)) % stride == 0) for block in blocks]
        first_report = time.monotonic() + settings.progress_interval_seconds

        def report_pilot(*_: int) -> None:
            """Let the callback cancel a long pilot too. Its pairs are not counted."""
            if progress and time.monotonic() > first_report:
                progress(0, n_pairs)

        _scan_blocks(evaluator, samples, pilot, runner, report_pilot)
        pilot.prune_tails()
    else:
        pilot, count = accumulator.fork(2 * settings.n_seed_pairs), settings.n_seed_pairs
        ends = [rng.choice(side.index, min(count, n_pairs)) for side in (blocks[0], blocks[-1])]
        seeds = order_pairs(np.column_stack(ends))
        evaluator.record_pairs(seeds[seeds[:, 0] != seeds[:, 1]], pilot)
    accumulator.merge_limits(pilot)
    scan_tiles(
        tiling,
        runner,
        lambda: _RatioCollector(evaluator, accumulator.fork()),
        lambda collector: accumulator.merge(collector.accumulator),
        progress,
    )


class _RatioCollector(NamedTuple):
    """Measures one tile's candidates into its own accumulator."""

    evaluator: ExactEvaluator
    accumulator: ScanAccumulator

    def get_limits(self, index: Indices) -> Limits:
        points, accumulator = self.evaluator.points, self.accumulator
        # One close pair settles ``has_close_pair``. Its two ends have about the same length.
        close = 0 if accumulator.has_close_pair else 3 * CLOSE_FRACTION * points.norms[index]
        distance = np.maximum(points.duplicate_limit, close)
        return Limits(distance, *accumulator.get_limits(), self.evaluator.unit)

    def record_pairs(self, pairs: Indices) -> None:
        self.evaluator.record_pairs(order_pairs(pairs), self.accumulator)
