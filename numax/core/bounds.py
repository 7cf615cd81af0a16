"""The interval that each pair's distance ratio must lie in, for every variant of the problem."""

from dataclasses import dataclass

import numpy as np

from numax.core.arrays import Floats, Indices, get_namespace, iter_row_blocks, to_device_of


@dataclass(frozen=True)
class PairBounds:
    """The per-pair form of the interval ``1 +- delta``. Results are on the device of ``pairs``.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,), optional
        Class indices. Within-class pairs then have no lower bound, and the others no upper bound.
    widths : ndarray of shape (n_samples,), optional
        Each sample's multiple of ``delta``. A pair uses the smaller of its two.
    """

    labels: Indices | None = None
    widths: Floats | None = None

    def get_pair_widths(self, pairs: Indices) -> Floats:
        """Return each pair's multiple of ``delta``."""
        xp = get_namespace(pairs)
        if self.widths is None:
            return xp.ones(len(pairs), dtype=xp.float64, device=pairs.device)
        widths = to_device_of(pairs, self.widths)
        return xp.minimum(widths[pairs[:, 0]], widths[pairs[:, 1]])

    def compute_bounds(self, pairs: Indices, delta: float) -> tuple[Floats, Floats]:
        """Return each pair's lower and upper bound, infinite on an unconstrained side."""
        half_widths = delta * self.get_pair_widths(pairs)
        return self._fill_unconstrained(pairs, 1 - half_widths, 1 + half_widths, -np.inf)

    def compute_one_sided_ratios(self, pairs: Indices, ratios: Floats) -> tuple[Floats, Floats]:
        """Return the weighted ratios to compare with ``1 - delta``, and with ``1 + delta``."""
        if self.widths is not None:
            ratios = 1 + (ratios - 1) / self.get_pair_widths(pairs)
        return self._fill_unconstrained(pairs, ratios, ratios, np.inf)

    def compute_distortions(self, pairs: Indices, ratios: Floats) -> Floats:
        """Return the smallest ``delta`` that each pair meets; negative on an unconstrained side."""
        low, high = self.compute_one_sided_ratios(pairs, ratios)
        return get_namespace(ratios).maximum(1 - low, high - 1)

    def compute_best_scale(self, pairs: Indices, ratios: Floats) -> float:
        """Return the divisor of ``ratios`` that centres their constrained extremes on 1."""
        low, high = self._fill_unconstrained(pairs, ratios, ratios, np.inf)
        extremes = np.array([float(low.min()), float(high.max())] if len(pairs) else [])
        extremes = extremes[np.isfinite(extremes)]
        return float(extremes.mean()) if extremes.any() else 1.0

    def take(self, rows: Indices) -> PairBounds:
        """Return the bounds of the samples ``rows``."""
        labels = None if self.labels is None else self.labels[rows]
        return PairBounds(labels, None if self.widths is None else self.widths[rows])

    def require_lower_bound(self, pairs: Indices | None, delta: float) -> None:
        """Raise a ``ValueError`` if the zero matrix meets the bounds on ``pairs`` (None: all)."""
        if pairs is None:
            is_trivial = self.widths is not None and delta * float(self.widths.min()) >= 1
        else:
            blocks = iter_row_blocks(len(pairs), 8)
            is_trivial = all(self.compute_bounds(pairs[b], delta)[0].max() <= 0 for b in blocks)
        if is_trivial:
            raise ValueError(
                "Every pair lies within one class or has an importance of at most delta, "
                "so no distance has a lower bound."
            )

    def _fill_unconstrained(
        self, pairs: Indices, low: Floats, high: Floats, low_fill: float
    ) -> tuple[Floats, Floats]:
        if self.labels is None:
            return low, high
        xp, labels = get_namespace(pairs), to_device_of(pairs, self.labels)
        same_class = labels[pairs[:, 0]] == labels[pairs[:, 1]]
        return xp.where(same_class, low_fill, low), xp.where(same_class, high, -low_fill)
