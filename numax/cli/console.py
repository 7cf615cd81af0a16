"""What a command prints: its report on standard output, and all else on standard error."""

import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import click


class ExitCode(IntEnum):
    """The exit codes."""

    DONE = 0
    ERROR = 1
    USAGE = 2
    DELTA_NOT_MET = 3
    INCONCLUSIVE = 4
    INTERRUPTED = 130


def print_message(message: str) -> None:
    """Print one line on standard error, without the control characters that a file may bring."""
    click.echo("".join(each if each.isprintable() else " " for each in message), err=True)


def print_report(text: object, figures: dict[str, Any], as_json: bool) -> None:
    """Print a command's report, for a reader or as strict JSON."""
    click.echo(
        json.dumps(_to_json_types(figures), indent=2, allow_nan=False) if as_json else str(text)
    )


def _to_json_types(value: Any) -> Any:
    """Return JSON's own types, with null for NaN and infinity."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_types(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@contextmanager
def show_progress(task: str, enabled: bool) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a function that takes the work done and the total, and draws them if ``enabled``."""
    if not enabled:
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as display:
        task_id = display.add_task(task, total=None)
        yield lambda done, total: display.update(task_id, completed=done, total=total)
