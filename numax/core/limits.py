"""Limits on the size of the input and on memory."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from math import inf
from pathlib import Path
from typing import Any

import psutil
from numpy.typing import NDArray

# A scan keeps about 100 bytes a point in memory, and all pairs of this many take 900 core-hours.
MAX_SAMPLES = 100_000_000
MAX_FEATURES = 10_000_000
# The lesser of points and features: one dense eigendecomposition of this order is needed.
MAX_RANK = 16_384
# Linux's control groups, by the controller's name in versions 2 and 1: where they are mounted, the
# files of the limit and the usage, and the prefix of the statistics that count descendants too.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def check_size(n_samples: int, n_features: int) -> None:
    """Raise a ``ValueError`` if the shape exceeds a documented limit."""
    for count, limit, unit in (
        (n_samples, MAX_SAMPLES, "points"),
        (n_features, MAX_FEATURES, "features"),
        (min(n_samples, n_features), MAX_RANK, "for the lesser of points and features"),
    ):
        if count > limit:
            raise ValueError(
                f"The data is {n_samples:,} x {n_features:,}, and the limit is {limit:,} {unit}."
            )


def get_available_bytes(root: Path = Path("/")) -> int:
    """Return the memory that could be allocated without swapping or passing a container's limit."""
    free = int(psutil.virtual_memory().available)
    for directory, limit, usage_file, prefix in _find_limited_groups(root):
        with suppress(OSError):
            statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
            # The usage includes the page cache, which the kernel reclaims on demand.
            cached = sum(int(statistics.get(f"{prefix}{age}active_file", 0)) for age in ("", "in"))
            free = min(free, limit - int((directory / usage_file).read_text()) + cached)
    return max(free, 0)


@cache
def _find_limited_groups(root: Path) -> list[tuple[Path, int, str, str]]:
    """Find the control groups above this process that give it less than the host's memory."""
    membership, groups = root / "proc/self/cgroup", []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        mount, limit_file, usage_file, prefix = _CGROUPS[controller]
        # Inside a container, the mount itself is the group and the longer names do not exist.
        for level in (group := Path(name.lstrip("/")), *group.parents):
            with suppress(OSError, ValueError):  # No limit is written as "max".
                limit = int((root / mount / level / limit_file).read_text())
                if limit < psutil.virtual_memory().total:
                    groups.append((root / mount / level, limit, usage_file, prefix))
    return groups


@dataclass
class MemoryBudget:
    """The memory that a fit may use.

    Attributes
    ----------
    limit : float
        ``max_memory``, in bytes.
    spillable_fraction : float
        The fraction of it for arrays that could be on disk. The rest is for those that cannot.
    used : int
        The bytes of the spillable arrays that are in memory now.
    """

    limit: float = inf
    spillable_fraction: float = 0.5
    used: int = 0

    def is_negligible(self, n_bytes: int) -> bool:
        """Return whether an array is too small to be worth a file, or a query of free memory."""
        return n_bytes <= min(2**20, self.spillable_fraction * self.limit / 64)

    def get_free_bytes(self) -> float:
        """Return the size of the largest spillable array that may still be kept in memory."""
        fraction = self.spillable_fraction
        return min(fraction * get_available_bytes(), fraction * self.limit - self.used)

    def track_array(self, array: NDArray[Any]) -> NDArray[Any]:
        """Count ``array`` as used until it is garbage-collected."""
        self._add_used(array.nbytes)
        weakref.finalize(array, self._add_used, -array.nbytes)
        return array

    def _add_used(self, n_bytes: int) -> None:
        self.used += n_bytes


_budget: ContextVar[MemoryBudget | None] = ContextVar("budget", default=None)


def get_memory_budget() -> MemoryBudget:
    """Return the current budget, or one that only the available memory limits."""
    return _budget.get() or MemoryBudget()


@contextmanager
def limit_memory(n_bytes: float | None, spillable_fraction: float = 0.5) -> Iterator[None]:
    """Apply a :class:`MemoryBudget` inside the context. None keeps the current one."""
    token = _budget.set(
        _budget.get() if n_bytes is None else MemoryBudget(n_bytes, spillable_fraction)
    )
    try:
        yield
    finally:
        _budget.reset(token)


def require_memory(n_bytes: float, purpose: str) -> None:
    """Raise a ``MemoryError`` if ``n_bytes`` exceed the available memory or the budget."""
    budget = get_memory_budget()
    for required, limit, source in (
        (n_bytes, get_available_bytes(), "is available"),
        (n_bytes / (1 - budget.spillable_fraction), budget.limit, "is allowed by max_memory"),
    ):
        if required > limit:
            raise MemoryError(
                f"{purpose} needs about {required / 1e9:.3g} GB, and {limit / 1e9:.3g} GB {source}."
            )
