"""``numax calibrate``."""

import warnings
from pathlib import Path
from typing import Any

import click
from click import option

import numax
from numax.cli import options
from numax.cli.console import ExitCode, print_report
from numax.cli.data import DataArgument, align_columns
from numax.cli.methods import limit_threads
from numax.cli.options import FILE, FRACTION
from numax.cli.verify import against_options, get_against_argument


@click.command()
@click.argument("path", metavar="MODEL", type=FILE)
@options.data_argument
@against_options
@option(
    "--coverage",
    type=FRACTION,
    default=0.99,
    show_default=True,
    help="The fraction of new points to guarantee, with 95% confidence.",
)
@option("-o", "--output", type=FILE, metavar="MODEL", help="Where to save the calibrated model.")
@options.threads
@options.reader_options
@options.first
@options.ignore_names
@options.as_json
def calibrate(
    path: Path,
    name: tuple[str, ...],
    against: str | None,
    against_key: str | None,
    against_first: int | None,
    coverage: float,
    output: Path | None,
    n_jobs: int | None,
    first: int | None,
    ignore_names: bool,
    as_json: bool,
    **settings: Any,
) -> ExitCode:
    """Give a saved model a guarantee for new points.

    DATA holds independent samples that the fit did not see. The result is the least delta that they
    prove against every row of --against. The model's outputs do not change.

    \b
    Example:
      numax calibrate model.npz held_out.npy --against fitted.npy -o calibrated.npz
    """  # noqa: D301
    data = DataArgument.from_options(name, settings)
    reference_data = get_against_argument(data, against, against_key, against_first)
    if reference_data is None:
        raise click.UsageError("Name the fitted data with --against or --against-key.")
    # The output may be MODEL itself: it is replaced atomically, and its map stays the same.
    numax.io.check_outputs([output], [*data.paths, *reference_data.paths])
    model = numax.load(path)
    names = getattr(model, "feature_names_in_", None)
    held_out = align_columns(data.read(first), names, ignore_names)
    reference = align_columns(
        reference_data.read(against_first),
        held_out.feature_names if names is None else names,
        ignore_names,
    )
    limit_threads(n_jobs)
    model.n_jobs = n_jobs or model.n_jobs
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # Matched above.
        model.calibrate(
            held_out.X,
            held_out.labels,
            against=reference.X,
            y_against=reference.labels,
            coverage=coverage,
        )
    if output is not None:
        model.save(output)
    assert model.guarantee_ is not None
    outcome = f"Saved {output}." if output else "Not saved: add -o MODEL to keep it."
    report = model.guarantee_.to_dict() | {"data": held_out.description, "output": output}
    print_report(f"{model.guarantee_}\n{outcome}", report, as_json)
    return ExitCode.DONE
