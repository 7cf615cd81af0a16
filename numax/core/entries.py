"""Quantized matrix entries: integer codes, times one gain for the whole matrix."""

from dataclasses import dataclass

import numpy as np

from numax.core.arrays import Floats, Indices


@dataclass(frozen=True)
class Entries:
    """Codes from ``low`` to ``high``, ``step`` apart. With a step of zero, any value between."""

    low: float
    high: float
    step: float

    @property
    def is_multilevel(self) -> bool:
        """Whether there are more than two codes, and finitely many."""
        return 0 < self.step < self.high - self.low

    def quantize(self, values: Floats) -> Floats:
        """Return the nearest codes."""
        if self.step:
            values = self.low + self.step * np.rint((values - self.low) / self.step)
        return values.clip(self.low, self.high)

    def round(self, matrix: Floats) -> Floats:
        """Return a nearby matrix of such entries, with the dtype of ``matrix``."""
        if not self.step:
            return self.quantize(matrix)
        if self.is_multilevel:
            gain = _round_mantissa(float(np.abs(matrix).max()) / self.high)
            return self.quantize(matrix / gain) * gain
        codes = self.quantize(matrix / (float(np.abs(matrix).mean()) or 1))
        return codes * _round_mantissa(
            float(np.vdot(codes, matrix)) / max(float(np.vdot(codes, codes)), 1)
        )

    def split_gain(self, matrix: Floats) -> tuple[Indices, float]:
        """Return the integer codes and the gain of a matrix that :meth:`round` has returned."""
        gain = float(np.abs(matrix).max()) / self.high
        return np.rint(matrix / gain).astype(np.int8), gain


def _round_mantissa(gain: float) -> float:
    """Round a gain to 24 bits, so that its products with codes are exact in float64."""
    mantissa, exponent = np.frexp(gain or 1.0)
    return float(np.ldexp(float(np.float32(mantissa)), exponent))


ENTRIES = {
    "signs": Entries(-1, 1, 2),
    "binary": Entries(0, 1, 1),
    "nonnegative": Entries(0, np.inf, 0),
    "int4": Entries(-7, 7, 1),
    "int8": Entries(-127, 127, 1),
}
