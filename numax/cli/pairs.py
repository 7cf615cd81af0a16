"""``numax pairs``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

import numax
from numax.cli import options
from numax.cli.console import print_message, print_report, show_progress
from numax.cli.data import DataArgument, align_columns
from numax.cli.methods import limit_threads
from numax.cli.options import FILE

if TYPE_CHECKING:
    from numax.search.pairs import FoundPairs


@click.command()
@click.argument("path", metavar="MODEL", type=FILE)
@options.data_argument
@option(
    "--radius",
    type=click.FloatRange(min=0),
    required=True,
    help="A plain distance between original points; under cosine, between unit vectors.",
)
@option("--originals", metavar="DATA", help="The fitted data, which makes the result exact.")
@option("--originals-key", metavar="NAME", help="Its array, or its column of vectors.")
@option(
    "--originals-id-column",
    metavar="COLUMN",
    multiple=True,
    help="A column of it that is no feature. Repeat it for several.",
)
@option("-o", "--output", type=FILE, help="A .csv, .tsv or .parquet file for the pairs.")
@options.threads
@options.reader_options
@options.ignore_names
@options.report_options
def pairs(
    path: Path,
    name: tuple[str, ...],
    radius: float,
    originals: str | None,
    originals_key: str | None,
    originals_id_column: tuple[str, ...],
    output: Path | None,
    n_jobs: int | None,
    ignore_names: bool,
    progress: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """List the pairs of fitted points within a radius, from their reduced vectors.

    DATA is what numax transform wrote for all the fitted points. No pair is missed, and each is
    marked certain or not. With --originals, exactly the true pairs remain.

    \b
    Examples:
      numax pairs model.npz short.npy --radius 0.3 -o pairs.csv
      numax pairs model.npz short.npy --radius 0.3 --originals vectors.npy -o pairs.parquet
    """  # noqa: D301
    from numax.io.writers import check_table_path, write_table

    reduced_data = DataArgument.from_options(name, settings)
    original_options = options.drop_unset({"key": originals_key, "id_column": originals_id_column})
    if original_options and originals is None:
        raise click.UsageError("--originals-key and --originals-id-column need --originals.")
    original_data = None if originals is None else DataArgument((originals,), original_options)
    inputs = [path, *reduced_data.paths, *(original_data.paths if original_data else ())]
    if output is not None:
        check_table_path(output, inputs)

    model, reduced = numax.load(path), reduced_data.read()
    X, identifiers = None, reduced.carried
    if original_data is not None:
        names = getattr(model, "feature_names_in_", None)
        vectors = align_columns(original_data.read(), names, ignore_names)
        X, identifiers = vectors.X, vectors.carried | identifiers
    limit_threads(n_jobs)
    with show_progress("Scanning pairs", progress) as update_progress:
        found = numax.find_pairs(
            model, reduced.X, radius, X, n_jobs=n_jobs, progress=update_progress
        )
    if output is not None:
        print_message(str(write_table(output, _build_columns(found, identifiers), inputs)))
    print_report(found, found.to_dict() | {"data": reduced.description, "output": output}, as_json)


def _build_columns(found: FoundPairs, identifiers: dict[str, Any]) -> dict[str, Any]:
    ends = dict(zip(("first", "second"), found.pairs.T, strict=True))
    named = {f"{end}_{key}": ids[ends[end]] for key, ids in identifiers.items() for end in ends}
    return ends | {"certain": found.certain, "distance": found.distances} | named
