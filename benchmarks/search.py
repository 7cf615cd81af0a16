"""Exact nearest-neighbour search by float32 products, and the scores that follow from it."""

import numpy as np

from numax.core.arrays import Indices, Matrix

QUERIES_AT_ONCE = 256


def find_nearest(
    queries: Matrix, base: Matrix, count: int, *, inner_product: bool = False
) -> Indices:
    """Return each query's ``count`` nearest rows of ``base``, in no order."""
    # Distances ignore a shift, and float32 is more accurate about the mean.
    centre = 0 if inner_product else base.mean(axis=0, dtype=np.float64)
    queries, base = ((rows - centre).astype(np.float32) for rows in (queries, base))
    offsets = 0 if inner_product else np.square(base).sum(axis=1) / 2
    found = []
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        scores = queries[start : start + QUERIES_AT_ONCE] @ base.T
        scores -= offsets
        if count == 1:
            found.append(scores.argmax(axis=1)[:, None])
        else:
            found.append(np.argpartition(scores, -count, axis=1)[:, -count:].copy())
    return np.vstack(found)


def compute_recall(found: Indices, truth: Indices) -> float:
    """Return the fraction of the true neighbours that were found."""
    return float((found[:, :, None] == truth[:, None]).any(axis=2).mean())


def compute_error_percent(X: Matrix, y: Indices, X_test: Matrix, y_test: Indices) -> float:
    """Return the error of labelling each test sample as its nearest training sample."""
    return 100 * float(np.mean(y[find_nearest(X_test, X, 1)[:, 0]] != y_test))
