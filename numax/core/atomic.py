"""Atomic file writes."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

type StrPath = str | os.PathLike[str]

# The temporary directories of the writes in progress.
_pending_directories: set[Path] = set()


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` if the block ends without an exception.

    The temporary path does not exist yet. It has the name of ``path`` and lies in a hidden
    directory beside it, so libraries that dispatch on the suffix behave as usual, and the block may
    create either a file or a directory there. A replaced file keeps its permissions, and a
    symbolic link keeps pointing at it.
    """
    with atomic_paths(path) as (temporary,):
        yield temporary


@contextmanager
def atomic_paths(path: StrPath, *companions: StrPath) -> Iterator[list[Path]]:
    """Like :func:`atomic_path`, for a file and others that describe it.

    Old companions are removed before the file is replaced, and new ones are moved in after it. So a
    kill can leave one missing, but never stale. One that the block does not create stays removed.
    """
    targets = [Path(os.path.realpath(each)) for each in (path, *companions)]
    with ExitStack() as stack:
        temporaries = [
            stack.enter_context(_reserve_temporary_path(each)) for each in (path, *companions)
        ]
        try:
            yield temporaries
            moves = list(zip(temporaries, targets, strict=True))
            moves[1:] = [move for move in moves[1:] if move[0].exists()]
            for temporary, target in moves:
                # Without this, a power cut can leave the name on data that never reached the disk.
                for file in filter(Path.is_file, temporary.parent.rglob("*")):
                    with file.open("rb+") as stream:
                        os.fsync(stream.fileno())
                if target.exists():
                    shutil.copymode(target, temporary)
            for target in targets[1:]:
                target.unlink(missing_ok=True)
            for temporary, target in moves:
                if target.is_dir():  # It is empty, but Windows replaces no directory.
                    target.rmdir()
                temporary.replace(target)
        except OSError as error:
            name = str(error.filename or temporaries[0])
            if not any(name.startswith(str(each.parent)) for each in temporaries):
                raise  # It already names one of the user's paths.
            raise _build_write_error(path, error) from error


def remove_temporary_files() -> None:
    """Remove the temporary files of every write in progress, before the process ends abruptly."""
    for directory in list(_pending_directories):
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _reserve_temporary_path(path: StrPath) -> Iterator[Path]:
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: the directory {target.parent} does not exist."
        )
    if target.exists() and not target.is_file() and (not target.is_dir() or any(target.iterdir())):
        raise FileExistsError(
            f"Cannot write {path}: it is a directory or a device. Use a new name."
        )
    directory = target.parent / f".numax-{secrets.token_hex(8)}"
    try:
        _pending_directories.add(directory)
        try:
            # On Windows, files would inherit mkdtemp's owner-only access list, and keep it when
            # moved. chmod leaves that list alone, and elsewhere hides the unfinished file.
            directory.mkdir()
            directory.chmod(directory.stat().st_mode & ~0o077)
        except OSError as error:
            if not directory.exists():  # Some file systems have no permissions to change.
                raise _build_write_error(path, error) from error
        yield directory / (Path(path).name or target.name)
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        _pending_directories.discard(directory)


def _build_write_error(path: StrPath, error: OSError) -> OSError:
    reason = os.strerror(error.errno) if error.errno else error
    wrapped = type(error)(f"Cannot write {path}: {reason}.")
    wrapped.errno = error.errno
    return wrapped
