"""Fits with ``coverage``: a guarantee for new points, from samples that are set aside.

At a given size, one map is fitted and an order statistic gives its delta. For a given delta, the
size search descends through a family of maps, with a :class:`CalibrationTrial` as its acceptance
test. Everything that shapes a candidate comes from a problem of the training samples alone, down to
its principal axes and its rule for duplicates.

One unusual sample or pair can end a trial early. The confidence is therefore divided among several
trials, each with a split of its own, and by the union bound the shortest result may be chosen.
"""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, replace
from math import inf, sqrt

import numpy as np

from numax.calibration.candidates import SNAPSHOT_PREFIX, CandidateSearch, choose_scale
from numax.calibration.families import BuiltFamily, MapFamily
from numax.calibration.gaussian import (
    build_fallback,
    compute_gaussian_size,
    create_gaussian_factory,
)
from numax.calibration.guarantee import CONFIDENCE, Guarantee, get_terms
from numax.calibration.held_out import compute_tolerance_limit
from numax.calibration.scores import compute_scores
from numax.calibration.settings import CoverageSettings
from numax.calibration.split import ShuffledSamples, Split
from numax.calibration.trial import CalibrationTrial, Candidate
from numax.calibration.validation import Validation
from numax.core.arrays import Indices
from numax.data.duplicates import DuplicateRule
from numax.fitting.recipes import scan_at_scale
from numax.optimize.problem import Problem
from numax.optimize.state import Fit, Iterate
from numax.pairs.pair_set import ScanResult


@dataclass(frozen=True, kw_only=True)
class GuaranteedFit(Fit):
    """A fit with its guarantee, which is None if a time limit cut the scan of all pairs short.

    Attributes
    ----------
    size : int
        The number of components that its matrix stands for.
    has_ended_early : bool
        Whether its trial ended well above the forecast size.
    """

    size: int
    guarantee: Guarantee | None
    has_ended_early: bool = False


def find_shortest_fit(
    trials: Iterable[CoverageFit], family: MapFamily, delta: float
) -> tuple[Problem, GuaranteedFit]:
    """Run trials until one does not end early, and return the shortest fit that meets ``delta``."""
    results = []
    for trial in trials:
        whole, fit = trial.fit_delta(copy(family), delta)  # A family remembers its last fit.
        results.append((whole, fit))
        if not fit.has_ended_early or whole.monitor.interruption:
            break
    return min(results, key=lambda r: (not r[1].guarantee, max(r[1].delta, delta), r[1].size))


@dataclass
class CoverageFit:
    """One fit with ``coverage``.

    Attributes
    ----------
    build_problem : callable
        Returns the problem of the samples at some indices, in that order, or with None of all
        samples. Its second argument replaces the estimator's rule for duplicates.
    seed : int
        Of any Gaussian matrix.
    n_trials : int
        The number of fits, this one among them, that share the confidence.
    """

    build_problem: Callable[[Indices | None, DuplicateRule | None], Problem]
    samples: ShuffledSamples
    coverage: float
    seed: int
    n_trials: int
    settings: CoverageSettings

    def fit_size(
        self, family: MapFamily, size: int, delta: float | None
    ) -> tuple[Problem, GuaranteedFit]:
        """Fit ``size`` components, and guarantee ``delta`` or else the least that can be proved."""
        risk = 1 - self.coverage
        split = self._split(self.settings.max_expected_failures / risk)
        validation = self._build_validation(split)
        whole, scale = (
            validation.whole,
            1.0 if delta else validation.choose_scale(family, size, risk),
        )
        problem = self._build_part(
            validation.append_missing(split.training), whole.pair_set.points.duplicate_rule
        )
        result = family.fit(problem, min(size, family.get_sizes(problem)[-1]), delta)
        if delta:
            scale = choose_scale(result, delta, None, self.settings)
        else:
            scale *= result.certificate.scale
        result = scan_at_scale(whole, result.linear_map.components.astype(np.float64), scale)
        # A score against all rows is no lower than against the reference rows, so both are bounded.
        pair_set = whole.pair_set
        evaluator = pair_set.build_evaluator(result.linear_map, result.certificate.scale)
        scores = compute_scores(
            evaluator, split.calibration, pair_set.stages[-1], pair_set.runner, axes=pair_set.basis
        )
        limit = max(compute_tolerance_limit(scores, split.allowance), delta or 0.0)
        return whole, self._build_fit(whole, result, size, limit, split)

    def fit_delta(self, family: MapFamily, delta: float) -> tuple[Problem, GuaranteedFit]:
        """Find few components for which ``delta`` is guaranteed, and met on all pairs."""
        settings, n_samples = self.settings, len(self.samples.order)
        max_calibration = sqrt(2 * settings.max_pair_failures * n_samples / (1 - self.coverage))
        split = self._split(max_calibration if family.is_unconstrained else 0)
        validation = self._build_validation(split)
        whole, n_features = validation.whole, validation.whole.pair_set.points.n_features
        rule = whole.pair_set.points.duplicate_rule
        forecast = (
            None if isinstance(family, BuiltFamily) else validation.forecast_size(family, delta)
        )

        fallback, expected_size = None, forecast.size if forecast else inf
        if family.is_unconstrained and forecast:
            probability = settings.fallback_failure_probability
            fallback = build_fallback(n_samples, n_features, delta, probability, self.seed)
            gaussian_size = compute_gaussian_size(n_samples, n_features, delta, 1.0)[0]
            if (
                gaussian_size < n_features
                and forecast.size > settings.gaussian_preference * gaussian_size
            ):
                factory = create_gaussian_factory(n_features, self.seed)
                family, forecast, split = BuiltFamily(lambda _: factory), None, self._split(0)
                expected_size = gaussian_size

        training = validation.append_missing(split.training)
        trial = CalibrationTrial(
            whole, self.samples, delta, training, split.calibration, split.allowance
        )
        if fallback is not None:
            trial.test(fallback)
        search = CandidateSearch(
            family, lambda indices: self._build_part(indices, rule), trial, forecast, settings
        )
        search.run()
        candidate, result = self._certify_shortest(trial, search)
        limit = max(result.certificate.delta, delta)
        fit = self._build_fit(whole, result, candidate.size, limit, split)
        max_size = settings.early_multiple * expected_size + settings.early_margin
        return whole, replace(fit, has_ended_early=fit.size > max_size)

    def _split(self, max_calibration: float) -> Split:
        settings = self.settings
        limit = min(max_calibration, settings.max_calibration_fraction * len(self.samples.order))
        return self.samples.split(
            self.coverage, limit, settings.min_training_samples, self.n_trials
        )

    def _build_part(self, indices: Indices, rule: DuplicateRule | None) -> Problem:
        problem = self.build_problem(indices, rule).in_phase("coverage", snapshot_key=None)
        # A new point must keep the band even if it differs from a sample only outside the span.
        problem = problem.with_map_options(min_complement_gain=1.0)
        has_complement = problem.basis.n_dims < problem.pair_set.points.n_features
        # Beside a Gaussian complement, even the rotation towards an earlier map changes distances.
        return problem.with_map_options(previous=None) if has_complement else problem

    def _build_validation(self, split: Split) -> Validation:
        settings, order = self.settings, self.samples.order
        n_training = len(order) - len(split.calibration)
        count = min(int(settings.validation_fraction * n_training), settings.max_validation_samples)
        indices = np.sort(order[-count:])
        training = np.setdiff1d(split.training, self.samples.add_copies(indices))
        problem = self._build_part(training, None)
        # An earlier fit may have seen the calibration samples, so none may start this one.
        starts = problem.monitor.starts
        problem.monitor.starts = {k: starts[k] for k in starts if k.startswith(SNAPSHOT_PREFIX)}
        whole = self.build_problem(None, problem.pair_set.points.duplicate_rule)
        return Validation(problem, whole, training, indices, settings)

    @staticmethod
    def _certify_shortest(
        trial: CalibrationTrial, search: CandidateSearch
    ) -> tuple[Candidate, ScanResult]:
        """Scan the last candidate that passed. If rounding makes it miss, try the one before.

        If none meets delta, return the first that was tested. It depends on no calibration sample,
        so it is guaranteed at the distortion that its scan finds.
        """
        for candidate in [*trial.passed[::-1], trial.first_candidate or search.last_candidate]:
            result = scan_at_scale(trial.whole, candidate.matrix, candidate.scale)
            if result.certificate.delta <= trial.delta:
                break
        return candidate, result

    def _build_fit(
        self, whole: Problem, result: ScanResult, size: int, delta: float, split: Split
    ) -> GuaranteedFit:
        guarantee = Guarantee(
            delta,
            self.coverage,
            CONFIDENCE,
            len(split.calibration),
            split.allowance,
            n_trials=self.n_trials,
            by_class=whole.pair_set.bounds.labels is not None,
            calibration_indices=tuple(self.samples.add_copies(split.calibration).tolist()),
            **get_terms(result.linear_map, result.certificate),
        )
        iterate = Iterate.from_factor(whole.basis.to_basis(result.linear_map.components))
        is_proved = result.certificate.exhaustive
        return GuaranteedFit(iterate, result, size=size, guarantee=guarantee if is_proved else None)
