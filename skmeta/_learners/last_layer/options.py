"""The settings by which one way of training the last layer's prior differs from another.

`_training.candidates` says which are tried for which family.
"""

from typing import NamedTuple


class HeadOptions(NamedTuple):
    """A stiffness divides the hyper-prior's width, so a stiffer part stays nearer its start."""

    shared_stiffness: float = 1.0  # of the shared layers
    covariance_stiffness: float = 1.0  # of the prior's covariance
    fewest_steps: int = 250
    most_steps: int = 2000
    first_std: float = 0.7  # of the weights but the bias, in units of 1 / sqrt(fan-in)
    mean_pace: float = 1.0  # the learning rate of the prior's mean, as a part of the usual one
