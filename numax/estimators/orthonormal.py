"""NuMax with orthonormal rows."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from numax.estimators.learned import LearnedEmbedding
from numax.fitting.orthonormal import find_smallest_projector, fit_projector
from numax.optimize.problem import Problem
from numax.optimize.state import Fit


@dataclass(eq=False, repr=False)
class NuMaxOrthonormal(LearnedEmbedding):
    """An orthogonal projection that shrinks the worst pair as little as it can.

    Orthonormal rows stretch nothing, so squared distances keep from ``1 - delta`` to all of their
    size, and white noise stays white. The matrix is always float64.

    Parameters
    ----------
    delta : float, optional
        Alone, it asks for few components. With neither ``delta`` nor ``n_components``, it is 0.2.
    n_components : int, optional
        The number of components, which are given the least distortion that can be found. With
        ``delta``, the fit warns if they do not meet it.
    min_distance, and the parameters from tol on
        As in :class:`NuMax`.

    Attributes
    ----------
    delta_bound_ : float
        No ``n_components_`` orthonormal rows have less distortion on the training points.
    delta_bounds_ : ndarray of shape (n_components_ + 1,)
        The same for 0, 1, 2, ... components. It is tightest near the fitted size.
    """

    delta: float | None = None
    n_components: int | None = None
    _: KW_ONLY
    min_distance: float | None = None

    _is_constrained = True

    def _solve(self, problem: Problem) -> Fit:
        if self.n_components is None:
            fit, bounds = find_smallest_projector(problem, self.promise_.delta or 0.0)
        else:
            fit, bounds = fit_projector(problem, self.n_components)
        size = len(fit.scan.linear_map.components)
        self.delta_bounds_ = np.pad(bounds, (0, size))[: size + 1]
        self.delta_bound_ = float(self.delta_bounds_[-1])
        return fit
