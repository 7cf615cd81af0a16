"""Fits whose entries hardware can hold: a free fit, and then iterative rounding."""

from dataclasses import replace
from math import inf

import numpy as np

from numax.core.arrays import Floats
from numax.core.entries import Entries
from numax.core.linalg import count_leading_axes
from numax.fitting.rounding import Rounding, RoundingSchedule, rotate_for_entries
from numax.optimize.constraint_sets import Ball, Unconstrained
from numax.optimize.fixed_size import Driver
from numax.optimize.leading_axes import build_principal_factor
from numax.optimize.objective import Objective
from numax.optimize.problem import Problem
from numax.optimize.regularizers import Ridge
from numax.optimize.settings import Schedule
from numax.optimize.size_search import Trial, compare_distortions, extrapolate_size, search_size
from numax.optimize.state import Fit, HeldOutMap, Iterate

FULL_ROUNDING = RoundingSchedule(n_scans=24, descents_per_scan=3, n_steps=25)
# For the trials of a search. So few steps cannot repair what coarse rounding does at a high power.
TRIAL_ROUNDING = RoundingSchedule(n_scans=7, descents_per_scan=2, n_steps=10, last_power=32)


def fit_entries(
    problem: Problem,
    coded: Problem,
    entries: Entries,
    size: int,
    max_trace: float = inf,
    schedule: RoundingSchedule = FULL_ROUNDING,
) -> Fit:
    """Minimise the distortion of ``size`` components of codes, with at most ``max_trace``.

    ``coded`` is ``problem`` over the input's features. No sample is held out, since it would join
    after most entries are frozen, too late to be fitted.
    """
    problem, n_samples = problem.without_held_out(), len(problem.pair_set.points)
    coded = coded.without_held_out().in_phase("rounding", _get_snapshot_key(entries))
    rounding, fits = _plan_rounding(coded, entries, schedule, max_trace), []
    if (start := coded.load_snapshot()) and start.solution.rank == size:
        fits.append(_certify_codes(coded, rounding, start, max_trace))
        if start.n_points == n_samples:
            rounding.n_done = rounding.schedule.count_done(start.power)
    else:
        start = _fit_free_start(problem, coded, rounding, size)
    if rounding.n_done < schedule.n_descents:
        driver = run_rounding(coded, start, rounding)
        fits.append(_certify_codes(coded, rounding, driver.iterate, max_trace))
    best = min(fits, key=lambda fit: fit.delta)
    if not problem.monitor.interruption:
        coded.save_snapshot(best.iterate)
    return best


def fit_held_out_map(
    problem: Problem, coded: Problem, entries: Entries, size: int, max_trace: float
) -> HeldOutMap | None:
    """Round a second, short fit without the held-out samples, on which to measure the risk."""
    if not len(problem.held_out) or problem.monitor.interruption:
        return None
    coded = coded.in_phase("held-out rounding", snapshot_key=None)
    rounding = _plan_rounding(coded, entries, TRIAL_ROUNDING, max_trace)
    driver = run_rounding(coded, _fit_free_start(problem, coded, rounding, size), rounding)
    return HeldOutMap(coded.build_components(rounding.round(driver.factor)), driver.whole.scale)


def run_rounding(problem: Problem, start: Iterate, rounding: Rounding) -> Driver:
    """Run the driver on all samples of a problem over features, with ``rounding`` as projection."""
    is_capped = rounding.max_trace < inf
    trace_set = Ball(rounding.max_trace) if is_capped else Unconstrained()
    objective = Objective(0.0, Ridge(0.0), trace_set, is_scale_free=not is_capped)
    schedule = Schedule(capacity_fraction=0.2, is_preliminary=True)
    start = replace(start, n_points=len(problem.pair_set.points))
    driver = Driver(problem.with_map_options(finish=None), start, objective, schedule, rounding)
    driver.run()
    return driver


def find_fewest_entries(problem: Problem, coded: Problem, entries: Entries, delta: float) -> Fit:
    """Find few components that meet ``delta``, or else do the best with one for each feature."""
    n_features, monitor = problem.pair_set.points.n_features, problem.monitor
    key, size = (
        _get_snapshot_key(entries),
        count_leading_axes(problem.basis.variances, 1 - delta / 2),
    )
    if earlier := monitor.starts.get(key):
        size = len(earlier.components)
    coded = coded.in_phase("rounding", key)
    fits: list[Fit] = []

    def fit_at_size(size: int) -> Trial[Fit]:
        fits[:] = [fit_entries(problem, coded, entries, size, schedule=TRIAL_ROUNDING)]
        # Trials scatter by a few percent, so the next one aims that far below delta.
        return Trial(
            fits[0], extrapolate_size(size, compare_distortions(1.04 * fits[0].delta, delta))
        )

    sizes = range(1, n_features + 1)
    fit = search_size(
        fit_at_size, lambda fit: fit.delta <= delta, size, sizes, lambda: monitor.interruption
    )
    if monitor.interruption:
        return fit or fits[0]
    if fit is None:
        return fit_entries(problem, coded, entries, n_features)
    coded.save_snapshot(fit.iterate)
    return fit


def round_components(entries: Entries, components: Floats) -> Floats:
    """Return one gain times codes. Signs for features that never varied are drawn at random."""
    if entries.quantize(np.zeros(1)).any():
        signs = np.random.default_rng(0).choice([-1, 1], components.shape)
        components = np.where(components == 0, signs * np.abs(components).max(), components)
    return entries.round(components)


def _plan_rounding(
    coded: Problem, entries: Entries, schedule: RoundingSchedule, max_trace: float
) -> Rounding:
    basis = coded.basis
    if entries.is_multilevel:  # Fine codes stay near the free fit.
        schedule = replace(schedule, first_power=32, last_power=FULL_ROUNDING.last_power)
    if entries.quantize(np.zeros(1)).any():  # Constant features have signs too.
        max_trace *= basis.n_dims / basis.points.n_features
    return Rounding(entries, basis.variances, schedule, max_trace)


def _fit_free_start(problem: Problem, coded: Problem, rounding: Rounding, size: int) -> Iterate:
    """Return ``size`` unconstrained components of low distortion, as a start for ``rounding``."""
    power = max(rounding.schedule.first_power, rounding.schedule.last_power // 16)
    free = problem.in_phase("free fit", snapshot_key=None).with_map_options(
        finish=None, min_components=0
    )
    start = Iterate.from_factor(build_principal_factor(free, min(size, problem.basis.n_dims)))
    driver = Driver(free, start, Objective(), Schedule(is_preliminary=True))
    driver.run(lambda: driver.stage == driver.last_stage and driver.power >= power)
    start = driver.iterate
    # Components beyond the samples' span would be zero, which has no gradient. Others are split.
    copies = np.arange(size) % start.solution.rank
    factor: Floats = start.solution.factor[:, copies] / np.sqrt(np.bincount(copies)[copies])
    factor = coded.basis.to_basis(problem.basis.to_feature_space(factor))
    return start.with_factor(
        rotate_for_entries(rounding.entries, factor, rounding.variances, problem.rng)
    )


def _certify_codes(problem: Problem, rounding: Rounding, iterate: Iterate, max_trace: float) -> Fit:
    """Round, and scan at the best gain that ``max_trace`` allows."""
    first = problem.scan(problem.build_components(rounding.round(iterate.solution.factor)))
    components, found = first.linear_map.components, first.certificate
    # The gain is rounded to float32, which must not take the trace over the cap.
    min_scale = float(np.square(components).sum()) / max_trace * (1 + 1e-6)
    components = components / np.sqrt(max((found.lower + found.upper) / 2, min_scale) or 1.0)
    result = problem.scan(components)
    iterate = iterate.with_factor(problem.basis.to_basis(components), iterate.power)
    problem.record(iterate, len(problem.pair_set.points), result.certificate.delta, scanned=True)
    return Fit(iterate, result)


def _get_snapshot_key(entries: Entries) -> str:
    return f"entries from {entries.low:g} to {entries.high:g}"
