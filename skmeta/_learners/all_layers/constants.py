"""The tuned constants of adapting by gradient descent, which `Posteriors` and the learner read."""

from dataclasses import dataclass

import numpy as np

from skmeta._learners.tangent import in_rounds


@dataclass(frozen=True)
class DescentConstants:
    """Each prior is saved with its constants, so a new default changes new fits alone.

    Lengths and standard deviations are in units of the prior's standard deviation.
    """

    # The optimiser.
    momentum: float = 0.9  # the decay of the running means of the gradient and of its squared norm
    # A step's length, as a fraction of the largest distance at which an optimum can lie from the
    # prior. `Posteriors.set_pace` derives that distance.
    step_length: float = 0.06
    std_step: float = 0.3  # the step size of the standard deviations, relative to the means'
    longest_factor_step: float = 2.5  # caps the step length along the prior's factors
    smallest_std: float = 1e-4  # of a posterior, which keeps the KL finite
    # A floor on the risk at which a bound is linearised, as a square root has no slope at 0.
    smallest_risk: float = 1e-4
    noise_slack: int = 2**16  # the number of offsets into the pool of `TrainingNoise`

    # The schedule.
    steps_per_round: int = 10  # after which the bound gives new KL coefficients
    # A task takes one of these numbers of steps. They are few, so that tasks of different sizes
    # often have the same number, and can be stacked.
    step_counts: tuple[int, ...] = (100, 200, 400)
    epochs: int = 6  # the passes through a task's rows that its count should allow

    # The Gibbs predictor's second prior, which is fitted on `prior_fraction` of the rows.
    narrowing: float = 0.1  # its standard deviations, relative to those of that fit
    second_stage_steps: int = 20  # of the posterior under it

    def n_steps(self, sizes: np.ndarray, batch_size: int) -> np.ndarray:
        """For each task size, the smallest count that allows `epochs`, or else the largest."""
        counts = np.array(self.step_counts)
        wanted = self.epochs * sizes / batch_size
        return counts[np.searchsorted(counts[:-1], wanted)]

    def rounds(self, n_steps: int) -> list[int]:
        """The number of steps in each round."""
        return in_rounds(n_steps, self.steps_per_round)
