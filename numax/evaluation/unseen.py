"""A model on points that it was not fitted to."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from numax.calibration.guarantee import CONFIDENCE
from numax.core.arrays import Indices, Matrix
from numax.core.bounds import PairBounds
from numax.core.statistics import compute_fraction_upper_bound
from numax.data.validation import check_delta
from numax.estimators.base import Embedding
from numax.evaluation.encoding import Encoding
from numax.evaluation.inputs import check_map_input, encode_joint_labels
from numax.evaluation.measurement import Measurement, MeasurementSettings
from numax.evaluation.new_points import NewPoints
from numax.evaluation.promise import Claim, build_terms


def held_out(
    model: Embedding,
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    against: Matrix | None = None,
    y_against: ArrayLike | None = None,
    importance: ArrayLike | None = None,
    delta: float | None = None,
    confidence: float = CONFIDENCE,
    **options: Any,
) -> Measurement:
    """Measure a model on points that it was not fitted to, and bound the fraction that it fails.

    Parameters
    ----------
    model : fitted Embedding
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Independent draws from the distribution of interest, which played no part in the fit.
    y, importance : array-like of shape (n_samples,), optional
        With these, a class-aware or weighted model keeps its kind of bounds. Otherwise, and for
        a model of neighbours or listed pairs, all pairs count alike, as the result's scope says.
    against, y_against : array-like, optional
        The fitted points, and their labels if ``y`` is given. The result's ``new_points`` then has
        the fraction of ``X`` that leaves the band against any of them, with no weights.
    delta : float, optional
        The band, by default the model's.
    confidence : float
        Of each ``share_bound``.
    **options
        ``exhaustive``, ``max_pairs``, ``random_state``, ``n_jobs`` and ``progress``, as in
        :func:`verify`.
    """
    claim, meter = Claim.from_model(model), MeasurementSettings(**options)
    X, fitted = (
        claim.validate_data(X),
        check_map_input(against, claim.linear_map, claim.feature_names),
    )
    band = claim.new_point_delta if delta is None else check_delta(delta)
    terms = build_terms(claim, X, y, importance, None, neighbors=False)
    labels = encode_class_indices(claim, X, y, fitted, y_against)
    return measure_held_out(
        claim.encoding, X, fitted, band, meter, terms.bounds, labels, confidence
    )


def measure_held_out(
    encoding: Encoding[Any],
    X: Matrix,
    fitted: Matrix | None,
    band: float,
    settings: MeasurementSettings,
    bounds: PairBounds | None = None,
    labels: Indices | None = None,
    confidence: float = CONFIDENCE,
) -> Measurement:
    """Do as :func:`held_out` for any map, on validated data."""
    found = settings.measure(encoding.build_evaluator(bounds or PairBounds(), X), band, None)
    bound = compute_fraction_upper_bound(
        found.n_outside / found.n_measured, found.n_points, confidence
    )
    found = replace(found, share_bound=bound, confidence=confidence)
    return add_new_points(found, encoding, X, fitted, labels, settings.n_jobs)


def encode_class_indices(
    claim: Claim | None, X: Matrix, y: Any, fitted: Matrix | None, y_fitted: Any
) -> Indices | None:
    """Return class numbers for the new points and then the fitted ones, if the bounds use them."""
    if fitted is None and y_fitted is not None:
        raise ValueError("y_against needs against, the points that it labels.")
    if fitted is None or claim is None or not claim.promise.by_class:
        return None
    return encode_joint_labels(y, X.shape[0], y_fitted, fitted.shape[0])


def add_new_points(
    found: Measurement,
    encoding: Encoding,
    X: Matrix,
    fitted: Matrix | None,
    labels: Indices | None,
    n_jobs: int | None,
) -> Measurement:
    """Add to a measurement of ``X`` its points' distances to the ``fitted`` ones, if given."""
    if fitted is None:
        return found
    evaluator = encoding.build_evaluator(PairBounds(labels), X, fitted)
    confidence = found.confidence or CONFIDENCE
    new = NewPoints.measure(evaluator, X.shape[0], found.band, confidence, n_jobs)
    return replace(found, new_points=new)
