"""``numax fit``."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

import numax
from numax.cli import options
from numax.cli.console import ExitCode, print_message, print_report
from numax.cli.data import DataArgument, align_columns
from numax.cli.methods import (
    METHOD,
    METHODS,
    build_estimators,
    build_inapplicable_error,
    estimator_options,
    goal_options,
    require_labels,
)
from numax.cli.options import COUNT, FILE

if TYPE_CHECKING:
    from numax.estimators.base import Embedding
    from numax.io import Vectors

# Fitted attributes that are reported for the methods that have them.
REPORTED_ATTRIBUTES = (
    "trace", "gap", "n_rows_needed", "delta_bound", "prefix_deltas", "prefix_scales", "gain",
    "new_point_risk", "suggested_min_distance", "drift",
)  # fmt: skip


@click.command()
@options.data_argument
@option("-o", "--output", type=FILE, metavar="MODEL", help="Where to save the model, as npz.")
@option("--method", type=METHOD, help="[default: numax]")
@goal_options
@estimator_options
@options.pair_options
@option("--checkpoint", type=FILE, help="Keep the fit's state here, and resume from it.")
@option("--warm-start", type=FILE, metavar="MODEL", help="Start from a model and its settings.")
@option(
    "--max-pairs",
    type=COUNT,
    metavar="PAIRS",
    help="Scan at most this many pairs at a time. The certificate is then sampled.",
)
@option(
    "--max-memory",
    type=click.FloatRange(0, min_open=True),
    metavar="GB",
    callback=lambda _, __, gigabytes: gigabytes and gigabytes * 1e9,
    help="Beyond this, large arrays go to temporary files.  [default: the free memory]",
)
@option("--scheduler", "client", metavar="ADDRESS", help="Scan on this Dask cluster.")
@option("--device", metavar="NAME", help="Fit on this torch device, such as cuda.")
@options.held_out_options
@options.reader_options
@options.first
@options.ignore_names
@options.report_options
def fit(
    name: tuple[str, ...],
    output: Path | None,
    method: str | None,
    pairs: Path | None,
    warm_start: Path | None,
    held_out: str | None,
    held_out_key: str | None,
    first: int | None,
    ignore_names: bool,
    progress: bool,
    as_json: bool,
    **settings: Any,
) -> ExitCode:
    """Learn an embedding, and certify it on all pairs.

    With --delta it finds few components, with --size the least distortion. A model that misses
    delta is still saved, with its true certificate, and the exit code is 3. Under --max-pairs it
    is 3 if a scanned pair misses delta, and otherwise 4, since delta is then not proven.

    \b
    Examples:
      numax fit digits --delta 0.2 -o model.npz
      numax fit texts.parquet --id-column id --metric cosine --size 128 -o model.npz
      numax fit mnist --delta 0.4 --held-out mnist-test --checkpoint state.npz -o model.npz
    """  # noqa: D301
    data, checkpoint = DataArgument.from_options(name, settings), settings["checkpoint"]
    held_out_data = data.get_held_out(held_out, held_out_key)
    inputs = *data.paths, *(held_out_data.paths if held_out_data else ()), pairs, warm_start
    numax.io.check_outputs([output, checkpoint], inputs)
    method, model = _build_estimator(method, settings, warm_start, progress)

    names = getattr(model, "feature_names_in_", None)
    train = align_columns(data.read(first), names, ignore_names)
    require_labels([model], train.labels)
    fit_arguments = _get_fit_arguments(method, model, train, pairs)
    test = (
        align_columns(held_out_data.read(), train.feature_names, ignore_names)
        if held_out_data
        else None
    )
    if test is not None:
        numax.evaluation.inputs.check_held_out(test.X, train.X.shape[1], model.metric)

    start = time.perf_counter()
    model.fit(train.X, train.labels, **fit_arguments)
    report = _build_report(model, method, train, time.perf_counter() - start)
    finished = report["status"].is_complete
    if output is not None:
        _save_model(model, train.feature_names, output)
    if checkpoint is not None and output is not None and finished:
        checkpoint.unlink(missing_ok=True)
    elif checkpoint is not None:
        print_message(f"Kept {checkpoint}: a fit with the same data and settings resumes from it.")

    lines = [_format_summary(report), *_format_statements(model, report)]
    if test is not None:
        measurement = numax.evaluation.held_out(
            model,
            test.X,
            test.labels,
            against=train.X,
            y_against=None if test.labels is None else train.labels,
            importance=test.importance,
            n_jobs=model.n_jobs,
        )
        report["held_out"] = measurement.to_dict() | {"data": test.description}
        lines += ["Held out:", *(f"  {line}" for line in str(measurement).splitlines())]
    lines.append(f"Saved {output}." if output else "Not saved: add -o MODEL to keep it.")
    print_report("\n".join(lines), report | {"output": output}, as_json)
    if report["meets_delta"] is False:
        return ExitCode.DELTA_NOT_MET
    unproven = report["requested_delta"] is not None and report["meets_delta"] is None
    return ExitCode.DONE if finished and not unproven else ExitCode.INCONCLUSIVE


def _build_estimator(
    method: str | None, settings: dict[str, Any], warm_start: Path | None, verbose: bool
) -> tuple[str, Embedding]:
    """Return the method and its estimator: a new one, or the saved one to go on from."""
    if warm_start is None:
        method = method or "numax"
        return method, build_estimators([method], settings, verbose)[0]
    from numax.estimators.execution import EXECUTION_PARAMETERS

    model = numax.load(warm_start)
    saved = {each.estimator: key for key, each in METHODS.items()}.get(type(model).__name__)
    if saved is None:
        raise ValueError(f"{warm_start} holds a {type(model).__name__}, which only Python can fit.")
    if method not in (None, saved):
        raise click.UsageError(f"{warm_start} was fitted with --method {saved}, not {method}.")
    (fresh,) = build_estimators([saved], settings | {"warm_start": True}, verbose)
    # A cap is not inherited: it must never be chosen silently.
    replaced = {"max_pairs", *EXECUTION_PARAMETERS} | options.drop_unset(settings).keys()
    goal = {"delta", "n_components"}
    replaced |= goal if replaced & goal else set()
    params = fresh.get_params()
    return saved, model.set_params(**{name: params[name] for name in replaced & params.keys()})


def _get_fit_arguments(
    method: str, model: Embedding, train: Vectors, pairs: Path | None
) -> dict[str, Any]:
    from sklearn.utils.validation import has_fit_parameter

    fit_arguments = {}
    if train.importance is not None:
        fit_arguments["importance"] = train.importance
    if pairs is not None:
        fit_arguments["pairs"] = numax.io.read_pairs(pairs)
    for name in fit_arguments:
        if not has_fit_parameter(model, name):
            raise build_inapplicable_error(
                {"importance": "importance_column"}.get(name, name), [method]
            )
    return fit_arguments


def _save_model(model: Embedding, names: list[str] | None, output: Path) -> None:
    """Save the model with its columns' names, and without what concerns only this run."""
    import numpy as np

    if names is not None:
        model.feature_names_in_ = np.array(names, object)
    run = {"max_memory": None, "verbose": False, "warm_start": False}
    model.set_params(**{name: run[name] for name in run.keys() & model.get_params()}).save(output)


def _build_report(model: Embedding, method: str, train: Vectors, seconds: float) -> dict[str, Any]:
    delta, certificate = model.promise_.delta, model.certificate_
    guarantee, prefixes = model.guarantee_, getattr(model, "prefix_certificates_", {})
    attributes = [name for name in REPORTED_ATTRIBUTES if hasattr(model, f"{name}_")]
    meets_delta = None if delta is None else certificate.delta <= delta
    return certificate.to_dict() | {
        "requested_delta": delta,
        "meets_delta": None if meets_delta and not certificate.exhaustive else meets_delta,
        "method": method,
        "n_components": model.n_components_,
        "n_features": train.X.shape[1],
        "n_samples": train.X.shape[0],
        "status": getattr(model, "status_", numax.Status.CONVERGED),
        **{name: getattr(model, f"{name}_") for name in attributes},
        "guarantee": guarantee and guarantee.to_dict(),
        "prefix_certificates": {size: each.to_dict() for size, each in prefixes.items()},
        "seconds": seconds,
        "data": train.description,
    }


def _format_summary(report: dict[str, Any]) -> str:
    parts = ["{n_components:,} components for {n_features:,} features in {seconds:.2f} s"]
    if report.get("n_rows_needed", 0) > report["n_components"]:
        parts.append("equivalent to the {n_rows_needed:,} components that it needed")
    if "trace" in report:
        parts.append(
            "trace {trace:.5g}" + ", {gap:.1%} above a proven bound" * (report["gap"] >= 0)
        )
    if report.get("delta_bound"):
        parts.append("no such matrix has a delta below {delta_bound:.4g}")
    if "prefix_deltas" in report:
        deltas = " ".join(f"{delta:.3f}" for delta in report["prefix_deltas"])
        parts.append(f"the first 1, 2, ... components have delta {deltas}")
    if report["meets_delta"] is False:
        parts.append("delta={requested_delta} is NOT met")
    elif report["requested_delta"] is not None and not report["exhaustive"]:
        parts.append("delta={requested_delta} holds on the scanned pairs, but is NOT proven")
    return f"{METHODS[report['method']].label}: {'; '.join(parts).format(**report)}."


def _format_statements(model: Embedding, report: dict[str, Any]) -> list[str]:
    """Say what is proved for the fitted points, and what is known of new ones."""
    lines = [str(model.certificate_)]
    if "prefix_deltas" not in report:
        lines += [
            f"First {size} components: delta {each['delta']:.6g}, at scale {each['scale']:.6g}."
            for size, each in report["prefix_certificates"].items()
        ]
    if model.guarantee_:
        lines[0] = lines[0].removesuffix(" Unseen points are not covered.")
        lines.append(str(model.guarantee_))
    elif model.certificate_.scope != "atoms":
        statement = numax.evaluation.promise.Claim.from_model(model).new_point_statement
        lines.append(f"{statement} --coverage or numax calibrate gives one.")
    if report.get("drift") is not None:
        lines.append(
            f"Stored outputs of the earlier model lie {report['drift']:.1%} of a typical distance "
            "from their new images."
        )
    return lines
