"""From a DATA argument to vectors: a built-in name, or files read as the options say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click

import numax
from numax.cli.console import print_message
from numax.cli.options import drop_unset, get_flag

if TYPE_CHECKING:
    from numax.io import Source, Vectors

DATASETS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "digits": lambda: numax.datasets.load_digits(),
    "squares": lambda: (numax.datasets.load_squares(), None),
    "mnist": lambda: numax.datasets.load_mnist(),
    "mnist20": lambda: numax.datasets.load_mnist(size=20),
    "mnist-test": lambda: numax.datasets.load_mnist("test"),
    "mnist20-test": lambda: numax.datasets.load_mnist("test", size=20),
}


@dataclass(frozen=True)
class DataArgument:
    """A DATA argument, with the options for reading it."""

    names: tuple[str, ...]
    options: dict[str, Any]
    held_out_labels: Path | None = None
    max_memory: float | None = None

    @classmethod
    def from_options(cls, name: str | Sequence[str], options: dict[str, Any]) -> Self:
        """Remove the reader's options from a command's ``options``."""
        keys = [field.name for field in fields(numax.io.ReadOptions) if field.name in options]
        reader_options = drop_unset({key: options.pop(key) for key in keys})
        names = (name,) if isinstance(name, str) else tuple(name)
        held_out_labels = options.pop("held_out_labels", None)
        return cls(names, reader_options, held_out_labels, options.get("max_memory"))

    @property
    def name(self) -> str:
        """The argument as it was typed."""
        return " ".join(self.names)

    @property
    def paths(self) -> list[Path]:
        """Every file that is read."""
        from numax.io.readers import KNOWN_SUFFIX, find_files

        if self.name in DATASETS:
            return []
        labels = self.options.get("labels")
        return find_files(self.names, KNOWN_SUFFIX) + ([labels] if labels else [])

    def get_held_out(self, name: str | None, key: str | None) -> Self | None:
        """Return the held-out data that ``--held-out`` and ``--held-out-key`` name, if any."""
        if name is None and key is None:
            if self.held_out_labels:
                raise click.UsageError("--held-out-labels needs --held-out or --held-out-key.")
            return None
        options = drop_unset(self.options | {"labels": self.held_out_labels})
        options |= drop_unset({"key": key})
        held_out = replace(self, names=(name,) if name else self.names, options=options)
        training_paths, held_out_paths = (
            {path.resolve() for path in data.paths} for data in (self, held_out)
        )
        shared = training_paths & held_out_paths - {Path(options.get("labels", "")).resolve()}
        if (shared or held_out.name == self.name) and options.get("key") == self.options.get("key"):
            raise click.UsageError("The held-out data is the training data, or a part of it.")
        return held_out

    def open(self) -> Source:
        """Open it, to read whole or in batches."""
        if self.name in DATASETS:
            return self._open_built_in()
        for path in self.paths:
            if not path.suffix and not path.exists():
                raise ValueError(f"{path} is neither a file nor one of {', '.join(DATASETS)}.")
        return numax.io.open_vectors(self.names, **self.options)

    def read(self, first: int | None = None) -> Vectors:
        """Read it whole, print its description, and keep the ``first`` rows."""
        from numax.core.limits import limit_memory

        with self.open() as source, limit_memory(self.max_memory):
            vectors = source.read()
        if first is not None and first < vectors.X.shape[0]:
            sliced = {name: getattr(vectors, name) for name in ("X", "labels", "importance")}
            sliced = {name: rows[:first] for name, rows in sliced.items() if rows is not None}
            description = f"{vectors.description}; using the first {first:,}"
            vectors = replace(vectors, description=description, carried={}, **sliced)
        print_message(f"Read {vectors.description}")
        return vectors

    def _open_built_in(self) -> Source:
        from numax.io.arrays import ArraySource

        for option in self.options:
            raise click.UsageError(
                f"{get_flag(option)} does not apply to the built-in {self.name}."
            )
        X, labels = DATASETS[self.name]()
        source = ArraySource(Path(self.name), X, numax.io.ReadOptions())
        if labels is not None:
            source.carried, source.label_name = {"label": labels}, "label"
            source.details.append("with labels")
        return source


def match_columns(
    expected: Sequence[str] | None, found: Sequence[str] | None, ignore_names: bool
) -> list[int] | None:
    """Return the index of each ``expected`` column if the order differs, and print a notice."""
    if expected is not None and (ignore_names or found is None):
        print_message("The fit had named columns. These are taken by position.")
        return None
    try:
        order = numax.io.get_column_order(expected, found)
    except ValueError as error:
        remedy = "Name extra columns with --id-column, or match by position with --ignore-names."
        raise ValueError(f"{error} {remedy}") from None
    if order is not None:
        print_message("The columns are in another order than in the fit, and were matched by name.")
    return order


def align_columns(vectors: Vectors, expected: Sequence[str] | None, ignore_names: bool) -> Vectors:
    """Put the columns of ``vectors`` into the ``expected`` order."""
    order = match_columns(expected, vectors.feature_names, ignore_names)
    if order is None or expected is None:
        return vectors
    return replace(vectors, X=vectors.X[:, order], feature_names=list(expected))
