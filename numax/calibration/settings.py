"""The tuning values of a coverage fit. They decide its size and its time, never its validity."""

from dataclasses import dataclass

from numax.optimize.settings import Schedule

LOW_POWER_SCHEDULE = Schedule(settled_power=8, n_steps=25, capacity_fraction=0.4)


@dataclass(frozen=True)
class CoverageSettings:
    """How samples are set aside, and how the candidates' sizes and scales are chosen.

    Attributes
    ----------
    min_training_samples : int
    max_trials : int
        Of free matrices for a given delta. They share the confidence, whether or not all are run.
    early_multiple, early_margin : float, int
        A trial is repeated if it ends above this multiple of the forecast size plus the margin.
    max_calibration_fraction : float
        Of the samples, unless the coverage needs more. More calibration samples allow more
        failures, so that the size depends less on a few of them.
    max_pair_failures : float
        Two calibration samples that fail as a pair end a trial. This many such pairs may be
        expected at the greatest risk that is allowed, which limits the calibration samples too.
    max_expected_failures : int
        At a given size, calibration samples beyond this many expected failures hardly tighten
        the guarantee.
    validation_fraction, max_validation_samples : float, int
        The samples that forecast the size, or at a given size choose the scale.
    forecast_quantile, forecast_band_fraction : float
        A trial tends to end where this quantile of their extreme ratios spans this fraction of the
        band, in logarithms.
    max_forecast_fits, forecast_tolerance : int, float
        A forecast is final after so many fits, or once it changes by less than this fraction.
    start_multiple, built_start_multiple : float
        The first candidate has this multiple of the forecast size: for a baseline, of the least
        size that its training pairs allow.
    start_multiple_growth : float
        Times the fraction of the samples that calibrate, this is added to the first multiple. Their
        pairs with each other fail more often than validation shows.
    size_step, min_size_step, max_size_step : float
        The relative step to the next size is the first of these times the relative excess over the
        forecast, within the other two. A trial's result is a whole step above where it ends.
    max_gain_fraction : float
        New points shrink more than they stretch, so a map is scaled up: by at most this fraction
        of delta.
    training_band_fraction : float
        The training pairs keep within this fraction of delta if they can: new pairs go further.
    gaussian_preference : float
        A Gaussian matrix is used unless the forecast is below this fraction of its size. The first
        learned candidate would otherwise have too little margin.
    fallback_failure_probability : float
        That the first candidate, a long Gaussian matrix, distorts any pair too much.
    schedule : Schedule
        Of the driver, for free matrices.
    n_scans, n_search_scans : int
        Of a fit at a given size, and of each candidate of a search, which continues from the last.
    ridge_weight, random_secant_weight : float
        Of the free matrices' regularizer.
    n_spectrum_samples : int
        The samples whose nearest neighbours give the random secant its spectrum.
    spectrum_tilt, variance_floor : float
        That spectrum is divided by this power of each axis's relative variance plus the floor. The
        pairs that end a trial early lie along weaker axes than typical neighbours do.
    """

    min_training_samples: int = 32
    max_trials: int = 2
    early_multiple: float = 1.1
    early_margin: int = 3
    max_calibration_fraction: float = 0.25
    max_pair_failures: float = 0.4
    max_expected_failures: int = 50
    validation_fraction: float = 0.15
    max_validation_samples: int = 500
    forecast_quantile: float = 0.02
    forecast_band_fraction: float = 0.85
    max_forecast_fits: int = 4
    forecast_tolerance: float = 0.2
    start_multiple: float = 2.0
    start_multiple_growth: float = 6.0
    built_start_multiple: float = 8.0
    size_step: float = 0.25
    min_size_step: float = 0.04
    max_size_step: float = 0.25
    training_band_fraction: float = 0.85
    max_gain_fraction: float = 0.3
    gaussian_preference: float = 0.35
    fallback_failure_probability: float = 1e-3
    schedule: Schedule = LOW_POWER_SCHEDULE
    n_scans: int = 4
    n_search_scans: int = 2
    ridge_weight: float = 0.02
    random_secant_weight: float = 2.0
    n_spectrum_samples: int = 2000
    spectrum_tilt: float = 0.25
    variance_floor: float = 1e-3
