"""Validation samples: training samples that are held back at first, to show what new points do."""

from dataclasses import dataclass
from math import exp, inf, log, sqrt
from typing import NamedTuple

import numpy as np

from numax.calibration.families import MapFamily
from numax.calibration.settings import CoverageSettings
from numax.core.arrays import Floats, Indices
from numax.optimize.problem import Problem
from numax.optimize.size_search import guess_size
from numax.pairs.pair_set import ScanResult
from numax.scan.per_point import find_point_extremes


class SizeForecast(NamedTuple):
    """The size at which a trial is likely to end, and the log of the greatest new ratio there."""

    size: float
    log_stretch: float

    def get_stretch(self, size: int) -> float:
        """Return the greatest ratio to expect at another size.

        It falls half as fast as a random projection's, so a longer map gains margin on both sides.
        """
        return exp(self.log_stretch * (self.size / size) ** 0.25)


@dataclass(frozen=True)
class Validation:
    """The ``problem`` of the samples ``training``, and the samples ``indices`` that test its maps.

    Both are indices into ``whole``, the problem of all samples.
    """

    problem: Problem
    whole: Problem
    training: Indices
    indices: Indices
    settings: CoverageSettings

    def append_missing(self, indices: Indices) -> Indices:
        """Return ``training`` and then the other ``indices``, so that pair indices stay valid."""
        return np.concatenate([self.training, np.setdiff1d(indices, self.training)])

    def choose_scale(self, family: MapFamily, size: int, risk: float) -> float:
        """Return the factor on a map's scale that gives all but ``risk`` the narrowest band."""
        size = min(size, family.get_sizes(self.problem)[-1])
        lower, upper = self._measure_extremes(family.fit(self.problem, size, None))
        return float(np.quantile(lower, risk / 2) + np.quantile(upper, 1 - risk / 2)) / 2

    def forecast_size(self, family: MapFamily, delta: float) -> SizeForecast:
        """Fit a few sizes, to find where a trial is likely to end."""
        settings, sizes = self.settings, family.get_sizes(self.problem)
        target = settings.forecast_band_fraction * log((1 + delta) / (1 - delta))
        estimate, sufficient_size = float(guess_size(self.problem, delta)), inf
        for _ in range(settings.max_forecast_fits):
            size = min(max(round(estimate), sizes[0]), sizes[-1])
            lower, upper = self._measure_extremes(family.fit(self.problem, size, None))
            low = np.quantile(lower, settings.forecast_quantile)
            high = np.quantile(upper, 1 - settings.forecast_quantile)
            # The logarithmic spread of the ratios falls about as the size rises.
            estimate = size * float(np.clip(log(high / low) / target, 1 / 3, 3))
            sufficient_size = min(sufficient_size, size if estimate <= size else inf)
            estimate = min(max(estimate, sizes[0]), sufficient_size, sizes[-1])
            if (
                abs(log(estimate / size)) < settings.forecast_tolerance
                or self.problem.check_limits()
            ):
                break
        return SizeForecast(estimate, max(log(high), 0.0) * sqrt(size / estimate))

    def _measure_extremes(self, result: ScanResult) -> tuple[Floats, Floats]:
        """Return each validation sample's least and greatest ratio, at the certificate's scale."""
        pair_set, certificate = self.whole.pair_set, result.certificate
        evaluator = pair_set.build_evaluator(result.linear_map, certificate.scale)
        lower, upper = find_point_extremes(
            evaluator, self.indices, self.training, runner=pair_set.runner, axes=pair_set.basis
        )
        # With classes, a sample may have no pair with a lower bound, or none with an upper one.
        lower = np.nan_to_num(lower, posinf=certificate.lower)
        upper = np.nan_to_num(upper, neginf=certificate.upper)
        return lower.clip(1e-9), upper.clip(1e-9)
