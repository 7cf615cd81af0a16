"""Rewrite the docs' tables and figures from the stored results."""

import argparse
import subprocess
import sys

from benchmarks.harness import get_results_directory, time_call
from benchmarks.publish import DOCS, find_benchmarks, publish


def run_benchmark(name: str, quick: bool) -> bool:
    """Run a benchmark in a process of its own, and return whether it finished."""
    print(f"== {name}", flush=True)
    command = [sys.executable, "-m", f"benchmarks.{name}", *["--quick"] * quick]
    process, seconds = time_call(lambda: subprocess.run(command, cwd=DOCS.parent, check=False))
    print(f"== {name}: {'failed' if process.returncode else 'done'} in {seconds:.0f} s", flush=True)
    return process.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", None, __doc__, allow_abbrev=False)
    parser.add_argument("--run", action="store_true", help="measure first")
    parser.add_argument(
        "--quick", action="store_true", help="measure small, and write to a temporary directory"
    )
    known = find_benchmarks()
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    names = arguments.names or list(known)

    output_directory = get_results_directory() / "docs" if arguments.quick else DOCS
    to_run = names if arguments.run or arguments.quick else []
    failed = [name for name in to_run if not run_benchmark(name, arguments.quick)]
    publish([known[name] for name in names], output_directory)
    print(f"The tables and figures are in {output_directory}")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
