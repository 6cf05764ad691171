"""Upper confidence limits: float64 in, and the safe end of every bisection out."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import betainccinv
from torch import Tensor

from skmeta.bounds._binary_kl import binary_kl, bisect, kl_inverse

_LARGEST_C = 4.0
_C_RATIO = 2.5
_SEARCH_CELLS, _SEARCH_ROUNDS = 128, 6  # to within 2^-42


def _float64(values: ArrayLike) -> Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float64)


def chernoff(mean: ArrayLike, n: ArrayLike, delta: float) -> np.ndarray:
    """Limit on the expected mean of `n` independent values in [0, 1]."""
    return kl_inverse(_float64(mean), -math.log(delta) / _float64(n)).numpy()


def clopper_pearson(n_errors: int, n_rows: int, delta: float) -> float:
    """The exact limit on a binomial rate."""
    return 1.0 if n_errors == n_rows else float(betainccinv(n_errors + 1, n_rows - n_errors, delta))


def betting(scores: ArrayLike, delta: float) -> float:
    """Limit on the mean of independent scores in [0, 1]. It is never above `chernoff`.

    For a candidate mean m, bet that scores come from the q < m that `chernoff` could just
    tell from it. The limit is the smallest m against which the bet wins 1 / delta times
    its stake. q does not depend on the scores, so a true m loses that with chance delta.
    """
    x, nats = _float64(scores)[:, None], -math.log(delta)

    def wins(m: Tensor) -> Tensor:
        q = bisect(lambda q: len(x) * binary_kl(q, m) < nats, torch.zeros_like(m), m)
        return (x * q / m + (1 - x) * (1 - q) / (1 - m)).log().sum(0) >= nats

    # Winnings rise with m. Many candidates at a time cost no more than one would.
    low, high = 0.0, 1.0
    for _ in range(_SEARCH_ROUNDS):
        edges = torch.linspace(low, high, _SEARCH_CELLS + 1, dtype=torch.float64)
        n_losing = int((~wins(edges[1:-1])).sum())
        low, high = edges[n_losing : n_losing + 2].tolist()
    return high


def catoni(
    error: float, nats: float, n_rows: int, c: ArrayLike, n_passes: float = math.inf
) -> np.ndarray:
    """Catoni's bound for a `c` that was fixed in advance; `nats` is KL + ln(1 / delta).

    `error` is measured in `n_passes` > c passes, with a fresh weight draw for every row.
    Raising c to c_t in front of it pays for that, with no share of delta.
    """
    c = np.asarray(c, dtype=np.float64)
    c_t = c if math.isinf(n_passes) else -n_passes * np.log1p(-c / n_passes)
    return np.expm1(-c_t * error - nats / n_rows) / np.expm1(-c)


def catoni_grid(n_rows: int, n_passes: int, delta: float) -> np.ndarray:
    """Values of c that cover every error rate. They depend on sizes alone."""
    largest = min(_LARGEST_C, 0.6 * n_passes)
    smallest = min(largest, 4 * math.sqrt(math.log(2 / delta) / n_rows))  # best near error 1/3
    count = 1 + int(math.log(largest / smallest, _C_RATIO))
    return smallest * _C_RATIO ** np.arange(count)
