"""How the unit secants of a pair set spread over the principal axes."""

import numpy as np

from numax.core.arrays import Floats, compute_squared_norms
from numax.pairs.pair_set import PairSet


def estimate_secant_energies(pair_set: PairSet, n_pairs: int = 500) -> Floats:
    """Return the energy of ``n_pairs`` random unit secants along each axis, up to a common factor.

    The variances would ignore the pairs inside tight clusters, which may need many more axes. They
    stand in only where duplicates or a short list leave too few pairs.
    """
    sample = pair_set.sample_pairs(n_pairs, np.random.default_rng(0), 0)
    if len(sample.pairs) < n_pairs / 5:
        return pair_set.basis.variances
    return compute_squared_norms(pair_set.build_operator(sample, 0.0).get_secants().T)
