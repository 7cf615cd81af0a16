"""The tuning values of a scan. None of them changes a certificate."""

from dataclasses import dataclass, field
from typing import NamedTuple


class KernelShape(NamedTuple):
    """The launch parameters of the Triton kernel. ``group_size`` row blocks run consecutively."""

    rows: int = 128
    columns: int = 128
    n_warps: int = 8
    n_stages: int = 3
    group_size: int = 16


@dataclass(frozen=True)
class ScanSettings:
    """Sizes, thresholds and timeouts, each with the reason for its default."""

    # Left points per kernel call: their codes stay in cache while the right points stream past.
    band_size: int = 512
    # A tile of this side amortizes its quantization, and takes about a tenth of a second.
    max_tile_side: int = 8192
    # The output buffer of one kernel call, in columns of a band. Limits tighten between calls.
    buffer_columns: int = 128
    # The fraction of pairs that 8-bit codes, and finer ones, may leave ambiguous. Measuring that
    # many costs as much as the next precision, which after 8 bits is cheap: it also stops earlier.
    coarse_tolerance: float = 0.005
    fine_tolerance: float = 0.02
    # The memory for one thread's codes, and for the codes kept between tiles and scans. Each is
    # also limited to a fraction of ``max_memory``.
    max_code_bytes: int = 2**27
    code_budget_fraction: float = 0.1
    # Pairs measured per call: enough to amortize NumPy's overhead, few enough to stay in cache.
    batch_size: int = 8192
    # The longest interval between calls of the progress callback, which may cancel the scan.
    progress_interval_seconds: float = 1.0

    # Random pairs measured first, so that the first tiles have extremes to be screened against.
    n_seed_pairs: int = 1024
    # Above this many pairs, a pilot scan of every ``pilot_stride``-th point replaces them. It also
    # estimates the final thresholds; without that, early tiles measure pairs only to discard them.
    pilot_min_pairs: int = 50_000
    pilot_stride: int = 6
    # Added to a pilot's capacity, since a threshold from few pairs is noisy and can never fall.
    pilot_extra_pairs: int = 256
    # The right points in the first round of a per-point scan, which has no limits yet.
    first_round_size: int = 32

    # A device's tile of this side takes tens of milliseconds, and its bookkeeping two.
    device_tile_side: int = 2**17
    # A tile with more candidates is split: measuring them would take longer than screening again.
    device_max_candidates: int = 2**22
    # At this side, those are 2% of the pairs. A finer precision then replaces the splitting.
    device_leaf_side: int = 2**14
    # The pairs in one matrix of the unfused screens. A pass over them outlasts its launch.
    device_matrix_pairs: int = 2**23
    kernel_shape: KernelShape = field(default_factory=KernelShape)

    # A smaller scan finishes locally in about the time that it takes to submit it to a cluster.
    cluster_min_pairs: int = 10**8
    # The most coordinates in a scattered block. Screening two blocks outlasts sending one.
    cluster_block_elements: int = 2**23
    # A task with more candidates returns its tile to the client, whose limits tighten as it goes.
    cluster_max_candidates: int = 2**21
    # How long a cluster may have no running worker, as during a restart or a pause for memory.
    worker_timeout_seconds: float = 120.0
    # Submissions of one tile, when workers die with its blocks.
    max_attempts: int = 5

    def get_tolerance(self, bits: int) -> float:
        """Return the fraction of pairs that codes of ``bits`` bits may leave ambiguous."""
        return self.coarse_tolerance if bits == 8 else self.fine_tolerance


# A device measures this many pairs in the time that it takes to launch a pilot scan.
DEVICE_SETTINGS = ScanSettings(pilot_min_pairs=2**20)
