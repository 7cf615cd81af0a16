"""Time fits and scans on a torch device, beside the host's cores in the same run.

Times are wall seconds from a host array, after a warm-up that compiles every kernel.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import numax
from benchmarks.data import draw_shifted_mnist
from benchmarks.gpu_screen import time_screen
from benchmarks.harness import (
    Record,
    format_table,
    load_result,
    print_figures,
    save_result,
    time_call,
)
from numax.backend.factory import open_backend
from numax.core.arrays import Matrix, iter_row_blocks
from numax.core.threads import map_in_threads
from numax.datasets import load_mnist

WARM_UP_SAMPLES, QUICK_SAMPLES, QUICK_FEATURES = 4000, 120, 24


def load_images(n_samples: int, n_features: int) -> Matrix:
    return load_mnist()[0][:n_samples, (784 - n_features) // 2 :][:, :n_features]


def draw_gaussian(n_samples: int, n_features: int) -> Matrix:
    """Return float32 vectors with a flat spectrum."""
    X = np.empty((n_samples, n_features), np.float32)
    map_in_threads(
        lambda b: np.random.default_rng(b.start).standard_normal(dtype=X.dtype, out=X[b]),
        iter_row_blocks(*X.shape),
    )
    return X


def time_fit(X: Matrix, device: str | None, **params: Any) -> Record:
    if "n_components" in params:
        params["n_components"] = min(params["n_components"], X.shape[1] // 3)
    model = numax.NuMax(**params, device=device)
    seconds = time_call(lambda: model.fit(X))[1]
    return {
        "seconds": seconds,
        "components": model.n_components_,
        "delta": model.certificate_.delta,
    }


def time_distortion(X: Matrix, device: str | None, n_components: int) -> Record:
    """Time the certificate of a Gaussian projection."""
    matrix = np.random.default_rng(0).standard_normal((X.shape[1], n_components), np.float32)
    Y = X @ (matrix / n_components**0.5)
    certificate, seconds = time_call(lambda: numax.distortion(X, Y, device=device))
    return {"seconds": seconds, "components": n_components, "delta": certificate.delta}


class Case(NamedTuple):
    """A row of the table. ``is_slow`` ones take minutes or hours on the host."""

    title: str
    load_data: Callable[[int, int], Matrix]
    shape: tuple[int, int]
    measure: Callable[[Matrix, str | None], Record]
    is_slow: bool = False


CASES = {
    "distortion": Case(
        "`distortion`, MNIST", load_images, (60_000, 784), partial(time_distortion, n_components=64)
    ),
    "screen": Case(
        "The screen alone, Gaussian vectors",
        draw_gaussian,
        (1_000_000, 768),
        partial(time_screen, n_components=256),
        is_slow=True,
    ),
    "mnist": Case("MNIST, `delta=0.4`", load_images, (60_000, 784), partial(time_fit, delta=0.4)),
    "sdp": Case(
        "MNIST, `delta=0.4, trace_slack=0`",
        load_images,
        (60_000, 784),
        partial(time_fit, delta=0.4, trace_slack=0),
    ),
    "million": Case(
        "Shifted digits, `delta=0.4`",
        draw_shifted_mnist,
        (1_000_000, 128),
        partial(time_fit, delta=0.4),
        is_slow=True,
    ),
    "cosine": Case(
        'Gaussian vectors, `n_components=256, metric="cosine"`',
        draw_gaussian,
        (250_002, 768),
        partial(time_fit, n_components=256, metric="cosine"),
        is_slow=True,
    ),
    "ten-million": Case(
        "`distortion`, Gaussian vectors",
        draw_gaussian,
        (10_000_000, 128),
        partial(time_distortion, n_components=64),
        is_slow=True,
    ),
}


def run_case(case: Case, devices: dict[str, str | None], quick: bool) -> Record:
    X = case.load_data(*((QUICK_SAMPLES, QUICK_FEATURES) if quick else case.shape))
    results = {}
    for label, device in devices.items():
        if not quick:
            case.measure(X[:WARM_UP_SAMPLES], device)
        results[label] = case.measure(X, device)
        print_figures(f"{case.title} on the {label}", results[label])
    return results


def describe_device(name: str) -> str:
    """Return a device's model. Raise ``ImportError`` or ``ValueError`` if it cannot be used."""
    with open_backend(name) as backend:
        torch = backend.xp
        model = torch.cuda.get_device_name(name) if torch.device(name).type == "cuda" else name
    return f"{model}, torch {torch.__version__}"


def format_results() -> str:
    run = load_result("gpu")
    header = ["Case", "Shape", f"{run['device_name']}: seconds", "Components", "Delta"]
    header.append(f"{run['hardware']['cores']} host cores: seconds")
    rows = [
        [
            CASES[name].title,
            "{:,} x {}".format(*CASES[name].shape),
            *(result["device"][key] for key in ("seconds", "components", "delta")),
            result.get("host", {}).get("seconds"),
        ]
        for name, result in run["cases"].items()
    ]
    text = format_table(header, rows)
    if screen := run["cases"].get("screen", {}).get("device"):
        text += (
            f"\n\nThe screen alone runs at {screen['tflops']:.0f} TFLOP/s, and a float16 matrix "
            f"product at {screen['gemm_tflops']:.0f}."
        )
    return text


TABLES = {"gpu": format_results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("cases", nargs="*", choices=CASES, help="by default, all")
    parser.add_argument("--quick", action="store_true", help="run small, and store nothing")
    parser.add_argument("--device", help="by default cuda, or cpu for a quick run")
    parser.add_argument(
        "--host",
        choices=["none", "fast", "all"],
        default="fast",
        help="which cases also run on the host's cores",
    )
    arguments = parser.parse_args()
    device = arguments.device or ("cpu" if arguments.quick else "cuda")
    try:
        record: Record = {"device_name": describe_device(device), "cases": {}}
    except (ImportError, ValueError) as error:
        print(f"Nothing was measured. {error}")
        return
    for name in arguments.cases or CASES:
        case, devices = CASES[name], {"device": device, "host": None}
        if arguments.host == "none" or (arguments.host == "fast" and case.is_slow):
            del devices["host"]
        record["cases"][name] = run_case(case, devices, arguments.quick)
        save_result("gpu", record)


if __name__ == "__main__":
    main()
