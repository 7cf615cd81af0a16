"""Progressive acquisition: measure until the decision stops changing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numax.core.arrays import Floats


@dataclass(frozen=True)
class Acquisition:
    """The result of :func:`acquire_until_stable`.

    Attributes
    ----------
    decision : object
        The last decision.
    n_measurements : int
        The number of measurements that it used.
    stable : bool
        False if the measurements were exhausted first.
    """

    decision: Any
    n_measurements: int
    stable: bool


def acquire_until_stable(
    readings: Iterable[ArrayLike], decide: Callable[[Floats], Any], patience: int = 3
) -> Acquisition:
    """Draw measurements until ``patience`` consecutive decisions agree.

    Agreement is a stopping rule, not a guarantee: a larger ``patience`` lowers the error rate and
    takes more measurements.

    Parameters
    ----------
    readings : iterable of arrays of shape (..., n_new)
        Successive measurements of one scene, joined along their last axis. An iterator is consumed
        only as far as needed.
    decide : callable
        Maps all the measurements so far to a label, or to an array of labels.
    patience : int
        The number of consecutive equal decisions that ends the acquisition.
    """
    if patience < 1:
        raise ValueError(f"patience must be at least 1, got {patience!r}.")
    measurements: list[Floats] = []
    decision, run_length = None, 0
    for reading in readings:
        measurements = [np.concatenate([*measurements, np.atleast_1d(reading)], axis=-1)]
        previous, decision = decision, decide(measurements[0].copy())
        run_length = run_length + 1 if np.array_equal(np.asarray(previous), decision) else 1
        if run_length >= patience:
            break
    if not measurements:
        raise ValueError("readings is empty.")
    return Acquisition(decision, measurements[0].shape[-1], run_length >= patience)
