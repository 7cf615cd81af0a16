"""The options that several commands share. One that is not given is None, or empty."""

import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click
from click import option

type Decorator = Callable[[Any], Any]

FILE = click.Path(dir_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)
FRACTION = click.FloatRange(0, 1, min_open=True, max_open=True)


def combine_options(*decorators: Decorator) -> Decorator:
    """Combine options, to be listed in this order."""
    return lambda command: reduce(lambda inner, outer: outer(inner), decorators[::-1], command)


def drop_unset(options: dict[str, Any]) -> dict[str, Any]:
    """Keep the options that the user gave."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def get_flag(name: str) -> str:
    """Return the long flag of the running command's parameter ``name``."""
    command = click.get_current_context().command
    return next(max(each.opts, key=len) for each in command.params if each.name == name)


data_argument = click.argument("name", metavar="DATA...", nargs=-1, required=True)
reader_options = combine_options(
    option("--key", metavar="NAME", help="The array, or the column of vectors, among several."),
    option(
        "--id-column",
        metavar="COLUMN",
        multiple=True,
        help="A column, by name or position, that is no feature. Repeat it for several.",
    ),
    option("--label-column", metavar="COLUMN", help="The column of class labels."),
    option(
        "--feature-column",
        metavar="COLUMN",
        multiple=True,
        help="A feature, although it looks like identifiers or labels. Repeat it for several.",
    ),
    option("--labels", type=FILE, help="A file of class labels, one for each row."),
    option("--transpose", is_flag=True, default=None, help="Samples are in columns."),
    option("--header/--no-header", default=None, help="Whether a table starts with names."),
    option("--decimal", type=click.Choice([".", ","]), help="A table's decimal mark."),
    option("--delimiter", metavar="CHAR", help="What separates a table's cells."),
)
first = option("--first", type=COUNT, metavar="N", help="Use only the first N samples of DATA.")
ignore_names = option(
    "--ignore-names", is_flag=True, help="Take columns by position, whatever they are called."
)
held_out_options = combine_options(
    option("--held-out", metavar="DATA", help="Unseen points to measure on, read like DATA."),
    option("--held-out-key", metavar="NAME", help="Their array, in DATA or the held-out file."),
    option("--held-out-labels", type=FILE, help="A file of their labels."),
)
pair_options = combine_options(
    option("--pairs", type=FILE, help="Only these pairs: two row indices, from 0, on each line."),
    option(
        "--importance-column",
        metavar="COLUMN",
        help="Weights. A pair's band is delta over the larger of its two.",
    ),
)
metric = option("--metric", type=click.Choice(["euclidean", "cosine"]), help="[default: euclidean]")
min_distance = option(
    "--min-distance", type=float, help="Pairs this close are duplicates, and are only counted."
)
threads = option("--threads", "n_jobs", type=COUNT, help="[default: as many as BLAS uses]")
runtime_options = combine_options(
    option("--seed", "random_state", type=click.IntRange(0, 2**32 - 1), help="[default: 0]"),
    threads,
)
as_json = option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
report_options = combine_options(
    option(
        "--progress/--no-progress",
        default=None,
        callback=lambda _, __, value: sys.stderr.isatty() if value is None else value,
        help="Show progress on standard error.  [default: on a terminal]",
    ),
    as_json,
)
