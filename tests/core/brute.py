"""Small data, and the check of a certificate by exact arithmetic."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist


def draw_points(n_samples=60, n_features=12, seed=0):
    """Return points whose axes fade, so that a short map exists."""
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n_samples, n_features)) * 0.7 ** np.arange(n_features)


def to_dense(X):
    return np.array(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def scale_to_integers(X):
    """Return ``X`` times a power of two, as Python's integers, and that factor."""
    X = X.toarray() if sparse.issparse(X) else np.asarray(X)
    if X.dtype.kind in "biu":
        return X.astype(object) + 0, 1
    cells = [Fraction(*cell.as_integer_ratio()) for cell in X.astype(np.longdouble).ravel()]
    factor = max(cell.denominator for cell in cells)
    return np.array([int(cell * factor) for cell in cells], object).reshape(X.shape), factor


def compute_squared_distances(X, cosine=False):
    """Return those of all pairs, right to twelve digits whatever the type, offset or angle.

    A float64 subtraction is rounded only once. Where a cast or a scaling has to come before it,
    and could matter, the arithmetic is done in whole numbers.
    """
    rows = to_dense(X)
    if cosine:
        rows /= np.abs(rows).max(axis=1, keepdims=True)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    found = pdist(rows, "sqeuclidean")
    rounded = X.dtype.itemsize > 8 or (X.dtype.kind in "iu" and np.abs(rows).max() >= 2**53)
    is_inexact = found < 1e-4 if cosine else np.full(len(found), rounded)
    if is_inexact.any():
        exact, factor = scale_to_integers(X)
        a, b = (exact[side[is_inexact]] for side in np.triu_indices(len(rows), 1))
        if cosine:
            lengths = (a * a).sum(axis=1) * (b * b).sum(axis=1)
            sines = ((lengths - (a * b).sum(axis=1) ** 2) / lengths).astype(float)
            found[is_inexact] = 2 * sines / (1 + np.sqrt(1 - sines))
        else:
            found[is_inexact] = ((a - b) ** 2).sum(axis=1) / factor**2
    return found


def is_distinct(X, pairs, cosine=False):
    """Tell which pairs differ, in some column, by a fifth of what its values usually do."""
    if cosine:
        rows = to_dense(X) / np.linalg.norm(to_dense(X), axis=1, keepdims=True)
    else:
        exact, factor = scale_to_integers(X)
        rows = ((exact - np.sort(exact, axis=0)[len(exact) // 2]) / factor).astype(float)
    steps = [pdist(column[:300, None], "cityblock") for column in rows.T]
    usual = np.array([np.median(step[step > 0]) if step.any() else 0 for step in steps])
    # A column that holds nothing but noise has a usual step too.
    least = 1e-4 * np.quantile(usual[usual > 0], 0.5, method="lower")
    return (np.abs(rows[pairs[:, 0]] - rows[pairs[:, 1]]) > np.maximum(usual / 5, least)).any(1)


def assert_certificate_holds(certificate, X, Y, cosine=False, tol=1e-9):
    """Require the certificate's counts, extremes and pairs to be those of all pairs.

    Unless the user chose ``min_distance``, it must also bound every visibly distinct pair.
    """
    X = X if sparse.issparse(X) else np.asarray(X)
    before, after = compute_squared_distances(X, cosine), compute_squared_distances(np.asarray(Y))
    pairs = np.column_stack(np.triu_indices(X.shape[0], 1))
    kept = before > certificate.min_distance**2
    assert certificate.n_pairs + certificate.n_skipped == len(pairs)
    if certificate.rounding is None:
        assert certificate.n_pairs == kept.sum()
    elif (near := ~kept & (before > 0)).any():
        kept[near] = is_distinct(X, pairs[near], cosine)
    assert kept.sum() <= certificate.n_pairs <= (before > 0).sum()
    for pair in (certificate.lower_pair, certificate.upper_pair):
        kept |= (pairs == pair).all(axis=1)
    ratios, pairs = after[kept] / before[kept] / certificate.scale, pairs[kept]
    for value, pair, truth in [
        (certificate.lower, certificate.lower_pair, ratios.min()),
        (certificate.upper, certificate.upper_pair, ratios.max()),
    ]:
        assert value == pytest.approx(truth, rel=tol, abs=0)
        assert ratios[(pairs == pair).all(axis=1)] == pytest.approx([value], rel=tol, abs=0)
    return ratios


def assert_certificate_is_exact(model, X, tol=1e-9):
    """Require a certificate that is true of ``transform(X)``, whatever it says."""
    cosine = model.metric == "cosine"
    assert cosine or model.certificate_.scale == 1
    return assert_certificate_holds(model.certificate_, X, model.transform(X), cosine, tol)


def assert_meets_delta(model, X, tol=1e-9):
    """Require an honest certificate, and no pair outside the model's ``delta``."""
    assert np.abs(assert_certificate_is_exact(model, X, tol) - 1).max() <= model.delta


def assert_certificates_agree(found, expected):
    """Require equal certificates, except for the rounding of float64 sums in another order."""
    figures = {name: getattr(expected, name) for name in ("lower", "upper", "min_distance")}
    assert {name: getattr(found, name) for name in figures} == pytest.approx(figures, 1e-13, 0)
    assert replace(found, **figures) == expected
