"""The tuning values of column generation. They affect speed, and never what is proved."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ColumnGenerationSettings:
    """Violations, margins and slacks are fractions of the band width."""

    # --- The margin by which the solver's bounds are tighter than delta, so that a scan passes.
    # It raises the trace by this fraction of `tol`,
    margin_cost: float = 0.25
    # and is capped, since small multipliers would otherwise close the band.
    max_margin: float = 0.25

    # --- Scheduling of scans.
    # More accuracy than this is lost when the next scan adds constraints.
    stage_tolerance: float = 0.05
    # After a scan with a larger violation the next finds more, so proving optimality must wait.
    max_final_violation: float = 0.6
    # A scan is expensive from this cost, in rounds.
    expensive_scan_rounds: float = 3
    # Feasibility restoration continues after a scan that finds at most this violation.
    max_restored_violation: float = 0.1

    # --- Candidates: a scan also returns the pairs whose slack is below a threshold.
    # It is this fraction of the last scan's violation, which bounds how far pairs will still move,
    candidate_slack_factor: float = 0.6
    # at least this (for cheap scans, and for expensive ones, which must discard more pairs early),
    min_candidate_slacks: tuple[float, float] = (0.15, 0.04)
    # and at most this, beyond which a pair rarely becomes active.
    max_candidate_slack: float = 0.3

    # --- The working set.
    # Pairs with less slack than this fraction of the largest violation are about to be violated.
    lookahead: float = 0.5
    # A round adds as many pairs as are active, and at least this many per component.
    min_added_per_component: int = 30
    # The most violated pairs share a few outliers and are nearly redundant, so every point enters
    # this many pairs before any point enters more.
    pairs_per_point: int = 4
    # A pair leaves after this many rounds with a zero multiplier and this much slack. Sooner, many
    # would return.
    max_inactive_rounds: int = 2
    inactive_slack: float = 0.02

    # --- Dual ascent. Another round is the alternative, so it may cost this fraction of one,
    ascent_budget: float = 0.5
    # and an ascent that has not succeeded after this many steps rarely does.
    max_ascent_steps: int = 40
    # It moves an eigenvalue by far less than this multiple of the largest one's distance from 1.
    ascent_radius: float = 20
    # It exceeds its target by this fraction of `tol`, since restoration may still raise the trace.
    ascent_overshoot: float = 0.2

    # --- Precision. Float32 resolves neither a smaller gap nor the multipliers of a narrower band.
    min_float32_tol: float = 1e-3
    min_float32_width: float = 5e-4
    # A delta too small for any solver gets an isometry, whose trace the SDP at this delta bounds.
    surrogate_delta: float = 2e-3


DEFAULT_SETTINGS = ColumnGenerationSettings()
