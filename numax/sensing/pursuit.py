"""Basis pursuit for a batch of measurements, with a proof of optimality for each.

    minimise |c|_1   subject to   |y - c @ atoms| <= radius,   atoms = dictionary @ matrix.T

Any vector u bounds the minimum from below by ``(y'u - radius |u|) / |atoms @ u|_inf``. The
homotopy's result is accepted if it attains that bound; otherwise CVXPY solves the problem again.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from numax.core.arrays import Floats, Mask, Matrix
from numax.sensing.homotopy import solve_homotopy
from numax.sensing.recovery import compute_compact_svd
from numax.sensing.validation import check_dense_matrix, check_sensing_matrix

# The accepted relative gap, and excess residual. Float32 measurements are consistent to this.
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Pursuit:
    """The result of :func:`basis_pursuit`.

    Attributes
    ----------
    signals : ndarray of shape (n_samples, n_features)
    coefficients : ndarray of shape (n_samples, n_atoms)
    gap : ndarray of shape (n_samples,)
        How far each l1 norm may lie above the minimum, as a fraction of itself.
    """

    signals: Floats
    coefficients: Floats
    gap: Floats


def basis_pursuit(
    matrix: Matrix, Y: Matrix, dictionary: Matrix | None = None, *, noise_norm: ArrayLike = 0.0
) -> Pursuit:
    """Recover the signals of least l1 norm in a dictionary that explain the measurements.

    Parameters
    ----------
    matrix : array of shape (n_components, n_features)
        Of any rank.
    Y : array of shape (n_samples, n_components)
    dictionary : array of shape (n_atoms, n_features), optional
        One atom per row. By default the signals themselves are sparse.
    noise_norm : float or array of shape (n_samples,)
        The maximum Euclidean norm of each residual: about ``sigma * sqrt(n_components)`` for
        sensor noise of standard deviation sigma. Zero requires an exact fit.

    Raises
    ------
    ValueError
        If no combination of atoms comes within ``noise_norm`` of some measurement.
    RuntimeError
        If neither solver can prove a solution optimal.
    """
    A = check_sensing_matrix(matrix)
    Y = check_dense_matrix(Y, "Y", len(A))
    radii = np.asarray(noise_norm, np.float64)
    if radii.shape not in ((), (len(Y),)) or not np.all(radii >= 0):
        raise ValueError("noise_norm must be one number, or one for each row of Y, not below 0.")
    D = None if dictionary is None else check_dense_matrix(dictionary, "dictionary", A.shape[1])
    atoms = A.T if D is None else check_sensing_matrix(D @ A.T, "dictionary @ matrix.T")

    # Work in the span of the atoms, where they have full rank and every problem is feasible.
    U, s, Vt = compute_compact_svd(atoms)
    coordinates = Y @ Vt.T
    span_distances = np.linalg.norm(Y - coordinates @ Vt, axis=1)
    infeasible = np.flatnonzero(span_distances > radii + TOLERANCE * np.linalg.norm(Y, axis=1))
    if infeasible.size:
        raise ValueError(
            f"Row {infeasible[0]} of Y lies {span_distances[infeasible[0]]:.6g} from the span of "
            "the measured atoms. Raise noise_norm above that."
        )
    radii = np.sqrt(np.maximum(radii**2 - span_distances**2, 0))
    # An exact fit is invariant to a change of basis, so it uses the best conditioned one.
    weights = s / s[0] if radii.any() else np.ones_like(s)
    codes, gap = _solve_batch(U * weights, coordinates * (weights / s), radii / s[0])
    return Pursuit(codes if D is None else codes @ D, codes, gap)


def _solve_batch(atoms: Floats, Y: Floats, radii: Floats) -> tuple[Floats, Floats]:
    """Return the coefficients and their gaps, for atoms of full rank and spectral norm 1."""
    all_codes, all_gaps = np.zeros((len(Y), len(atoms))), np.zeros(len(Y))
    norms = np.linalg.norm(Y, axis=1)
    nonzero = norms * (1 - TOLERANCE) > radii  # Zero solves the others.
    Y, radii = Y[nonzero] / norms[nonzero, None], radii[nonzero] / norms[nonzero]
    atoms = np.ascontiguousarray(atoms)

    codes, duals = all_codes[nonzero], np.zeros_like(Y)
    unproven = np.ones(len(Y), bool)
    for solver in (solve_homotopy, _solve_conic):
        for i in np.flatnonzero(unproven):
            solver(atoms, Y[i], radii[i], codes[i], duals[i])
        gaps, unproven = _check_optimality(atoms, Y, radii, codes, duals)
        if not unproven.any():
            all_codes[nonzero], all_gaps[nonzero] = codes * norms[nonzero, None], gaps
            return all_codes, all_gaps
    raise RuntimeError(
        f"Basis pursuit could not verify row {np.flatnonzero(nonzero)[unproven][0]} of "
        "Y. The measured atoms are nearly dependent; a larger noise_norm is better conditioned."
    )


def _check_optimality(
    atoms: Floats, Y: Floats, radii: Floats, codes: Floats, duals: Floats
) -> tuple[Floats, Mask]:
    """Return the relative duality gaps, and which solutions are not both feasible and optimal."""
    dual_values = np.vecdot(Y, duals) - radii * np.linalg.norm(duals, axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        gaps = 1 - dual_values / np.abs(duals @ atoms.T).max(axis=1) / np.abs(codes).sum(axis=1)
    excess = np.linalg.norm(Y - codes @ atoms, axis=1) - radii
    return np.maximum(gaps, 0), ~((gaps <= TOLERANCE) & (excess <= TOLERANCE))


def _solve_conic(atoms: Floats, y: Floats, radius: float, code: Floats, dual: Floats) -> None:
    """Replace ``solve_homotopy`` by an interior-point method, which is robust to tied atoms."""
    import cvxpy as cp

    c, residual = cp.Variable(len(atoms)), cp.Variable(len(y))
    fit = y - c @ atoms == residual
    noise = cp.norm2(residual) <= radius if radius else residual == 0
    cp.Problem(cp.Minimize(cp.norm1(c)), [fit, noise]).solve(solver=cp.CLARABEL)
    if c.value is not None:
        code[:], dual[:] = c.value, fit.dual_value
