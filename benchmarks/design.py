"""Orthonormal components, budgets, entries and dictionaries, each beside its rivals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.decomposition import MiniBatchDictionaryLearning

import numax
from benchmarks.harness import (
    Record,
    format_table,
    load_result,
    parse_cases,
    save_result,
)
from numax.core.arrays import Floats
from numax.core.entries import ENTRIES
from numax.sensing import basis_pursuit

N_ATOMS, N_SIGNALS, N_GAUSSIANS, SPARSITY, NOISE = 128, 200, 3, 4, 0.03
N_PATCHES = 15_000


@dataclass(frozen=True)
class Plan:
    """The sizes of one run."""

    n_samples: int
    size: int
    traces: tuple[float, ...]
    nonzeros: tuple[int, ...]
    sensor_sizes: tuple[int, ...]


FULL = Plan(1000, 32, (30,), (20,), (16, 24))
QUICK = Plan(60, 12, (10,), (10,), (16,))


def fit_model(model: Any, X: Floats) -> Record:
    """Fit a model, and describe the result."""
    model.fit(X)
    return {
        "components": model.n_components_,
        "delta": model.certificate_.delta,
        "bound": getattr(model, "delta_bound_", None),
    }


def compute_best_delta(X: Floats, matrix: Floats, max_trace: float = np.inf) -> float:
    """Return a matrix's distortion at the best scale that its energy allows."""
    certificate = numax.distortion(X, X @ matrix.T)
    gain = min(2 / (certificate.lower + certificate.upper), max_trace / np.square(matrix).sum())
    return 1 - gain * certificate.lower


def measure_orthonormal(X: Floats, size: int) -> Record:
    model, pca = numax.NuMaxOrthonormal(n_components=size), numax.PCAEmbedding(n_components=size)
    record, certificate = fit_model(model, X), pca.fit(X).certificate_
    return record | {
        "n_samples": len(X),
        "pca": 1 - certificate.lower / np.square(pca.components_[0]).sum(),
    }


def measure_energy(X: Floats, max_trace: float) -> Record:
    record = fit_model(numax.NuMaxBudget(max_trace=max_trace), X)
    pca = numax.PCAEmbedding(n_components=record["components"]).fit(X).components_
    record["pca"] = compute_best_delta(X, pca, max_trace)
    return {"max_trace": max_trace} | record


def measure_sparse(X: Floats, dense: Floats, nonzeros: int) -> Record:
    record = fit_model(numax.NuMaxBudget(len(dense), max_nonzeros=nonzeros), X)
    pruned = np.where(np.abs(dense) >= np.sort(np.abs(dense))[:, [-nonzeros]], dense, 0)
    return {"max_nonzeros": nonzeros, **record, "pruned_numax": compute_best_delta(X, pruned)}


def measure_nested(X: Floats, dense: Floats) -> Record:
    model, size = numax.NuMaxBudget(len(dense), nested=True), len(dense)
    record, pca = fit_model(model, X), numax.PCAEmbedding(n_components=size).fit(X).components_
    sizes = [size // 2, 3 * size // 4, size]
    return record | {
        "prefix_deltas": model.prefix_deltas_,
        "sizes": sizes,
        "numax_prefix": [compute_best_delta(X, dense[:count]) for count in sizes],
        "pca_prefix": [compute_best_delta(X, pca[:count]) for count in sizes],
    }


def measure_entries(X: Floats, size: int) -> Record:
    model = numax.NuMax(n_components=size)
    results = {"n_samples": len(X), "free": fit_model(model, X)}
    for kind, codes in ENTRIES.items():
        results[kind] = fit_model(numax.NuMaxBudget(size, entries=kind), X)
        results[kind]["rounded"] = compute_best_delta(X, codes.round(model.components_))
    return results | {"random": fit_model(numax.BernoulliEmbedding(n_components=size), X)}


def learn_atoms(X: Floats) -> Floats:
    """Learn unit atoms for 8 x 8 patches, one from a random position in each image."""
    side, rng = round(X.shape[1] ** 0.5), np.random.default_rng(0)
    corners = rng.integers(side - 7, size=(len(X), 2))
    images = X.reshape(-1, side, side) / X.max()
    patches = [image[i : i + 8, j : j + 8] for image, (i, j) in zip(images, corners, strict=True)]
    learner = MiniBatchDictionaryLearning(N_ATOMS, alpha=0.2, max_iter=2, random_state=0)
    return normalize_rows(learner.fit(np.reshape(patches, (-1, 64))).components_)


def normalize_rows(matrix: Floats) -> Floats:
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def measure_recovery(matrix: Floats, atoms: Floats) -> Record:
    """Recover sparse mixtures of atoms: exactly, and under noise at unit energy per component."""
    rng, matrix = np.random.default_rng(1), matrix / np.sqrt(np.square(matrix).sum() / len(matrix))
    values = rng.standard_normal((N_SIGNALS, len(atoms))) * (np.arange(len(atoms)) < SPARSITY)
    codes = rng.permuted(values, axis=1)
    signals, images = codes @ atoms, normalize_rows(atoms @ matrix.T)
    clean = signals @ matrix.T
    exact = basis_pursuit(matrix, clean, atoms).coefficients
    noisy = clean + NOISE * rng.standard_normal(clean.shape)
    recovered = basis_pursuit(matrix, noisy, atoms, noise_norm=NOISE * len(matrix) ** 0.5).signals
    return {
        "coherence": np.abs(np.triu(images @ images.T, 1)).max(),
        "recovered": np.mean(np.abs(exact - codes).max(axis=1) < 1e-4),
        "noisy_error": np.linalg.norm(recovered - signals) / np.linalg.norm(signals),
    }


def measure_dictionary(atoms: Floats, size: int) -> Record:
    model = numax.NuMaxDictionary(n_components=size)
    record = fit_model(model, atoms) | measure_recovery(model.components_, atoms)
    draws = np.random.default_rng(2).standard_normal((N_GAUSSIANS, size, atoms.shape[1]))
    rivals = [measure_recovery(matrix, atoms) for matrix in draws]
    return record | {"gaussian": {key: np.mean([r[key] for r in rivals]) for key in rivals[0]}}


def format_constraints() -> str:
    run, structure = load_result("design_orthonormal"), load_result("design_structure")
    rows = [["Orthonormal", *map(run.get, ("components", "delta", "bound", "pca")), None]]
    for run in load_result("design_energy")["runs"]:
        label = f"`max_trace={run['max_trace']}`"
        rows.append([label, *map(run.get, ("components", "delta", "bound", "pca")), None])
    for run in structure["sparse"]:
        label = f"`max_nonzeros={run['max_nonzeros']}`"
        rows.append([label, run["components"], run["delta"], None, None, run["pruned_numax"]])
    run = structure["nested"]
    for size, pca, plain in zip(run["sizes"], run["pca_prefix"], run["numax_prefix"], strict=True):
        label = f"`nested=True`, a prefix of {run['components']}"
        rows.append([label, size, run["prefix_deltas"][size - 1], None, pca, plain])
    header = ["Constraint", "Components", "Delta", "Lower bound", "PCA"]
    return format_table([*header, "`NuMax`, pruned or truncated"], rows)


def format_dictionary() -> str:
    results, ours = load_result("design_dictionary"), "`NuMaxDictionary`"
    rows = [
        [
            run["components"],
            name,
            f"{of['coherence']:.2f}",
            f"{of['recovered']:.0%}",
            of["noisy_error"],
        ]
        for run in results["dictionary"]
        for name, of in ((ours, run), ("Gaussian", run["gaussian"]))
    ]
    return format_table(
        ["Components", "Matrix", "Coherence", "Recovered exactly", "Error under noise"], rows
    )


def format_entries() -> str:
    results = load_result("design_entries")
    names = {"free": "Any (`NuMax`)"} | {kind: f'`"{kind}"`' for kind in reversed(ENTRIES)}
    rows = [
        [name, *map(results[key].get, ("delta", "rounded"))]
        for key, name in (names | {"random": "Random signs"}).items()
    ]
    title = f"Entries, {results['free']['components']} components"
    return format_table([title, "Delta", "`NuMax`, rounded"], rows)


TABLES = {
    "constraints": format_constraints,
    "entries": format_entries,
    "dictionary": format_dictionary,
}
CASES = ("orthonormal", "energy", "structure", "dictionary", "entries")


def measure_structure(X: Floats, plan: Plan) -> Record:
    dense = numax.NuMax(n_components=plan.size)
    return {
        "dense": fit_model(dense, X) | {"n_samples": len(X)},
        "sparse": [measure_sparse(X, dense.components_, count) for count in plan.nonzeros],
        "nested": measure_nested(X, dense.components_),
    }


def measure_dictionaries(atoms: Floats, plan: Plan) -> Record:
    return {"dictionary": [measure_dictionary(atoms, size) for size in plan.sensor_sizes]}


def main() -> None:
    names, quick = parse_cases(__doc__, CASES)
    plan = QUICK if quick else FULL
    images = (numax.datasets.load_digits() if quick else numax.datasets.load_mnist())[0]
    X = images[: plan.n_samples].astype(np.float64)
    cases = {
        "orthonormal": lambda: measure_orthonormal(X, plan.size),
        "energy": lambda: {"runs": [measure_energy(X, cap) for cap in plan.traces]},
        "structure": lambda: measure_structure(X, plan),
        "dictionary": lambda: measure_dictionaries(learn_atoms(images[:N_PATCHES]), plan),
        "entries": lambda: measure_entries(X, plan.size),
    }
    for name in names:
        print(name, result := cases[name](), flush=True)
        save_result(f"design_{name}", result)


if __name__ == "__main__":
    main()
