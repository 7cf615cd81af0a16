"""Signal recovery and classification from the measurements of any matrix, learned or random."""

from numax.sensing.matched_filter import MatchedFilter, matched_filter_bound
from numax.sensing.measurement import measure, noise_level
from numax.sensing.model_blind import IsomapClassifier
from numax.sensing.progressive import Acquisition, acquire_until_stable
from numax.sensing.pursuit import Pursuit, basis_pursuit
from numax.sensing.recovery import dual_frame, frame_bounds, nearest_signal, pseudo_inverse
from numax.sensing.separability import Hyperplane, separating_hyperplane
from numax.sensing.smashed import Match, multiscale_matrices, smashed_filter

__all__ = [
    "Acquisition",
    "Hyperplane",
    "IsomapClassifier",
    "Match",
    "MatchedFilter",
    "Pursuit",
    "acquire_until_stable",
    "basis_pursuit",
    "dual_frame",
    "frame_bounds",
    "matched_filter_bound",
    "measure",
    "multiscale_matrices",
    "nearest_signal",
    "noise_level",
    "pseudo_inverse",
    "separating_hyperplane",
    "smashed_filter",
]
