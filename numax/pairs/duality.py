"""The lower bound on the trace that any multipliers prove.

With D = -sum y_k v_k v_k' and b_k the bound that y_k belongs to, every feasible P has::

    -sum y_k b_k  <=  <D, P>  <=  lambda_max(D) trace(P)
"""

import numpy as np

from numax.core.arrays import Floats, to_host
from numax.pairs.operator import PairOperator


def compute_dual_bound(constraints: PairOperator, multipliers: Floats) -> tuple[float, Floats]:
    """Return a lower bound on the trace under these constraints, or any superset of them.

    Also return the multipliers that prove it, scaled so that ``lambda_max(D)`` is 1.
    """
    backend = constraints.backend
    dual_matrix = backend.to_device(constraints.compute_outer_sum(-multipliers), np.float64)
    largest = float(backend.xp.linalg.eigvalsh(dual_matrix)[-1])
    scaled, active = multipliers / (largest if largest > 0 else 1), multipliers != 0
    bounds = np.where(multipliers > 0, to_host(constraints.upper), to_host(constraints.lower))
    return max(-float(scaled[active] @ bounds[active]), 0.0), scaled
