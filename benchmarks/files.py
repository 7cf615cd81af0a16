"""The common formats' readers against their libraries' own, and the streaming transform.

Files are in the page cache, and both sides of a pair end by visiting every value of an ndarray.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import psutil
import pyarrow as pa
from pyarrow import compute, csv, feather, json, parquet
from scipy.io import loadmat, savemat

import numax
from benchmarks.harness import (
    Record,
    format_table,
    load_result,
    parse_cases,
    print_figures,
    save_result,
    time_call,
)
from numax.io import Vectors, read_vectors, write_vectors

N_SAMPLES, N_FEATURES, N_COMPONENTS = 50_000, 384, 32
# A file is read this often, or until the two sides have spent this many seconds.
MAX_REPEATS, MAX_SECONDS = 20, 1.0
N_SHARDS = 25


def time_both(*sides: Callable[[], object]) -> list[float]:
    """Return each side's best time in alternating runs."""
    seconds: list[list[float]] = []
    while len(seconds) < MAX_REPEATS and np.sum(seconds) < MAX_SECONDS:
        seconds.append([time_call(side)[1] for side in sides])
    return np.min(seconds, axis=0).tolist()


def stack_vectors(frame: pa.Table) -> np.ndarray:
    return np.array([column.to_numpy() for column in frame.columns]).T


def read_hdf5(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["X"][()]


def flatten_array(lists: pa.ChunkedArray) -> np.ndarray:
    return compute.list_flatten(lists).to_numpy().reshape(-1, N_FEATURES)


def build_list_column(X: np.ndarray) -> pa.Table:
    lists = pa.FixedSizeListArray.from_arrays(X.ravel(), N_FEATURES)
    return pa.table({"embedding": lists, "id": np.arange(len(X)).astype(str)})


type Files = Iterator[tuple[Path, Callable[[Path], Any]]]


def write_text_files(directory: Path, X: np.ndarray) -> Files:
    """Write text of the size of ``X`` by repeating its first rows, which is quicker."""
    rows = [",".join(row) for row in X[:1000].astype(str)]
    names = ",".join(f"x{index}" for index in range(N_FEATURES))
    for name, header, line, reference in [
        ("x.csv", f"{names}\n", str, lambda path: stack_vectors(csv.read_csv(path))),
        ("x.jsonl", "", '{{"x":[{}]}}'.format, lambda path: flatten_array(json.read_json(path)[0])),
    ]:
        block = "".join(f"{line(row)}\n" for row in rows).encode()
        with (directory / name).open("wb") as file:
            file.writelines([header.encode(), *[block] * (len(X) // len(rows))])
        yield directory / name, reference


def write_table_files(directory: Path, X: np.ndarray) -> Files:
    parquet.write_table(
        build_list_column(X), path := directory / "x.parquet", 50_000, use_dictionary=False
    )
    yield path, lambda path: flatten_array(parquet.read_table(path, columns=["embedding"])[0])
    feather.write_feather(build_list_column(X), path := directory / "x.arrow")
    yield path, lambda path: flatten_array(feather.read_table(path)[0])


def write_array_files(directory: Path, X: np.ndarray) -> Files:
    from faiss.contrib import vecs_io
    from safetensors.numpy import load_file, save_file

    np.save(path := directory / "x.npy", X)
    yield path, partial(np.load, mmap_mode="r")
    np.savez(path := directory / "x.npz", X=X)
    yield path, lambda path: np.load(path)["X"]
    save_file({"X": X}, path := directory / "x.safetensors")
    yield path, lambda path: load_file(path)["X"]
    with h5py.File(path := directory / "x.hdf5", "w") as file:
        file["X"] = X
    yield path, read_hdf5
    write_vectors(path := directory / "x.fvecs", [Vectors(X)])
    yield path, vecs_io.fvecs_mmap
    savemat(path := directory / "x.mat", {"X": X})
    yield path, lambda path: loadmat(path)["X"]


def time_reader(path: Path, reference: Callable[[Path], Any]) -> Record:
    seconds, reference_seconds = time_both(
        lambda: read_vectors(path).X.max(), lambda: reference(path).max()
    )
    path.unlink()
    return {"seconds": seconds, "reference_seconds": reference_seconds}


def measure_readers(directory: Path, X: np.ndarray) -> Iterator[tuple[str, Record]]:
    for files in (write_array_files, write_table_files, write_text_files):
        for path, reference in files(directory, X):
            yield path.name, time_reader(path, reference)


def measure_shards(directory: Path, X: np.ndarray) -> Iterator[tuple[str, Record]]:
    """Run ``numax transform`` on parts that are links to one file, and sample its memory."""
    model = directory / "model.npz"
    numax.GaussianEmbedding(n_components=N_COMPONENTS).fit(X[:100]).save(model)
    for suffix, options in {"npy": [], "parquet": ["--id-column", "id"]}.items():
        (parts := directory / suffix).mkdir()
        if suffix == "npy":
            np.save(parts / "0.npy", X)
        else:
            parquet.write_table(build_list_column(X), parts / "0.parquet", use_dictionary=False)
        for number in range(1, N_SHARDS):
            (parts / f"{number}.{suffix}").hardlink_to(parts / f"0.{suffix}")
        command = [
            "-m",
            "numax",
            "transform",
            model,
            parts,
            "-o",
            directory / f"y.{suffix}",
            *options,
        ]
        process, peak, start = psutil.Popen([sys.executable, *command]), 0, time.perf_counter()
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        size = sum(path.stat().st_size for path in parts.iterdir())
        seconds = time.perf_counter() - start
        yield suffix, {"gigabytes": size / 1e9, "seconds": seconds, "peak_mb": peak / 1e6}


CASES = {"readers": measure_readers, "shards": measure_shards}


def load_runs(case: str) -> Record:
    return load_result(f"files_{case}")["runs"]


def format_files() -> str:
    runs = load_runs("readers")
    milliseconds = [1000 * run["seconds"] for run in runs.values()]
    ratios = [f"{run['seconds'] / run['reference_seconds']:.2f}" for run in runs.values()]
    header = ["Format", *(name.removeprefix("x.") for name in runs)]
    return format_table(header, [["Time (ms)", *milliseconds], ["Ratio", *ratios]])


def format_shards() -> str:
    rows = ([f"`.{suffix}`", *run.values()] for suffix, run in load_runs("shards").items())
    return format_table(["Parts", "GB", "Time (s)", "Peak resident MB"], rows)


TABLES = {"files": format_files, "shards": format_shards}


def main() -> None:
    cases, quick = parse_cases(__doc__, CASES)
    X = np.random.default_rng(0).random((1000 if quick else N_SAMPLES, N_FEATURES), np.float32)
    for case in cases:
        runs = {}
        with tempfile.TemporaryDirectory() as directory:
            for name, figures in CASES[case](Path(directory), X):
                runs[name] = figures
                print_figures(name, figures)
        save_result(f"files_{case}", {"shape": X.shape, "runs": runs})


if __name__ == "__main__":
    main()
