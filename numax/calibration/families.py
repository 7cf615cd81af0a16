"""Families of maps, with one member for each size, that supply a coverage fit's candidates."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np

from numax.calibration.settings import CoverageSettings
from numax.core.entries import Entries
from numax.data.basis import PrincipalBasis
from numax.fitting.budget import use_feature_basis
from numax.fitting.quantization import TRIAL_ROUNDING, fit_entries
from numax.fitting.recipes import MatrixFactory, build_scannable_matrix
from numax.optimize.fixed_size import Driver
from numax.optimize.leading_axes import build_principal_factor
from numax.optimize.objective import Objective
from numax.optimize.problem import Problem
from numax.optimize.regularizers import RandomSecant, Regularizer, Ridge
from numax.optimize.size_search import resize_iterate
from numax.optimize.solution import Solution
from numax.optimize.state import Iterate
from numax.pairs.neighbors import find_neighbor_pairs
from numax.pairs.pair_set import ScanResult


class MapFamily(ABC):
    """A way to get a map of any size from training samples.

    Attributes
    ----------
    is_unconstrained : bool
        Whether any matrix may be delivered. A short move can then correct a calibration sample
        that fails, and a Gaussian matrix or the identity can stand in.
    """

    is_unconstrained: ClassVar[bool] = False

    @abstractmethod
    def get_sizes(self, problem: Problem) -> range:
        """Return the sizes that the family has."""

    @abstractmethod
    def fit(self, problem: Problem, size: int, delta: float | None) -> ScanResult:
        """Return a map at any scale, scanned on the training samples, if possible within delta."""


class BuiltFamily(MapFamily):
    """A baseline's matrices, which are built and not optimized."""

    def __init__(self, create_factory: Callable[[PrincipalBasis], MatrixFactory]) -> None:
        self.create_factory = create_factory

    def get_sizes(self, problem: Problem) -> range:  # noqa: D102
        return range(1, self.create_factory(problem.basis).max_size + 1)

    def fit(self, problem: Problem, size: int, delta: float | None) -> ScanResult:  # noqa: D102
        factory = self.create_factory(problem.basis)
        return problem.scan(build_scannable_matrix(problem, factory, size))


class EntriesFamily(MapFamily):
    """Matrices of one gain times codes."""

    def __init__(self, entries: Entries) -> None:
        self.entries = entries

    def get_sizes(self, problem: Problem) -> range:  # noqa: D102
        return range(1, problem.pair_set.points.n_features + 1)

    def fit(self, problem: Problem, size: int, delta: float | None) -> ScanResult:  # noqa: D102
        coded = use_feature_basis(problem)
        return fit_entries(problem, coded, self.entries, size, schedule=TRIAL_ROUNDING).scan


class LowPowerFamily(MapFamily):
    """Free matrices from the fixed-size driver, stopped at a low power. Each starts from the last.

    A high power would spend the matrix on a few training pairs. A low one keeps nearly all pairs
    well inside the band, and restoration moves the few others without disturbing those.

    Attributes
    ----------
    n_scans : int
        Of all samples, in a fit from a fresh start. Each after the first follows a descent.
    """

    is_unconstrained = True

    def __init__(self, settings: CoverageSettings, *, is_search: bool) -> None:
        self.settings = settings
        self.n_scans = settings.n_search_scans if is_search else settings.n_scans
        self._driver: Driver | None = None

    def get_sizes(self, problem: Problem) -> range:  # noqa: D102
        points = problem.pair_set.points  # One unit output is only a sign.
        return range(min(1 + points.metric.unit_outputs, points.n_features), points.n_features + 1)

    def fit(self, problem: Problem, size: int, delta: float | None) -> ScanResult:  # noqa: D102
        if size >= problem.basis.n_dims:  # More components still serve the Gaussian complement.
            return problem.with_map_options(min_components=size).fit_isometry(delta).scan
        last, schedule = self._driver, self.settings.schedule
        is_same_problem = last is not None and last.problem is problem
        regularizer = last.objective.regularizer if last and is_same_problem else None
        prefixes = tuple(each for each in problem.map_builder.prefixes or () if each < size)
        objective = Objective(
            0.0, regularizer or self._build_regularizer(problem), prefixes=prefixes
        )
        start = self._get_start(problem, size)
        n_scans = self.n_scans - bool(start.candidates)  # They stand in for the first scan.
        driver = Driver(problem, start, objective, schedule)
        driver.run(lambda: driver.continuation.n_scans >= n_scans)
        for target in (
            () if delta is None else (self.settings.training_band_fraction * delta, delta)
        ):
            if _get_best_delta(driver.certify().scan) <= target or problem.check_limits():
                break
            start = replace(driver.get_restart(), power=schedule.settled_power)
            driver = Driver(problem, start, replace(objective, target_delta=target), schedule)
            driver.run(lambda: bool(driver.failures))  # noqa: B023
        self._driver = driver
        return driver.certify().scan

    def _get_start(self, problem: Problem, size: int) -> Iterate:
        last, power = self._driver, self.settings.schedule.first_power // 2
        if last is None or size > last.whole.size:
            n_axes = problem.settings.axes_per_component * size
            return Iterate.from_factor(build_principal_factor(problem, size, n_axes))
        start = last.get_restart()
        if last.problem is not problem:  # Samples were appended, so the pairs' indices still hold.
            n_axes = len(last.factor) + max(problem.basis.n_dims - last.problem.basis.n_dims, 0)
            factor = problem.basis.to_basis(last.problem.build_components(last.factor))[:n_axes]
            pair_list = problem.pair_set.points.build_pair_list(
                (start.candidates or start.pair_list).pairs
            )
            solution = Solution(factor, np.zeros(len(pair_list.pairs)))
            start = Iterate(solution, pair_list, len(problem.pair_set.points))
        return replace(resize_iterate(problem, start, size), power=power)

    def _build_regularizer(self, problem: Problem) -> Regularizer:
        """Add to a ridge the distortion of a random secant like those between nearest neighbours.

        It keeps the weak axes in view, along which new points are most often flattened.
        """
        pair_set, settings = problem.pair_set, self.settings
        ridge, indices = Ridge(settings.ridge_weight), np.arange(len(pair_set.points))
        if pair_set.points.metric.unit_outputs:  # The matrix has no scale to hold a ratio to.
            return ridge
        anchors = np.sort(problem.rng.permutation(indices)[: settings.n_spectrum_samples])
        pairs = find_neighbor_pairs(pair_set.basis, 1, anchors, indices, runner=pair_set.runner)
        pair_list = pair_set.points.build_pair_list(pairs)
        if not len(pair_list.pairs):
            return ridge
        secants = pair_set.build_operator(pair_list, 0.0).get_secants()
        variances = pair_set.basis.variances / pair_set.basis.variances[0]
        energies = np.square(secants).mean(axis=0)
        energies *= (variances + settings.variance_floor) ** -settings.spectrum_tilt
        return RandomSecant(energies / energies.sum(), ridge, settings.random_secant_weight)


def _get_best_delta(result: ScanResult) -> float:
    """Return the distortion at the best scale."""
    lower, upper = result.certificate.lower, result.certificate.upper
    return (upper - lower) / (upper + lower or 1.0)
