"""The choice of a runner from an estimator's parameters."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from numax.backend.factory import open_backend
from numax.scan.runner import ScanRunner
from numax.scan.settings import DEVICE_SETTINGS, ScanSettings

if TYPE_CHECKING:
    from numax.backend.torch_backend import TorchBackend


@contextmanager
def open_runner(
    client: Any, n_jobs: int | None, device: Any = None, settings: ScanSettings | None = None
) -> Iterator[ScanRunner]:
    """Yield a runner for threads, for a torch ``device``, or for the workers of a Dask ``client``.

    With both, each worker screens on its own ``device``.
    """
    is_local_device = client is None and device is not None
    settings = settings or (DEVICE_SETTINGS if is_local_device else ScanSettings())
    # With a cluster, the device is the workers' and need not exist here.
    with open_backend(device if client is None else None, n_jobs) as backend:
        if client is not None:
            from numax.scan.cluster import ClusterRunner, connect_client

            with connect_client(client) as connected:
                yield ClusterRunner(n_jobs, settings, client=connected, device=device)
        elif device is not None:
            from numax.scan.device import DeviceRunner

            yield DeviceRunner(n_jobs, settings, backend=cast("TorchBackend", backend))
        else:
            yield ScanRunner(n_jobs, settings)
