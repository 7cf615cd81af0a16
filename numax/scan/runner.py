"""Where tiles are screened. Wherever that is, threads of this process measure the candidates."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from math import isqrt
from threading import Event
from typing import Any, NamedTuple, Protocol

import numpy as np

from numax.backend.cpu import CPU
from numax.backend.protocol import Backend
from numax.core.arrays import Indices
from numax.core.bounds import PairBounds
from numax.core.limits import get_memory_budget
from numax.core.threads import open_thread_pool, resolve_thread_count
from numax.data.basis import Axes, FeatureAxes
from numax.data.points import Points
from numax.scan.blocks import Block, CoordinateError, Coordinates, Limits, LimitsGetter
from numax.scan.ordering import choose_axes, choose_dtype, compute_kd_order
from numax.scan.screen import N_SHARED_PRECISIONS, CpuScreen
from numax.scan.settings import ScanSettings
from numax.scan.simd import detect_dot_products
from numax.scan.tiling import Tile, Tiling

# Receives the number of pairs scanned so far, and the total. It may raise, which ends the scan.
type ProgressCallback = Callable[[int, int], None]
type FloatType = type[np.floating[Any]]


class Screen(NamedTuple):
    """A screen of one tiling, for tiles of up to ``side`` points and ``n_threads`` callers."""

    find_candidates: Callable[[Tile, LimitsGetter], Iterator[Indices]]
    side: int
    n_threads: int


class _OrderedPoints(NamedTuple):
    axes: Axes
    samples: Indices
    dtype: FloatType
    coordinates: Coordinates


@dataclass(frozen=True)
class ScanRunner:
    """Screens on ``n_jobs`` threads, each with serial kernels and a serial BLAS.

    A fit scans the same points many times, so the runner keeps its last scan's ordered coordinates.
    """

    n_jobs: int | None = None
    settings: ScanSettings = field(default_factory=ScanSettings)
    backend: Backend = field(default=CPU, kw_only=True)
    _recent: list[_OrderedPoints] = field(
        default_factory=list, init=False, repr=False, compare=False
    )

    def choose_axes(self, points: Points, n_pairs: int) -> Axes:
        """Return the axes along which ``n_pairs`` pairs of ``points`` are screened fastest."""
        return choose_axes(points, n_pairs, stops_early=True)

    def build_blocks(
        self,
        points: Points,
        axes: Axes,
        sides: list[Indices],
        images: Points | None = None,
        bounds: PairBounds | None = None,
    ) -> list[Block]:
        """Describe one or two sets of sorted sample indices for the screen."""
        dtype = choose_dtype(points, images, sides[0], sides[-1], self.settings.fine_tolerance)
        known = [self._find_ordered_points(axes, index, dtype) for index in sides]
        self._recent.clear()
        blocks = []
        for index, x in zip(sides, known, strict=True):
            if x is None:
                x = self._read_coordinates(points, axes, index, dtype)
                x = x.take(self._compute_order(x.values))
            self._recent.append(_OrderedPoints(axes, index.copy(), dtype, x))
            y = None
            if images is not None:
                y = self._read_coordinates(images, FeatureAxes(images), index, dtype).take(x.rows)
            own = (bounds or PairBounds()).take(index[x.rows])
            blocks.append(Block(index[x.rows], x, y, own.labels, own.widths))
        return blocks

    @contextmanager
    def open_screen(self, tiling: Tiling, stop: Event) -> Iterator[Screen]:
        """Yield a screen of ``tiling``. Its waits end when ``stop`` is set."""
        settings, n_threads = self.settings, resolve_thread_count(self.n_jobs)
        budget = settings.code_budget_fraction * get_memory_budget().limit
        n_dims, thread_bytes = tiling.left.n_dims, min(settings.max_code_bytes, budget / n_threads)
        # A tile has two sides, each at worst in 8, 16 and 32 bits.
        affordable = max(int(thread_bytes / (14 * n_dims + 1)), settings.band_size)
        side = self._choose_tile_side(tiling, n_threads, min(affordable, settings.max_tile_side))
        shared_bits = sum(each.bits for each in detect_dot_products()[:N_SHARED_PRECISIONS])
        shared_bytes = sum(tiling.whole.shape) * n_dims * shared_bits / 8
        has_room = shared_bytes <= min(settings.max_code_bytes, budget)
        screen = CpuScreen(tiling, settings, side if has_room else None)
        yield Screen(screen.find_candidates, side, n_threads)

    def run_tasks[T](
        self, tasks: Iterator[Callable[[], T]], n_threads: int, stop: Event
    ) -> Generator[list[T]]:
        """Run tasks on threads, and yield the results of those that finish, or none on a timeout.

        A task is drawn only when a thread is free. Closing the iterator sets ``stop`` and joins.
        """
        running: set[Future[T]] = set()
        with open_thread_pool(n_threads) as pool:
            try:
                while True:
                    running |= {pool.submit(t) for t in islice(tasks, n_threads - len(running))}
                    if not running:
                        return
                    timeout = self.settings.progress_interval_seconds
                    finished = wait(running, timeout=timeout, return_when=FIRST_COMPLETED).done
                    running.difference_update(finished)
                    yield [future.result() for future in finished]
            finally:
                stop.set()

    def iter_batches(self, candidates: Iterator[Indices], stop: Event) -> Iterator[Indices]:
        """Regroup a screen's candidates for measurement, until ``stop`` is set."""
        pending, batch_size = np.empty((0, 2), np.int64), self.settings.batch_size
        for pairs in candidates:
            if stop.is_set():
                raise CancelledError
            pending = np.concatenate([pending, pairs])
            if len(pending) >= batch_size:
                for batch in np.array_split(pending, len(pending) // batch_size):
                    if stop.is_set():
                        raise CancelledError
                    yield batch
                pending = pending[:0]
        if len(pending):
            yield pending

    def _choose_tile_side(self, tiling: Tiling, n_threads: int, max_side: int) -> int:
        """Return a side, in whole bands, that gives each thread a few tiles to balance the load."""
        band_size, side = self.settings.band_size, isqrt(tiling.whole.n_pairs // (4 * n_threads))
        return min((side // band_size + 1) * band_size, max_side)

    def _find_ordered_points(
        self, axes: Axes, index: Indices, dtype: FloatType
    ) -> Coordinates | None:
        for entry in self._recent:
            if entry.axes is axes and entry.dtype is dtype and np.array_equal(entry.samples, index):
                return entry.coordinates
        return None

    def _read_coordinates(
        self, points: Points, axes: Axes, index: Indices, dtype: FloatType
    ) -> Coordinates:
        values = self._read_values(axes, index, dtype)
        error = CoordinateError.compute(points, axes, dtype)
        return Coordinates(values, np.arange(len(index)), error)

    def _read_values(self, axes: Axes, index: Indices, dtype: FloatType) -> Any:
        return np.ascontiguousarray(axes.get_coordinates(index, dtype))

    def _compute_order(self, values: Any) -> Indices:
        return compute_kd_order(values)


class Collector(Protocol):
    """Receives the candidates of one tile, on one thread."""

    def get_limits(self, index: Indices) -> Limits:
        """Return the current limits of the left samples ``index``."""

    def record_pairs(self, pairs: Indices) -> None:
        """Measure candidates, which are sample indices with the left one first, on any device."""


def scan_tiles[T: Collector](
    tiling: Tiling,
    runner: ScanRunner,
    create_collector: Callable[[], T],
    merge_collector: Callable[[T], None],
    progress: ProgressCallback | None = None,
) -> None:
    """Scan each tile into a new collector, which is created and merged on the calling thread.

    Collectors are created as late as possible, to start from the latest limits. No work outlives
    an error.
    """
    stop, n_done = Event(), 0

    def scan_tile(tile: Tile, collector: T) -> tuple[Tile, T]:
        for pairs in runner.iter_batches(screen.find_candidates(tile, collector.get_limits), stop):
            collector.record_pairs(pairs)
        return tile, collector

    with runner.open_screen(tiling, stop) as screen:
        tasks = (partial(scan_tile, t, create_collector()) for t in tiling.whole.split(screen.side))
        with closing(runner.run_tasks(tasks, screen.n_threads, stop)) as results:
            for finished in results:
                for tile, collector in finished:
                    merge_collector(collector)
                    n_done += tile.n_pairs
                if progress:
                    progress(n_done, tiling.whole.n_pairs)
