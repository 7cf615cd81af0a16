"""The runner of a torch device. Importing this module imports torch."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from numax.backend.cpu import CPU
from numax.backend.torch_backend import TorchBackend
from numax.core.arrays import Indices, is_tensor, to_host
from numax.data.basis import Axes
from numax.data.points import Points
from numax.scan.blocks import Block, CoordinateError, Coordinates, Limits, LimitsGetter
from numax.scan.device_screen import DeviceScreen
from numax.scan.ordering import choose_axes
from numax.scan.runner import FloatType, ScanRunner, Screen
from numax.scan.settings import ScanSettings
from numax.scan.tiling import Tile, Tiling

# Beside each coordinate, a device holds its float16 code.
CODE_BYTES = 2

_verified_screens: set[tuple[Any, bool]] = set()


@dataclass(frozen=True)
class DeviceRunner(ScanRunner):
    """Screens on the device of ``backend``, from one thread, and leaves the candidates there.

    Coordinates stay on the device if it has room for them. Otherwise each tile uploads its own.
    """

    backend: TorchBackend = field(kw_only=True)

    def choose_axes(self, points: Points, n_pairs: int) -> Axes:  # noqa: D102
        return choose_axes(points, n_pairs, stops_early=False)

    @contextmanager
    def open_screen(self, tiling: Tiling, stop: Event) -> Iterator[Screen]:  # noqa: D102
        backend, settings = self.backend, self.settings
        if (key := (backend.device, backend.uses_triton)) not in _verified_screens:
            verify_screen(backend)
            _verified_screens.add(key)

        def stream_tile(tile: Tile, get_limits: LimitsGetter) -> Iterator[Indices]:
            pairs = tiling.take(tile)
            return DeviceScreen(pairs, backend, settings).find_candidates(pairs.whole, get_limits)

        side, spaces = settings.device_tile_side, tiling.left.spaces
        point_bytes = sum((s.values.itemsize + CODE_BYTES) * s.values.shape[1] for s in spaces)
        n_points = len(tiling.left) if tiling.whole.is_triangle else sum(tiling.whole.shape)
        if backend.can_cache(n_points * point_bytes):
            yield Screen(DeviceScreen(tiling, backend, settings).find_candidates, side, 1)
            return
        while side > 1 and not backend.can_cache(2 * side * point_bytes):
            side //= 2
        yield Screen(stream_tile, side, 1)

    def run_tasks[T](
        self, tasks: Iterator[Callable[[], T]], n_threads: int, stop: Event
    ) -> Generator[list[T]]:
        """Run tasks on the device, with the caller's thread pool for rows on the host."""

        def run_on_device(task: Callable[[], T]) -> T:
            with self.backend.select_device():
                return task()

        bound = (partial(copy_context().run, run_on_device, task) for task in tasks)
        return super().run_tasks(bound, n_threads, stop)

    def iter_batches(self, candidates: Iterator[Indices], stop: Event) -> Iterator[Indices]:
        """Yield each launch's candidates whole, until ``stop`` is set."""
        for pairs in candidates:
            if stop.is_set():
                raise CancelledError
            if len(pairs):
                yield pairs

    def _read_values(self, axes: Axes, index: Indices, dtype: FloatType) -> Any:
        coordinate_bytes = np.dtype(dtype).itemsize + CODE_BYTES
        has_room = self.backend.can_cache(coordinate_bytes * len(index) * axes.n_dims)
        return axes.get_coordinates(index, dtype, backend=self.backend if has_room else CPU)

    def _compute_order(self, values: Any) -> Indices:
        """Sort along a random direction, which keeps each tight cluster in a few tiles."""
        direction: Any = np.random.default_rng(0).standard_normal(values.shape[1])
        direction = direction.astype(f"f{values.itemsize}")
        if is_tensor(values):
            direction = self.backend.to_device(direction)
        return to_host((values @ direction).argsort(stable=True))


def verify_screen(backend: TorchBackend) -> None:
    """Check the float16 screen against float64 on one tile.

    The points are integers that float16 holds exactly, in near pairs, and each limit lies exactly
    on such a pair. So only the bound on accumulation keeps those pairs from being cleared.

    Raises
    ------
    RuntimeError
        If the screen clears a pair that is on or beyond a limit.
    """
    rng, index = np.random.default_rng(0), np.arange(128)
    X = rng.integers(-900, 900, (64, 256))[index % 64] + rng.uniform(-3, 3, (128, 256)).round()
    spaces = X, X[:, :64]
    x_distances, y_distances = (
        (A * A).sum(axis=1)[:, None] + (A * A).sum(axis=1) - 2 * A @ A.T for A in spaces
    )
    ratios = y_distances / x_distances.clip(min=1)
    near = index, (index + 64) % 128
    # One third of the rows tests each of the three limits.
    distance = np.where(index % 3 == 0, x_distances[near], 0)
    lower = np.where(index % 3 == 1, ratios[near], 0)
    upper = np.where(index % 3 == 2, ratios[near], np.inf)
    expected = (x_distances <= distance[:, None]) | (ratios <= lower[:, None])
    expected |= ratios >= upper[:, None]
    x, y = (Coordinates(A, index, CoordinateError(0.0, 0.0, 0.0)) for A in spaces)
    tiling = Tiling(Block(index, x, y), Block(index, x, y))
    screen = DeviceScreen(tiling, backend, ScanSettings())
    pairs = screen.screen_in_float16(tiling.whole, Limits(distance, lower, upper).take)
    assert pairs is not None
    expected[*to_host(pairs).T] = False
    if expected.any():
        raise RuntimeError(
            f"The float16 products of device '{backend.device}' are less accurate than the "
            f"screen's error bound assumes: it missed {expected.sum()} pairs of a test tile. "
            "Pass device=None to scan on the host."
        )
