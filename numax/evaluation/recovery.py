"""Recovery of held-out points from noisy measurements, by a linear decoder that knows the noise.

With C the covariance of the training points, A the matrix and s the noise's standard deviation,
the linear decoder of least mean squared error is::

    W = (A C A' + s^2 I)^-1 A C

The noise is in proportion to the Frobenius norm of A, so all matrices meet at equal energy. Its
part of the error is ``s^2 |W|_F^2`` for each point in expectation, so none has to be drawn.
"""

import numpy as np
from sklearn.preprocessing import normalize

from numax.core.arrays import Floats, to_dense
from numax.core.limits import require_memory
from numax.evaluation.split import Split
from numax.sensing import noise_level


def compute_recovery_snr(matrix: Floats, split: Split, metric: str, snr: float) -> float:
    """Return the held-out points' energy over that of their recovery error, in decibels.

    ``snr`` is that of the measurements, as in :func:`numax.sensing.measure`. Under the cosine
    metric the signals are the unit vectors.
    """
    require_memory(24 * np.prod(split.X.shape, dtype=float), "Recovering the held-out points")
    train, test = (to_dense(X).astype(np.float64) for X in (split.train, split.test))
    if metric == "cosine":
        train, test = normalize(train), normalize(test)
    variance, energy = noise_level(matrix, train, snr) ** 2, np.vdot(test, test)
    mean = train.mean(axis=0)
    train, test = train - mean, test - mean
    measured = train @ matrix.T
    covariance = measured.T @ measured / len(train) + variance * np.eye(len(matrix))
    decoder = np.linalg.lstsq(covariance, measured.T @ train / len(train))[0]
    residuals = test - test @ matrix.T @ decoder
    error = np.vdot(residuals, residuals) + len(test) * variance * np.vdot(decoder, decoder)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(energy / error))
