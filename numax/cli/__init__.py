"""The command line. Its modules import NumPy and the rest only inside a command that runs."""

from numax.cli.program import main

__all__ = ["main"]
