"""From a solver's factor to the map that is delivered: its rotation, form, padding and type."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from numax.core.arrays import Floats, is_low_precision
from numax.core.linalg import orthogonalize_columns, solve_procrustes
from numax.data.basis import NOISE_VARIANCE, PrincipalBasis
from numax.data.linear_map import LinearMap
from numax.data.points import Points

# The energy of a new secant outside the span, as a fraction of that inside, which the complement is
# designed for. From 0.1 to 0.3 it changes little.
COMPLEMENT_ENERGY = 0.25


@dataclass(frozen=True)
class MapBuilder:
    """Every scan is of what this returns, so a certificate is always of the delivered map.

    Attributes
    ----------
    dtype : dtype
    min_components : int
        Zero components pad a matrix to this size.
    prefixes : tuple of int, or None
        Components are rotated, but never across these sizes. None keeps them as given.
    finish : callable, optional
        Makes exact a form that solvers keep only to rounding.
    previous : LinearMap, optional
        An earlier map. The outputs are rotated to lie as near to its outputs as they can.
    complement_seed : int, optional
        Seeds a Gaussian map on the orthogonal complement of the points' span. It changes no
        distance between the points, and keeps other directions at random. Without it they vanish.
    min_complement_gain : float
        The least ratio of those directions, as a fraction of the band's centre.
    """

    dtype: DTypeLike
    min_components: int = 0
    prefixes: tuple[int, ...] | None = ()
    finish: Callable[[Floats], Floats] | None = None
    previous: LinearMap | None = None
    complement_seed: int | None = None
    min_complement_gain: float = 0.0

    def build_components(self, basis: PrincipalBasis, factor: Floats) -> Floats:
        """Return a factor's matrix: near the previous one, or else strongest component first."""
        factor, rank = factor.astype(np.float64), factor.shape[1]
        previous = self.previous
        is_aligned = previous is not None and len(previous.components) == max(
            rank, self.min_components
        )
        if self.prefixes is not None:
            blocks = [slice(*ends) for ends in pairwise([0, *self.prefixes, rank])]
            if previous is not None and is_aligned:
                factor = np.pad(factor, ((0, 0), (0, len(previous.components) - rank)))
                blocks[-1] = slice(blocks[-1].start, None)
                old = basis.to_basis(previous.components) * basis.variances[:, None]
                factor = np.hstack(
                    [solve_procrustes(factor[:, block], old[:, block]) for block in blocks]
                )
            else:
                factor = np.hstack([orthogonalize_columns(factor[:, block])[0] for block in blocks])
        components = basis.to_feature_space(factor)
        if self.complement_seed is not None and basis.n_dims < basis.points.n_features:
            components = np.pad(
                components, ((0, max(self.min_components - len(components), 0)), (0, 0))
            )
            if previous is not None and is_aligned:  # Stored outputs depend on that part too.
                matrix: Floats = previous.components.astype(np.float64)
            else:
                matrix = self.draw_complement(basis, factor, basis.points.n_features)
            components += matrix - basis.to_feature_space(basis.to_basis(matrix))
        return components if is_aligned or self.prefixes is None else fix_signs(components)

    def draw_complement(self, basis: PrincipalBasis, factor: Floats, n_directions: int) -> Floats:
        """Return random images, of shape (n_components, n_directions), for unseen directions.

        They are noise in the distances that the span determines, and so in the order of neighbours.
        They therefore lie along the outputs that vary least, and all have one length, which is
        exact for a feature that no sample had. Each prefix keeps its own scale.
        """
        factor = np.pad(factor, ((0, 0), (0, max(self.min_components - factor.shape[1], 0))))
        weights = basis.variances[: len(factor)] / basis.variances.sum()
        rng, blocks = np.random.default_rng(self.complement_seed), []
        for block in np.split(factor, self.prefixes or (), axis=1):
            energies, axes = np.linalg.eigh((block.T * weights) @ block)
            mixing = (axes * np.sqrt(_fill_to_level(energies, COMPLEMENT_ENERGY))) @ axes.T
            images = mixing @ rng.standard_normal((len(energies), n_directions))
            norms = np.linalg.norm(images, axis=0).clip(np.finfo(float).tiny)
            blocks.append(images * np.sqrt(energies.sum().clip(0)) / norms)
        # Under the Euclidean metric, the centre of the band is 1.
        mean_gain = float(weights @ np.square(factor).sum(axis=1)) or 1.0
        centre = mean_gain if basis.points.metric.unit_outputs else 1.0
        gain = self._choose_complement_gain(basis, factor / np.sqrt(centre))
        return np.vstack(blocks) * np.sqrt(gain * centre / mean_gain)

    def _choose_complement_gain(self, basis: PrincipalBasis, factor: Floats) -> float:
        """Return the ratio of an unseen direction: about that of the span's weakest directions.

        A higher one would cost a short map its neighbours, and would not lower its distortion. The
        directions that single samples add to the span weight each axis by its inverse variance.
        """
        weights = 1 / basis.variances.clip(NOISE_VARIANCE * basis.variances[0])
        weakest = weights[: len(factor)] @ np.square(factor).sum(axis=1) / weights.sum()
        return min(max(weakest, factor.shape[1] / basis.n_dims, self.min_complement_gain), 1.0)

    def build_linear_map(self, points: Points, components: Floats) -> LinearMap:
        """Return the map with this matrix."""
        components = self.finish(components) if self.finish else components
        components, mean = (
            np.pad(components, ((0, max(self.min_components - len(components), 0)), (0, 0))),
            points.mean,
        )
        if self.previous is not None and not points.metric.unit_outputs:
            # Any centre keeps the distances. A new one would move all outputs from the stored ones.
            offset = np.linalg.norm((self.previous.mean - mean) * points.unit)
            mean = self.previous.mean if offset**2 <= np.median(points.norms) else mean
        components = np.ascontiguousarray(components, self.dtype)
        return LinearMap(components, mean.astype(self.dtype), points.metric.unit_outputs)


def _fill_to_level(energies: Floats, fraction: float) -> Floats:
    """Return how to raise the lowest of ascending ``energies`` by a fraction of their sum.

    This is water-filling: it minimises the sum of their squares, and so a ratio's variance.
    """
    totals = energies.cumsum() + fraction * energies.sum()
    return ((totals / np.arange(1, len(energies) + 1)).min(initial=np.inf) - energies).clip(0)


def choose_dtype(points: Points) -> DTypeLike:
    """Return float32 for short input whose outputs neither overflow it nor are subnormal."""
    return (
        np.float32
        if is_low_precision(points.dtype) and 2.0**-100 < points.unit < 2.0**100
        else np.float64
    )


def fix_signs(components: Floats) -> Floats:
    """Flip each row so that its largest entry is positive."""
    peaks = np.take_along_axis(components, np.abs(components).argmax(axis=1)[:, None], axis=1)
    return np.where(peaks < 0, -components, components)
