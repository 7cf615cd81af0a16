"""How the power of the p-norm rises, and how far each descent may trust its pair list.

At a low power a descent moves far, and the next scan finds pairs much worse than the list's. The
power doubles from descent to descent, but only as fast as that relative violation falls.
"""

from dataclasses import dataclass, field
from math import ceil, floor, log2

from numax.optimize.settings import Schedule, Settings
from numax.pairs.pair_set import MAX_PAIRS_PER_POINT, compute_pair_capacity

# At the power p, the worst distortion is about 1 + POWER_BIAS / p times its limit.
POWER_BIAS = 4


@dataclass
class Continuation:
    """The power of one fit, and the evidence that it is chosen from.

    Attributes
    ----------
    power : int
        Of the last descent. Zero before the first.
    relative_violation : float
        The fraction by which the last scan's worst pair was worse than the list's.
    n_scans : int
        Of all samples.
    """

    settings: Settings
    schedule: Schedule
    tol: float
    power: int
    relative_violation: float = 0.0
    n_scans: int = 0
    last_power: int = field(init=False)
    capacity_fraction: float = field(init=False)

    def __post_init__(self) -> None:
        self.last_power = 2 ** ceil(log2(POWER_BIAS / (self.schedule.tol_factor * self.tol)))
        self.power = min(self.power, self.last_power)
        self.capacity_fraction = self.schedule.capacity_fraction

    @property
    def is_list_complete(self) -> bool:
        """Whether the last scan found nothing that matters at this power."""
        return self.relative_violation * self.power <= POWER_BIAS

    @property
    def is_stationary(self) -> bool:
        """Whether a further descent would change the distortion by less than ``tol``."""
        return (
            self.power == self.last_power and self.relative_violation * self.power <= POWER_BIAS / 2
        )

    @property
    def can_skip_scan(self) -> bool:
        """Whether the next step on all samples can use the list as it is."""
        if self.schedule.is_local and self.n_scans == 1:
            return True
        return self.n_scans > 1 and self.is_list_complete

    def count_full_scan(self) -> None:
        """Note a scan of all samples. If it surpassed the list, later scans collect more."""
        if self.n_scans and not self.is_list_complete:
            most = max(self.schedule.capacity_fraction, Schedule.capacity_fraction)
            self.capacity_fraction = min(2 * self.capacity_fraction, most)
        self.n_scans += 1

    def restart(self) -> None:
        """Go back to a low power for new samples. A high one would only patch their worst pairs."""
        self.power, self.n_scans = min(self.schedule.first_power, self.power), 1

    def choose_power(self) -> int:
        """Return the next power. Its minimum rises with the scans, so that every fit ends."""
        violation = 0 if self.can_skip_scan else self.relative_violation
        allowed = 2 ** floor(log2(max(self.settings.max_power_error / max(violation, 1e-9), 1)))
        least = self.schedule.first_power * 2 ** (self.n_scans // 2)
        return min(max(min(2 * self.power, allowed), least), self.last_power)

    def get_threshold(self, worst: float) -> float:
        """Return the least distortion that can have any weight in the next descent."""
        return worst * max(1 - self.settings.max_power_error / max(self.power, 1), 0.25)

    def get_capacity(self, n_samples: int) -> int:
        """Return how many pairs a scan of so many samples collects."""
        return int(self.capacity_fraction * compute_pair_capacity(n_samples))

    def get_proximal_weight(self, n_samples: int) -> float:
        """Shorten a descent if its list has few pairs per sample, or scans keep surpassing it."""
        schedule, violation = self.schedule, min(self.relative_violation, 1.0)
        weight = schedule.proximal_weight / (1 if self.power > schedule.first_power else 10)
        if not schedule.is_local:
            density = compute_pair_capacity(n_samples) / (MAX_PAIRS_PER_POINT * n_samples)
            weight = max(weight, (1 - density) * max(violation, POWER_BIAS / self.power) / 2)
        return weight + max(self.n_scans - self.settings.retained_scans, 0) * violation
