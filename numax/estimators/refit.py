"""What a warm refit means for the outputs that were stored before it."""

import numpy as np

from numax.core.arrays import Matrix, compute_checksum
from numax.core.warning import warn
from numax.data.linear_map import LinearMap

# Samples that the drift is measured on.
DRIFT_SAMPLE_SIZE = 2000


def report_refit(
    X: Matrix, old: LinearMap, old_rows: list[int] | None, new: LinearMap
) -> float | None:
    """Warn of what no longer holds, and return the outputs' drift if they are comparable."""
    if old_rows and (old_rows[0] > X.shape[0] or compute_checksum(X[: old_rows[0]]) != old_rows[1]):
        warn(
            f"X does not start with the {old_rows[0]:,} samples of the earlier fit. Any of those "
            "that it lacks are no longer covered by the certificate."
        )
    if (len(old.components), old.normalize) != (len(new.components), new.normalize):
        warn(
            f"The map has changed from {len(old.components)} {old.metric.name} components to "
            f"{len(new.components)} {new.metric.name} components: "
            "transform any stored vectors again."
        )
        return None
    sample = X[:: X.shape[0] // DRIFT_SAMPLE_SIZE + 1]
    before, after = old(sample).astype(np.float64), new(sample).astype(np.float64)
    spread = np.sqrt(2) * np.linalg.norm(after - after.mean(axis=0))
    return float(np.linalg.norm(after - before) / (spread or 1))
