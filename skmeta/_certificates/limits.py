"""Upper confidence limits: float64 in, and the safe end of every bisection out."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import betainccinv
from scipy.stats import binom
from torch import Tensor

from skmeta.bounds._betting import betting_limit, catoni
from skmeta.bounds._binary_kl import kl_inverse

__all__ = [
    "betting_limit",
    "catoni",
    "catoni_grid",
    "chernoff",
    "clopper_pearson",
    "quantile_limit",
    "tasks_for_quantile",
]

_LARGEST_C = 4.0
_C_RATIO = 2.5


def _float64(values: ArrayLike) -> Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float64)


def chernoff(mean: ArrayLike, n: ArrayLike, delta: float) -> np.ndarray:
    """Limit on the expected mean of `n` independent values in [0, 1]."""
    return kl_inverse(_float64(mean), -math.log(delta) / _float64(n)).numpy()


def clopper_pearson(n_errors: ArrayLike, n_rows: ArrayLike, delta: float) -> np.ndarray:
    """The exact limit on a binomial rate."""
    n_right = np.subtract(n_rows, n_errors)
    return np.where(n_right > 0, betainccinv(np.add(n_errors, 1), np.maximum(n_right, 1), delta), 1)


def quantile_limit(own_limits: np.ndarray, quantile: float, failure: float, delta: float) -> float:
    """Limit on a `quantile` of the tasks' risks, from their own limits, each wrong with `failure`.

    A task is at or above the true quantile, and has its own limit there too, with chance at least
    (1 - quantile)(1 - failure). So it is unlikely that only a few of the limits are.
    """
    n_tasks = len(own_limits)
    chances = binom.cdf(np.arange(n_tasks), n_tasks, (1 - quantile) * (1 - failure))
    rank = np.count_nonzero(chances <= delta)
    return float(np.sort(own_limits)[-rank]) if rank else 1.0


def tasks_for_quantile(quantile: float, failure: float, delta: float) -> int:
    """The fewest tasks from which `quantile_limit` can be below 1."""
    return math.ceil(math.log(delta) / math.log1p(-(1 - quantile) * (1 - failure)))


def catoni_grid(n_rows: int, n_passes: float, delta: float) -> np.ndarray:
    """Values of c that cover every error rate. They depend on sizes alone."""
    largest = min(_LARGEST_C, 0.6 * n_passes)
    smallest = min(largest, 4 * math.sqrt(math.log(2 / delta) / n_rows))  # best near error 1/3
    count = 1 + int(math.log(largest / smallest, _C_RATIO))
    return smallest * _C_RATIO ** np.arange(count)
