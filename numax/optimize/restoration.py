"""Feasibility restoration: a short step that meets the bounds, and seeks no lower objective.

A descent keeps moving, and each of its steps pushes other pairs over their bounds. With q the
ratios and q0 their start, clipped to the bounds, L-BFGS minimises instead::

    dist(q, [lower, upper])^2  +  sum h_k (q_k - q0_k)^2

The weights h hold chosen pairs in place. A trace above ``max_trace`` counts as one more violation,
with the weight of all the others together.
"""

import numpy as np

from numax.core.arrays import Floats, compute_dot, to_device_of, to_host
from numax.optimize.constraint_sets import ChainRule, ConstraintSet, Unconstrained
from numax.optimize.lbfgs import minimize
from numax.pairs.operator import PairOperator

# Added to the curvature, as a fraction of its mean, so that unconstrained entries do not move.
DAMPING = 0.03
# Pairs whose images vanish have almost no gradient, and their step would overflow float32.
MAX_STEP = 1e8
UNCONSTRAINED = Unconstrained()


def restore_feasibility(
    operator: PairOperator,
    factor: Floats,
    *,
    hold_weights: Floats | None = None,
    max_trace: float = np.inf,
    constraint_set: ConstraintSet = UNCONSTRAINED,
    tolerance: float = -np.inf,
    n_steps: int = 20,
) -> Floats:
    """Return a factor near ``factor`` whose ratios are within, or nearer to, their bounds.

    It stops as soon as no bound is exceeded by more than ``tolerance``, in units of ``delta``.
    """
    factor = factor.astype(operator.dtype)
    ratios = operator.measure(factor).ratios
    targets = ratios.clip(operator.lower, operator.upper)
    if not (is_violated := ratios != targets).any():
        return factor
    holds = 0 * ratios if hold_weights is None else to_device_of(ratios, hold_weights)
    weights = is_violated + holds
    trace_weight, slack = float(weights.sum()), constraint_set.compute_slack(factor)
    diagonal = operator.estimate_gauss_newton_diagonal(factor, weights)
    step = (diagonal + DAMPING * diagonal.mean() + np.finfo(np.float32).tiny) ** -0.5
    start, slack, step = map(operator.backend.to_device, (factor, slack, step))

    def unpack(x: Floats) -> tuple[Floats, ChainRule]:
        return constraint_set(start + step * x.reshape(step.shape), slack)

    def compute_loss(x: Floats) -> tuple[float, Floats]:
        moved, chain_rule = unpack(x)
        ratios, pull_back = operator.measure(moved)
        if float(operator.compute_excess(ratios).max()) <= tolerance:
            return 0.0, 0 * x
        excess, drift = ratios - ratios.clip(operator.lower, operator.upper), ratios - targets
        held, trace_excess = holds * drift, max(compute_dot(moved, moved) / max_trace - 1, 0)
        value = float(excess @ excess + held @ drift) + trace_weight * trace_excess**2
        gradient = pull_back(excess + held) + trace_weight * trace_excess / max_trace * moved
        return value / 2, (2 * step * chain_rule(gradient)[: len(factor)]).ravel()

    # The loss is flat inside the bounds, so a line search would accept a step that is far too long.
    # Polyak's step would just meet the bounds if they were one constraint.
    origin = operator.backend.xp.zeros_like(step).ravel()
    value, gradient = compute_loss(origin)
    gain = (2 * value / (float(gradient @ gradient) or np.inf)) ** 0.5
    step *= min(gain, MAX_STEP / float(step.max()))
    with np.errstate(over="ignore"):  # The line search rejects a step whose loss overflows.
        return to_host(unpack(minimize(compute_loss, origin, n_steps))[0])
