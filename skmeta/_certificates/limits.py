"""Upper confidence limits: float64 in, and the safe end of every bisection out."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainccinv
from scipy.stats import binom

from skmeta._certificates.evidence import Evidence
from skmeta.bounds._betting import betting_limit, log_wealth
from skmeta.bounds._binary_kl import kl_inverse

_LARGEST_C = 4.0
_C_RATIO = 2.5
TASK_FAILURE = 0.2  # of each task's own limit, in a limit on a quantile


def chernoff(mean: ArrayLike, n: ArrayLike, delta: float) -> np.ndarray:
    """Limit on the expected mean of `n` independent values in [0, 1]."""
    return kl_inverse(mean, np.divide(-math.log(delta), n)).numpy()


def clopper_pearson(n_errors: ArrayLike, n_rows: ArrayLike, delta: float) -> np.ndarray:
    """The exact limit on a binomial rate."""
    n_right = np.subtract(n_rows, n_errors)
    return np.where(n_right > 0, betainccinv(np.add(n_errors, 1), np.maximum(n_right, 1), delta), 1)


def by_betting(evidence: Evidence, delta: float, totals_are_known: bool = False) -> float:
    """Limit on the loss, as the mean of one for each group. Suspects only count against."""
    limits = []
    for costs, totals in zip(evidence.costs.T, evidence.totals.T, strict=True):
        effective_pairs, share = (
            totals @ totals if totals_are_known else None,
            delta / evidence.costs.shape[1],
        )
        limits.append(
            betting_limit(
                costs, share, totals, suspects=evidence.is_suspect, effective_pairs=effective_pairs
            )
        )
    return float(np.mean(limits))


def margin(
    scores: Any,
    totals: Any,
    suspects: Any,
    level: float,
    delta: float,
    repeats: float = 1,
    shares: tuple[float, ...] = (1.0,),
) -> float:
    """The nats by which pairs pass the bet at `level`. Below 0 they do not.

    If their expected ratio is `level` or more, they pass with a chance of at most `delta`.
    The stake that suits them depends on the share of them that counts, and must be fixed before
    they are seen. So the wealth is the mean of one for each of these `shares`.
    """
    bet = partial(log_wealth, scores, delta, totals, suspects, repeats=repeats)
    wealths = [bet(effective_pairs=share * len(scores))(np.array([level]))[0] for share in shares]
    return float(np.logaddexp.reduce(wealths)) + math.log(delta / len(shares))


def fewest_to_pass(level: float, delta: float) -> int:
    """The flawless pairs with a total of 1 that it takes."""
    count = math.ceil(math.log(delta) / math.log1p(-level))
    while margin([0.0], 1.0, False, level, delta, repeats=count) < 0:
        count += 1 + count // 50
    return count


def by_counting(evidence: Evidence, delta: float, is_binomial: bool) -> float:
    """The same for rows that cost 0 or 1. Unless all have one chance, it is Chernoff's."""
    n_errors, n_rows = evidence.costs.sum(0), evidence.totals.sum(0)
    if is_binomial:
        return float(clopper_pearson(n_errors, n_rows, delta / len(n_rows)).mean())
    return float(chernoff(n_errors / n_rows, n_rows, delta / len(n_rows)).mean())


def of_each_task(evidence: Evidence, is_zero_or_one: bool) -> np.ndarray:
    """Each task's own limit, for `quantile_limit`. A suspect's is the largest loss."""
    means, sizes = evidence.costs[:, 0], evidence.sizes
    if is_zero_or_one:
        own = clopper_pearson(np.rint(means * sizes), sizes, TASK_FAILURE)
    else:
        own = chernoff(means, sizes, TASK_FAILURE)
    return np.where(evidence.is_suspect, 1, own)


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
