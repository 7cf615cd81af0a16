"""Saved models and checkpoints: npz archives with no pickle, which plain NumPy can read.

An archive holds ``format_version``, its arrays, and ``contents``: JSON text in which
``{"array": NAME}`` stands for the array of that name.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from numax.core.arrays import require_finite
from numax.core.atomic import atomic_path
from numax.data.certificate import Certificate
from numax.data.linear_map import LinearMap

FORMAT_VERSION = 2


@dataclass(frozen=True)
class SavedModel:
    """A model as its file describes it. Reading one imports no estimator.

    Attributes
    ----------
    estimator : str
        The name of its class.
    params : dict
        The arguments of that class.
    feature_names : list of str, or None
        The columns that it was fitted to, if they had names.
    details : dict
        The other fitted attributes.
    """

    estimator: str
    params: dict[str, Any]
    linear_map: LinearMap
    certificate: Certificate
    feature_names: list[str] | None
    details: dict[str, Any]


def write_model(path: str | PathLike[str], model: SavedModel) -> None:
    """Save a model atomically, at exactly ``path``."""
    contents = {
        "estimator": model.estimator,
        "params": model.params,
        "components": model.linear_map.components,
        "mean": model.linear_map.mean,
        "normalize": model.linear_map.normalize,
        "gain": model.linear_map.gain,
        "float32_error": model.linear_map.float32_error,
        "certificate": model.certificate.to_dict(),
        "feature_names": model.feature_names,
        "details": model.details,
    }
    write_archive(path, "model", contents)


def read_model(path: str | PathLike[str]) -> SavedModel:
    """Read a saved model, or raise a ``ValueError`` that says why the file is not one."""
    contents = read_archive(path, "model")
    with wrap_file_errors(path, "model"):
        components, mean = contents["components"], contents["mean"]
        if components.ndim != 2 or mean.shape != components.shape[1:]:
            raise ValueError("its matrix and its mean do not match")
        if components.dtype.kind != "f" or mean.dtype.kind != "f":
            raise ValueError("its matrix is not of floating-point numbers")
        require_finite(np.vstack([components, mean]), "its matrix")
        details = contents["details"]
        linear_map = LinearMap(
            components,
            mean,
            contents["normalize"],
            contents.get("gain"),
            contents.get("float32_error"),
            details.get("decoder_"),
            details.get("centre"),
        )
        return SavedModel(
            contents["estimator"],
            contents["params"],
            linear_map,
            Certificate.from_dict(contents["certificate"]),
            contents["feature_names"],
            details,
        )


@contextmanager
def wrap_file_errors(path: str | PathLike[str], kind: str) -> Iterator[None]:
    """Report an error in interpreting an archive's contents as damage to the file at ``path``."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged numax {kind}: {error}") from error


def write_archive(path: str | PathLike[str], kind: str, contents: dict[str, Any]) -> None:
    """Save nested dictionaries of arrays and JSON values atomically."""
    arrays: dict[str, Any] = {}

    def extract_arrays(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {
                key: extract_arrays(item, f"{name}.{key}".lstrip("."))
                for key, item in value.items()
            }
        if isinstance(value, np.ndarray):
            arrays[name] = value
            return {"array": name}
        return value

    document = {"kind": kind, **extract_arrays(contents, "")}
    text = json.dumps(document, default=lambda scalar: scalar.item())
    with atomic_path(path) as temporary, Path(temporary).open("wb") as file:
        np.savez(file, allow_pickle=False, format_version=FORMAT_VERSION, contents=text, **arrays)


def read_archive(path: str | PathLike[str], kind: str) -> dict[str, Any]:
    """Invert :func:`write_archive`."""
    with Path(path).open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            version = int(archive["format_version"])
            if version <= FORMAT_VERSION:
                contents = json.loads(
                    str(archive["contents"]),
                    object_hook=lambda node: archive[node["array"]] if "array" in node else node,
                )
                found = contents.pop("kind", None)
        except Exception as error:  # The zip and npy readers each fail in many ways on damage.
            raise ValueError(f"{path} is not a numax {kind}, or is damaged ({error}).") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this numax reads up to {FORMAT_VERSION}. "
            "Upgrade numax."
        )
    if found != kind:
        raise ValueError(f"{path} was written by numax, but is not a {kind}.")
    return contents
