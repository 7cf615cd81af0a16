"""A lower bound on the trace for a fit that has not solved the SDP.

Any multipliers prove one (see :mod:`numax.pairs.duality`). The weights of the p-norm loss serve,
though they are optimal only for the fit's own size, so the bound is loose.
"""

from dataclasses import replace

import numpy as np

from numax.core.arrays import to_host
from numax.core.pair_list import find_largest
from numax.optimize.problem import Problem
from numax.optimize.state import Fit
from numax.pairs.duality import compute_dual_bound


def prove_lower_bound(
    problem: Problem, fit: Fit, delta: float, pairs_per_component: int = 40
) -> Fit:
    """Give ``fit`` the bound that its most heavily weighted pairs prove, in float64."""
    pair_set, (pair_list, multipliers) = problem.pair_set, fit.iterate.support
    count = pairs_per_component * fit.solution.rank
    # Far from the SDP's optimum, the pairs at an upper bound subtract more than they add.
    heaviest = find_largest(-multipliers, count)
    pair_list, multipliers = pair_list.take(heaviest), multipliers[heaviest].clip(None, 0)
    if not multipliers.any():  # There has been no descent.
        pair_list = fit.scan.pair_list.take(slice(count)).to_host()
        pair_list = pair_list.union(pair_set.sample_pairs(count, problem.rng))
        multipliers = -np.ones(len(pair_list.pairs))
    operator = pair_set.build_operator(pair_set.to_device(pair_list), delta, exact=True)
    bound, scaled = compute_dual_bound(operator, multipliers * to_host(operator.lower > 0))
    return replace(fit, bound=bound, proof=(pair_list.take(scaled != 0), scaled[scaled != 0]))
