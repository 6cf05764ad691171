"""The tuned constants of gradient adaptation."""

from dataclasses import dataclass

import numpy as np

from skmeta._learners.tangent import in_rounds


@dataclass(frozen=True)
class DescentConstants:
    """They are saved with each prior, so a new default changes new fits alone."""

    # The optimiser. Lengths are in the prior's standard deviations.
    momentum: float = 0.9
    step_length: float = 0.06  # as a part of the furthest that an optimum can lie
    std_step: float = 0.3
    longest_factor_step: float = 2.5
    smallest_std: float = 1e-4
    smallest_risk: float = 1e-4  # square roots have no tangent at 0
    noise_slack: int = 2**16

    # The schedule. There are only a few counts, so that tasks of different sizes can be stacked.
    steps_per_round: int = 10
    step_counts: tuple[int, ...] = (100, 200, 400)
    epochs: int = 6

    # The second prior, which `prior_fraction` of the rows make.
    narrowing: float = 0.1
    second_stage_steps: int = 20

    def n_steps(self, sizes: np.ndarray, batch_size: int) -> np.ndarray:
        counts = np.array(self.step_counts)
        return counts[np.searchsorted(counts[:-1], self.epochs * sizes / batch_size)]

    def rounds(self, n_steps: int) -> list[int]:
        return in_rounds(n_steps, self.steps_per_round)
