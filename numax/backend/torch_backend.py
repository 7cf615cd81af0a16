"""The torch back end. Importing this module imports torch.

Atomic floating-point additions come in a varying order on a GPU, so the Laplacian is a sum over
each point's sorted adjacency list. A few points have most of the edges. Lists are therefore cut
into segments of equal length, which are summed in parallel and then added for each point.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple, Self

import numpy as np
import psutil
from numpy.typing import DTypeLike

from numax.backend.protocol import (
    MIN_DISTORTION,
    NEGLIGIBLE_WEIGHT,
    Laplacian,
    PowerSum,
    get_float_dtype,
    get_padded_width,
)
from numax.core.arrays import DEVICE_BLOCK_ELEMENTS, Array, compute_squared_norms, iter_row_blocks

try:
    import torch
except ModuleNotFoundError as error:
    raise ImportError("Running on a device needs PyTorch: install numax[torch].") from error

# The exceptions by which torch reports a missing device or an unsupported dtype.
DEVICE_ERRORS = (AssertionError, ImportError, RuntimeError, TypeError)
# The fraction of a device's memory that one cached array may take. A fit holds up to five: the
# input, its coordinates, its images, a screen's codes and an operator's points. It is a fraction of
# the total, and not of the free memory, so that other processes do not change a fit's rounding.
CACHE_FRACTION = 1 / 6
# Edges in one segment of an adjacency list.
SEGMENT_LENGTH = 32


class Adjacency(NamedTuple):
    """Both directions of every pair, sorted by source, in segments that have one source each.

    Attributes
    ----------
    sources, targets, edges : tensor of shape (2 * n_pairs,)
        The two points of each entry, and the index of its pair.
    segment_offsets : tensor of shape (n_segments + 1,)
        The first entry of each segment.
    point_offsets : tensor of shape (n_points + 1,)
        The first segment of each point.
    """

    sources: torch.Tensor
    targets: torch.Tensor
    edges: torch.Tensor
    segment_offsets: torch.Tensor
    point_offsets: torch.Tensor

    @classmethod
    def from_pairs(cls, pairs: torch.Tensor, n_points: int) -> Self:
        """Sort the ends of ``pairs``."""
        ends = pairs.reshape(-1)
        sources, order = ends.int().sort(stable=True)
        points = torch.arange(n_points + 1, dtype=sources.dtype, device=pairs.device)
        offsets = torch.searchsorted(sources, points)
        ranks = torch.arange(len(ends), device=pairs.device) - offsets[sources]
        starts = torch.where(ranks % SEGMENT_LENGTH == 0)[0]
        return cls(
            sources,
            ends[order ^ 1].int(),
            (order >> 1).int(),
            torch.cat([starts, offsets[-1:]]),
            torch.searchsorted(starts, offsets),
        )


@dataclass
class TorchBackend:
    """See :class:`numax.backend.protocol.Backend`. Use it inside :meth:`activate`.

    Attributes
    ----------
    device : torch.device
    memory_bytes : int
        The device's total memory.
    uses_triton : bool
        Whether the pair kernels are Triton's, or else plain torch.
    block_elements : int
    """

    device: torch.device
    memory_bytes: int
    uses_triton: bool = False
    block_elements: int = DEVICE_BLOCK_ELEMENTS
    xp: Any = torch

    @classmethod
    def from_name(cls, name: Any) -> Self:
        """Return the back end of a device that is available and supports float64."""
        message = f"device must name a torch device, such as 'cuda' or 'cuda:1', but is {name!r}."
        if not isinstance(name, str | torch.device):
            raise ValueError(message)
        try:
            device = torch.device(name)
        except RuntimeError as error:
            raise ValueError(message) from error
        for dtype, fault in (
            (torch.float32, "is not available"),
            (torch.float64, "has no float64"),
        ):
            try:
                probe = torch.ones(1, dtype=dtype, device=device)
                probe.cpu()
            except torch.OutOfMemoryError as error:
                raise _build_memory_error(device) from error
            except DEVICE_ERRORS as error:
                reason = str(error).partition("\n")[0].partition(". ")[0].rstrip(".!")
                raise ValueError(f"The device '{device}' {fault}: {reason}.") from error
        if device.type == "cpu":
            return cls(device, psutil.virtual_memory().total)
        # The probe's device has an index, which other threads need.
        properties = torch.get_device_module(device).get_device_properties(probe.device)
        uses_triton = device.type == "cuda" and find_spec("triton") is not None
        return cls(probe.device, properties.total_memory, uses_triton)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Select the device and full float32 precision, and restore the caller's settings on exit.

        Raises
        ------
        MemoryError
            If the device runs out of memory inside the context.
        """
        backends: Any = torch.backends
        libraries = backends.cuda.matmul, backends.mkldnn.matmul
        reduced = [
            (each, each.fp32_precision)
            for each in libraries
            if each.fp32_precision not in ("ieee", "none")
        ]
        try:
            for library, _ in reduced:
                library.fp32_precision = "ieee"
            with torch.autocast(self.device.type, enabled=False), self.select_device():
                yield
        except torch.OutOfMemoryError as error:
            raise _build_memory_error(self.device) from error
        finally:
            for library, precision in reduced:
                library.fp32_precision = precision

    @contextmanager
    def select_device(self) -> Iterator[None]:
        """Make the device and its default stream current on this thread. Triton launches there."""
        if self.device.type != "cuda":
            yield
            return
        torch.cuda.current_stream(self.device).synchronize()
        stream = torch.cuda.default_stream(self.device)
        with torch.cuda.device(self.device), torch.cuda.stream(stream):
            yield

    def to_device(self, array: Array, dtype: DTypeLike | None = None) -> torch.Tensor:  # noqa: D102
        if not isinstance(array, torch.Tensor):  # Uploaded before the cast, which may widen it.
            array = torch.tensor(np.ascontiguousarray(array), device=self.device)
        return array if dtype is None else array.to(_get_torch_dtype(dtype))

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> torch.Tensor:  # noqa: D102
        return torch.zeros(shape, dtype=_get_torch_dtype(dtype), device=self.device)

    def can_cache(self, n_bytes: int) -> bool:  # noqa: D102
        return n_bytes <= CACHE_FRACTION * self.memory_bytes

    def multiply(self, points: torch.Tensor, factor: Array) -> torch.Tensor:  # noqa: D102
        dtype, rank = get_float_dtype(points), factor.shape[1]
        padding = get_padded_width(rank, dtype) - rank
        return points @ torch.constant_pad_nd(self.to_device(factor, dtype), (0, padding))

    def multiply_transposed(self, points: torch.Tensor, images: torch.Tensor) -> torch.Tensor:  # noqa: D102
        return points.T @ images

    def compute_distances(  # noqa: D102
        self, rows: torch.Tensor, gains: torch.Tensor, pairs: torch.Tensor
    ) -> torch.Tensor:
        out = gains.new_empty(len(pairs))
        if self.uses_triton:
            from numax.backend.triton_kernels import compute_distances

            compute_distances(rows, gains, pairs.contiguous(), out)
            return out
        for block in iter_row_blocks(len(pairs), rows.shape[1], self.block_elements):
            heads, tails = (rows[ends].double() for ends in pairs[block].T)
            head_gains, tail_gains = gains[pairs[block].T, None]
            differences = torch.where(
                head_gains == tail_gains,  # Scaled first, a large offset could overflow.
                (heads - tails) * head_gains,
                heads * head_gains - tails * tail_gains,
            )
            out[block] = compute_squared_norms(differences)
        return out

    def compute_ratios(  # noqa: D102
        self, images: torch.Tensor, pairs: torch.Tensor, distances: torch.Tensor
    ) -> torch.Tensor:
        out = torch.empty_like(distances)
        if self.uses_triton:
            from numax.backend.triton_kernels import compute_ratios

            compute_ratios(images, pairs.contiguous(), distances.contiguous(), out)
            return out
        for block in iter_row_blocks(len(pairs), images.shape[1], self.block_elements):
            heads, tails = pairs[block].T
            out[block] = compute_squared_norms(images[heads] - images[tails]).double()
        return out.div_(distances)

    def build_laplacian(  # noqa: D102
        self, pairs: torch.Tensor, distances: torch.Tensor, n_points: int
    ) -> Laplacian:
        adjacency = Adjacency.from_pairs(pairs, n_points)

        def apply_laplacian(rows: torch.Tensor, coefficients: torch.Tensor) -> torch.Tensor:
            weights = (coefficients / distances).to(rows.dtype)
            return _sum_segments(self._sum_edges(rows, weights, adjacency), adjacency.point_offsets)

        return apply_laplacian

    def compute_power_sum(  # noqa: D102
        self,
        ratios: torch.Tensor,
        lower: torch.Tensor,
        upper: torch.Tensor,
        widths: torch.Tensor,
        power: int,
    ) -> PowerSum:
        weights = (ratios - ratios.clip(lower, upper)).abs_().div_(widths)
        worst = weights.max().clip(min=MIN_DISTORTION)
        torch.threshold_(weights.div_(worst).pow_(power), NEGLIGIBLE_WEIGHT, 0.0)
        total = weights.sum().clip(min=1.0)
        gradient = torch.where(weights > 0, weights / (ratios - 1).mul_(total), weights)
        scalars = torch.stack([worst, total]).tolist()  # One synchronisation.
        return PowerSum(scalars[0], scalars[1], gradient)

    def _sum_edges(
        self, rows: torch.Tensor, weights: torch.Tensor, adjacency: Adjacency
    ) -> torch.Tensor:
        """Return the sum of ``weight * (rows[source] - rows[target])`` over each segment."""
        sources, targets, edges, offsets, _ = adjacency
        out = rows.new_empty((len(offsets) - 1, rows.shape[1]))
        if self.uses_triton:
            from numax.backend.triton_kernels import sum_edges

            sum_edges(rows, weights, sources, targets, edges, offsets, out, SEGMENT_LENGTH)
            return out
        for block in iter_row_blocks(len(out), SEGMENT_LENGTH * out.shape[1], self.block_elements):
            bounds = offsets[block.start : block.stop + 1]
            entries = slice(int(bounds[0]), int(bounds[-1]))
            terms = (rows[sources[entries]] - rows[targets[entries]]) * weights[
                edges[entries], None
            ]
            out[block] = _sum_segments(terms, bounds - entries.start)
        return out


def _sum_segments(rows: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    return torch.segment_reduce(rows, "sum", offsets=offsets, unsafe=True)


def _get_torch_dtype(dtype: DTypeLike) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)


def _build_memory_error(device: torch.device) -> MemoryError:
    return MemoryError(
        f"The device '{device}' has too little memory for this data. Free some of it, "
        "or pass device=None to run on the host."
    )
