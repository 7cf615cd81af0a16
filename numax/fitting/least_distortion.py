"""The least distortion at a given size, and certificates for the prefixes of any fit."""

from collections.abc import Iterable
from dataclasses import replace

from numax.fitting.recipes import find_principal_fit
from numax.optimize.fixed_size import fit_fixed_size
from numax.optimize.leading_axes import build_principal_factor
from numax.optimize.objective import Objective
from numax.optimize.problem import Problem
from numax.optimize.settings import Schedule
from numax.optimize.size_search import resume_or_start
from numax.optimize.state import Fit


def minimize_distortion(problem: Problem, size: int) -> Fit:
    """Minimise the worst distortion of ``size`` components. The result is never worse than PCA."""
    problem, prefixes = problem.in_phase("least distortion"), problem.map_builder.prefixes or ()
    start = resume_or_start(problem, build_principal_factor(problem, size, random_ratio=0))
    fit = fit_fixed_size(problem, start, Objective(prefixes=prefixes), Schedule())
    if prefixes or problem.monitor.interruption:
        return fit
    return find_principal_fit(problem, fit, fit.delta, range(size, size + 1)) or fit


def certify_prefixes(problem: Problem, fit: Fit, sizes: Iterable[int]) -> Fit:
    """Add a certificate, at the best scale, for the first components at each of these sizes."""
    certificates = dict(fit.prefixes)
    for size in sorted(set(sizes) - certificates.keys()):
        found = problem.scan_map(fit.scan.linear_map, prefix=size).certificate
        scale = (found.lower + found.upper) / 2
        # Weighted extremes are not ratios, so they cannot be rescaled.
        if not found.weighted and found.upper_pair and scale > 0:
            found = replace(
                found, lower=found.lower / scale, upper=found.upper / scale, scale=scale
            )
        certificates[size] = found
    return replace(fit, prefixes=dict(sorted(certificates.items())))
