"""Recall at equal bytes a vector: a faiss codec behind NuMax, behind PCA, and alone."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

import numax
from benchmarks.data import DATA
from benchmarks.harness import Record, format_table, load_result, parse_cases, save_result
from numax.core.arrays import Floats
from numax.data.linear_map import LinearMap
from numax.evaluation.codecs import CODEC_ALONE, compare_codec

N_INDEXED, N_FITTED, N_QUERIES = 10_000, 4000, 1000
# For each number of components, the codecs. The rotation spreads the variance over all subvectors.
CODECS = {128: ("RR,PQ64x4fs", "Flat"), 256: ("RR,PQ128x4fs", "SQ8")}
QUICK_CODECS = {16: ("RR,PQ8x4fs", "SQ8")}
CENTRED = "Centred PCA"
# The token table is ordered by frequency, so its last rows would be unlike the fitted ones.
CASES = {
    "glosses": DATA["glosses"],
    "gpt2": lambda: np.random.default_rng(0).permutation(DATA["gpt2"]()),
}


def measure_codecs(base: Floats, queries: Floats, codecs: dict[int, tuple[str, ...]]) -> Record:
    runs, fitted = [], base[:N_FITTED]
    base, queries = (normalize(X.astype(np.float32)) for X in (base, queries))
    pca = PCA(svd_solver="covariance_eigh").fit(base[:N_FITTED])
    for size, names in codecs.items():
        maps = {
            name: estimator_class(n_components=size, metric="cosine").fit(fitted).linear_map_
            for name, estimator_class in {"NuMax": numax.NuMax, "PCA": numax.PCAEmbedding}.items()
        }
        maps[CENTRED] = LinearMap(pca.components_[:size], pca.mean_)
        for codec in names:
            print(comparison := compare_codec(codec, maps, base, queries, "cosine"), flush=True)
            results = {each.name: vars(each) for each in comparison.results}
            runs.append({"components": size, "codec": codec, **results})
    return {"base": len(base), "queries": len(queries), "runs": runs}


def format_codecs() -> str:
    def format_result(result: Record, n_bytes: int) -> str:
        if result["refusal"]:
            return ""
        result_bytes = round(result["bytes_per_vector"])
        size = f" in {result_bytes:,} bytes" * (result_bytes != n_bytes)
        marker = "†" * result["inner_product"]
        return f"{result['recall']:.3f} ({result['reranked_recall']:.3f}){marker}{size}"

    names, rows = ("NuMax", "PCA", CENTRED, CODEC_ALONE), []
    for case in CASES:
        runs = load_result(f"codecs_{case}")["runs"]
        for run in sorted(runs, key=lambda run: run["NuMax"]["bytes_per_vector"]):
            n_bytes = round(run["NuMax"]["bytes_per_vector"])
            cells = (format_result(run[name], n_bytes) for name in names)
            rows.append([case, n_bytes, run["components"], f"`{run['codec']}`", *cells])
    return format_table(["Data", "Bytes", "Components", "Codec", *names], rows)


TABLES = {"codecs": format_codecs}


def main() -> None:
    names, quick = parse_cases(__doc__, CASES)
    for name in names:
        X = CASES[name]()
        parts = (
            (X[:700], X[-50:], QUICK_CODECS) if quick else (X[:N_INDEXED], X[-N_QUERIES:], CODECS)
        )
        save_result(f"codecs_{name}", measure_codecs(*parts))


if __name__ == "__main__":
    main()
