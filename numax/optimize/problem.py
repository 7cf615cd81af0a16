"""What every phase of one fit shares: the pair set, the map builder, and the monitor."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from numax.core.arrays import Floats, Indices, Mask, to_device_of
from numax.core.pair_list import PairList
from numax.data.basis import PrincipalBasis
from numax.data.linear_map import LinearMap
from numax.optimize.map_builder import MapBuilder
from numax.optimize.monitor import Monitor, ScanTimeoutError
from numax.optimize.sampling import scan_sample
from numax.optimize.settings import Settings
from numax.optimize.solution import Status
from numax.optimize.state import Fit, Iterate
from numax.pairs.pair_set import PairSet, ScanResult


@dataclass
class Problem:
    """The pairs to fit, and how the result is delivered.

    Attributes
    ----------
    tol : float
        The relative gap at which a solution counts as optimal.
    has_close_pair : bool
        Whether a scan has met a pair too close for float32. The map is then float64.
    held_out : ndarray of shape (n_held_out,)
        Sorted samples that the fixed-size driver leaves out until its last step.
    phase : str
        The name in the history. ``max_iter`` counts the rounds of each phase.
    snapshot_key : str or None
        Under which the driver's state is saved for a warm start. It is part of the file format.
    """

    pair_set: PairSet
    map_builder: MapBuilder
    monitor: Monitor
    tol: float
    rng: np.random.Generator
    has_close_pair: bool = False
    held_out: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    settings: Settings = field(default_factory=Settings)
    phase: str = "fixed size"
    snapshot_key: str | None = "fixed size"

    @property
    def basis(self) -> PrincipalBasis:
        """The axes that factors refer to."""
        return self.pair_set.basis

    def with_map_options(self, **changes: Any) -> Self:
        """Return the same problem with other settings of the map builder."""
        return replace(self, map_builder=replace(self.map_builder, **changes))

    def with_pair_set(self, **changes: Any) -> Self:
        """Return the same problem with other fields of the pair set, such as its basis."""
        return replace(self, pair_set=replace(self.pair_set, **changes))

    def in_phase(self, phase: str, snapshot_key: str | None = "fixed size") -> Self:
        """Return the same problem under another name in the history and in the snapshots."""
        return replace(self, phase=phase, snapshot_key=snapshot_key)

    def check_limits(self) -> Status | None:
        """Return the limit that forbids another round in this phase, if any does."""
        return self.monitor.check_limits(self.monitor.count_rounds(self.phase))

    def record(self, iterate: Iterate, n_samples: int, distortion: float, *, scanned: bool) -> None:
        """Add a step to the history, and save the state that a round has reached."""
        if not scanned:
            self.save_snapshot(iterate)
        self.monitor.record(self.phase, iterate, n_samples, distortion, scanned=scanned)

    def save_snapshot(self, iterate: Iterate) -> None:
        """Make ``iterate`` the start of a warm refit, or of a fit resumed from a checkpoint."""
        if self.snapshot_key:
            self.monitor.save_snapshot(self.snapshot_key, self.pair_set, iterate)

    def load_snapshot(self) -> Iterate | None:
        """Return the state that an earlier fit saved for this phase, if it suits these samples."""
        return self.monitor.load_snapshot(self.snapshot_key or "", self.pair_set)

    def with_settings(self, **changes: Any) -> Self:
        """Return the same problem with other tuning values."""
        return replace(self, settings=replace(self.settings, **changes))

    def without_held_out(self) -> Self:
        """Return the same problem with no sample held out."""
        return replace(self, held_out=self.held_out[:0])

    def get_training_indices(self) -> Indices:
        """Return the samples that are not held out."""
        return np.delete(np.arange(len(self.pair_set.points)), self.held_out)

    def is_held_out(self, pairs: Indices) -> Mask:
        """Tell which pairs involve a held-out sample."""
        mask = np.zeros(len(self.pair_set.points), bool)
        mask[self.held_out] = True
        mask = to_device_of(pairs, mask)
        return mask[pairs[:, 0]] | mask[pairs[:, 1]]

    def pad_factor(self, factor: Floats) -> Floats:
        """Extend a factor over the leading axes to all axes."""
        return np.pad(factor, ((0, self.basis.n_dims - len(factor)), (0, 0)))

    def build_linear_map(self, components: Floats) -> LinearMap:
        """Return the map with this matrix."""
        map_builder = (
            replace(self.map_builder, dtype=np.float64) if self.has_close_pair else self.map_builder
        )
        return map_builder.build_linear_map(self.pair_set.points, components)

    def build_components(self, factor: Floats) -> Floats:
        """Return a factor's matrix."""
        return self.map_builder.build_components(self.basis, self.pad_factor(factor))

    def compute_ratios(self, pair_list: PairList, factor: Floats, stage: int = -1) -> Floats:
        """Return the ratios of a stage's pairs under a factor, in the precision that they need."""
        return self.pair_set.compute_ratios(pair_list, factor, stage, self.has_close_pair)

    def compute_distortions(
        self, pair_list: PairList, factor: Floats, stage: int = -1, scale: float = 1.0
    ) -> Floats:
        """Return the least ``delta`` that each of those pairs meets at this scale."""
        return self.pair_set.bounds.compute_distortions(
            pair_list.pairs, self.compute_ratios(pair_list, factor, stage) / scale
        )

    def scan(self, components: Floats, **options: Any) -> ScanResult:
        """Scan the map with this matrix. The options are those of :meth:`PairSet.scan`."""
        linear_map = self.build_linear_map(components)
        result = self.scan_map(linear_map, **options)
        # Only a scan of every pair can show that float32 is enough.
        self.has_close_pair |= result.has_close_pair or not result.certificate.exhaustive
        if self.has_close_pair and linear_map.components.dtype == np.float32:
            return self.scan(components, **options)
        return result

    def scan_map(self, linear_map: LinearMap, **options: Any) -> ScanResult:
        """Scan a map as it is. A scan that far outlasts ``max_time`` gives way to a sample."""
        try:
            return self.pair_set.scan(linear_map, progress=self.monitor.report_progress, **options)
        except ScanTimeoutError:
            scale, prefix = options.get("scale", 1.0), options.get("prefix")
            return scan_sample(self.pair_set, linear_map, scale, prefix, self.rng)

    def fit_isometry(self, delta: float | None = None) -> Fit:
        """Keep every axis, and so every distance: in float64, if ``delta`` needs that."""
        iterate = Iterate.from_factor(np.eye(self.basis.n_dims))
        fit = Fit(iterate, self.scan(self.build_components(iterate.solution.factor)))
        if delta is not None and fit.delta > delta and self.map_builder.dtype == np.float32:
            return self.with_map_options(dtype=np.float64).fit_isometry()
        return fit
