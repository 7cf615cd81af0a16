"""What a fit at a fixed size minimises beside the logarithm of its distortion."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import log
from typing import Any, Self

import numpy as np

from numax.core.arrays import (
    Floats,
    compute_dot,
    compute_squared_norms,
    convert_like,
    sum_in_float64,
)
from numax.core.linalg import orthogonalize_columns


@dataclass(frozen=True)
class Regularizer(ABC):
    """A smooth function of the factor, which may be on a device after :meth:`convert_like`."""

    @abstractmethod
    def __call__(self, factor: Floats) -> tuple[float, Floats]:
        """Return the value, and the gradient as a new array."""

    @abstractmethod
    def estimate_curvature(self, factor: Floats) -> Floats | float:
        """Estimate the Hessian's diagonal."""

    def convert_like(self, factor: Floats) -> Self:
        """Return the regularizer with its arrays on the device of ``factor``, and in its dtype."""
        arrays: dict[str, Any] = {
            name: convert_like(factor, value)
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)

    def orient(self, columns: Floats) -> Floats:
        """Rotate some columns before a descent, so that the Hessian is nearly diagonal."""
        return orthogonalize_columns(columns)[0]


@dataclass(frozen=True)
class Ridge(Regularizer):
    """``weight`` times the mean squared length of a component.

    It alone determines the directions that no pair constrains, so it matters to new samples.
    """

    weight: float = 0.01

    def __call__(self, factor: Floats) -> tuple[float, Floats]:  # noqa: D102
        gradient = self.estimate_curvature(factor) * factor
        return sum_in_float64(gradient * factor) / 2, gradient

    def estimate_curvature(self, factor: Floats) -> float:  # noqa: D102
        return 2 * self.weight / factor.shape[1]


@dataclass(frozen=True)
class LogTrace(Regularizer):
    """``weight`` times ``log(n_components + trace)``: a ridge that is as strong on any spectrum.

    Without the first term, shrinking the factor to zero would lower the loss without bound.
    """

    weight: float

    def __call__(self, factor: Floats) -> tuple[float, Floats]:  # noqa: D102
        total = factor.shape[1] + sum_in_float64(factor * factor)
        return self.weight * log(total), 2 * self.weight / total * factor

    def estimate_curvature(self, factor: Floats) -> float:  # noqa: D102
        return 2 * self.weight / (factor.shape[1] + float(np.square(factor).sum()))


@dataclass(frozen=True)
class RandomSecant(Regularizer):
    """A ridge, plus ``weight`` times the log of a random secant's distortion.

    The secant is normal, with these ``energies`` S along the axes. With G = W' S W, its ratio has
    the mean ``trace(G)`` and the variance ``2 |G|^2``. The distortion is the hypotenuse of the bias
    and two standard deviations. Unlike a pair list, it cannot be overfitted.
    """

    energies: Floats
    ridge: Ridge
    weight: float

    def __call__(self, factor: Floats) -> tuple[float, Floats]:  # noqa: D102
        value, gradient = self.ridge(factor)
        weighted, gram, bias, error = self._compute_moments(factor)
        gradient += (bias * weighted + 8 * weighted @ gram) * (2 * self.weight / error)
        return value + self.weight * float(np.log(error)) / 2, gradient

    def estimate_curvature(self, factor: Floats) -> Floats:  # noqa: D102
        _, gram, _, error = self._compute_moments(factor)
        diagonal = np.outer(self.energies[: len(factor)], gram.diagonal())
        return diagonal * (16 * self.weight / error) + self.ridge.estimate_curvature(factor)

    def _compute_moments(self, factor: Floats) -> tuple[Floats, Floats, float, float]:
        weighted = factor * convert_like(factor, self.energies[: len(factor), None])
        gram = factor.T @ weighted
        bias = float(gram.trace()) - 1
        return weighted, gram, bias, bias**2 + 8 * compute_dot(gram, gram)


@dataclass(frozen=True)
class QuadraticPenalty(Regularizer):
    """A quadratic model of another loss around its minimum, invariant to the factor's scale.

    Attributes
    ----------
    minimizer : ndarray of shape (n_dims, n_components)
    hessian : ndarray of shape (n_dims, n_components)
        The curvature in each entry.
    """

    minimizer: Floats
    hessian: Floats

    def __call__(self, factor: Floats) -> tuple[float, Floats]:  # noqa: D102
        weighted = self.hessian * self.minimizer
        norm = compute_dot(weighted, self.minimizer)
        gain = compute_dot(weighted, factor) / norm
        error = factor / gain - self.minimizer
        gradient = self.hessian * error
        distance = sum_in_float64(gradient * error)
        return distance / 2, (gradient - weighted * (distance / norm)) / gain

    def estimate_curvature(self, factor: Floats) -> Floats:  # noqa: D102
        return self.hessian

    def orient(self, columns: Floats) -> Floats:  # noqa: D102
        return columns  # The minimizer would not rotate with them.


@dataclass(frozen=True)
class UnitGains(Regularizer):
    """A ridge, plus ``weight`` times the mean of ``(|W' d|^2 - 1)^2`` over the ``atoms`` d."""

    atoms: Floats
    ridge: Ridge
    weight: float = 100.0

    def __call__(self, factor: Floats) -> tuple[float, Floats]:  # noqa: D102
        images, (value, gradient) = self.atoms @ factor, self.ridge(factor)
        errors, weight = compute_squared_norms(images) - 1, self.weight / len(images)
        gradient += self.atoms.T @ (images * (4 * weight * errors)[:, None])
        return value + weight * float(errors @ errors), gradient

    def estimate_curvature(self, factor: Floats) -> Floats:  # noqa: D102
        squares = np.square(self.atoms).T @ np.square(self.atoms @ factor)
        return 8 * self.weight / len(self.atoms) * squares + self.ridge.estimate_curvature(factor)
