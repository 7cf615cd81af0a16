"""What every benchmark shares: its command line, the machine's speed, and stored results.

A benchmark is a module, or a package with a ``__main__``, that has:

- ``main()``, run as ``python -m benchmarks.NAME [CASE...] [--quick]``. It reads the command line
  with `parse_cases`, and calls `save_result` as each case finishes, quick or not.
- ``TABLES``, and perhaps ``FIGURES``: functions of no arguments, by name. They measure nothing, but
  read with `load_result`, and return the text of a `format_table` or a Matplotlib figure.

``python -m benchmarks`` puts each table between ``<!-- table: NAME -->`` and ``<!-- /table -->`` in
the docs, and each figure in ``docs/figures/NAME.png``. It imports every module to find them, so a
benchmark imports optional libraries where it uses them.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_info

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Record = dict[str, Any]

REPOSITORY = Path(__file__).resolve().parents[1]
RESULTS = Path(__file__).parent / "results"
# Names another directory for results, so that the processes of one quick run can share it.
RESULTS_VARIABLE = "NUMAX_RESULTS"


class MissingResultError(LookupError):
    """A result, named by the message, has not been stored."""


def is_quick() -> bool:
    """Tell whether this process is a quick run, whose figures mean nothing."""
    return "--quick" in sys.argv[1:]


@cache
def measure_gemm_rate() -> float:
    """Measure float32 GFLOP/s, as the best of three 2000 x 2000 products."""
    side = 500 if is_quick() else 2000
    left, right = np.random.default_rng(0).random((2, side, side), np.float32)
    return 2 * side**3 / min(time_call(lambda: left @ right)[1] for _ in range(3)) / 1e9


def time_call[Value](action: Callable[[], Value]) -> tuple[Value, float]:
    """Return what an action returns, and its wall seconds."""
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def describe_processor() -> str:
    """Name the processor, with its family and model: virtual machines omit those from the name."""
    if not (path := Path("/proc/cpuinfo")).exists():
        return platform.processor()
    fields = dict(re.findall(r"^(.+?)\s*: (.*)", path.read_text(), re.MULTILINE))
    if "model name" not in fields:
        return platform.machine()
    return f"{fields['model name']}, family {fields.get('cpu family')}, model {fields.get('model')}"


def describe_hardware() -> dict[str, Any]:
    """Describe the machine and the libraries that set its speed."""
    blas = next((pool for pool in threadpool_info() if pool["user_api"] == "blas"), {})
    return {
        "processor": describe_processor(),
        "cores": os.cpu_count(),
        "blas": {key: blas.get(key) for key in ("internal_api", "architecture", "num_threads")},
        "gemm_gflops": round(measure_gemm_rate(), 1),
        "python": platform.python_version(),
        **{name: version(name) for name in ("numpy", "numba", "scikit-learn")},
    }


def parse_cases(
    description: str | None, known: Collection[str] = ()
) -> tuple[Collection[str], bool]:
    """Read the command line: the cases to run (by default, all), and whether to be quick."""
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument(
        "--quick", action="store_true", help="run small, into a temporary directory"
    )
    parser.set_defaults(cases=[])
    if known:
        parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(known)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(known):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    return arguments.cases or known, arguments.quick


def print_figures(name: str, figures: Record) -> None:
    """Print figures on one line."""
    parts = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in figures.items())
    print(f"{name}: {', '.join(parts)}", flush=True)


def get_results_directory() -> Path:
    """Return where results are kept. For a quick run, that is a temporary directory."""
    if is_quick() and not os.environ.get(RESULTS_VARIABLE):
        os.environ[RESULTS_VARIABLE] = tempfile.mkdtemp(prefix="numax-quick-")
        print(f"Quick results go to {os.environ[RESULTS_VARIABLE]}", flush=True)
    return Path(os.environ.get(RESULTS_VARIABLE) or RESULTS)


def _get_result_path(name: str) -> Path:
    return get_results_directory() / f"{name.replace('-', '_')}.json"


def get_commit(checkout: Path = REPOSITORY) -> str | None:
    """Return a checkout's commit, with ``-dirty`` if the code differs, or None without git."""
    if not (checkout / ".git").exists():
        return None
    commit, changes = (
        subprocess.check_output(["git", "-C", checkout, *arguments], text=True).strip()
        for arguments in (
            ["rev-parse", "--short", "HEAD"],
            ["status", "--porcelain", "numax", "benchmarks/*.py"],
        )
    )
    return f"{commit}-dirty" if changes else commit


def save_result(name: str, payload: Record) -> None:
    """Store ``payload`` as ``NAME.json``, with the command, the commit and the hardware."""
    module = getattr(sys.modules["__main__"].__spec__, "name", sys.argv[0])
    command = " ".join(["python -m", module.removesuffix(".__main__"), *sys.argv[1:]])
    record = {
        "command": command,
        "commit": get_commit(),
        "hardware": describe_hardware(),
        **payload,
    }
    text = json.dumps(record, indent=1, default=lambda value: value.tolist())
    # A list of numbers takes one line.
    text = re.sub(r"\[\n[-+.,\de\s]+\]", lambda found: json.dumps(json.loads(found[0])), text)
    path = _get_result_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")


def load_result(name: str) -> Record:
    """Return what `save_result` stored, or raise `MissingResultError`."""
    path = _get_result_path(name)
    if not path.exists():
        raise MissingResultError(path.name)
    return json.loads(path.read_text())


def format_cell(value: object) -> str:
    """Format a float to three digits, an integer with commas, and None as nothing."""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else str(value)


def format_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table, with each value formatted by `format_cell`."""
    lines = [
        "| " + " | ".join(format_cell(value) for value, _ in zip(row, header, strict=True)) + " |"
        for row in (header, *rows)
    ]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def create_panels(n_columns: int, n_rows: int = 1, **options: Any) -> tuple[Figure, Any]:
    """Return a figure with a grid of axes, all of one size."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4 * n_columns, 3.4 * n_rows), layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, **options)
