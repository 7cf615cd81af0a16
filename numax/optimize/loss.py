"""The smooth loss of every fit at a fixed size: a p-norm approximation of the worst distortion.

With d_k the distortion of pair k, L-BFGS minimises over the factor W::

    log(sum d_k^p + n t^p) / p  +  regularizer(W)  +  a proximal term

As p grows, the first term tends to the logarithm of the worst distortion, or of the threshold t if
that is larger; n is the effective number of worst pairs. Each prefix of the components adds a term
of its own. Where the matrix cannot carry the common scale of the ratios, that is a variable too.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from numax.core.arrays import Floats, compute_squared_norms, convert_like, to_host
from numax.optimize.constraint_sets import ChainRule
from numax.optimize.lbfgs import minimize
from numax.optimize.objective import Descent
from numax.pairs.operator import FINEST_WIDTH, PairOperator

# The Gauss-Newton diagonal weights pairs as this power does. At a high power only a few pairs would
# count, and steps in all other directions would be far too long.
CURVATURE_POWER = 4


class LossTerm(NamedTuple):
    """The term of the first ``size`` components, over this slice of the operator's ``pairs``.

    Their ratios are divided by ``scale``. Distortions below ``threshold`` gain nothing.
    """

    size: int
    pairs: slice
    scale: float
    is_scale_free: bool
    weight: float = 1.0
    threshold: float = 0.0


def minimize_loss(
    operator: PairOperator, terms: list[LossTerm], descent: Descent
) -> tuple[Floats, list[float]]:
    """Run a descent, and return the new factor and the scale of each term."""
    factor, objective = descent.factor.astype(operator.dtype), descent.objective
    if objective.frozen is None:
        blocks = pairwise([0, *(term.size for term in terms)])
        factor = np.hstack([objective.regularizer.orient(factor[:, a:b]) for a, b in blocks])
    loss = PNormLoss(operator, terms, descent._replace(factor=factor))
    origin = operator.backend.xp.zeros_like(loss.step)
    (factor, _), scales = loss.unpack(minimize(loss, origin, descent.n_steps))
    return to_host(factor), scales


class PNormLoss:
    """The loss around a descent's start, in variables that are scaled to unit curvature.

    They are the constraint set's variables, and then the logarithm of each term's scale. They are
    on the operator's device.
    """

    def __init__(self, operator: PairOperator, terms: list[LossTerm], descent: Descent) -> None:
        start, self.objective, self.power = descent[:3]
        self.operator, self.terms, self.proximal_weight = operator, terms, descent.proximal_weight
        self.term_operators = [operator.take(term.pairs) for term in terms]
        origin = np.vstack([start, self.objective.constraint_set.compute_slack(start)])
        self.log_thresholds: list[float] = []
        factor_curvature, scale_curvatures = np.zeros_like(start), []
        for term, part in zip(terms, self.term_operators, strict=True):
            diagonal, scale_curvature = self._estimate_curvature(term, part, start[:, : term.size])
            factor_curvature[:, : term.size] += diagonal
            scale_curvatures.append(scale_curvature if term.is_scale_free else np.inf)
        # The slack acts on a ratio as the factor would along that secant, scaled by this gain.
        slack = origin[len(start) :]
        gain = np.square(slack).sum() / (np.square(origin).sum() * np.square(start).sum())
        slack_curvature = gain * factor_curvature.sum(axis=0) + factor_curvature.min(axis=0)
        factor_curvature += self.objective.regularizer.estimate_curvature(start)
        if self.objective.frozen is not None:
            factor_curvature[self.objective.frozen] = np.inf
        curvature = np.vstack([factor_curvature, np.broadcast_to(slack_curvature, slack.shape)])
        step = np.append(curvature, scale_curvatures) ** -0.5
        self.origin, self.step = (
            operator.backend.to_device(a, start.dtype) for a in (origin, step)
        )
        self.regularizer = self.objective.regularizer.convert_like(self.origin)

    def _estimate_curvature(
        self, term: LossTerm, operator: PairOperator, columns: Floats
    ) -> tuple[Floats, float]:
        """Estimate a term's curvature in each entry, and in the logarithm of its scale."""
        ratios, pull_back = operator.measure(columns)
        ratios, threshold = ratios / term.scale, max(term.threshold, FINEST_WIDTH / 10)
        worst, total, _ = operator.compute_power_sum(ratios, self.power)
        self.log_thresholds.append(np.log(total) + self.power * np.log(threshold))
        worst = max(worst, threshold)
        gradient = operator.compute_power_sum(ratios, min(self.power, CURVATURE_POWER))[2]
        ratio_curvature, weights = term.weight * self.power / worst**2, abs(gradient)
        diagonal = operator.estimate_gauss_newton_diagonal(columns, weights / (weights.sum() or 1))
        diagonal *= ratio_curvature / term.scale**2
        # Each column's multiplier adds to the curvature, as far as the constraint set resists it.
        energies = compute_squared_norms(columns.T)
        multipliers = np.abs((pull_back(gradient) * columns).sum(axis=0))
        multipliers /= energies.clip(1e-3 * energies.mean())
        multipliers = multipliers.clip(1 / (energies.sum() * worst))
        return diagonal + 2 * self.objective.constraint_set.stiffness * multipliers, ratio_curvature

    def unpack(self, x: Floats) -> tuple[tuple[Floats, ChainRule], list[float]]:
        """Return the factor with its chain rule, and the scales."""
        offsets, n_terms, n_dims = self.step * x, len(self.terms), self.operator.n_dims
        variables = self.origin + offsets[:-n_terms].reshape(self.origin.shape)
        gains = np.exp(to_host(offsets[-n_terms:]).astype(np.float64).clip(-9, 9))
        scales = [term.scale * float(gain) for term, gain in zip(self.terms, gains, strict=True)]
        return self.objective.constraint_set(variables[:n_dims], variables[n_dims:]), scales

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        """Return the value and the gradient."""
        (factor, chain_rule), scales = self.unpack(x)
        value, gradient = self.regularizer(factor)
        term_ratios, pull_back = self.operator.measure_prefixes(
            factor, [(term.size, term.pairs) for term in self.terms]
        )
        ratio_gradients, scale_gradients = [], []
        for term, operator, ratios, scale, log_threshold in zip(
            self.terms, self.term_operators, term_ratios, scales, self.log_thresholds, strict=True
        ):
            ratios /= scale
            worst, total, ratio_gradient = operator.compute_power_sum(ratios, self.power)
            log_sum = np.log(total) + self.power * np.log(worst)
            log_total = np.logaddexp(log_sum, log_threshold)
            weight = term.weight * float(np.exp(log_sum - log_total))
            value += term.weight * float(log_total) / self.power
            scale_gradients.append(-weight * float(ratio_gradient @ ratios))
            ratio_gradients.append(ratio_gradient * (2 * weight / scale))
        gradient = chain_rule(gradient + pull_back(ratio_gradients))
        parts = [convert_like(x, each) for each in (gradient.ravel(), np.array(scale_gradients))]
        gradient = self.operator.backend.xp.concatenate(parts)
        proximal = self.proximal_weight * x
        return value + float(proximal @ x) / 2, gradient * self.step + proximal
