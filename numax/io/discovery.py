"""Expanding directories and globs into the files of one data set."""

import json
import os
import re
from collections.abc import Sequence
from glob import glob
from pathlib import Path

from numax.io.errors import FileError, wrap_read_errors
from numax.io.source import PathLike

# Table formats that keep superseded Parquet files, by the log that lists the current ones.
_TABLE_LOGS = {
    "_delta_log": "a Delta Lake table",
    "metadata/*.metadata.json*": "an Apache Iceberg table",
    ".hoodie": "an Apache Hudi table",
    "snapshot/snapshot-*": "an Apache Paimon table",
    "_spark_metadata": "the output of a Spark stream",
}


def find_files(names: PathLike | Sequence[PathLike], suffixes: re.Pattern[str]) -> list[Path]:
    """Expand directories and globs. Names that differ only in numbers are sorted naturally."""
    arguments = list(map(Path, [names] if isinstance(names, str | os.PathLike) else names))
    groups: dict[str, list[Path]] = {}
    for path in (path for argument in arguments for path in _expand_path(argument, suffixes)):
        stem = re.sub(r"\d+", "0", str(path.parent)) + re.split(r"\d", path.name)[0]
        groups.setdefault(stem, []).append(path)
    paths = [path for group in groups.values() for path in sorted(set(group), key=_get_sort_key)]
    paths = [path for path in paths if path.name[0] != "_" or suffixes.search(path.name)]
    if len(paths) == 1 and paths == arguments:
        return paths
    _reject_table_logs(paths)
    listed = {directory: _read_manifest(directory) for directory in {p.parent for p in paths}}
    return [path for path in paths if path.name in (listed[path.parent] or [path.name])]


def _expand_path(path: Path, suffixes: re.Pattern[str]) -> list[Path]:
    is_directory = path.is_dir()
    if is_directory:  # Writers keep their metadata under names such as _SUCCESS.
        children = [child for child in path.iterdir() if child.name[0] not in "._"]
        children = [child for child in children if child.is_dir() or suffixes.search(child.name)]
        children += [path / name for name in _read_manifest(path) if not (path / name).exists()]
    elif path.exists() or not (children := list(map(Path, glob(str(path), recursive=True)))):  # noqa: PTH207
        return [path]
    children.sort(key=_get_sort_key)
    files = [file for child in children for file in _expand_path(child, suffixes)]
    # Beside data in another format, .json files are metadata.
    return [file for file in files if ".json" not in file.suffixes[-2:]] or files


def _read_manifest(directory: Path) -> list[str]:
    """Return the data files of a Hugging Face data set, which stores cache files beside them."""
    if not (path := directory / "state.json").exists() or not any(directory.glob("*.arrow")):
        return []
    with wrap_read_errors(path):
        return [entry["filename"] for entry in json.loads(path.read_bytes()).get("_data_files", [])]


def _reject_table_logs(paths: list[Path]) -> None:
    tables = (path.resolve() for path in paths if path.suffix.lower() == ".parquet")
    for directory in {directory for path in tables for directory in path.parents}:
        for pattern, table_format in _TABLE_LOGS.items():
            if any(directory.glob(pattern)):
                problem = f"it is {table_format}, whose files may include superseded rows"
                raise FileError(directory, f"{problem}. Export its current version to Parquet")


def _get_sort_key(path: Path) -> list[str | int]:
    return [int(s) if i % 2 else s for i, s in enumerate(re.split(r"(\d+)", str(path)))]
