"""What a model promised, and how much of that the data at hand can test."""

from dataclasses import dataclass, replace
from math import comb
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from numax.calibration.guarantee import Guarantee, format_band
from numax.calibration.signature import SIGNATURE_RTOL, DataSignature
from numax.core.arrays import Floats, Indices, Mask, Matrix
from numax.core.bounds import PairBounds
from numax.core.pair_list import deduplicate_pairs, encode_pairs
from numax.core.promise import Promise
from numax.data.basis import compute_principal_basis
from numax.data.certificate import Certificate
from numax.data.duplicates import ROUNDING
from numax.data.linear_map import LinearMap
from numax.data.validation import as_importance, as_pairs
from numax.estimators.base import Embedding
from numax.evaluation.encoding import Encoding
from numax.evaluation.inputs import check_map_input, encode_labels
from numax.pairs.neighbors import find_neighbor_pairs
from numax.scan.runner import ScanRunner

# Ratios that agree to this fraction are the same, up to rounding in float32.
RATIO_RTOL = 1e-4
# The relative tolerance of tied squared distances, and the extra neighbours searched for ties.
TIE_RTOL, MAX_TIES = 1e-9, 64


@dataclass(frozen=True)
class Claim:
    """A fitted map, with all that its model says about it.

    Attributes
    ----------
    risk : float or None
        The fit's estimate of the fraction of new points that leave the band.
    prefixes : dict of int to Certificate
    signature, centre
        Of the training data. Older files have no signature.
    """

    encoding: Encoding
    certificate: Certificate
    promise: Promise
    guarantee: Guarantee | None
    risk: float | None
    prefixes: dict[int, Certificate]
    feature_names: list[str] | None
    signature: DataSignature | None
    centre: Floats

    @classmethod
    def from_model(cls, model: Embedding) -> Self:
        """Read it from a fitted estimator."""
        check_is_fitted(model)
        certificate, rule = model.certificate_, model.certificate_.duplicate_rule
        if rule.rounding is None and model.min_distance is None:
            # A default distance that was saved alone must not hide visibly distinct pairs.
            rule = replace(rule, rounding=ROUNDING["float16"])
        names, risk = (
            getattr(model, key, None) for key in ("feature_names_in_", "new_point_risk_")
        )
        summary = model.output_summary_
        return cls(
            Encoding(model.linear_map_, rule, certificate.scale, summary.step if summary else None),
            certificate,
            model.promise_,
            model.guarantee_,
            None if risk is None or np.isnan(risk) else risk,
            getattr(model, "prefix_certificates_", None) or {},
            None if names is None else names.tolist(),
            model._training_signature,
            model._centre,
        )

    @property
    def linear_map(self) -> LinearMap:
        """What ``transform`` applies."""
        return self.encoding.linear_map

    @property
    def delta(self) -> float:
        """What the fit was asked for. For a size alone, what it reached."""
        return self.promise.delta or self.get_tolerant_delta(self.certificate)

    @property
    def new_point_delta(self) -> float:
        """The band that new points are counted against."""
        return self.guarantee.delta if self.guarantee else self.delta

    @property
    def new_point_statement(self) -> str:
        """What the model says of points that it has not seen."""
        if self.guarantee:
            return str(self.guarantee)
        if self.risk is None:
            return "The model has no guarantee for new points."
        samples = "their nearest" if self.promise.n_neighbors else "all"
        return (
            f"About {self.risk:.0%} of new points will not keep their squared distances to "
            f"{samples} fitted samples {format_band(self.delta, self.promise.by_class)}. "
            "That is an estimate, not a guarantee."
        )

    def get_tolerant_delta(self, certificate: Certificate) -> float:
        """Return a certified ``delta``, with room for the rounding of another run."""
        return certificate.delta + float(np.finfo(self.linear_map.components.dtype).eps) ** 0.5

    def validate_data(self, X: Any, min_rows: int = 2) -> Matrix:
        """Check data that is to be measured."""
        return check_map_input(X, self.linear_map, self.feature_names, "The data", min_rows)

    def covers_distances_to(self, X: Matrix) -> bool:
        """Tell whether ``X`` is the data that the statement about new points refers to."""
        if self.guarantee and self.guarantee.reference:
            return self.guarantee.reference.matches(self.linear_map, X)
        return self.was_fitted_to(X)

    def was_fitted_to(self, X: Matrix) -> bool:
        """Tell whether ``X`` is the training data, in any order."""
        if self.signature:
            return self.signature.matches(self.linear_map, X)
        # A file without a signature has the number of pairs, the centre and the extreme pairs.
        found = self.certificate
        has_all_pairs = found.exhaustive and found.scope in ("all pairs", "class-aware pairs")
        if has_all_pairs and found.n_pairs + found.n_skipped != comb(X.shape[0], 2):
            return False
        if found.exhaustive and not self.linear_map.normalize:
            error = np.abs(np.ravel(X.mean(axis=0, dtype=np.float64)) - self.centre).max()
            magnitude = max(float(X.max()), -float(X.min()))
            # A centre of zero is the same for every multiple of the data.
            if np.abs(self.centre).max() > SIGNATURE_RTOL * magnitude:
                return bool(error <= SIGNATURE_RTOL * np.abs(self.centre).max())
        extremes = {found.lower_pair: found.lower, found.upper_pair: found.upper}
        rows = np.ravel([pair for pair in extremes if pair])
        if found.weighted or rows.max() >= X.shape[0]:  # Weights are not saved, so they may be.
            return found.weighted
        evaluator = replace(self.encoding, rule=0.0).build_evaluator(PairBounds(), X[rows])
        ratios = evaluator.measure_pairs(np.arange(len(rows)).reshape(-1, 2))[1].tolist()
        certified = [ratio for pair, ratio in extremes.items() if pair]
        return len(ratios) == len(certified) and np.allclose(ratios, certified, RATIO_RTOL)


@dataclass(frozen=True)
class VerificationTerms:
    """The pairs to measure and their bounds.

    Attributes
    ----------
    missing_inputs : list of str
        What would be needed to test the promise.
    deviations : list of str
        What is tested here and was not promised.
    """

    bounds: PairBounds
    listed: Indices | None
    missing_inputs: list[str]
    deviations: list[str]


def build_terms(
    claim: Claim | None,
    X: Matrix,
    y: ArrayLike | None,
    importance: ArrayLike | None,
    pairs: ArrayLike | None,
    *,
    neighbors: bool = True,
    n_jobs: int | None = None,
) -> VerificationTerms:
    """Rebuild a promise's pairs and bounds on ``X``, as far as the arguments allow."""
    n_samples = X.shape[0]
    widths = None if importance is None else 1 / as_importance(importance, n_samples)
    listed = None if pairs is None else as_pairs(pairs, n_samples)
    if claim is None:
        return VerificationTerms(PairBounds(None, widths), listed, [], [])

    certificate, n_neighbors = claim.certificate, claim.promise.n_neighbors
    is_listed = certificate.scope in ("listed pairs", "secants")
    labels = encode_labels(y, n_samples) if claim.promise.by_class and y is not None else None
    if is_listed and n_neighbors and neighbors:
        near = _find_neighbor_pairs(
            claim, X, PairBounds(labels, widths), n_neighbors, ScanRunner(n_jobs)
        )
        listed = deduplicate_pairs(near if listed is None else np.vstack([listed, near]))

    missing_inputs = {
        "is class-aware, and no labels were given": claim.promise.by_class and labels is None,
        "is a coherence of atoms, and distances were measured": certificate.scope == "atoms",
        "is weighted, and no importance was given": certificate.weighted and widths is None,
        "covers only neighbours or listed pairs, and all pairs were measured": (
            is_listed and listed is None
        ),
    }
    deviations = {
        "The model was fitted without importance.": widths is not None and not certificate.weighted,
        "Only the listed pairs were measured, and the model's promise covers more.": (
            listed is not None and not is_listed
        ),
    }
    return VerificationTerms(
        PairBounds(labels, widths), listed, _select_true(missing_inputs), _select_true(deviations)
    )


def _find_neighbor_pairs(
    claim: Claim, X: Matrix, bounds: PairBounds, count: int, runner: ScanRunner
) -> Indices:
    """Pair each point with its nearest. Of points tied for last, take any that keep the promise.

    Rounding decides such ties, so the fit may have taken other points than a new search does.
    """
    evaluator, indices = claim.encoding.build_evaluator(bounds, X), np.arange(X.shape[0])
    basis = compute_principal_basis(evaluator.points)

    def is_violated(pairs: Indices) -> Mask:
        pair_list, ratios = evaluator.measure_pairs(pairs)
        outside = pair_list.pairs[bounds.compute_distortions(pair_list.pairs, ratios) > claim.delta]
        return np.isin(encode_pairs(pairs), encode_pairs(outside))

    near = find_neighbor_pairs(basis, count, indices, indices, runner=runner)
    anchors, count = np.unique(near[is_violated(near), 0]), len(near) // len(indices)
    if not len(anchors):
        return near
    wider = find_neighbor_pairs(basis, count + MAX_TIES, anchors, indices, runner=runner)
    distances = basis.points.compute_distances(wider).reshape(len(anchors), -1)
    last = distances[:, count - 1, None]
    tied = np.isclose(distances, last, rtol=TIE_RTOL, atol=0)
    order = np.lexsort([is_violated(wider).reshape(tied.shape), np.where(tied, last, distances)])
    chosen = order[:, :count] + tied.shape[1] * np.arange(len(anchors))[:, None]
    return np.vstack([near[~np.isin(near[:, 0], anchors)], wider[chosen.ravel()]])


def _select_true(statements: dict[str, bool]) -> list[str]:
    return [statement for statement, holds in statements.items() if holds]
