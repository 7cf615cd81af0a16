"""All pairs of one set of points within a radius, by the scan's screen and then by subtraction."""

from math import comb
from typing import NamedTuple

import numpy as np

from numax.core.arrays import Indices
from numax.core.limits import require_memory
from numax.core.pair_list import EMPTY_PAIR_LIST, PairList, encode_pairs, order_pairs
from numax.data.basis import FeatureAxes
from numax.data.points import Points
from numax.scan.blocks import Limits
from numax.scan.runner import ProgressCallback, ScanRunner, scan_tiles
from numax.scan.tiling import Tiling

# The peak for each candidate pair, through sorting, refinement and the graph.
BYTES_PER_PAIR = 160
# Random pairs from which the number of candidates is estimated.
PILOT_PAIRS = 2**18


def find_candidates(
    points: Points, radius: float, n_jobs: int | None, progress: ProgressCallback | None
) -> PairList:
    """Return the sorted pairs at most ``radius`` apart, with distances in the input's units.

    Raises
    ------
    MemoryError
        If a sample of the pairs, or later the scan so far, shows that they do not fit in memory.
    """
    limit = min(radius * points.unit, 2 * float(points.norms.max()) ** 0.5 + 1) ** 2
    _require_pair_memory(_estimate_count(points, limit))
    runner, found, n_found = ScanRunner(n_jobs), [EMPTY_PAIR_LIST], 0
    (block,) = runner.build_blocks(points, FeatureAxes(points), [np.arange(len(points))])

    def merge_collector(collector: _RadiusCollector) -> None:
        nonlocal n_found
        found.extend(collector.found)
        n_found += sum(len(each.pairs) for each in collector.found)
        _require_pair_memory(n_found)

    scan_tiles(
        Tiling(block, block),
        runner,
        lambda: _RadiusCollector(points, limit, []),
        merge_collector,
        progress,
    )
    pairs, squared = map(np.concatenate, zip(*found, strict=True))
    pairs = order_pairs(pairs)
    return PairList(pairs, np.sqrt(squared) / points.unit).take(np.argsort(encode_pairs(pairs)))


class _RadiusCollector(NamedTuple):
    """Keeps one tile's pairs whose squared distance is at most ``limit``."""

    points: Points
    limit: float
    found: list[PairList]

    def get_limits(self, index: Indices) -> Limits:
        return Limits(self.limit)

    def record_pairs(self, pairs: Indices) -> None:
        squared = self.points.compute_squared_differences(pairs)
        self.found.append(PairList(pairs, squared).take(squared <= self.limit))


def _estimate_count(points: Points, limit: float) -> int:
    """Estimate the pairs within a squared distance, erring low by three standard deviations."""
    n_pairs = comb(len(points), 2)
    sample = np.random.default_rng(0).integers(len(points), size=(min(PILOT_PAIRS, n_pairs), 2))
    within = points.compute_squared_differences(sample) <= limit
    hits = np.count_nonzero(within & (sample[:, 0] != sample[:, 1]))
    return int(max(hits - 3 * hits**0.5, 0) / len(sample) * n_pairs)


def _require_pair_memory(n_pairs: int) -> None:
    purpose = f"This radius selects {n_pairs:,} pairs or more. Listing them"
    require_memory(BYTES_PER_PAIR * n_pairs, purpose)
