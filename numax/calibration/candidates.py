"""The size search of a coverage fit: ever shorter candidates, until the trial ends.

No test may follow the end of the trial, so the search cannot bisect past it. It passes through
any isometries of the span, goes on from well above the forecast size, and takes smaller steps as it
approaches that.
"""

from collections.abc import Callable
from math import ceil, inf

import numpy as np

from numax.calibration.families import BuiltFamily, MapFamily
from numax.calibration.settings import CoverageSettings
from numax.calibration.trial import CalibrationTrial, Candidate
from numax.calibration.validation import SizeForecast
from numax.core.arrays import Indices, compute_checksum
from numax.fitting.recipes import SCALE_TOLERANCE, find_smallest_matrix
from numax.optimize.problem import Problem
from numax.optimize.size_search import Trial, search_size
from numax.optimize.state import Snapshot
from numax.pairs.pair_set import ScanResult

# A checkpoint holds each candidate under this prefix, the checksum of its samples, and its size.
SNAPSHOT_PREFIX = "coverage "


def choose_scale(
    result: ScanResult, delta: float, stretch: float | None, settings: CoverageSettings
) -> float:
    """Return what to divide a map's ratios by, so that most spare room in the band is below them.

    New points are mostly shrunk, and their greatest ratio is about ``stretch``. If that is unknown,
    the training pairs are centred in the band.
    """
    certificate, linear_map = result.certificate, result.linear_map
    lower, upper, reach = (
        certificate.lower,
        certificate.upper,
        settings.training_band_fraction * delta,
    )
    scale = (lower + upper) / 2
    if stretch is not None and upper * (1 - reach) <= lower * (1 + reach):
        scale = max(stretch / (1 + delta), 1 / (1 + settings.max_gain_fraction * delta))
        scale = min(max(scale, upper / (1 + reach)), lower / (1 - reach))
    scale *= certificate.scale
    if not linear_map.normalize:  # No ratio, even of a new point, exceeds the squared norm.
        matrix = linear_map.components.astype(np.float64)
        squared_norm = np.linalg.eigvalsh(matrix @ matrix.T)[-1]
        scale = min(scale, float(squared_norm) / (1 + delta * (1 - SCALE_TOLERANCE)))
    return scale or 1.0


class CandidateSearch:
    """Fits a family's maps to the trial's training samples, and has the trial test them.

    Attributes
    ----------
    forecast : SizeForecast or None
        None for a baseline, whose training pairs give it an exact least size.
    last_candidate : Candidate
        Whether or not it met delta on the training samples.
    """

    last_candidate: Candidate

    def __init__(
        self,
        family: MapFamily,
        build_problem: Callable[[Indices], Problem],
        trial: CalibrationTrial,
        forecast: SizeForecast | None,
        settings: CoverageSettings,
    ) -> None:
        self.family, self.build_problem = family, build_problem
        self.trial, self.forecast, self.settings = trial, forecast, settings
        self._update_problem()

    def run(self) -> None:
        """Add ever shorter candidates to those that the trial has passed."""
        family, trial, monitor = self.family, self.trial, self.problem.monitor
        sizes, multiple = family.get_sizes(self.problem), self.settings.start_multiple
        fraction = len(trial.pending) / len(trial.samples.order)
        multiple += self.settings.start_multiple_growth * fraction
        if isinstance(family, BuiltFamily):
            found = find_smallest_matrix(
                self.problem, family.create_factory(self.problem.basis), trial.delta
            )
            sizes = range(found[0] if found else sizes[-1], sizes.stop)
            multiple = self.settings.built_start_multiple
        forecast = self.forecast.size if self.forecast else sizes.start
        if trial.passed:
            sizes = range(sizes.start, min(sizes.stop, trial.passed[-1].size))
        if trial.has_ended or (trial.passed and monitor.interruption):
            return
        start = multiple * forecast + 1
        search_size(
            lambda size: self._try_size(size, forecast, start, sizes.start),
            lambda candidate: bool(trial.passed) and candidate is trial.passed[-1],
            sizes.stop if self._is_isometry(sizes.stop - 1) else start,
            sizes,
            lambda: trial.has_ended or self.problem.check_limits(),
        )

    def _try_size(
        self, size: int, forecast: float, start: float, min_size: int
    ) -> Trial[Candidate]:
        trial, settings = self.trial, self.settings
        step = settings.size_step * (size / forecast - 1)
        step = min(max(step, settings.min_size_step), settings.max_size_step)
        smaller = min(round(size * (1 - step)), size - 1)
        if not self._is_isometry(smaller):
            smaller = min(smaller, ceil(start))
        while self._fit_candidate(size):
            if trial.test(self.last_candidate) or trial.has_ended:
                return Trial(self.last_candidate, smaller)
            self._update_problem()
        # The training pairs reject this size. A random matrix may still pass at a smaller one.
        if isinstance(self.family, BuiltFamily) and size > min_size:
            return Trial(None, smaller)
        passed_size = trial.passed[-1].size if trial.passed else inf
        larger = min((size + passed_size) / 2, 2 * size)
        return Trial(
            self.last_candidate, larger if larger > (1 + settings.min_size_step) * size else inf
        )

    def _fit_candidate(self, size: int) -> bool:
        """Set ``last_candidate``, and return whether it meets delta on the training samples."""
        problem, delta, key = self.problem, self.trial.delta, f"{self._key} {size}"
        # A resumed fit replays the very same trial: a second attempt would spend the confidence.
        if snapshot := problem.monitor.starts.get(key):
            result = problem.scan(snapshot.components)
        else:
            result = self.family.fit(problem, size, delta)
        matrix, certificate = result.linear_map.components.astype(np.float64), result.certificate
        if problem.monitor.is_checkpointed and not problem.monitor.interruption:
            no_pairs = np.empty((0, 2), np.int64), np.empty(0)
            problem.monitor.starts[key] = Snapshot(matrix, *no_pairs, len(self.trial.training), 0)
        stretch = (
            self.forecast.get_stretch(size)
            if self.forecast and not self._is_isometry(size)
            else None
        )
        scale = choose_scale(result, delta, stretch, self.settings)
        self.last_candidate = Candidate(matrix, scale, size)
        gain = certificate.scale / scale
        return max(1 - gain * certificate.lower, gain * certificate.upper - 1) <= delta

    def _is_isometry(self, size: int) -> bool:
        """Tell whether the map of this size keeps the whole span, and errs only outside it.

        Such maps take no optimization, and their errors are symmetric.
        """
        return self.family.is_unconstrained and size >= self.problem.basis.n_dims

    def _update_problem(self) -> None:
        self.problem = self.build_problem(self.trial.training)
        self._key = f"{SNAPSHOT_PREFIX}{compute_checksum(self.problem.pair_set.points.source):x}"
