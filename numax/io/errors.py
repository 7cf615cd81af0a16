"""One-line errors that name the file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

NO_ROWS = "it holds no rows"
_DAMAGED = "it is truncated, damaged or in another format"


class FileError(ValueError):
    """A file cannot be used. The arguments are its path and the problem, without a full stop."""

    def __str__(self) -> str:
        return sanitize_line("{}: {}.".format(*self.args))


@contextmanager
def wrap_read_errors(path: Path, problem: str = _DAMAGED) -> Iterator[None]:
    """Convert whatever a parser raises into a :class:`FileError` that states ``problem``."""
    try:
        yield
    except FileError, ImportError, PermissionError, FileNotFoundError:
        raise
    except MemoryError as error:
        raise FileError(path, f"it does not fit in memory. {error}".rstrip(". ")) from error
    # Parsers raise nearly every exception type: EOFError, IndexError, zlib.error, TypeError.
    except Exception as error:
        raise FileError(path, f"{problem} ({str(error)[:200].rstrip('.')})") from error


def format_list(names: Sequence[str], max_items: int = 8) -> str:
    """Join ``names`` with commas, eliding the middle of a list longer than ``max_items``."""
    if len(names) > max_items:
        names = [*names[: max_items - 2], "...", names[-1]]
    return ", ".join(names)


def sanitize_line(text: str) -> str:
    """Replace the line breaks and terminal escapes that names from a file may contain."""
    return "".join(character if character.isprintable() else " " for character in text)
