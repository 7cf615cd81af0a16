"""Observers of a running fit: the progress display and the checkpoint."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from numax.core.arrays import is_sparse, iter_row_blocks
from numax.core.tensor_matrix import TensorMatrix
from numax.estimators.serialization import deserialize_snapshots, serialize_snapshots
from numax.io.model_file import read_archive, write_archive
from numax.optimize.monitor import Monitor, Round

# Writing takes milliseconds, and this is the most work that a kill can lose.
CHECKPOINT_SECONDS = 10


def format_round(entry: Round) -> str:
    """Format a round as one line."""
    return (
        f"{entry.phase}: {entry.n_points:,} samples, {entry.rank} components, "
        f"distortion {entry.distortion:.4f}, {entry.n_support:,} support"
    )


@contextmanager
def show_progress(monitor: Monitor) -> Iterator[None]:
    """Show progress on standard error: a live line on a terminal, or else a line a scan."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    console = Console(stderr=True, markup=False, highlight=False)
    clock = TimeElapsedColumn(Column(min_width=7))
    columns = clock, TextColumn("{task.description}"), BarColumn(bar_width=None)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        line = bar.add_task("finding the principal axes", total=None)

        def show(entry: Round) -> None:
            bar.update(line, description=format_round(entry))
            if entry.scanned and not console.is_terminal:
                console.print(f"{entry.seconds:7.1f} s  {format_round(entry)}", soft_wrap=True)

        monitor.observers.append(show)
        monitor.progress = lambda done, total: bar.update(line, completed=done, total=total + 1)
        yield


@contextmanager
def keep_checkpoint(
    monitor: Monitor, path: str | PathLike[str], fingerprint: str
) -> Iterator[None]:
    """Resume from ``path`` if it exists, and keep it current, also when the fit is interrupted."""
    if Path(path).exists():
        saved = read_archive(path, "checkpoint")
        if saved["problem"] != fingerprint:
            raise ValueError(
                f"{path} is the checkpoint of a fit with other data or settings. "
                "Delete it, or name another file."
            )
        monitor.starts |= deserialize_snapshots(saved["phases"])
    monitor.is_checkpointed, last_write_time = True, time.monotonic()

    def write() -> None:
        nonlocal last_write_time
        phases = serialize_snapshots(monitor.get_snapshots())
        write_archive(path, "checkpoint", {"problem": fingerprint, "phases": phases})
        last_write_time = time.monotonic()

    write()  # A path that cannot be written should fail now, not after an hour.
    monitor.observers.append(
        lambda _: write() if time.monotonic() - last_write_time > CHECKPOINT_SECONDS else None
    )
    try:
        yield
    finally:
        write()


def compute_fingerprint(*parts: Any) -> str:
    """Digest arrays and settings, to identify the fit that a checkpoint belongs to."""
    digest = hashlib.sha256(usedforsecurity=False)
    for part in parts:
        for piece in (part.data, part.indices, part.indptr) if is_sparse(part) else (part,):
            if isinstance(piece, np.ndarray | TensorMatrix):
                digest.update(repr((piece.shape, piece.dtype)).encode())
                for block in iter_row_blocks(len(piece), piece[:1].size):
                    digest.update(piece[block].tobytes())
            else:
                digest.update(repr(piece).encode())
    return digest.hexdigest()
