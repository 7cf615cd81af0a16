"""Fits along a sequence of deltas or sizes."""

from collections.abc import Sequence
from copy import copy
from typing import Any

from numax.core.arrays import Matrix
from numax.estimators.class_aware import NuMaxClass
from numax.estimators.execution import ExecutionSettings
from numax.estimators.numax import NuMax
from numax.estimators.training import build_training_basis


def path(
    X: Matrix,
    y: Any = None,
    *,
    deltas: Sequence[float] | None = None,
    sizes: Sequence[int] | None = None,
    **params: Any,
) -> list[NuMax]:
    """Fit one model for each of ``deltas``, or each of ``sizes``, each starting from the last.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,), optional
        Labels. With them, the models are :class:`NuMaxClass`.
    deltas, sizes : sequence
        Values for ``delta`` or for ``n_components``. Give one of the two.
    **params
        Other parameters of :class:`NuMax`.

    Returns
    -------
    list of NuMax
        In the order asked for, each with its own certificate.
    """
    if (deltas is None) == (sizes is None):
        raise ValueError("Give either deltas or sizes.")
    name, values = ("n_components", sizes) if deltas is None else ("delta", deltas)
    assert values is not None
    if name in params or not len(values):
        raise ValueError(f"The path needs at least one value of {name}, and sets it itself.")
    if params.get("checkpoint") is not None:
        raise ValueError("A checkpoint belongs to one fit, so a path cannot take one.")
    model = (NuMax if y is None else NuMaxClass)(**params)
    warm_start, fitted, basis = model.warm_start, {}, None
    if model.max_pairs is None and model.coverage is None:
        model._check_parameters()
        validated = model._validate_training_data(X)
        with ExecutionSettings.from_params(params, X).open_backend() as backend:
            basis = build_training_basis(
                validated, model._get_metric(), model.min_distance, backend
            )
    # From short matrices to long ones: tightening the band keeps the support, and loosening it
    # leaves every pair slack.
    for value in sorted(set(values), reverse=sizes is None):
        model.__dict__.pop("components_", None)  # Each is a map of its own, and no refit.
        model.set_params(**{name: value}, warm_start=True)._fit(X, y, basis=basis)
        fitted[value] = copy(model).set_params(warm_start=warm_start)
    return [fitted[value] for value in values]
