"""Screening on the workers of a Dask cluster. A task takes two blocks of coordinates.

Blocks are scattered, so the scheduler keeps no copy and a worker can spill them to disk. What a
dead worker held is sent again. The client measures the returned pairs, once for each tile.
"""

import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Event, Lock
from typing import Any

import numpy as np

from numax.core.arrays import Floats, Indices, to_host
from numax.scan.blocks import Block, Coordinates, Limits, LimitsGetter
from numax.scan.runner import ScanRunner, Screen
from numax.scan.screen import CpuScreen
from numax.scan.settings import ScanSettings
from numax.scan.tiling import Tile, Tiling

# How long one request to the scheduler blocks, before the scan checks whether to go on.
POLL_SECONDS = 1


@contextmanager
def connect_client(client: Any) -> Iterator[Any]:
    """Yield a ``distributed.Client``: ``client`` itself, or a temporary one for that address."""
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise ImportError("Scanning on a cluster needs Dask: install numax[dask].") from error
    if isinstance(client, Client):
        yield client
    elif isinstance(client, str) and client:
        with Client(client, set_as_default=False) as connected:
            yield connected
    else:
        raise ValueError(
            f"client must be a distributed.Client or a scheduler's address, but is {client!r}."
        )


@dataclass(frozen=True)
class ClusterRunner(ScanRunner):
    """Screens on the workers of ``client``, each on its own ``device`` if one is named.

    Scans below ``settings.cluster_min_pairs`` run on local threads.
    """

    client: Any = field(kw_only=True)
    device: Any = field(default=None, kw_only=True)

    @contextmanager
    def open_screen(self, tiling: Tiling, stop: Event) -> Iterator[Screen]:  # noqa: D102
        settings = self.settings
        if tiling.whole.n_pairs < settings.cluster_min_pairs:
            with super().open_screen(tiling, stop) as screen:
                yield screen
            return
        remote = _RemoteScreen(self, tiling, stop)
        # Two tasks for each worker thread: one is screened while the other is in transit.
        n_threads = 2 * remote.wait_for_workers()
        max_side = max(settings.cluster_block_elements // tiling.left.n_dims, settings.band_size)
        side = self._choose_tile_side(tiling, n_threads, max_side)
        try:
            yield Screen(remote.find_candidates, side, n_threads)
        finally:
            for future in remote.scattered.values():
                future.release()


class _RemoteScreen:
    """The screen of one tiling on a cluster. ``scattered`` holds the futures of its blocks."""

    def __init__(self, runner: ClusterRunner, tiling: Tiling, stop: Event) -> None:
        self._client, self._settings, self._device = runner.client, runner.settings, runner.device
        self._tiling, self._stop, self._scatter_lock = tiling, stop, Lock()
        self.scattered: dict[tuple[int, int, int], Any] = {}

    def find_candidates(self, tile: Tile, get_limits: LimitsGetter) -> Iterator[Indices]:
        """Screen a tile in one task, or locally if that task finds too many candidates."""
        pairs, settings = self._tiling.take(tile), self._settings
        left, right = _strip_block(pairs.left), _strip_block(pairs.right)
        stripped = Tiling(left, left if tile.is_triangle else right)
        # The partial keeps Dask from traversing these arguments.
        task = partial(
            screen_blocks, stripped, get_limits(pairs.left.index), self._device, settings
        )
        positions = self._run_task(task, tile)
        if positions is not None:
            rows, columns = positions.T
            yield np.column_stack([pairs.left.index[rows], pairs.right.index[columns]])
            return
        screen = CpuScreen(pairs, settings)
        for part in pairs.whole.split(settings.max_tile_side):
            yield from screen.find_candidates(part, get_limits)

    def wait_for_workers(self) -> int:
        """Wait until some worker is running, not paused, and return the running ones' threads."""
        timeout = self._settings.worker_timeout_seconds
        deadline = time.monotonic() + timeout
        while not self._stop.is_set():
            workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
            if n_threads := sum(w["nthreads"] for w in workers if w["status"] == "running"):
                return int(n_threads)
            if time.monotonic() > deadline:
                cause = f": {len(workers)} paused for memory or closing" if workers else ""
                raise _WorkerTimeoutError(
                    f"The Dask cluster has had no workers running for {timeout:g} seconds{cause}."
                )
            self._stop.wait(0.2)
        raise CancelledError

    def _run_task(self, task: Any, tile: Tile) -> Indices | None:
        sides = (self._tiling.left, tile.rows), (self._tiling.right, tile.columns)
        for _ in range(self._settings.max_attempts):
            try:
                blocks = [self._scatter_block(*side) for side in sides]
                return self._wait_for_result(self._client.submit(task, *blocks, pure=False))
            except _WorkerTimeoutError:
                raise
            except CancelledError, OSError:  # A worker died with a block, or while receiving it.
                self.wait_for_workers()
        raise ConnectionError(
            f"The Dask cluster lost the same tile of a scan {self._settings.max_attempts} times."
        )

    def _scatter_block(self, block: Block, span: slice) -> Any:
        """Return a future of some points' coordinates, sending them if the cluster has none."""
        key = id(block), span.start, span.stop
        with self._scatter_lock:
            if key not in self.scattered or self.scattered[key].status != "finished":
                arrays = tuple(space.gather_values(span) for space in block.spaces)
                (self.scattered[key],) = self._retry_on_timeout(
                    partial(self._client.scatter, [arrays], hash=False)
                )
            return self.scattered[key]

    def _wait_for_result(self, future: Any) -> Any:
        try:
            return self._retry_on_timeout(future.result)
        finally:
            future.release()

    def _retry_on_timeout(self, request: Any) -> Any:
        """Repeat a request for as long as the scan goes on and workers run or may soon resume."""
        while True:
            with suppress(TimeoutError):
                return request(timeout=POLL_SECONDS)
            self.wait_for_workers()


class _WorkerTimeoutError(TimeoutError):
    """No worker ran within the timeout. Unlike other ``OSError``s, this is not retried."""


def screen_blocks(
    tiling: Tiling, limits: Limits, device: Any, settings: ScanSettings, *arrays: tuple[Floats, ...]
) -> Indices | None:
    """Run on a worker: return the positions of the candidates, or None if there are too many."""
    from numax.scan.factory import open_runner

    left = _fill_block(tiling.left, arrays[0])
    tiling = Tiling(
        left, left if tiling.whole.is_triangle else _fill_block(tiling.right, arrays[1])
    )
    found: list[Indices] = [np.empty((0, 2), np.int64)]
    count = 0
    with (
        open_runner(None, 1, device, settings) as runner,
        runner.open_screen(tiling, Event()) as screen,
    ):
        for tile in tiling.whole.split(screen.side):
            for pairs in screen.find_candidates(tile, limits.take):
                found.append(to_host(pairs).copy())
                if (count := count + len(pairs)) > settings.cluster_max_candidates:
                    return None
    return np.concatenate(found)


def _fill_block(block: Block, arrays: tuple[Floats, ...]) -> Block:
    """Give a block other coordinates, in its own order, and its positions as sample indices."""
    # An array inside a message need not be aligned.
    x, *y = (
        Coordinates(np.require(values, requirements="A"), np.arange(len(values)), space.error)
        for space, values in zip(block.spaces, arrays, strict=False)
    )
    return replace(block, index=np.arange(len(block)), x=x, y=y[0] if y else None)


def _strip_block(block: Block) -> Block:
    return _fill_block(block, (np.empty(0), np.empty(0)))
