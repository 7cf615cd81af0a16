"""Exporting a map to systems that do not have numax."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from numax.core.arrays import Matrix
from numax.core.atomic import atomic_paths
from numax.data.certificate import Certificate
from numax.data.linear_map import LinearMap
from numax.data.validation import as_matrix
from numax.io import runtimes
from numax.io.outputs import WriteResult, atomic_paths_with_sidecars, check_outputs
from numax.io.rounding import TOLERANCE, cast_to_float32, estimate_float32_error

EXPORT_FORMATS = ("npy", "csv", "mat", "onnx", "faiss", "sentence-transformers")
_MEAN_SUFFIXES = (".mean.npy", ".mean.csv")


def export_map(
    linear_map: LinearMap,
    path: str | os.PathLike[str],
    format: str | None = None,
    certificate: Certificate | None = None,
    sample: Matrix | None = None,
    inputs: Iterable[Path] = (),
    *,
    allow_rounding: bool = False,
    codec: str | None = None,
    inner_product: bool = False,
    bare: bool = False,
) -> WriteResult:
    """Write a map, with its centring and normalisation, for use without numax.

    Parameters
    ----------
    linear_map : LinearMap
    path : path
        A file, or a new directory for sentence-transformers.
    format : str, optional
        One of ``EXPORT_FORMATS``. By default, the suffix of ``path``.
    certificate : Certificate, optional
        Stored with the formula, in every format but faiss, which has no metadata.
    sample : array or sparse matrix of shape (n_samples, n_features), optional
        Typical inputs. faiss and sentence-transformers compute in float32, and the export is
        refused if that changes the distances among them, or among the training points.
    inputs : iterable of Path
        Files that no output may replace.
    allow_rounding : bool
        Export despite that change, without the certificate.
    codec : str, optional
        A faiss factory string for the index behind the map, which is trained on ``sample``.
    inner_product : bool
        Search that index by inner product, not L2. Only for the cosine metric.
    bare : bool
        Leave the map out of the faiss index, which then takes the map's outputs.

    Returns
    -------
    WriteResult
        Its ``notes`` give the formula and any loss of precision. Show them to the user.
    """
    path = Path(path)
    format = format or path.suffix.lower().lstrip(".")
    if format not in EXPORT_FORMATS:
        choices = ", ".join(EXPORT_FORMATS)
        raise ValueError(f"Cannot export {path} as {format!r}: choose a format from {choices}.")
    if (codec or inner_product or bare) and format != "faiss":
        raise ValueError("--codec, --inner-product and --bare apply only to faiss.")
    if inner_product and not linear_map.normalize:
        raise ValueError("--inner-product finds neighbours only under the cosine metric.")
    n_components, n_features = linear_map.components.shape
    X = None if sample is None else as_matrix(sample, "The sample")
    if X is not None and X.shape[1] != n_features:
        raise ValueError(f"The sample has {X.shape[1]} features, and the map takes {n_features}.")
    paths, has_sidecars = [path], f".mean.{format}" in _MEAN_SUFFIXES
    if has_sidecars:
        paths += [path.with_suffix(f".mean.{format}"), path.with_suffix(".formula.json")]
    check_outputs(paths, inputs)

    gain = None if format in ("faiss", "sentence-transformers") else linear_map.gain
    formula = "y = (x - mean) @ components.T" + f" * {gain}" * (gain is not None)
    formula += "; y = y / norm(y)" * linear_map.normalize
    notes, use_bias, loss = [f"The formula is {formula}."], True, None
    if format in ("faiss", "sentence-transformers"):
        use_bias, loss = _plan_float32(linear_map, format, X, certificate)
        if loss and not allow_rounding:
            raise ValueError(
                f"{loss}. Export to onnx, npy or mat, or accept the loss with --allow-rounding."
            )
        notes += [f"{loss}, so the certificate does not apply."] * bool(loss)
        notes += [f"The certificate does not cover the codec {codec}."] * bool(codec)
        notes += ["The index holds no map: add and search with y."] * bare
        if format == "sentence-transformers":
            similarity = runtimes.get_similarity_name(linear_map)
            notes.append(f"Set the encoder's similarity_fn_name to {similarity!r}.")
    elif format == "onnx":
        notes.append(f"Its input X and its output Y are {linear_map.components.dtype}.")
    metadata = {
        "formula": formula,
        "normalize": linear_map.normalize,
        "gain": gain,
        "certificate": certificate.to_dict() if certificate and not loss else None,
        "notes": notes[1:],
    }
    files = (
        atomic_paths_with_sidecars(path, paths[1:], _MEAN_SUFFIXES)
        if has_sidecars
        else atomic_paths(path)
    )
    with files as temporaries:
        if format == "faiss":
            runtimes.write_faiss(
                linear_map, temporaries[0], X, codec, inner_product, use_bias, bare
            )
        else:
            _EXPORTERS[format](linear_map, metadata, *temporaries)
    summary = f"a {n_components} x {n_features} map"
    return WriteResult(tuple(paths), summary, tuple(notes), lossy=bool(loss or codec))


def _plan_float32(
    linear_map: LinearMap, format: str, X: Matrix, certificate: Certificate | None
) -> tuple[bool, str | None]:
    """Return whether to fold the mean into a bias, and what float32 loses, if anything."""
    limits, largest = np.finfo(np.float32), np.abs(linear_map.components).max()
    in_range = all(np.isfinite(part).all() for part in cast_to_float32(linear_map))
    if not in_range or 0 < largest < limits.tiny / limits.eps:
        raise ValueError(
            f"{format} computes in float32, and this map is outside its range. Use onnx."
        )

    changes = [] if linear_map.float32_error is None else [linear_map.float32_error]
    if X is not None:
        min_distance = certificate.min_distance if certificate else 0
        changes.append(estimate_float32_error(linear_map, X, min_distance))
    if changes and max(changes) <= TOLERANCE:
        return True, None
    # Centring first is the arithmetic that was certified, but a Dense layer cannot do it.
    has_zero_mean = not linear_map.mean.any()
    if linear_map.components.dtype == np.float32 and (has_zero_mean or format == "faiss"):
        return has_zero_mean, None
    effect = "is untested for this map without --sample"
    if changes:
        effect = f"changes a squared distance by about {max(changes):.2g} of its size"
    return True, f"{format} computes in float32, which {effect}"


def _write_npy(linear_map: LinearMap, metadata: dict[str, Any], *paths: Path) -> None:
    for path, array in zip(
        paths, (runtimes.get_stored_matrix(linear_map), linear_map.mean), strict=False
    ):
        with path.open("wb") as stream:
            np.save(stream, np.ascontiguousarray(array))
    runtimes.write_json(paths[-1], metadata)


def _write_csv(linear_map: LinearMap, metadata: dict[str, Any], *paths: Path) -> None:
    np.savetxt(paths[0], runtimes.get_stored_matrix(linear_map), "%.17g", ",")
    np.savetxt(paths[1], linear_map.mean[None], "%.17g", ",")
    runtimes.write_json(paths[-1], metadata)


def _write_mat(linear_map: LinearMap, metadata: dict[str, Any], path: Path) -> None:
    from scipy.io import savemat

    # Loading variables called mean or normalize would shadow MATLAB's functions.
    variables: dict[str, Any] = {
        "components": runtimes.get_stored_matrix(linear_map),
        "mu": linear_map.mean,
    }
    formula = "Y = (X - mu) * components.';"
    if linear_map.gain is not None:  # MATLAB cannot multiply integer matrices.
        formula, variables["gain"] = "Y = (X - mu) * double(components).' * gain;", linear_map.gain
    variables["formula"] = formula + " Y = Y ./ vecnorm(Y, 2, 2);" * linear_map.normalize
    if metadata["certificate"]:
        variables["certificate"] = json.dumps(metadata["certificate"])
    with path.open("wb") as stream:
        savemat(stream, variables)


_EXPORTERS: dict[str, Callable[..., None]] = {
    "npy": _write_npy,
    "csv": _write_csv,
    "mat": _write_mat,
    "onnx": runtimes.write_onnx,
    "sentence-transformers": runtimes.write_sentence_transformers,
}
