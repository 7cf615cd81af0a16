"""The saved form of an estimator. Its keys are spelt out here, so that no rename can change them.

Format version 1 has no ``promise``, and names its warm starts by their phases' titles. Within
version 2, a key that is added is optional: older readers ignore it, and newer ones have a default.
"""

from collections.abc import Callable, Iterable
from dataclasses import astuple
from numbers import Real
from typing import Any

import numpy as np

from numax.calibration.guarantee import Guarantee, get_terms
from numax.calibration.signature import DataSignature
from numax.core.promise import Promise, get_target_delta
from numax.data.certificate import Certificate
from numax.io.model_file import SavedModel
from numax.optimize.monitor import Round
from numax.optimize.solution import Status
from numax.optimize.state import Snapshot
from numax.search.summary import OutputSummary

# Parameters that name an address, a path or hardware. They are neither written nor read, so that a
# file cannot decide where its reader's data is sent or written.
HOST_PARAMETERS = "client", "checkpoint", "device"
# The key of each attribute that is a number or an array. A model has those that apply to it.
ATTRIBUTE_KEYS = {
    "atom_gains_": "atom_gains_",
    "centre": "_centre",
    "codes_": "codes_",
    "decoder_": "decoder_",
    "delta_bound_": "delta_bound_",
    "delta_bounds_": "delta_bounds_",
    "drift_": "drift_",
    "gain_": "gain_",
    "gap_": "gap_",
    "lower_bound_": "lower_bound_",
    "n_iter_": "n_iter_",
    "n_rows_needed_": "n_rows_needed_",
    "new_point_risk_": "new_point_risk_",
    "prefix_deltas_": "prefix_deltas_",
    "prefix_scales_": "prefix_scales_",
    "suggested_min_distance_": "suggested_min_distance_",
    "support_pairs_": "support_pairs_",
    "support_weights_": "support_weights_",
    "trace_": "trace_",
    "training_rows": "_training_rows",
}
# The keys of records, in the order of their fields.
PROMISE_KEYS = "delta", "by_class", "n_neighbors"
GUARANTEE_KEYS = (
    "delta",
    "coverage",
    "confidence",
    "n_calibration",
    "allowance",
    "by_class",
    "n_trials",
)
SIGNATURE_KEYS = "n_samples", "moments"
SNAPSHOT_KEYS = "components", "pairs", "multipliers", "n_points", "power"
ROUND_KEYS = (
    "phase", "scanned", "n_points", "rank", "trace", "bound", "distortion", "n_secants",
    "n_support", "seconds", "primal_residual", "dual_residual",
)  # fmt: skip
# Older files lack these.
ROUND_DEFAULTS = {"primal_residual": None, "dual_residual": None}
STATUSES = {
    "converged": Status.CONVERGED,
    "iteration limit": Status.ITERATION_LIMIT,
    "time limit": Status.TIME_LIMIT,
    "stopped by the callback": Status.STOPPED,
    "no matrix found": Status.NOT_FOUND,
    "infeasible": Status.INFEASIBLE,
}


def serialize_model(model: Any) -> SavedModel:
    """Return the saved form of a fitted estimator. A user's subclass is saved as numax's class."""
    details = {
        key: getattr(model, name) for key, name in ATTRIBUTE_KEYS.items() if hasattr(model, name)
    }
    details["promise"] = _to_record(PROMISE_KEYS, astuple(model.promise_))
    details["guarantee"] = model.guarantee_ and _serialize_guarantee(model.guarantee_)
    details["output_summary"] = model.output_summary_ and model.output_summary_.to_dict()
    details["signature"] = _serialize_signature(model._training_signature)
    if hasattr(model, "history_"):
        details["status_"] = next(key for key, each in STATUSES.items() if each is model.status_)
        details["history_"] = [_to_record(ROUND_KEYS, entry) for entry in model.history_]
        details["starts"] = serialize_snapshots(model._snapshots)
        prefixes = model.prefix_certificates_.items()
        details["prefixes"] = {str(size): each.to_dict() for size, each in prefixes}
    params, names = model.get_params(deep=False), getattr(model, "feature_names_in_", None)
    return SavedModel(
        next(cls.__name__ for cls in type(model).__mro__ if cls.__module__.startswith("numax.")),
        {name: _encode_parameter(params[name]) for name in params if name not in HOST_PARAMETERS},
        model.linear_map_,
        model.certificate_,
        None if names is None else names.tolist(),
        details,
    )


def deserialize_model[T](estimator_class: Callable[..., T], saved: SavedModel) -> T:
    """Invert :func:`serialize_model`, for any format version."""
    params = {name: value for name, value in saved.params.items() if name not in HOST_PARAMETERS}
    model: Any = estimator_class(**params)
    is_learned = "max_iter" in model.get_params()
    details = saved.details if "promise" in saved.details else _upgrade_version_1(saved, is_learned)
    vars(model).update(
        {name: details[key] for key, name in ATTRIBUTE_KEYS.items() if key in details}
    )
    model.promise_ = Promise(*_get_fields(PROMISE_KEYS, details["promise"]))
    guarantee = details["guarantee"]
    model.guarantee_ = guarantee and _deserialize_guarantee(guarantee, saved, model.promise_)
    summary = details.get("output_summary")
    model.output_summary_ = summary and OutputSummary.from_dict(summary)
    model._training_signature = _deserialize_signature(details.get("signature"))
    if is_learned:
        model.status_ = STATUSES[details["status_"]]
        model.history_ = [
            Round(*_get_fields(ROUND_KEYS, ROUND_DEFAULTS | entry)) for entry in details["history_"]
        ]
        model._snapshots = deserialize_snapshots(details["starts"])
        prefixes = details["prefixes"].items()
        model.prefix_certificates_ = {int(m): Certificate.from_dict(c) for m, c in prefixes}
    linear_map = saved.linear_map
    model.components_, model.mean_ = linear_map.components, linear_map.mean
    model._normalize, model.float32_error_ = linear_map.normalize, linear_map.float32_error
    model.certificate_, model.n_features_in_ = saved.certificate, len(linear_map.mean)
    if saved.feature_names is not None:
        model.feature_names_in_ = np.array(saved.feature_names, dtype=object)
    return model


def serialize_snapshots(snapshots: dict[str, Snapshot]) -> dict[str, Any]:
    """Return warm starts as arrays and JSON values."""
    return {key: _to_record(SNAPSHOT_KEYS, astuple(each)) for key, each in snapshots.items()}


def deserialize_snapshots(records: dict[str, Any]) -> dict[str, Snapshot]:
    """Invert :func:`serialize_snapshots`."""
    # Earlier releases saved the state of their size searches under these keys.
    for key in records.keys() & {"reduction", "mending"}:
        records = {"fixed size": records[key] | {"power": 16}} | records
        del records[key]
    return {key: Snapshot(*_get_fields(SNAPSHOT_KEYS, record)) for key, record in records.items()}


def _serialize_guarantee(guarantee: Guarantee) -> dict[str, Any]:
    indices = guarantee.calibration_indices
    return {key: getattr(guarantee, key) for key in GUARANTEE_KEYS} | {
        "calibration_indices": None if indices is None else np.array(indices, np.int64),
        "reference": _serialize_signature(guarantee.reference),
    }


def _deserialize_guarantee(
    record: dict[str, Any], saved: SavedModel, promise: Promise
) -> Guarantee:
    record = {"allowance": 0, "n_trials": 1, "by_class": promise.by_class} | record
    indices = record.get("calibration_indices")
    return Guarantee(
        **{key: record[key] for key in GUARANTEE_KEYS},
        **get_terms(saved.linear_map, saved.certificate),
        calibration_indices=None if indices is None else tuple(indices.tolist()),
        reference=_deserialize_signature(record.get("reference")),
    )


def _serialize_signature(signature: DataSignature | None) -> dict[str, Any] | None:
    return None if signature is None else _to_record(SIGNATURE_KEYS, astuple(signature))


def _deserialize_signature(record: dict[str, Any] | None) -> DataSignature | None:
    return None if record is None else DataSignature(*_get_fields(SIGNATURE_KEYS, record))


def _upgrade_version_1(saved: SavedModel, is_learned: bool) -> dict[str, Any]:
    params, details = saved.params, dict(saved.details)
    promise = get_target_delta(params), saved.estimator == "NuMaxClass", params.get("n_neighbors")
    details |= {"promise": _to_record(PROMISE_KEYS, promise), "guarantee": None}
    details |= {"decoder_": None, "centre": saved.linear_map.mean}
    if not is_learned:
        return details
    keys = {"relaxation": "sdp", "reduction": "reduction"}
    keys["energy budget"] = f"convex {params.get('max_trace') or 0:g}"
    starts = {}
    for title, record in details["snapshots"].items():
        key = keys.get(title, "fixed size")
        if title.startswith("relaxation to "):
            key = f"convex {title.split()[2]}"
        # Those fits were finished by multipliers, which is as good as any power.
        starts[key] = record | {"power": 0 if key in ("sdp", "reduction") else 2**20}
    n_points = max(entry["n_points"] for entry in details["history_"] or [{"n_points": np.nan}])
    risk = len(np.unique(details["support_pairs_"])) / n_points
    unknown = {"support_weights_": None, "suggested_min_distance_": None, "drift_": None}
    return details | unknown | {"starts": starts, "prefixes": {}, "new_point_risk_": risk}


def _to_record(keys: tuple[str, ...], values: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(keys, values, strict=True))


def _get_fields(keys: tuple[str, ...], record: dict[str, Any]) -> list[Any]:
    return [record[key] for key in keys]


def _encode_parameter(value: Any) -> Any:
    """Return a parameter as JSON data. Callbacks and random generators are saved as None."""
    if isinstance(value, str | Real | np.generic):
        return value
    return [_encode_parameter(item) for item in value] if isinstance(value, Iterable) else None
