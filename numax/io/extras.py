"""Importing the libraries that only some formats need."""

from importlib import import_module
from typing import Any


class MissingExtraError(ImportError, ValueError):
    """A format needs a library that is not installed. Handlers of bad input catch it too."""


def import_extra(module: str, extra: str) -> Any:
    """Import ``module``, or say how to install the extra that provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This format needs {module.partition('.')[0]}. Install it with "
            f"pip install '/path/to/numax[{extra}]', giving the directory of your numax checkout."
        ) from error
