"""Which files may be written, and keeping an output consistent with its sidecar files."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from numax.core.atomic import atomic_path, atomic_paths
from numax.io.errors import FileError


@dataclass(frozen=True)
class WriteResult:
    """The files that were written, what they hold, and what the user should know about them.

    ``lossy`` is set where the user asked for a loss that the map's certificate does not cover.
    """

    paths: tuple[Path, ...]
    summary: str
    notes: tuple[str, ...] = ()
    lossy: bool = False

    def __str__(self) -> str:
        return " ".join(
            [f"Wrote {self.summary} to {', '.join(map(str, self.paths))}.", *self.notes]
        )


class _DryRunComplete(Exception):
    """Aborts a trial write once its temporary file exists."""


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse an output that cannot be written, or would replace an input or another output.

    Links are followed, None is skipped, and nothing is left on the disk.
    """
    reserved = [path for path in inputs if path is not None]
    for output in filter(None, outputs):
        for other in reserved:
            both_exist = output.exists() and other.exists()
            if output.samefile(other) if both_exist else output.resolve() == other.resolve():
                raise FileError(other, "the output would replace it. Choose another name")
        with suppress(_DryRunComplete), atomic_path(output) as temporary:
            temporary.touch()
            raise _DryRunComplete
        reserved.append(output)


@contextmanager
def atomic_paths_with_sidecars(
    path: Path, sidecars: Sequence[Path], sibling_suffixes: Iterable[str]
) -> Iterator[list[Path]]:
    """Yield temporary paths for an output and its ``sidecars``, the files that describe it.

    An old sidecar is replaced, or removed if the block creates no new one. The user did not name
    it, so this is allowed only if a hidden checksum file shows that numax wrote it.

    The last sidecar is shared: ``z.ids.csv`` describes both ``z.npy`` and ``z.fvecs``. It may not
    change while a file with one of the ``sibling_suffixes`` shows that such an output exists.
    """
    checksums = [sidecar.with_name(f".{sidecar.name}.numax") for sidecar in sidecars]
    for sidecar, checksum in zip(sidecars, checksums, strict=True):
        recorded = checksum.read_bytes() if checksum.exists() else None
        if sidecar.exists() and _compute_checksum(sidecar) != recorded:
            problem = f"{path} needs this name, and numax has no record of writing this file"
            raise FileError(sidecar, f"{problem}. Move it, or choose another output name")
    siblings = set(map(path.with_suffix, sibling_suffixes)) - {path, *sidecars}
    with atomic_paths(path, *checksums, *sidecars) as (new_path, *temporaries):
        new_checksums, new_sidecars = temporaries[: len(sidecars)], temporaries[len(sidecars) :]
        yield [new_path, *new_sidecars]
        shared, new_shared = sidecars[-1], new_sidecars[-1]
        if _compute_checksum(shared) != _compute_checksum(new_shared):
            for sibling in filter(Path.exists, siblings):
                problem = f"{path} cannot share it with {sibling}"
                raise FileError(shared, f"{problem}. Choose another name")
            if not (path.exists() or new_shared.exists()):
                raise FileError(shared, f"it would not describe {path}. Choose another name")
        for sidecar, checksum in zip(new_sidecars, new_checksums, strict=True):
            if digest := _compute_checksum(sidecar):
                checksum.write_bytes(digest)


def _compute_checksum(path: Path) -> bytes:
    """Return the hexadecimal SHA-256 of a file, or no bytes if it does not exist."""
    if not path.exists():
        return b""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
