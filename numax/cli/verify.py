"""``numax verify``."""

import zipfile
from pathlib import Path
from typing import Any

import click
from click import option

import numax
from numax.cli import options
from numax.cli.console import ExitCode, print_report, show_progress
from numax.cli.data import DataArgument, align_columns
from numax.cli.methods import limit_threads
from numax.cli.options import COUNT, FILE, FRACTION

# Spelled out, so that --help imports no numerical library.
QUANTIZATIONS = "float16", "signs", "binary", "nonnegative", "int4", "int8"


against_options = options.combine_options(
    option("--against", metavar="DATA", help="The fitted data. DATA then holds new points."),
    option("--against-key", metavar="NAME", help="Its array, in DATA or in the --against file."),
    option("--against-labels", "held_out_labels", type=FILE, help="A file of its labels."),
    option("--against-first", type=COUNT, metavar="N", help="The fit used only its first N rows."),
)


def get_against_argument(
    data: DataArgument, name: str | None, key: str | None, first: int | None
) -> DataArgument | None:
    """Return the data that ``against_options`` name, if they name any."""
    if (first or data.held_out_labels) and name is None and key is None:
        raise click.UsageError("--against-first and --against-labels need --against.")
    return data.get_held_out(name, key)


def _parse_scale(text: str) -> float | str:
    return text if text == "best" else float(text)


@click.command()
@click.argument("path", metavar="MODEL", type=FILE)
@options.data_argument
@against_options
@option("--delta", type=FRACTION, help="The bound.  [default: the model's own]")
@option("--quantize", type=click.Choice(QUANTIZATIONS), help="Round the matrix first.")
@option(
    "--dtype",
    type=click.Choice(["float32", "float16", "int8"]),
    help="Round the outputs, as stored.",
)
@option(
    "--scale", type=_parse_scale, metavar="NUMBER|best", help="Divide squared distances by this."
)
@options.metric
@option("--matrix-key", metavar="NAME", help="The matrix, in a file that holds several arrays.")
@options.pair_options
@options.min_distance
@option("--sample", type=COUNT, metavar="PAIRS", help="Measure about this many pairs, not all.")
@options.runtime_options
@options.reader_options
@options.first
@options.ignore_names
@options.report_options
def verify(
    path: Path,
    name: tuple[str, ...],
    against: str | None,
    against_key: str | None,
    against_first: int | None,
    matrix_key: str | None,
    pairs: Path | None,
    sample: int | None,
    first: int | None,
    ignore_names: bool,
    progress: bool,
    as_json: bool,
    **settings: Any,
) -> ExitCode:
    """Check a model, or any matrix, against any data.

    MODEL is a saved model, which is held to its own promise, or a matrix in any format that DATA
    may have. With --against, DATA is tested for drift, with at most 5% false alarms. The exit code
    is 3 if a test is not passed, and 4 if there is nothing to test or it needs labels, weights or
    pairs that were not given.

    \b
    Examples:
      numax verify model.npz digits
      numax verify model.npz new.csv --against fitted.csv
      numax verify model.npz new.csv --quantize int8 --delta 0.25
      numax verify projection.npy vectors.fvecs --scale best
    """  # noqa: D301
    data = DataArgument.from_options(name, settings)
    fitted_data = get_against_argument(data, against, against_key, against_first)
    is_model = _is_model(path)
    if is_model and matrix_key is not None:
        raise click.UsageError("--matrix-key does not apply to a saved model.")
    model_or_matrix: Any = numax.load(path) if is_model else None
    names = getattr(model_or_matrix, "feature_names_in_", None)
    vectors = align_columns(data.read(first), names, ignore_names)
    fitted_arguments: dict[str, Any] = {}
    if fitted_data is not None:
        fitted = align_columns(
            fitted_data.read(against_first),
            names if is_model else vectors.feature_names,
            ignore_names,
        )
        fitted_arguments = {"against": fitted.X, "y_against": fitted.labels}
    if not is_model:
        model_or_matrix = numax.io.read_matrix(path, vectors.X.shape[1], key=matrix_key)
    if sample is not None:
        settings |= {"exhaustive": False, "max_pairs": sample}

    # Naming it loads the libraries whose threads the next line limits.
    check = numax.evaluation.verify
    limit_threads(settings["n_jobs"])
    with show_progress("Scanning pairs", progress) as advance:
        result = check(
            model_or_matrix,
            vectors.X,
            vectors.labels,
            importance=vectors.importance,
            pairs=None if pairs is None else numax.io.read_pairs(pairs),
            progress=advance,
            **fitted_arguments,
            **options.drop_unset(settings),
        )
    print_report(result, result.to_dict() | {"data": vectors.description}, as_json)
    if result.passed is None:
        return ExitCode.INCONCLUSIVE if is_model else ExitCode.DONE
    return ExitCode.DONE if result.passed else ExitCode.DELTA_NOT_MET


def _is_model(path: Path) -> bool:
    """Tell a file that numax saved from a matrix, whatever it is called."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "format_version.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return False
