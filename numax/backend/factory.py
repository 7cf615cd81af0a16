"""The choice of a back end."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numax.backend.cpu import CPU
from numax.backend.protocol import Backend
from numax.core.arrays import is_tensor
from numax.core.threads import use_threads


def infer_device(device: Any, X: Any) -> Any:
    """Return ``device``, or if that is None and ``X`` is a CUDA tensor, the device of ``X``."""
    return X.device if device is None and is_tensor(X) and X.is_cuda else device


@contextmanager
def open_backend(device: Any = None, n_jobs: int | None = None) -> Iterator[Backend]:
    """Yield the back end of a torch ``device``, or the CPU's for None.

    Work on the host uses ``n_jobs`` threads inside the context.

    Raises
    ------
    ValueError
        If ``device`` is unknown or unavailable, or has no float64.
    MemoryError
        If the device runs out of memory inside the context.
    """
    with use_threads(n_jobs):
        if device is None:
            yield CPU
            return
        from numax.backend.torch_backend import TorchBackend  # torch is optional.

        backend = TorchBackend.from_name(device)
        with backend.activate():
            yield backend
