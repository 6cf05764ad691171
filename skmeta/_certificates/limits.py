"""Upper confidence limits on a loss that was measured on independent units.

A *unit* is a task or a single row. The functions see only numbers, in float64 and scaled to [0, 1].
Each limit is too low with a chance of at most `delta`, and a numerical search for one returns the
upper end of its last interval, which is the safe side. The file also has the test behind certified
thresholds and sets (`margin`), and the grid of constants for the bound of a single task.

A *bet* against a candidate mean multiplies a wealth by a factor for each unit, which is above 1 if
the unit's loss is below the candidate. A large final wealth is evidence that the mean is lower.

The callers measure an `Evidence`, take a limit here, and write it into the certificate. The bets
are in `bounds/_betting_limits.py`. The proofs are in docs/proofs.md.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainccinv
from scipy.stats import binom

from skmeta._certificates.evidence import Evidence
from skmeta.bounds._betting_limits import betting_limit, log_wealth
from skmeta.bounds._binary_kl import kl_inverse

# In a limit on a quantile, each task's own limit fails with this chance. A smaller one would raise
# all of those limits, and a larger one would take more tasks.
TASK_FAILURE = 0.2

# Catoni's bound divides by 1 - exp(-c), which is within 2% of 1 here. A larger c gains little.
_MAX_C = 4.0
# The error is estimated in t passes over the rows, with new random weights in each.
# The bound needs c below t, and its factor -t ln(1 - c / t) soars near t.
_MAX_C_PER_PASS = 0.6
# Each c of the grid is this many times the one before. A finer grid would come closer to the best
# c, but leave each value a smaller share of delta.
_C_RATIO = 2.5


# Limits on a mean or a rate


def chernoff(mean: ArrayLike, n: ArrayLike, delta: float) -> np.ndarray:
    """Compute Chernoff's limit on the expected mean of `n` independent values in [0, 1].

    Theorem: with a chance of at least 1 - delta, the expected mean is at most the largest p with
    n kl(mean, p) <= ln(1 / delta). The values need not have the same distribution.
    """
    nats_per_value = np.divide(-math.log(delta), n)
    return kl_inverse(mean, nats_per_value).numpy()


def clopper_pearson(n_errors: ArrayLike, n_rows: ArrayLike, delta: float) -> np.ndarray:
    """Compute the exact limit on a binomial rate (Clopper and Pearson 1934).

    Theorem: if each row is wrong independently with one chance p, then with a chance of at least
    1 - delta, p is at most the rate at which BinomCDF(n_errors; n_rows, rate) = delta.
    """
    n_right = np.subtract(n_rows, n_errors)
    # BinomCDF(k; n, p) = 1 - I_p(k + 1, n - k), with the regularised incomplete beta function I.
    limit = betainccinv(np.add(n_errors, 1), np.maximum(n_right, 1), delta)
    return np.where(n_right > 0, limit, 1)


def by_counting(evidence: Evidence, delta: float, is_binomial: bool) -> float:
    """Compute a limit on the loss from single rows that cost 0 or 1. It ignores `is_suspect`.

    Each of the loss's groups of rows gets a limit of its own, with an equal share of delta, and the
    result is their mean. `is_binomial` says that all rows of a group have one chance of an error,
    as Clopper and Pearson's limit needs. Otherwise the limit is Chernoff's.
    """
    n_errors = evidence.costs.sum(axis=0)  # (n_groups,)
    n_rows = evidence.totals.sum(axis=0)
    group_delta = delta / len(n_rows)
    if is_binomial:
        return float(clopper_pearson(n_errors, n_rows, group_delta).mean())
    return float(chernoff(n_errors / n_rows, n_rows, group_delta).mean())


def by_betting(evidence: Evidence, delta: float, totals_are_known: bool = False) -> float:
    """Compute a limit on the loss from any independent units, by betting against it.

    Theorem: a bet against the true ratio E cost / E total is fair, so by Markov's inequality its
    wealth reaches 1 / delta with a chance of at most delta. The limit is the smallest ratio against
    which it does. A suspect can lose wealth but gain none. See "holdout" in docs/proofs.md.

    Each of the loss's groups of rows gets a limit of its own, with an equal share of delta, and the
    result is their mean. `totals_are_known` tunes the bet to the number of rows in the group, such
    as the number of positives. That is sound only if the units are single rows: given which rows
    are in the group, their costs are still independent.
    """
    n_groups = evidence.costs.shape[1]
    group_limits = [
        betting_limit(
            costs,
            delta / n_groups,
            totals,
            suspects=evidence.is_suspect,
            n_effective=totals @ totals if totals_are_known else None,
        )
        for costs, totals in zip(evidence.costs.T, evidence.totals.T, strict=True)
    ]
    return float(np.mean(group_limits))


# Tests of a rate that was fixed beforehand


def margin(
    scores: np.ndarray,
    totals: ArrayLike,
    suspects: ArrayLike,
    *,
    level: float,
    delta: float,
    repeats: float = 1,
    active_fractions: tuple[float, ...] = (1.0,),
) -> float:
    """Bet that E score / E total is below `level`, and return the nats by which the bet passes.

    The margin is ln(wealth) - ln(1 / delta), and the bet passes if that is 0 or more. Theorem: if
    the ratio is `level` or more, the bet passes with a chance of at most `delta`. This is the bet
    of `by_betting`, against one candidate only.

    Parameters
    ----------
    scores, totals, suspects, delta, repeats
        As in `betting_limit`, with one score for each unit.
    level : float
        The ratio to bet against.
    active_fractions : tuple of float
        Guesses at the fraction of the units whose total is not 0, such as the tasks that have a
        positive row. How much is best to risk on each unit depends on that fraction, but must be
        fixed before the units are seen. So the wealth is divided equally among one bet for each
        guess.
    """
    log_wealths = []
    for fraction in active_fractions:
        log_wealth_against = log_wealth(
            scores, delta, totals, suspects, repeats=repeats, n_effective=fraction * len(scores)
        )
        log_wealths.append(log_wealth_against(np.array([level]))[0])
    # ln(mean of the wealths) - ln(1 / delta)
    return float(np.logaddexp.reduce(log_wealths)) + math.log(delta / len(active_fractions))


def fewest_to_pass(level: float, delta: float) -> int:
    """Return how many units with no loss and a total of 1 pass `margin`'s bet, to within 2%."""
    # No test can pass on fewer units than make (1 - level)^n <= delta, so the search starts there.
    n_units = math.ceil(math.log(delta) / math.log1p(-level))
    flawless = np.zeros(1)
    while margin(flawless, 1.0, suspects=False, level=level, delta=delta, repeats=n_units) < 0:
        n_units += 1 + n_units // 50
    return n_units


# Limits on a quantile of the tasks' risks


def of_each_task(evidence: Evidence, is_zero_or_one: bool) -> np.ndarray:
    """Compute each task's own limit, which fails with the chance `TASK_FAILURE`.

    The result, of shape (n_tasks,), is for `quantile_limit`. A suspect gets the largest loss.
    `is_zero_or_one` says that a row costs 0 or 1, which allows the exact limit.
    """
    mean_costs = evidence.costs[:, 0]  # a quantile is only taken of a loss with one group
    if is_zero_or_one:
        n_errors = np.rint(mean_costs * evidence.sizes)
        task_limits = clopper_pearson(n_errors, evidence.sizes, TASK_FAILURE)
    else:
        task_limits = chernoff(mean_costs, evidence.sizes, TASK_FAILURE)
    return np.where(evidence.is_suspect, 1, task_limits)


def quantile_limit(own_limits: np.ndarray, quantile: float, failure: float, delta: float) -> float:
    """Compute a limit on a `quantile` of the tasks' risks, from a limit on each task's own risk.

    Theorem: let each of the n `own_limits` be too low with a chance of at most `failure`. A task's
    limit is then at or above the true quantile with a chance of at least
    p = (1 - quantile)(1 - failure). Take the largest j with BinomCDF(j; n, p) <= delta. With a
    chance of at least 1 - delta more than j limits are that high, and so the (j + 1)-th largest
    is. See "Quantiles" in docs/proofs.md.
    """
    n_tasks = len(own_limits)
    chances_of_so_few = binom.cdf(np.arange(n_tasks), n_tasks, (1 - quantile) * (1 - failure))
    rank = np.count_nonzero(chances_of_so_few <= delta)  # j + 1
    return float(np.sort(own_limits)[-rank]) if rank else 1.0


def tasks_for_quantile(quantile: float, failure: float, delta: float) -> int:
    """Return the fewest tasks from which `quantile_limit` can be below 1."""
    # It takes BinomCDF(0; n, p) = (1 - p)^n <= delta.
    return math.ceil(math.log(delta) / math.log1p(-(1 - quantile) * (1 - failure)))


# Constants for the PAC-Bayes bound of a single task


def catoni_grid(n_rows: int, n_passes: float, delta: float) -> np.ndarray:
    """Return values of c for Catoni's bound, among which one suits any error rate.

    The bound holds for a c that was fixed before the rows were seen, so the grid depends on sizes
    alone. The caller gives each value an equal share of delta. See "task" in docs/proofs.md.
    """
    largest = min(_MAX_C, _MAX_C_PER_PASS * n_passes)
    # Low errors want a large c. The smallest that is needed is the best for an error near 1/3.
    smallest = min(largest, 4 * math.sqrt(math.log(2 / delta) / n_rows))
    n_values = 1 + int(math.log(largest / smallest, _C_RATIO))
    return smallest * _C_RATIO ** np.arange(n_values)
