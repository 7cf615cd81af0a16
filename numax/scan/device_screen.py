"""The screen on a torch device: float16 first, and float64 only where that cannot decide.

A tile with too many candidates is split, and the limits tighten between its parts. A small tile
that still has too many is rounded again about its own median, which resolves tight clusters. The
last resort is float64, which resolves the ratios of a near isometry.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from numax.backend.torch_backend import TorchBackend
from numax.core.arrays import Array, Indices, iter_row_blocks
from numax.scan.blocks import Block, Coordinates, Limits, LimitsGetter
from numax.scan.dense import ArrayLibrary, flag_pairs, screen_in_float64
from numax.scan.half import multiply_half, quantize_tiling, tabulate_half_limits
from numax.scan.settings import ScanSettings
from numax.scan.tiling import Tile, Tiling


class DeviceScreen:
    """Screens tiles of ``tiling``, whose coordinates and float16 codes it keeps on the device."""

    def __init__(self, tiling: Tiling, backend: TorchBackend, settings: ScanSettings) -> None:
        self._backend, self._settings = backend, settings
        left = _upload_block(tiling.left, backend)
        right = left if tiling.whole.is_triangle else _upload_block(tiling.right, backend)
        self._tiling = Tiling(left, right)
        self._left, self._right = quantize_tiling(self._tiling, backend)
        self._rows, self._columns = (backend.to_device(side.index) for side in (left, right))
        self._kernel = None
        if backend.uses_triton:
            from numax.scan.triton_kernel import FusedKernel

            self._kernel = FusedKernel(self._left, self._right, settings.kernel_shape)

    def find_candidates(self, tile: Tile, get_limits: LimitsGetter) -> Iterator[Array]:
        """Yield tensors of the pairs that may be outside the limits, the left sample first."""
        backend, settings = self._backend, self._settings
        if (pairs := self.screen_in_float16(tile, get_limits)) is not None:
            yield pairs
            return
        if tile.n_pairs > settings.device_leaf_side**2:
            for part in tile.split(-(-max(tile.shape) // 2)):
                yield from self.find_candidates(part, get_limits)
            return
        leaf = self._tiling.take(tile)
        pairs = DeviceScreen(leaf, backend, settings).screen_in_float16(leaf.whole, get_limits)
        if pairs is not None:
            yield pairs
            return
        convert = partial(backend.to_device, dtype=np.float64)
        library = ArrayLibrary(convert, _find_true, settings.device_matrix_pairs)
        yield from map(
            backend.to_device, screen_in_float64(leaf, tile.diagonal, get_limits, library)
        )

    def screen_in_float16(self, tile: Tile, get_limits: LimitsGetter) -> Array | None:
        """Return the candidates of ``tile``, or None if they exceed ``device_max_candidates``."""
        rows = self._tiling.left.index[tile.rows]
        table = self._upload_limits(get_limits(rows), len(rows))
        find_flagged = self._kernel.find_flagged if self._kernel else self._find_flagged
        positions = find_flagged(tile, table, self._settings.device_max_candidates)
        if positions is None:
            return None
        ends = self._rows[tile.rows][positions[:, 0]], self._columns[tile.columns][positions[:, 1]]
        return torch.stack(ends, dim=1)

    def _upload_limits(self, limits: Limits, n_rows: int) -> torch.Tensor:
        has_widths = self._left.widths is not None
        return self._backend.to_device(tabulate_half_limits(limits, n_rows, has_widths))

    def _find_flagged(self, tile: Tile, table: torch.Tensor, capacity: int) -> torch.Tensor | None:
        """Do as :meth:`FusedKernel.find_flagged`, in plain torch."""
        left, right = self._left.take(tile.rows), self._right.take(tile.columns)
        found = []
        for band in iter_row_blocks(*tile.shape, self._settings.device_matrix_pairs):
            flags = flag_pairs(left.take(band), right, table[:, band], multiply_half)
            positions = flags.triu_(band.start + tile.diagonal).nonzero()
            if (capacity := capacity - len(positions)) < 0:
                return None
            positions[:, 0] += band.start
            found.append(positions)
        return torch.cat(found)


def _find_true(flags: torch.Tensor) -> Indices:
    return flags.nonzero().cpu().numpy()


def _upload_block(block: Block, backend: TorchBackend) -> Block:
    def upload_space(space: Coordinates) -> Coordinates:
        if isinstance(space.values, torch.Tensor):
            return space
        values = backend.to_device(space.gather_values())
        return Coordinates(values, np.arange(len(values)), space.error)

    return replace(block, x=upload_space(block.x), y=block.y and upload_space(block.y))
