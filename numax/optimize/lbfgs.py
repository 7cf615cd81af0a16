"""L-BFGS in compact form (Byrd, Nocedal and Schnabel), for vectors in single precision.

SciPy's copies to float64 at every step and cannot start from a known scaling, both of which cost
more here than the steps themselves. The vectors may be arrays or tensors, and stay on their device.
Only their inner products with the history come to the host.
"""

from collections.abc import Callable

import numpy as np

from numax.core.arrays import Floats, get_namespace, to_device_of, to_host
from numax.core.threads import limit_blas_threads

type Function = Callable[[Floats], tuple[float, Floats]]

MEMORY = 10
SUFFICIENT_DECREASE = 1e-4
# Float32 products perturb a value by about this fraction. Within that, only the slope decides.
VALUE_NOISE = 1e-6
MAX_BACKTRACKS = 20


class _InverseHessian:
    """The last few steps and gradient changes, as an inverse Hessian."""

    def __init__(self, like: Floats) -> None:
        xp, shape = get_namespace(like), (2 * MEMORY, len(like))  # Steps, then changes.
        self._vectors = xp.zeros(shape, dtype=like.dtype, device=like.device)
        self._step_change = np.zeros((MEMORY, MEMORY))
        self._change_change = np.zeros((MEMORY, MEMORY))
        self._count = 0

    def update(self, step: Floats, change: Floats) -> None:
        if float(step @ change) <= 1e-10 * float(change @ change):
            return
        slot = self._count % MEMORY
        self._vectors[slot], self._vectors[MEMORY + slot] = step, change
        products = to_host(self._vectors @ change)
        # Only older steps count against newer changes: triangular, in the order of arrival.
        self._step_change[slot] = 0
        self._step_change[:, slot] = products[:MEMORY]
        self._change_change[slot] = self._change_change[:, slot] = products[MEMORY:]
        self._count += 1

    def compute_direction(self, gradient: Floats) -> Floats:
        if self._count == 0:
            return -gradient
        size, newest = min(self._count, MEMORY), (self._count - 1) % MEMORY
        triangle, gram = self._step_change[:size, :size], self._change_change[:size, :size]
        gain = triangle[newest, newest] / gram[newest, newest]
        products = to_host(self._vectors @ gradient)
        inverse = np.linalg.inv(triangle)
        inner = inverse @ products[:size]
        outer = triangle.diagonal() * inner + gain * (gram @ inner - products[MEMORY:][:size])
        weights = np.zeros_like(products)
        weights[:size], weights[MEMORY:][:size] = -(outer @ inverse), gain * inner
        return to_device_of(gradient, weights) @ self._vectors - float(gain) * gradient


# The objectives run on the back end's threads. After each dot product, idle BLAS threads would
# busy-wait on the same cores.
@limit_blas_threads()
def minimize(function: Function, x: Floats, max_steps: int, min_decrease: float = 0.0) -> Floats:
    """Descend from ``x``, whose variables must be scaled to a curvature of about one.

    It stops early when a step's predicted decrease is less than ``min_decrease``.
    """
    inverse_hessian = _InverseHessian(x)
    value, gradient = function(x)
    for _ in range(max_steps):
        direction = inverse_hessian.compute_direction(gradient)
        slope = float(direction @ gradient)
        if not slope < -min_decrease:
            break
        length = 1.0
        for _ in range(MAX_BACKTRACKS):
            step = length * direction
            new_value, new_gradient = function(new_x := x + step)
            increase = new_value - value
            if increase <= SUFFICIENT_DECREASE * length * slope:
                break
            if increase <= VALUE_NOISE * abs(value) and direction @ new_gradient <= -slope:
                break
            # The minimum of the parabola through what is known, within safeguards.
            length *= max(0.1, min(0.5, -slope * length / (2 * (increase - slope * length))))
        else:
            break
        inverse_hessian.update(step, new_gradient - gradient)
        x, value, gradient = new_x, new_value, new_gradient
    return x
