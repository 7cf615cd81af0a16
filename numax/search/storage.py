"""The types in which outputs are stored."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numax.core.arrays import Floats, require_finite
from numax.core.warning import warn
from numax.data.validation import check_choice

STORAGE_TYPES = ("float64", "float32", "float16", "int8")
MAX_CODE = 127
MISSING_SUMMARY = (
    "This model was saved by an older numax, and lacks the summary of its outputs: their int8 "
    "step, their rounding error and the quantiles of their distances. Fit it again."
)


def check_storage_type(dtype: DTypeLike) -> str:
    """Return the name of ``dtype``, which must be one of ``STORAGE_TYPES``."""
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    check_choice("dtype", name, STORAGE_TYPES)
    return name


def compute_int8_step(Y: Floats) -> float:
    """Return the step at which the largest magnitude in ``Y`` is the largest int8 code."""
    return max(float(Y.max()), -float(Y.min())) / MAX_CODE or 1.0


def cast_outputs(Y: Floats, dtype: str, step: float | None, first_row: int = 0) -> NDArray[Any]:
    """Return ``Y`` in ``dtype``. An int8 code is ``round(Y / step)``, clipped with a warning.

    All components share one step, so distances between codes are proportional to those in ``Y``.
    Error messages count rows from ``first_row``.
    """
    if dtype == "int8":
        if step is None:
            raise ValueError(MISSING_SUMMARY)
        codes = np.rint(Y / np.float64(step))
        if np.abs(codes).max(initial=0) > MAX_CODE:
            warn(f"Outputs beyond the range of the fitted points were clipped to +-{MAX_CODE}.")
        return codes.clip(-MAX_CODE, MAX_CODE).astype(np.int8)
    with np.errstate(over="ignore"):
        stored = Y.astype(dtype, copy=False)
    require_finite(stored, f"The {dtype} output", first_row)
    return stored
