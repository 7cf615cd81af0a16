"""How good an embedding is: on unseen points, beside other methods, and against its promise."""

from numax.core.statistics import compute_fraction_upper_bound
from numax.evaluation.comparison import Comparison, compare
from numax.evaluation.encoding import quantized
from numax.evaluation.measurement import Measurement
from numax.evaluation.new_points import NewPoints
from numax.evaluation.result import Result
from numax.evaluation.sweeps import Sweep, sweep
from numax.evaluation.unseen import held_out
from numax.evaluation.verdict import Verification
from numax.evaluation.verification import verify

__all__ = [
    "Comparison",
    "Measurement",
    "NewPoints",
    "Result",
    "Sweep",
    "Verification",
    "compare",
    "compute_fraction_upper_bound",
    "held_out",
    "quantized",
    "sweep",
    "verify",
]
