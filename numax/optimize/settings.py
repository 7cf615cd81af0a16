"""The tuning values of the fixed-size driver and of the size search.

They decide how many components a fit takes, and how long. None of them enters a certificate.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """Tuning values that all fits share. A fit's own powers and steps are in its ``Schedule``.

    "Degrees of freedom" are the entries of a factor along its leading ``axes_per_component``
    principal axes for each component. A factor can meet about that many active constraints.

    Attributes
    ----------
    stage_power : int
        The power at which a fit moves on to the next stage. A higher one overfits a stage.
    max_power_error : float
        The power is at most this over a scan's relative violation, since a high power only
        polishes a pair list that has just been shown to be incomplete.
    random_pairs_per_sample : int
        They keep the first descents from ignoring typical pairs.
    retained_scans : int
        The pair list holds the pairs of about this many scans, or a descent undoes the last one.
    axes_per_component : int
        Fewer axes shorten the matrix products and overfit less; more lower the distortion.
    trace_weight : float
        Of the log trace, in a search for few components. It keeps the map off weak axes, along
        which new samples differ from the training samples.
    trace_growth : float
        The factor by which restoration may raise the trace. Without a cap, it can triple it.
    restoration_margin : float
        Restoration aims inside the band by this fraction of its width. A wider margin moves the
        factor further, and so pushes more pairs that are not in the list out of the band.
    restoration_tolerance : float
        The fraction of that margin by which a pair may miss it.
    pairs_per_violation : int
        Restoration takes this many of the worst pairs for each violation, since it displaces them.
    restoration_steps : int
        Of L-BFGS, before restoration selects its pairs again.
    restorable_fraction : float
        Restoration starts at any power once a full scan finds no more violations than this fraction
        of the degrees of freedom. A further descent would cost a further scan.
    held_pairs_per_entry : int
        Restoration holds this many pairs for each degree of freedom near their ratios.
    hold_weight, hold_decay : float
        Their weight in the first round, and its factor in each further one. A greater weight
        forces a longer step.
    restoration_floor : float
        Before restoration, a scan collects the pairs beyond this fraction of the target. Those
        that restoration pushes out of the band nearly all start above it.
    max_failures : int
        Each failure of restoration weights the distortion four times as much, this many times.
    near_miss : float
        A search gives up a size if restoration falls short by more than this many components.
    near_resize : float
        After a greater change of log size, a fit goes on from half of the first power.
    unseen_tail_ratio, fitted_tail_ratio : float
        At the right size, the tail distortion over the target, before and after a stage is fitted.
    complete_fraction : float
        This fraction of a scan's pairs are taken to be the worst of all. Each side of the band gets
        half of a scan's capacity, so on one side the list may end sooner.
    overfit_exponent : float
        A fitted stage's tail falls as this power of its degrees of freedom per sample.
    size_exponent : float
        The tail distortion is taken to fall as this power of the size, until it is measured.
    size_margin : float
        A factor on a search's estimates. A higher one trades components for fewer scans.
    scan_margins : tuple of (float, float)
        Each ``(cost, fraction)`` raises the estimates by that fraction where a full scan takes that
        many multiplications, and in proportion below. The first tends to save the scan after a
        second restoration, and the second the scan after a descent on all samples.
    min_growth : float
        The least factor on a size that has failed.
    size_tolerance, max_size_tolerance : float
        The least relative change of size that a search makes, on cheap and on expensive scans.
    tolerance_growth : float
        Each resize on one stage multiplies the tolerance by this, so noisy estimates cannot cycle.
    refit_tolerance : float
        The tolerance in a warm refit, where another size would invalidate the stored outputs.
    expensive_scan_cost : float
        The multiplications of a full scan at which ``size_tolerance`` has grown by 41%.
    """

    stage_power: int = 16
    max_power_error: float = 24.0
    random_pairs_per_sample: int = 5
    retained_scans: int = 3
    axes_per_component: int = 5
    trace_weight: float = 0.42
    trace_growth: float = 1.25
    restoration_margin: float = 0.012
    restoration_tolerance: float = 0.75
    pairs_per_violation: int = 3
    restoration_steps: int = 30
    restorable_fraction: float = 0.5
    held_pairs_per_entry: int = 4
    hold_weight: float = 1 / 30
    hold_decay: float = 1 / 3
    restoration_floor: float = 0.7
    max_failures: int = 4
    near_miss: float = 0.5
    near_resize: float = 0.15
    unseen_tail_ratio: float = 1.17
    fitted_tail_ratio: float = 1.01
    complete_fraction: float = 0.45
    overfit_exponent: float = 0.15
    size_exponent: float = 1.3
    size_margin: float = 1.01
    scan_margins: tuple[tuple[float, float], ...] = ((4.5e10, 0.09), (3e13, 0.1))
    min_growth: float = 1.06
    size_tolerance: float = 0.02
    max_size_tolerance: float = 0.12
    tolerance_growth: float = 6.0
    refit_tolerance: float = 0.3
    expensive_scan_cost: float = 4e8


@dataclass(frozen=True)
class Schedule:
    """The powers of one fit at a fixed size, and the effort that it spends at each.

    Attributes
    ----------
    first_power : int
    settled_power : int
        From this power on, restoration may finish the fit, and held-out samples join it.
    tol_factor : float
        The distortion is minimised to within this multiple of the problem's ``tol``.
    n_steps : int
        Of L-BFGS, in each descent.
    capacity_fraction : float
        The fraction of its capacity that a scan collects.
    random_fraction : float
        The most random pairs in a list, as a fraction of what a scan collects.
    proximal_weight : float
        The least weight of the proximal term, as a fraction of the curvature.
    is_local : bool
        Whether the regularizer holds the factor near its start. One scan of all samples then
        finds nearly every pair that matters.
    is_preliminary : bool
        Whether another fit goes on from this one. It then settles only at the last power, so the
        held-out samples stay out for that fit.
    """

    first_power: int = 8
    settled_power: int = 64
    tol_factor: float = 1.0
    n_steps: int = 35
    capacity_fraction: float = 0.6
    random_fraction: float = 0.5
    proximal_weight: float = 0.01
    is_local: bool = False
    is_preliminary: bool = False
