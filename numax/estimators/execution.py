"""The parameters that change how a fit runs, but not which problem it solves."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, fields
from numbers import Integral, Real
from os import PathLike
from typing import Any, Self

from numax.backend.factory import infer_device, open_backend
from numax.backend.protocol import Backend
from numax.core.limits import limit_memory
from numax.data.validation import check_number
from numax.estimators.progress import compute_fingerprint, keep_checkpoint, show_progress
from numax.optimize.monitor import Monitor, Round
from numax.optimize.state import Snapshot
from numax.scan.factory import open_runner
from numax.scan.runner import ScanRunner


@dataclass(frozen=True)
class ExecutionSettings:
    """Limits, observers and hardware. An estimator that lacks a parameter gets its default."""

    max_iter: int = 1000
    max_time: float | None = None
    max_memory: float | None = None
    callback: Callable[[Round], bool | None] | None = None
    checkpoint: str | PathLike[str] | None = None
    warm_start: bool = False
    verbose: bool = False
    n_jobs: int | None = None
    client: Any = None
    device: Any = None

    def __post_init__(self) -> None:
        check_number("max_iter", self.max_iter, Integral, least=1)
        check_number("max_time", self.max_time, Real, least=0, optional=True)
        check_number("max_memory", self.max_memory, Real, least=1, optional=True)
        if self.n_jobs == 0:
            raise ValueError("n_jobs must be a number of threads, or negative to count from all.")

    @classmethod
    def from_params(cls, params: dict[str, Any], X: Any = None) -> Self:
        """Select and validate these settings. A CUDA tensor ``X`` sets the default device."""
        settings = {name: params[name] for name in EXECUTION_PARAMETERS & params.keys()}
        if settings.get("client") is None:
            settings["device"] = infer_device(settings.get("device"), X)
        return cls(**settings)

    @contextmanager
    def open_backend(self) -> Iterator[Backend]:
        """Apply ``max_memory`` and ``n_jobs``, and select where the optimizer runs.

        With a ``client``, ``device`` is that of its workers, so the optimizer runs on the host.
        """
        device = self.device if self.client is None else None
        with limit_memory(self.max_memory), open_backend(device, self.n_jobs) as backend:
            yield backend

    def open_runner(self) -> AbstractContextManager[ScanRunner]:
        """Start the threads, cluster client or device that scans."""
        return open_runner(self.client, self.n_jobs, self.device)

    @contextmanager
    def open_monitor(self, snapshots: dict[str, Snapshot], *identity: Any) -> Iterator[Monitor]:
        """Create a fit's monitor, with its progress display and its checkpoint.

        ``snapshots`` are those of the previous fit. ``identity`` holds the arrays and parameters
        that a checkpoint must match.
        """
        monitor = Monitor(self.max_iter, self.max_time, [self.callback] if self.callback else [])
        if self.warm_start:
            monitor.starts |= snapshots
        with ExitStack() as stack:
            if self.verbose:
                stack.enter_context(show_progress(monitor))
            if self.checkpoint is not None:
                fingerprint = compute_fingerprint(*identity)
                stack.enter_context(keep_checkpoint(monitor, self.checkpoint, fingerprint))
            yield monitor


EXECUTION_PARAMETERS = frozenset(field.name for field in fields(ExecutionSettings))
