"""Warnings attributed to the caller's line, from any depth in the package."""

import os
import warnings
from pathlib import Path

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning from the nearest caller outside numax."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE,))
