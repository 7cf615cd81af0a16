"""Random matrices with structure: cheap to store, quick to apply, or orthogonal."""

from functools import partial

import numpy as np
from scipy.fft import fft

from numax.core.arrays import Floats
from numax.data.basis import PrincipalBasis
from numax.estimators.baselines import Baseline, create_random_factory, draw_normal_matrix
from numax.fitting.recipes import MatrixFactory, build_principal_components

# Achlioptas's fraction of non-zero entries: the least with a Gaussian matrix's guarantee.
SPARSE_DENSITY = 1 / 3


class BernoulliEmbedding(Baseline):
    """Independent entries, ``+c`` or ``-c``. The parameters are those of :class:`Baseline`."""

    def _create_factory(self, basis: PrincipalBasis, seed: int) -> MatrixFactory:
        return create_random_factory(_draw_signs, basis, seed)


class SparseEmbedding(Baseline):
    """Achlioptas's matrix: independent entries, a third of them ``+c`` or ``-c`` and the rest 0.

    The parameters are those of :class:`Baseline`.
    """

    def _create_factory(self, basis: PrincipalBasis, seed: int) -> MatrixFactory:
        return create_random_factory(partial(_draw_signs, density=SPARSE_DENSITY), basis, seed)


class FourierEmbedding(Baseline):
    """Random frequencies of the real Fourier (Hartley) transform, after random changes of sign.

    The signs spread smooth data over all frequencies; without them, the few low ones that hold
    its energy are mostly missed. The parameters are those of :class:`Baseline`.
    """

    def _create_factory(self, basis: PrincipalBasis, seed: int) -> MatrixFactory:
        n_features, rng = basis.points.n_features, np.random.default_rng(seed)
        frequencies, signs = rng.permutation(n_features), rng.choice([-1, 1], n_features)

        def build(size: int) -> Floats:
            waves = fft(frequencies[:size, None] == np.arange(n_features))
            return (waves.real - waves.imag) * signs

        return MatrixFactory(build, n_features)


class OrthoprojectorEmbedding(Baseline):
    """Orthogonal rows of equal length, spanning a uniformly random subspace.

    The parameters are those of :class:`Baseline`.
    """

    def _create_factory(self, basis: PrincipalBasis, seed: int) -> MatrixFactory:
        n_features = basis.points.n_features
        # SciPy's ortho_group would draw all n_features rows, however few are requested.
        return MatrixFactory(
            lambda size: np.linalg.qr(draw_normal_matrix(size, n_features, seed).T).Q.T, n_features
        )


class AdagioEmbedding(Baseline):
    """ADAGIO: half of the components are principal axes, and half random signs on the residual.

    The method is Blasiok and Tsourakakis's. The parameters are those of :class:`Baseline`.
    """

    def _create_factory(self, basis: PrincipalBasis, seed: int) -> MatrixFactory:
        def build(size: int) -> Floats:
            axes = build_principal_components(basis, size // 2)
            n_random = size - len(axes)
            signs = _draw_signs(n_random, basis.points.n_features, seed) / np.sqrt(n_random)
            return np.vstack([axes, signs - signs @ axes.T @ axes])

        return MatrixFactory(build, 2 * basis.n_dims, nested=False)


def _draw_signs(size: int, n_features: int, seed: int, density: float = 1.0) -> Floats:
    """Draw entries of -1, 0 and 1, a row at a time.

    scikit-learn's ``SparseRandomProjection`` draws new signs for each size, so it is not nested.
    """
    probabilities = [density / 2, 1 - density, density / 2]
    return np.random.default_rng(seed).choice(
        np.array([-1.0, 0.0, 1.0]), (size, n_features), p=probabilities
    )
