"""Fits that solve their problem on a subset of the samples: with ``coverage`` or ``max_pairs``."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from numax.calibration.coverage import CoverageFit, GuaranteedFit, find_shortest_fit
from numax.calibration.families import MapFamily
from numax.calibration.settings import CoverageSettings
from numax.calibration.split import ShuffledSamples
from numax.core.arrays import Indices
from numax.core.bounds import PairBounds
from numax.data.duplicates import DuplicateRule
from numax.data.points import Points
from numax.estimators.training import TrainingSet
from numax.optimize.problem import Problem
from numax.optimize.sampling import SubsetFit, sample_subset
from numax.optimize.state import Fit

type ProblemBuilder = Callable[[TrainingSet], Problem]


def solve_with_coverage(
    training: TrainingSet,
    build_problem: ProblemBuilder,
    family: MapFamily,
    coverage: float,
    n_components: int | None,
    delta: float | None,
) -> tuple[Problem, GuaranteedFit]:
    """Return the problem of all samples, and a map of ``family`` with its guarantee."""
    if training.listed_pairs is not None or training.bounds.widths is not None:
        raise ValueError(
            "coverage holds all pairs to one band, so it takes no pairs or importance."
        )

    def build_subproblem(
        training: TrainingSet, indices: Indices | None, rule: DuplicateRule | None
    ) -> Problem:
        subset = training if indices is None else training.take(indices)
        labels = subset.bounds.labels
        if labels is not None and (labels == labels[0]).all():
            # A rare class was set aside whole. Two-sided bounds stand in, as the stricter ones.
            subset = replace(subset, bounds=PairBounds())
        return build_problem(replace(subset, min_distance=rule or training.min_distance))

    def create_fit(index: int) -> CoverageFit:
        """Give each trial its own generator, so that it is independent of how another one went."""
        rng = np.random.default_rng([training.seed, index])
        seeded = replace(training, rng=rng, seed=int(rng.integers(2**63)))
        samples = ShuffledSamples.draw(points, rng)
        build = partial(build_subproblem, seeded)
        return CoverageFit(build, samples, coverage, seeded.seed, n_trials, settings)

    points = Points(training.X, training.metric, backend=training.backend)
    settings = CoverageSettings()
    n_trials = settings.max_trials if family.is_unconstrained and not n_components else 1
    if n_components is not None:
        return create_fit(0).fit_size(family, n_components, delta)
    assert delta is not None
    return find_shortest_fit(map(create_fit, range(n_trials)), family, delta)


def solve_with_max_pairs(
    training: TrainingSet,
    build_problem: ProblemBuilder,
    solve: Callable[[Problem], Fit],
    max_pairs: int,
) -> tuple[Problem, SubsetFit]:
    """Return the problem of as many random samples as have ``max_pairs`` pairs, and its fit."""
    points = Points(
        training.X, training.metric, min_distance=training.min_distance, backend=training.backend
    )
    indices = sample_subset(max_pairs, len(points), training.rng)
    subset = replace(training.take(indices), min_distance=points.duplicate_rule)
    # Only a scan of every pair can show that float32 is enough. The other samples measure the risk.
    problem = build_problem(subset).with_map_options(dtype=np.float64).without_held_out()
    return problem, SubsetFit.from_fit(solve(problem), indices, points, training.bounds)
