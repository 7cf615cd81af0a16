"""A basis for matrices whose entries are constrained individually."""

import numpy as np

from numax.backend.cpu import CPU
from numax.backend.protocol import Backend
from numax.core.arrays import Floats, Indices, compute_squared_norms, is_sparse
from numax.core.limits import require_memory
from numax.data.basis import PrincipalBasis
from numax.data.points import Points


class FeatureBasis(PrincipalBasis):
    """The input's own features as axes, so that a factor's zeros are zeros of the matrix.

    Constant features are dropped. The others may extend outside the points' span.
    """

    def __init__(self, points: Points, backend: Backend = CPU) -> None:
        super().__init__(points, backend)
        energies = np.sum([compute_squared_norms(block.T) for block in points.iter_blocks()], 0)
        self._features = np.argsort(-energies, kind="stable")[: np.count_nonzero(energies)]
        self.variances = energies[self._features] / len(points)
        require_memory(
            3 * 4 * len(points) * self.n_dims, "Fitting constrained entries to this data"
        )
        if not is_sparse(points.data):
            self.store()

    def to_feature_space(self, factor: Floats) -> Floats:  # noqa: D102
        components = np.zeros((factor.shape[1], self.points.n_features))
        components[:, self._features[: len(factor)]] = factor.T
        return components

    def to_basis(self, components: Floats) -> Floats:  # noqa: D102
        return components[:, self._features].T

    def _rotate(self, index: Indices, n_dims: int) -> Floats:
        return self.points.get_rows(index)[:, self._features[:n_dims]]
