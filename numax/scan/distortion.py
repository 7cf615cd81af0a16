"""The certificate of any embedding."""

from dataclasses import replace
from math import comb
from numbers import Real
from typing import Any

import numpy as np

from numax.backend.cpu import CPU
from numax.backend.factory import infer_device
from numax.backend.protocol import Backend
from numax.core.arrays import Matrix, get_namespace, stack_rows
from numax.core.bounds import PairBounds
from numax.core.limits import check_size
from numax.core.tensor_matrix import TensorMatrix, wrap_device_tensor
from numax.data.certificate import Certificate
from numax.data.containers import as_array
from numax.data.duplicates import DuplicateRule
from numax.data.metric import METRICS
from numax.data.points import Points
from numax.data.validation import as_matrix, check_choice, check_number
from numax.scan.accumulator import ScanAccumulator
from numax.scan.all_pairs import scan_all_pairs
from numax.scan.evaluator import ExactEvaluator
from numax.scan.factory import open_runner
from numax.scan.runner import ProgressCallback, ScanRunner


def distortion(
    X: Any,
    Y: Any,
    *,
    against: tuple[Any, Any] | None = None,
    metric: str = "euclidean",
    scale: float = 1.0,
    min_distance: float | None = None,
    n_jobs: int | None = None,
    client: Any = None,
    device: Any = None,
    progress: ProgressCallback | None = None,
) -> Certificate:
    """Find the extreme ratios of squared distances, over all pairs, between ``Y`` and ``X``.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    Y : array-like of shape (n_samples, n_components)
        Any embedding of the same points, linear or not.
    against : tuple of two array-likes, optional
        Other points, and their images. Only pairs of a row of ``X`` and one of these are then
        scanned, and the certificate names a pair by its row in ``X``, then its row here.
    metric : {"euclidean", "cosine"}
        Under "cosine", the rows of both are first scaled to unit length.
    scale : float
        What the ratios are divided by.
    min_distance : float, optional
        Pairs this close in ``X`` are counted and skipped. By default, what its rounding explains.
    n_jobs : int, optional
        ScanRunner. By default, as many as BLAS uses.
    client : distributed.Client or str, optional
        A Dask client, or a scheduler's address, whose workers scan the pairs.
    device : str or torch.device, optional
        A torch device, such as "cuda", that scans the pairs. By default, that of a CUDA tensor
        ``X``. With ``client``, each worker screens on its own.
    progress : callable, optional
        Given the number of pairs scanned so far, and the total.
    """
    device = infer_device(device, X)
    X, Y, n_left = (X, Y, None) if against is None else _stack_sets(X, Y, against)
    with open_runner(client, n_jobs, device) as runner:
        evaluator = build_evaluator(X, Y, metric, scale, min_distance, runner.backend)
        return compute_certificate(evaluator, runner, progress, n_left)


def compute_certificate(
    evaluator: ExactEvaluator,
    runner: ScanRunner,
    progress: ProgressCallback | None = None,
    n_left: int | None = None,
) -> Certificate:
    """Certify all pairs of the points, or those between the first ``n_left`` and the rest."""
    accumulator = ScanAccumulator()
    n_scanned = scan_points(evaluator, accumulator, runner, progress, n_left)
    certificate = evaluator.build_certificate(accumulator, n_scanned, "all pairs").require_pairs()
    return certificate if n_left is None else reindex_between_sets(certificate, n_left)


def scan_points(
    evaluator: ExactEvaluator,
    accumulator: ScanAccumulator,
    runner: ScanRunner,
    progress: ProgressCallback | None,
    n_left: int | None = None,
) -> int:
    """Scan all pairs of an evaluator's points into ``accumulator``, and return their number.

    With ``n_left``, scan only those between the first ``n_left`` points and the rest.
    """
    points, rows = evaluator.points, np.arange(len(evaluator.points))
    check_size(*points.data.shape)
    index, against = rows[:n_left], None if n_left is None else rows[n_left:]
    n_pairs = comb(len(rows), 2) if against is None else len(index) * len(against)
    axes = runner.choose_axes(points, n_pairs)
    return scan_all_pairs(
        evaluator, index, axes, accumulator, runner=runner, progress=progress, against=against
    )


def reindex_between_sets(certificate: Certificate, n_left: int) -> Certificate:
    """Restate a scan between the first ``n_left`` points and the rest, each set counted from 0."""
    lower, upper = (
        pair and (pair[0], pair[1] - n_left)
        for pair in (certificate.lower_pair, certificate.upper_pair)
    )
    return replace(certificate, lower_pair=lower, upper_pair=upper, scope="pairs between sets")


def build_evaluator(
    X: Any,
    Y: Any,
    metric: str,
    scale: float,
    min_distance: float | DuplicateRule | None,
    backend: Backend = CPU,
) -> ExactEvaluator:
    """Check a user's points and images, and prepare to compare them."""
    check_choice("metric", metric, METRICS)
    if not isinstance(min_distance, DuplicateRule):
        check_number("min_distance", min_distance, Real, least=0, optional=True)
    if not 0 < scale < np.inf:
        raise ValueError(f"scale must be positive and finite, but is {scale!r}.")
    X, Y = _validate_set(X, Y)
    check_size(*X.shape)
    points = Points(X, METRICS[metric], min_distance=min_distance, backend=backend)
    return ExactEvaluator(points, Points(Y, METRICS[metric], backend=backend), PairBounds(), scale)


def _stack_sets(X: Any, Y: Any, against: Any) -> tuple[Matrix, Matrix, int]:
    """Stack two sets of points, and their images, and count the first set."""
    if not (isinstance(against, tuple | list) and len(against) == 2):
        raise ValueError("against must be a pair: other points, and their images.")
    left = _validate_set(X, Y, 1)
    right = _validate_set(against[0], against[1], 1, "against[0]", "against[1]")
    for position, (name, own, other) in enumerate(zip("XY", left, right, strict=True)):
        if own.shape[1] != other.shape[1]:
            raise ValueError(
                f"{name} has {own.shape[1]} columns, but against[{position}] has {other.shape[1]}."
            )
    return _stack_matrices(left[0], right[0]), _stack_matrices(left[1], right[1]), left[0].shape[0]


def _stack_matrices(first: Matrix, second: Matrix) -> Matrix:
    """Concatenate two tensors of one dtype on their device, and other matrices on the host."""
    tensors = [each.tensor for each in (first, second) if isinstance(each, TensorMatrix)]
    if len(tensors) == 2 and len({(each.dtype, each.device) for each in tensors}) == 1:
        return TensorMatrix(get_namespace(tensors[0]).cat(tensors))
    return stack_rows(as_array(first), as_array(second))


def _validate_set(
    X: Any, Y: Any, min_rows: int = 2, x_name: str = "X", y_name: str = "Y"
) -> tuple[Matrix, Matrix]:
    X = wrap_device_tensor(X, min_rows) or as_matrix(X, x_name, min_rows)
    Y = wrap_device_tensor(Y, min_rows) or as_matrix(Y, y_name, min_rows)
    if X.shape[0] != Y.shape[0]:
        raise ValueError(f"{x_name} has {X.shape[0]} points, but {y_name} has {Y.shape[0]}.")
    return X, Y
