"""The options by which one way of training the last layer's prior differs from another.

`_training.candidates` says which are tried for which family, and passes them to a trainer.
"""

from typing import NamedTuple


class HeadOptions(NamedTuple):
    """How freely, and for how long, a `LastLayerTrainer` moves the prior."""

    # A stiffness divides the hyper-prior's width, so stiffer parameters stay nearer their start.
    shared_stiffness: float = 1.0  # of the shared layers' weights
    covariance_stiffness: float = 1.0  # of the covariance of the last layer's prior
    # The limits on the number of steps, if `max_iter` is "auto".
    fewest_steps: int = 250
    most_steps: int = 2000
    # The prior's standard deviation at the start, in units of 1 / sqrt(fan-in).
    initial_std: float = 0.7
    # The learning rate of the prior's mean, as a fraction of the usual one.
    mean_pace: float = 1.0
