"""Checking a model, or any matrix, against any data."""

from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numax.calibration.copies import find_first_copies
from numax.core.arrays import Matrix, to_dense
from numax.core.bounds import PairBounds
from numax.data.linear_map import LinearMap
from numax.data.metric import METRICS
from numax.data.points import Points
from numax.data.validation import as_matrix, check_choice, check_delta, check_number
from numax.estimators.base import Embedding
from numax.evaluation.drift import run_drift_test
from numax.evaluation.encoding import Encoding, quantized
from numax.evaluation.inputs import check_map_input
from numax.evaluation.measurement import MAX_PAIRS, Measurement, MeasurementSettings
from numax.evaluation.new_points import NewPoints
from numax.evaluation.promise import Claim, VerificationTerms, build_terms
from numax.evaluation.unseen import add_new_points, encode_class_indices
from numax.evaluation.verdict import Verdict, Verification, judge_new_points, judge_pairs
from numax.scan.runner import ProgressCallback, ScanRunner
from numax.search.storage import check_storage_type, compute_int8_step


def verify(
    model: Embedding | ArrayLike,
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    against: Matrix | None = None,
    y_against: ArrayLike | None = None,
    delta: float | None = None,
    metric: str | None = None,
    scale: float | Literal["best"] | None = None,
    quantize: str | None = None,
    dtype: DTypeLike | None = None,
    importance: ArrayLike | None = None,
    pairs: ArrayLike | None = None,
    min_distance: float | None = None,
    exhaustive: bool = True,
    max_pairs: int = MAX_PAIRS,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> Verification:
    """Measure what a model, or any matrix, does to the distances within ``X``.

    A model is held to its own promise: its ``delta``, scale, duplicates, pairs and bounds.

    Parameters
    ----------
    model : fitted Embedding, or array-like of shape (n_components, n_features)
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y, importance, pairs : array-like, optional
        As in ``fit``. Labels matter only to a class-aware model.
    against, y_against : array-like, optional
        The fitted points, and their labels. ``X`` is then new data, and is tested for drift with at
        most 5% false alarms. With a ``delta`` that no guarantee covers, every point must keep it.
    delta : float, optional
        The bound to pass or fail against, in place of the model's.
    metric : {"euclidean", "cosine"}, optional
        For a matrix; Euclidean by default.
    scale : float or "best", optional
        What squared distances are divided by. For a matrix it is 1, unless the entries are whole
        numbers or the metric is cosine: such a matrix has no scale of its own, and gets the best.
    quantize : {"float16", "int8", "int4", "signs", "binary", "nonnegative"}, optional
        Round the matrix first, as :func:`quantized` does.
    dtype : {"float64", "float32", "float16", "int8"}, optional
        Measure the outputs as they are once stored in this type. For "int8" a model has its own
        step, and a matrix the one that fits its outputs for ``against``, or else for ``X``.
    min_distance : float, optional
        Pairs this close are counted and skipped.
    exhaustive : bool
        Whether to scan all pairs for the extremes, even when the other figures are sampled.
    max_pairs : int
        Beyond this many pairs, the quantiles and the fraction outside come from a sample.
    random_state : int, Generator or None
        Seeds that sample.
    n_jobs, progress
        As in :func:`numax.distortion`.
    """
    check_number("min_distance", min_distance, Real, least=0, optional=True)
    if not (scale in (None, "best") or (isinstance(scale, Real) and 0 < float(scale) < np.inf)):
        raise ValueError(f"scale must be a positive number or 'best', but is {scale!r}.")
    band = None if delta is None else check_delta(delta)
    min_rows = 2 if against is None else 1
    if isinstance(model, Embedding):
        claim = Claim.from_model(model)
        X, encoding, names = claim.validate_data(X, min_rows), claim.encoding, claim.feature_names
        own = claim.delta if against is None else claim.new_point_delta
        notes = _describe_overrides(
            claim, own, metric, delta=delta, scale=scale, min_distance=min_distance
        )
        band = band or own
    else:
        linear_map = _to_linear_map(
            model, X := as_matrix(X, min_rows=min_rows), metric or "euclidean"
        )
        claim, encoding, names, notes = None, Encoding(linear_map, None), None, []
        X = check_map_input(X, linear_map, None, "The data", min_rows)
        if scale is None and (linear_map.normalize or not (linear_map.components % 1).any()):
            scale = "best"
            notes.append("This matrix has no scale of its own, so it was given its best one.")
    fitted = check_map_input(against, encoding.linear_map, names)
    if claim is None and dtype is not None:
        step = compute_int8_step(encoding(X if fitted is None else fitted))
        encoding = replace(encoding, step=step)
    if fitted is not None and not (importance is None and pairs is None):
        raise ValueError("New points are tested on all their pairs: give no importance or pairs.")
    labels = encode_class_indices(claim, X, y, fitted, y_against)
    terms = build_terms(claim, X, y, importance, pairs, neighbors=fitted is None, n_jobs=n_jobs)
    untested = [
        f"The model's promise was not tested: it {reason}." for reason in terms.missing_inputs
    ]
    notes = untested + terms.deviations + notes
    encoding = _apply_rounding(encoding, quantize, dtype, notes)
    encoding = encoding if min_distance is None else replace(encoding, rule=min_distance)

    meter = MeasurementSettings(max_pairs, exhaustive, random_state, n_jobs, progress)
    if scale == "best":
        if terms.bounds.widths is not None:
            raise ValueError("With importance, give the scale as a number: no best one is found.")
        # New points must play no part in the map that they test.
        known = (terms.bounds, X) if fitted is None else (PairBounds(), fitted)
        scale = meter.measure(encoding.build_evaluator(*known), None, terms.listed).best_scale
    encoding = replace(encoding, scale=float(scale or encoding.scale))
    if (
        fitted is None
        or len(np.unique(find_first_copies(Points(X, encoding.linear_map.metric)))) > 1
    ):
        found = meter.measure(encoding.build_evaluator(terms.bounds, X), band, terms.listed)
    else:  # X has no pair of its own, so the figures on pairs are of its one point's distances.
        evaluator = encoding.build_evaluator(PairBounds(labels), X, fitted)
        pairs = np.column_stack(np.broadcast_arrays(0, X.shape[0] + np.arange(fitted.shape[0])))
        found = meter.measure(evaluator, band, pairs)
    found = add_new_points(found, encoding, X, fitted, labels, n_jobs)

    prefixes: dict[int, Measurement] = {}
    if claim and claim.prefixes and delta is None and fitted is None:
        prefixes = _measure_prefixes(claim, encoding, X, terms, meter)
    elif claim and claim.prefixes:
        notes.append("The prefixes have bands of their own, and were not tested.")
    if terms.missing_inputs and delta is None:
        passed, verdict = None, "No verdict: give a delta to pass or fail against."
    elif found.new_points and claim and _tests_drift(claim, delta):
        passed, verdict = _judge_drift(found.new_points, claim, X, fitted, n_jobs)
    elif found.new_points:
        passed, verdict = judge_new_points(found.new_points)
    else:
        unpromised = (
            claim if claim and not terms.missing_inputs and not claim.was_fitted_to(X) else None
        )
        passed, verdict = judge_pairs(found, prefixes, unpromised)
    return Verification(found, passed, verdict, tuple(notes), prefixes)


def _tests_drift(claim: Claim, delta: float | None) -> bool:
    """Tell whether some new points may leave the band. All must keep a user's own ``delta``."""
    return delta is None or (claim.guarantee is not None and delta >= claim.guarantee.delta)


def _judge_drift(
    found: NewPoints, claim: Claim, X: Matrix, fitted: Matrix, n_jobs: int | None
) -> Verdict:
    if not claim.covers_distances_to(fitted):
        return None, (
            "No verdict: against is not the data that the model was fitted or calibrated against."
        )
    if not found.n_outside:
        return judge_new_points(found)
    test = run_drift_test(
        claim.linear_map, claim.guarantee, fitted, X, found.is_outside, ScanRunner(n_jobs)
    )
    return test.passed, str(test) if claim.guarantee else f"{test}\n{claim.new_point_statement}"


def _to_linear_map(matrix: Any, X: Matrix, metric: str) -> LinearMap:
    check_choice("metric", metric, METRICS)
    components = to_dense(as_matrix(matrix, "The matrix", min_rows=1)).astype(np.float64)
    # Centring changes no distance, and keeps an offset from drowning the differences.
    mean = np.asarray(X.mean(axis=0, dtype=np.float64)).ravel() * (metric != "cosine")
    return LinearMap(components, mean, metric == "cosine")


def _apply_rounding(
    encoding: Encoding, quantize: str | None, dtype: DTypeLike | None, notes: list[str]
) -> Encoding:
    """Round the matrix and the outputs, and add to ``notes`` that they were."""
    if quantize is not None:
        components = quantized(encoding.linear_map.components, quantize)
        encoding = replace(encoding, linear_map=replace(encoding.linear_map, components=components))
        notes.append(f"The matrix was rounded to {quantize} first.")
    if dtype is not None:
        name = check_storage_type(dtype)
        encoding = replace(encoding, dtype=name)
        notes.append(f"These figures are of the outputs as stored in {name}.")
    return encoding


def _measure_prefixes(
    claim: Claim,
    encoding: Encoding,
    X: Matrix,
    terms: VerificationTerms,
    meter: MeasurementSettings,
) -> dict[int, Measurement]:
    """Measure each certified prefix, at its own scale and against its own band."""
    return {
        size: meter.measure(
            replace(encoding, prefix=size, scale=certificate.scale).build_evaluator(
                terms.bounds, X
            ),
            claim.get_tolerant_delta(certificate),
            terms.listed,
        )
        for size, certificate in claim.prefixes.items()
        if size < len(claim.linear_map.components)
    }


def _describe_overrides(claim: Claim, band: float, metric: str | None, **given: Any) -> list[str]:
    """Say where the arguments replace a model's own terms."""
    own_metric, certificate = claim.linear_map.metric.name, claim.certificate
    if metric not in (None, own_metric):
        raise ValueError(f"The model has the {own_metric} metric, not {metric!r}.")
    own = vars(certificate) | {"delta": band}
    notes = [
        f"Tested with {name}={value}, where the model's own promise has {own[name]:.6g}."
        for name, value in given.items()
        if value not in (None, own[name])
    ]
    if certificate.delta > claim.delta:
        notes.append(f"The fit missed delta={claim.delta}: it certified {certificate.delta:.6g}.")
    return notes
