"""The settings that only meta-training reads."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class HyperWidths:
    """kappa_p and kappa_s, as standard deviations."""

    prior: float
    posterior: float


@dataclass(frozen=True)
class TrainSettings:
    """The estimator's parameters of the same names, with None for "auto". They are not saved."""

    adapt_layers: str
    kl_weight: float | None
    prior_rank: int | None
    widths: HyperWidths
    max_iter: int | None
    task_batch_size: int | None
    learning_rate: float
    callbacks: list[Any]
    verbose: int
    plain_prior: bool = False
