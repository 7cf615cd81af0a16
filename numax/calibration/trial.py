"""A sequential test of candidate maps on calibration samples, which may learn from its failures.

Each candidate is tested on the calibration samples that have not failed yet, against the training
samples. Those that fail join the training samples, so the next candidate can correct them. The
trial ends when more than ``allowance`` have failed.

Proof. Each candidate depends only on the first training samples and on the failures so far. So the
regions that the tests rule out are unions of statistically equivalent blocks (Wilks; Tukey;
Fraser): one block for each failure, and one for the failure that ends the trial. With n calibration
samples and an allowance of k, the probability of their union is at most a Beta(k + 1, n - k)
variable. That union holds the failure region of every candidate that passed, so all of those are
guaranteed at once, and the choice among them may depend on anything.

Two calibration samples that fail as a pair end the trial too. To correct that pair would make a
candidate depend on samples that no block accounts for.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from numax.calibration.scores import compute_scores
from numax.calibration.split import ShuffledSamples
from numax.core.arrays import Floats, Indices
from numax.optimize.problem import Problem


class Candidate(NamedTuple):
    """A matrix, what its ratios are divided by, and the number of components that it stands for."""

    matrix: Floats
    scale: float
    size: int


@dataclass
class CalibrationTrial:
    """The state of the test.

    Attributes
    ----------
    whole : Problem
        Of all samples. It only measures: no candidate may depend on it.
    training : ndarray
        The samples that the next candidate may depend on. Failures are appended.
    pending : ndarray
        The distinct calibration samples that have not failed.
    n_failures_left : int
    """

    whole: Problem
    samples: ShuffledSamples
    delta: float
    training: Indices
    pending: Indices
    n_failures_left: int
    passed: list[Candidate] = field(default_factory=list)
    first_candidate: Candidate | None = None
    has_ended: bool = False

    def test(self, candidate: Candidate) -> bool:
        """Return whether ``candidate`` passes. If not, its failures join or the trial ends."""
        assert not self.has_ended
        self.first_candidate = self.first_candidate or candidate
        pair_set = self.whole.pair_set
        evaluator = pair_set.build_evaluator(
            self.whole.build_linear_map(candidate.matrix), candidate.scale
        )

        def find_failures(reference: Indices) -> Indices:
            scores = compute_scores(
                evaluator,
                self.pending,
                reference,
                pair_set.runner,
                floor=self.delta,
                axes=pair_set.basis,
            )
            return self.pending[scores > 0]

        failures = find_failures(self.training)
        if not len(failures):
            self.has_ended = len(find_failures(self.pending)) > 0
            if not self.has_ended:
                self.passed.append(candidate)
            return not self.has_ended
        self.n_failures_left -= len(failures)
        self.has_ended = self.n_failures_left < 0
        self.training = np.concatenate([self.training, self.samples.add_copies(failures)])
        self.pending = np.setdiff1d(self.pending, failures)
        return False
