"""Matrices that are not learned from the secants, at their best scale and with a certificate."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from numax.calibration.coverage import GuaranteedFit
from numax.calibration.families import BuiltFamily, MapFamily
from numax.core.arrays import Floats, Matrix
from numax.data.basis import PrincipalBasis
from numax.estimators.base import Embedding
from numax.estimators.training import TrainingSet
from numax.fitting.recipes import (
    MatrixFactory,
    build_principal_components,
    build_scannable_matrix,
    find_smallest_matrix,
    scan_at_best_scale,
)
from numax.optimize.problem import Problem
from numax.optimize.state import Fit, Iterate

# To meet delta, a random matrix may have this many components per feature, or this many in all.
MAX_COMPONENTS_PER_FEATURE, MIN_COMPONENT_LIMIT = 16, 8192


@dataclass(eq=False, repr=False)
class Baseline(Embedding):
    """A matrix that is not learned, at the global scale that gives it the least distortion.

    Parameters
    ----------
    delta : float, optional
        Find the fewest components that meet it. With neither this nor ``n_components``, it is 0.2.
    n_components : int, optional
        The number of components. With ``delta``, the fit warns if they do not meet it.
    metric, coverage, min_distance, random_state, n_jobs
        As in :class:`NuMax`. ``random_state`` also seeds the matrix.

    Attributes
    ----------
    n_rows_needed_ : int
        The components that the method needed. Where that is more than there are features,
        ``components_`` is the square matrix that gives exactly the same distances.
    """

    delta: float | None = None
    n_components: int | None = None
    _: KW_ONLY
    metric: str = "euclidean"
    coverage: float | None = None
    min_distance: float | None = None
    random_state: Any = 0
    n_jobs: int | None = None

    def _create_factory(self, basis: PrincipalBasis, seed: int) -> MatrixFactory:
        """Return the function that builds this method's matrix of any size."""
        raise NotImplementedError

    def _build_problem(self, training: TrainingSet) -> Problem:
        self._seed = training.seed
        return super()._build_problem(training)

    def _solve(self, problem: Problem) -> Fit:
        factory, delta = self._create_factory(problem.basis, self._seed), self.promise_.delta
        found = (
            find_smallest_matrix(problem, factory, delta)
            if delta and not self.n_components
            else None
        )
        size = self.n_components or factory.max_size
        self.n_rows_needed_, result = found or (
            size,
            scan_at_best_scale(
                problem, build_scannable_matrix(problem, factory, min(size, factory.max_size))
            ),
        )
        return Fit(
            Iterate.from_factor(problem.basis.to_basis(result.linear_map.components)), result
        )

    def _create_family(self) -> MapFamily:
        return BuiltFamily(lambda basis: self._create_factory(basis, self._seed))

    def _set_fitted_attributes(self, X: Matrix, problem: Problem, fit: Fit) -> None:
        super()._set_fitted_attributes(X, problem, fit)
        if isinstance(fit, GuaranteedFit):
            self.n_rows_needed_ = fit.size


class PCAEmbedding(Baseline):
    """The leading principal axes; under the cosine metric, those of the uncentred unit vectors.

    The parameters are those of :class:`Baseline`.
    """

    def _create_factory(self, basis: PrincipalBasis, seed: int) -> MatrixFactory:
        return MatrixFactory(partial(build_principal_components, basis), basis.n_dims)


class GaussianEmbedding(Baseline):
    """Independent normal entries. The parameters are those of :class:`Baseline`."""

    def _create_factory(self, basis: PrincipalBasis, seed: int) -> MatrixFactory:
        return create_random_factory(draw_normal_matrix, basis, seed)


def draw_normal_matrix(size: int, n_features: int, seed: int) -> Floats:
    """Draw standard normal entries, a row at a time."""
    return np.random.default_rng(seed).standard_normal((size, n_features))


def create_random_factory(
    draw: Callable[[int, int, int], Floats], basis: PrincipalBasis, seed: int
) -> MatrixFactory:
    """Wrap ``draw(size, n_features, seed)``, whose size is not limited by ``n_features``."""
    n_features = basis.points.n_features
    max_size = max(MAX_COMPONENTS_PER_FEATURE * n_features, MIN_COMPONENT_LIMIT)
    return MatrixFactory(lambda size: draw(size, n_features, seed), max_size)
