"""The lasso homotopy: basis pursuit in finitely many steps.

As lam falls from infinity, the minimiser of ``|y - B c|^2 / 2 + lam |c|_1`` moves along straight
segments. On one with active atoms ``Q R`` (a thin QR factorisation) and signs s,

    c = c0 - lam * d,        c0 = R^-1 Q' y,     d = R^-1 R^-T s
    y - B c = r0 + lam * u,  r0 = y - Q Q' y,    u = Q R^-T s.

The segment ends where an active coefficient reaches 0, or an inactive atom's correlation with the
residual reaches lam. Since r0 is orthogonal to u, the lam at which the residual has a
given norm is explicit; there c solves basis pursuit, and ``residual / lam`` solves its dual.
Each segment is recomputed from the factors, so errors do not accumulate along the path.
"""

import numpy as np

from numax.core.arrays import Floats
from numax.core.jit import kernel

# With unit measurements and atoms of norm at most 1, smaller values are rounding error.
ZERO_TOLERANCE = 1e-13
# Paths take one to three steps per component. A path this long is cycling among tied atoms.
MAX_STEPS_PER_COMPONENT = 20


@kernel
def solve_homotopy(atoms: Floats, y: Floats, radius: float, code: Floats, dual: Floats) -> None:
    """Minimise ``|code|_1`` subject to ``|y - code @ atoms| <= radius``, for ``radius < |y|``.

    ``code`` (n_atoms,) and ``dual`` (n_components,) must be zero on entry, and stay zero if
    the path cycles. The rows of Q hold the basis, and the rows of L the columns of R.
    """
    n_atoms, n_components = atoms.shape
    Q, L = np.zeros((n_components, n_components)), np.zeros((n_components, n_components))
    active, signs = np.zeros(n_components, np.int64), np.zeros(n_atoms)
    n_active = 0
    for _ in range(MAX_STEPS_PER_COMPONENT * n_components):
        u_coordinates = np.zeros(n_active)
        for i in range(n_active):
            u_coordinates[i] = (signs[active[i]] - L[i, :i] @ u_coordinates[:i]) / L[i, i]
        y_coordinates, r0 = _orthogonalize(Q[:n_active], y)
        c0, d = _solve_triangular(L, y_coordinates), _solve_triangular(L, u_coordinates)
        u = u_coordinates @ Q[:n_active]

        lam, entering, leaving = 0.0, -1, -1
        correlations, slopes, r0_norm = atoms @ r0, atoms @ u, np.sqrt(r0 @ r0)
        if n_active < n_components and r0_norm > ZERO_TOLERANCE:
            for j in range(n_atoms):
                # An atom in the span of the active ones has zero correlation, so it never enters.
                magnitude, rate = abs(correlations[j]), 1 - np.sign(correlations[j]) * slopes[j]
                is_candidate = signs[j] == 0 and magnitude > ZERO_TOLERANCE * r0_norm and rate > 0
                if is_candidate and magnitude > lam * rate:
                    lam, entering = magnitude / rate, j
        for i in range(n_active):
            sign = signs[active[i]]
            if sign * c0[i] < -ZERO_TOLERANCE and sign * d[i] < 0 and c0[i] / d[i] > lam:
                lam, leaving = c0[i] / d[i], i

        final_lam = (
            np.sqrt((radius**2 - r0_norm**2) / (u @ u)) if radius > r0_norm and n_active else 0.0
        )
        if final_lam >= lam:
            for i in range(n_active):
                code[active[i]] = c0[i] - final_lam * d[i]
            for i in range(n_components):
                dual[i] = u[i] + r0[i] / final_lam if final_lam > 0 else u[i]
            return
        if leaving >= 0:
            signs[active[leaving]] = 0
            n_active -= 1
            for i in range(leaving, n_active):
                active[i] = active[i + 1]
            _remove_atom(Q, L, n_active, leaving)
        else:
            signs[entering], active[n_active] = np.sign(correlations[entering]), entering
            _append_atom(Q, L, n_active, atoms[entering])
            n_active += 1


@kernel
def _orthogonalize(basis: Floats, vector: Floats) -> tuple[Floats, Floats]:
    """Return a vector's coordinates in an orthonormal basis, and the part outside its span."""
    coordinates = basis @ vector
    remainder = vector - coordinates @ basis
    # Reorthogonalisation makes the remainder orthogonal even when it is tiny.
    correction = basis @ remainder
    return coordinates + correction, remainder - correction @ basis


@kernel
def _solve_triangular(L: Floats, rhs: Floats) -> Floats:
    """Solve ``L' x = rhs`` with the leading block of the lower triangular L."""
    x = rhs.copy()
    for i in range(len(x) - 1, -1, -1):
        value = x[i] = x[i] / L[i, i]
        for j in range(i):
            x[j] -= value * L[i, j]
    return x


@kernel
def _append_atom(Q: Floats, L: Floats, n_active: int, atom: Floats) -> None:
    """Extend the factors of ``n_active`` atoms by one."""
    coordinates, remainder = _orthogonalize(Q[:n_active], atom)
    for j in range(n_active):
        L[n_active, j] = coordinates[j]
    L[n_active, n_active] = np.sqrt(remainder @ remainder)
    for j in range(len(atom)):
        Q[n_active, j] = remainder[j] / L[n_active, n_active]


@kernel
def _remove_atom(Q: Floats, L: Floats, n_active: int, index: int) -> None:
    """Delete the atom at ``index``, leaving ``n_active``. Givens rotations restore the triangle."""
    for i in range(index, n_active):
        for j in range(i + 2):
            L[i, j] = L[i + 1, j]
    for i in range(index, n_active):
        norm = np.hypot(L[i, i], L[i, i + 1])
        cos, sin = L[i, i] / norm, L[i, i + 1] / norm
        for j in range(i, n_active):
            L[j, i], L[j, i + 1] = _apply_givens(cos, sin, L[j, i], L[j, i + 1])
        for j in range(Q.shape[1]):
            Q[i, j], Q[i + 1, j] = _apply_givens(cos, sin, Q[i, j], Q[i + 1, j])


@kernel
def _apply_givens(cos: float, sin: float, a: float, b: float) -> tuple[float, float]:
    return cos * a + sin * b, cos * b - sin * a
