"""``numax transform`` and ``numax export``, which need no estimator and no compiler."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

import numax
from numax.cli import options
from numax.cli.console import print_message, print_report, show_progress
from numax.cli.data import DataArgument, align_columns, match_columns
from numax.cli.options import FILE

if TYPE_CHECKING:
    from numax.data.certificate import Certificate
    from numax.io import WriteResult


@click.command()
@click.argument("path", metavar="MODEL", type=FILE)
@options.data_argument
@option(
    "-o",
    "--output",
    type=FILE,
    required=True,
    help="A .npy, .csv, .tsv, .parquet, .fvecs or .mat file.",
)
@option(
    "--dtype",
    type=click.Choice(["int8", "float16", "float32", "float64"]),
    help="The type to store, even if lossy.  [default: float32 if the model and DATA are]",
)
@options.reader_options
@options.ignore_names
@options.report_options
def transform(
    path: Path,
    name: tuple[str, ...],
    output: Path,
    dtype: str | None,
    ignore_names: bool,
    progress: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Embed a file, which need not fit in memory.

    Rows keep their order, identifiers and labels. Named columns are matched with the model's.

    \b
    Examples:
      numax transform model.npz vectors.npy -o short.npy
      numax transform model.npz table.csv --id-column id -o short.parquet
      numax transform model.npz vectors.npy --dtype int8 -o short.npy
    """  # noqa: D301
    from numax.io.model_file import read_model

    model = read_model(path)
    with DataArgument.from_options(name, settings).open() as source:
        print_message(f"Reading {source}")
        linear_map = model.linear_map
        if order := match_columns(model.feature_names, source.feature_names, ignore_names):
            # Reordering the matrix once is cheaper than reordering every batch.
            indices = sorted(range(len(order)), key=order.__getitem__)
            components, mean = linear_map.components[:, indices], linear_map.mean[indices]
            linear_map = replace(linear_map, components=components, mean=mean)
        with show_progress("Transforming", progress) as update_progress:
            result = numax.io.transform_file(
                linear_map,
                source,
                output,
                lambda row_count: update_progress(row_count, source.n_samples),
                [path],
                dtype=dtype,
                certificate=model.certificate,
                step=(model.details.get("output_summary") or {}).get("step"),
            )
    _print_result(result, model.certificate, as_json, data=str(source), n_samples=source.n_samples)


@click.command()
@click.argument("path", metavar="MODEL", type=FILE)
@option("-o", "--output", type=click.Path(path_type=Path), required=True, help="Where to write.")
@option(
    "--format",
    metavar="FORMAT",
    help="npy, csv, mat, onnx, faiss or sentence-transformers.  [default: the output's suffix]",
)
@option("--sample", metavar="DATA", help="Typical inputs, to test float32 and train a codec on.")
@option("--allow-rounding", is_flag=True, help="Export even if float32 changes distances.")
@option("--codec", metavar="FACTORY", help="The faiss index behind the map.  [default: Flat]")
@option("--inner-product", is_flag=True, help="Search it by inner product, for a cosine model.")
@option("--bare", is_flag=True, help="Write the faiss index alone, to take transformed vectors.")
@options.reader_options
@options.ignore_names
@options.as_json
def export(
    path: Path,
    output: Path,
    format: str | None,
    sample: str | None,
    ignore_names: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Write a model for use without numax.

    Every format carries the centring and, under the cosine metric, the normalisation.

    \b
    Examples:
      numax export model.npz -o model.onnx
      numax export model.npz -o model.faiss --codec RR,PQ64x4fs --sample vectors.npy
      numax export model.npz -o head --format sentence-transformers
    """  # noqa: D301
    from numax.io.model_file import read_model

    export_options = {
        key: settings.pop(key) for key in ("allow_rounding", "codec", "inner_product", "bare")
    }
    model, X, inputs = read_model(path), None, [path]
    if sample is not None:
        data = DataArgument.from_options(sample, settings)
        X = align_columns(data.read(), model.feature_names, ignore_names).X
        inputs += data.paths
    for name in options.drop_unset(settings):
        raise click.UsageError(f"{options.get_flag(name)} applies only with --sample.")
    linear_map = replace(model.linear_map, gain=model.details.get("gain_"))
    certificate = model.certificate
    result = numax.io.export_map(
        linear_map, output, format, certificate, X, inputs, **export_options
    )
    _print_result(result, certificate, as_json, feature_names=model.feature_names)


def _print_result(
    result: WriteResult, certificate: Certificate, as_json: bool, **extra_fields: Any
) -> None:
    """Print what was written, with the certificate's figures unless they do not hold for it."""
    figures = certificate.to_dict()
    print_report(
        result,
        (dict.fromkeys(figures) if result.lossy else figures) | extra_fields | vars(result),
        as_json,
    )
