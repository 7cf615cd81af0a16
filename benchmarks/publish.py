"""Find the benchmarks, and write their tables and figures into the docs."""

import importlib
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.harness import MissingResultError

PACKAGE = Path(__file__).parent
DOCS = PACKAGE.parent / "docs"
PAGES = [PACKAGE.parent / "README.md", *sorted(DOCS.glob("*.md"))]
MARKED_TABLE = re.compile(r"<!-- table: (?P<name>\S+) -->\n(?P<body>.*?)<!-- /table -->", re.DOTALL)
DOTS_PER_INCH = 90


def find_benchmarks() -> dict[str, ModuleType]:
    """Return each module that has tables or figures, by its name below ``benchmarks``."""
    found = {}
    for entry in pkgutil.walk_packages([str(PACKAGE)], "benchmarks."):
        if not entry.name.endswith("__main__"):
            module = importlib.import_module(entry.name)
            is_benchmark = hasattr(module, "TABLES") or hasattr(module, "FIGURES")
            if is_benchmark and (entry.ispkg or hasattr(module, "main")):
                found[entry.name.removeprefix("benchmarks.")] = module
    return found


def collect_builders(modules: Iterable[ModuleType], kind: str) -> dict[str, Callable[[], Any]]:
    """Merge the modules' ``TABLES`` or ``FIGURES``."""
    merged: dict[str, Callable[[], Any]] = {}
    for module in modules:
        for name, make in getattr(module, kind, {}).items():
            if merged.setdefault(name, make) is not make:
                raise ValueError(f"Two benchmarks have {name!r} in their {kind}.")
    return merged


def build_outputs(modules: Iterable[ModuleType], kind: str) -> Iterator[tuple[str, Any]]:
    """Yield each table or figure whose results are stored, and report the others."""
    for name, make in collect_builders(modules, kind).items():
        try:
            yield name, make()
        except MissingResultError as missing:
            print(f"Skipped {name} in {kind.lower()}: {missing} is not stored.")


def replace_tables(page: str, tables: dict[str, str]) -> str:
    """Return a page with these tables between their markers, and any others as they were."""

    def replace(match: re.Match[str]) -> str:
        name = match["name"]
        if name not in tables:
            return match[0]
        return f"<!-- table: {name} -->\n\n{tables[name]}\n\n<!-- /table -->"

    return MARKED_TABLE.sub(replace, page)


def publish(modules: Iterable[ModuleType], output_directory: Path = DOCS) -> None:
    """Write the pages with fresh tables into ``output_directory``, and the figures below it."""
    modules = list(modules)
    tables = dict(build_outputs(modules, "TABLES"))
    (output_directory / "figures").mkdir(parents=True, exist_ok=True)
    for source in PAGES:
        page = source.read_text(encoding="utf-8")
        fresh = replace_tables(page, tables)
        if fresh != page or output_directory != DOCS:
            (source if output_directory == DOCS else output_directory / source.name).write_text(
                fresh, encoding="utf-8"
            )
    for name, figure in build_outputs(modules, "FIGURES"):
        figure.savefig(output_directory / "figures" / f"{name}.png", dpi=DOTS_PER_INCH)
