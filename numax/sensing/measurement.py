"""Simulated measurements, with noise that makes matrices comparable.

The noise scales with a matrix's Frobenius norm, not with the signal energy that it captures. So
scaling a matrix changes nothing, and matrices of one shape are compared at equal energy.
"""

from typing import Literal

import numpy as np

from numax.core.arrays import Floats, Matrix
from numax.sensing.validation import check_dense_matrix, check_sensing_matrix


def noise_level(matrix: Matrix, X: Matrix, snr_db: float) -> float:
    """Return the standard deviation of the sensor noise that :func:`measure` adds.

    Its variance is ``|matrix|_F^2 / n_components * mean(X^2) / 10^(snr_db / 10)``, so that a
    random matrix of this energy would on average measure ``X`` at ``snr_db``.
    """
    A = check_sensing_matrix(matrix)
    rms_row_norm = np.linalg.norm(A) / np.sqrt(len(A))
    return float(
        rms_row_norm * _compute_signal_noise_level(check_dense_matrix(X, "X", A.shape[1]), snr_db)
    )


def measure(
    matrix: Matrix,
    X: Matrix,
    snr_db: float = np.inf,
    *,
    noise: Literal["sensor", "signal"] = "sensor",
    random_state: int | np.random.Generator | None = None,
) -> Floats:
    """Return ``X @ matrix.T`` with white Gaussian noise.

    Parameters
    ----------
    matrix : array of shape (n_components, n_features)
    X : array of shape (n_samples, n_features)
        The signals. Their mean square, over the whole batch, is the power in the ratio.
    snr_db : float
        Signal-to-noise ratio in decibels. The default adds no noise.
    noise : {"sensor", "signal"}
        Add the noise to the measurements, at :func:`noise_level`, or to the signals before they
        are measured. For orthonormal rows the two have the same distribution.
    random_state : int or Generator, optional

    Returns
    -------
    ndarray of shape (n_samples, n_components)
    """
    A = check_sensing_matrix(matrix)
    X = check_dense_matrix(X, "X", A.shape[1])
    rng = np.random.default_rng(random_state)
    if noise == "sensor":
        return rng.normal(X @ A.T, noise_level(A, X, snr_db))
    if noise == "signal":
        return rng.normal(X, _compute_signal_noise_level(X, snr_db)) @ A.T
    raise ValueError(f"noise must be 'sensor' or 'signal', got {noise!r}.")


def _compute_signal_noise_level(X: Floats, snr_db: float) -> float:
    if not snr_db > -np.inf:
        raise ValueError(f"snr_db must be a number of decibels, got {snr_db!r}.")
    return float(np.linalg.norm(X) / np.sqrt(X.size) * 10 ** (-snr_db / 20))
