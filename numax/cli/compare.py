"""``numax compare``."""

from pathlib import Path
from typing import Any

import click
from click import option

import numax
from numax.cli import options
from numax.cli.console import ExitCode, print_message, print_report
from numax.cli.data import DataArgument, align_columns
from numax.cli.methods import (
    COMPARABLE,
    COMPARED_BY_DEFAULT,
    METHODS,
    build_estimators,
    estimator_options,
    require_labels,
)
from numax.cli.options import COUNT, FILE, FRACTION
from numax.core.atomic import atomic_path

IMAGE_SUFFIXES = ".png", ".svg", ".pdf"


@click.command()
@options.data_argument
@option(
    "--method",
    "methods",
    type=COMPARABLE,
    multiple=True,
    default=COMPARED_BY_DEFAULT,
    show_default=True,
    help="Repeat it for several. The others are measured against the first.",
)
@option(
    "--matrix",
    "matrices",
    type=FILE,
    multiple=True,
    help="Also compare this matrix, in any format that DATA may have. Repeat it for several.",
)
@option("--report", type=FILE, metavar="PAGE", help="Also write one self-contained HTML page.")
@option("--plot", type=FILE, metavar="IMAGE", help="Also write the main plot: .png, .svg or .pdf.")
@option(
    "--delta",
    "deltas",
    type=FRACTION,
    multiple=True,
    help="Keep squared distances within 1 +- DELTA. Repeat it for a sweep.  "
    "[default: 0.2, unless --size is given]",
)
@option(
    "--size",
    "sizes",
    type=COUNT,
    multiple=True,
    metavar="COMPONENTS",
    help="The number of components. Repeat it for a sweep.",
)
@option(
    "--seeds", "n_seeds", type=COUNT, help="In a sweep, draws of each random matrix.  [default: 5]"
)
@option(
    "--codec", metavar="FACTORY", help="Also measure this faiss codec, behind each map and alone."
)
@option(
    "--snr",
    type=float,
    metavar="DB",
    help="Also recover the held-out points from measurements with this signal-to-noise ratio.",
)
@estimator_options
@option(
    "--test-size",
    type=FRACTION,
    help="The fraction to hold out.  [default: 0.2, to 10,000 samples]",
)
@options.held_out_options
@options.reader_options
@options.first
@options.ignore_names
@options.report_options
def compare(
    name: tuple[str, ...],
    methods: tuple[str, ...],
    matrices: tuple[Path, ...],
    report: Path | None,
    plot: Path | None,
    deltas: tuple[float, ...],
    sizes: tuple[int, ...],
    n_seeds: int | None,
    codec: str | None,
    snr: float | None,
    test_size: float | None,
    held_out: str | None,
    held_out_key: str | None,
    first: int | None,
    ignore_names: bool,
    progress: bool,
    as_json: bool,
    **settings: Any,
) -> ExitCode:
    """Put NuMax beside PCA and random projections.

    Sizes are compared at the same promise, and all else at the same size, on the same held-out
    points. The exit code is 3 if the first method misses delta.

    \b
    Examples:
      numax compare digits
      numax compare digits --delta 0.3 --coverage 0.99
      numax compare digits --size 8 --size 16 --size 32 --plot sweep.png
      numax compare digits --size 16 --snr 20 --matrix mine.npy
      numax compare texts.npy --metric cosine --size 128 --report report.html
      numax compare sift.hdf5 --key train --held-out-key test --first 20000 --delta 0.3
    """  # noqa: D301
    is_sweep = len(set(deltas)) > 1 or len(set(sizes)) > 1
    if sizes and len(set(deltas)) > 1:
        raise click.UsageError("With --size, give at most one --delta.")
    if n_seeds is not None and not is_sweep:
        raise click.UsageError("--seeds needs a sweep: repeat --delta or --size.")
    if plot is not None and (plot.suffix.lower() not in IMAGE_SUFFIXES or plot == report):
        raise click.UsageError(
            f"--plot needs a file of its own, ending in {', '.join(IMAGE_SUFFIXES)}."
        )
    data, methods = DataArgument.from_options(name, settings), tuple(dict.fromkeys(methods))
    held_out_data = data.get_held_out(held_out, held_out_key)
    numax.io.check_outputs(
        [report, plot], [*matrices, *data.paths, *(held_out_data.paths if held_out_data else ())]
    )
    models = build_estimators(methods, settings, progress)
    train = data.read(first)
    require_labels(models, train.labels)
    test = (
        align_columns(held_out_data.read(), train.feature_names, ignore_names)
        if held_out_data
        else None
    )

    by_label: dict[str, Any] = {
        METHODS[key].label: model for key, model in zip(methods, models, strict=True)
    }
    by_label |= {str(path): numax.io.read_matrix(path, train.X.shape[1]) for path in matrices}
    targets: dict[str, Any]
    if is_sweep:
        targets = {"deltas": deltas, "sizes": sizes, "n_seeds": n_seeds}
    else:
        targets = {"delta": min(deltas, default=None), "n_components": min(sizes, default=None)}
    shared = {key: settings.get(key) for key in ("coverage", "metric", "random_state")}
    run: Any = numax.evaluation.sweep if is_sweep else numax.evaluation.compare
    comparison = run(
        train.X,
        train.labels,
        methods=by_label,
        X_test=test.X if test else None,
        y_test=test.labels if test else None,
        test_size=test_size,
        codec=codec,
        snr=snr,
        progress=(lambda label: print_message(f"Fitting {label}")) if progress else None,
        **options.drop_unset(targets | shared),
    )
    files = {"data": train.description, "report": report, "plot": plot}
    print_report(comparison, comparison.to_dict() | files, as_json)
    if report is not None:
        numax.plots.write_report(comparison, report, title=data.name, description=train.description)
        print_message(f"Wrote {report}")
    if plot is not None:
        with atomic_path(plot) as temporary:
            figure = next(iter(numax.plots.report.create_figures(comparison).values()))
            figure.savefig(temporary, format=plot.suffix[1:].lower())
        print_message(f"Wrote {plot}")
    if is_sweep and report is None and plot is None:
        print_message("For the plot, add --plot sweep.png or --report sweep.html.")
    return ExitCode.DONE if comparison.met else ExitCode.DELTA_NOT_MET
