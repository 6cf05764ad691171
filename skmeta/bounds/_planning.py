"""How many tasks or rows a wanted certificate takes, for users who plan a study.

Both functions assume that all tasks have the same risk, KL and size, and search for the smallest
count at which the bound's formula is low enough. Nothing is trained.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from skmeta._runtime.sklearn_private import Interval, validate_params
from skmeta.bounds._base import DELTA, Bound, Terms, float64_tensor
from skmeta.bounds._names import check_bound

# A target that this many tasks or rows do not reach is called out of reach.
_LARGEST_COUNT = 10**9
# The counts that are tried before bisecting. Each is about a fifth above the one before.
_N_COARSE_COUNTS = 120

_CONSTRAINTS = {
    "target": [Interval(Real, 0, 1, closed="neither")],
    "risk": [Interval(Real, 0, 1, closed="both")],
    "kl": [Interval(Real, 0, None, closed="left")],
    "hyper_kl": [Interval(Real, 0, None, closed="left")],
    "delta": [DELTA],
    "n_rows": [Interval(Integral, 1, None, closed="left")],
    "n_tasks": [Interval(Integral, 1, None, closed="left")],
}


@validate_params(_CONSTRAINTS, prefer_skip_nested_validation=False)
def required_tasks(
    bound: Bound | str | None,
    target: float,
    *,
    n_rows: int,
    risk: float = 0.0,
    kl: float = 0.0,
    hyper_kl: float = 0.0,
    delta: float = 0.05,
) -> int:
    """Find how many certifying tasks bring a bound down to `target`.

    Parameters
    ----------
    bound : Bound, str or None
        A bound from `skmeta.bounds`, its short name, or None for the default.
    target : float in (0, 1)
        The wanted certificate.
    n_rows : int
        Rows of each task that enter the bound. With ``prior_fraction=0.5``, that is half of them.
    risk, kl, hyper_kl : float, default=0.0
        The measured loss, the KL and the hyper-KL that you expect. The defaults are those of a
        perfect learner, so a real model needs at least the number that they give.
    delta : float, default=0.05
        The bound fails with at most this probability.

    Returns
    -------
    int
        The smallest number of tasks for which `evaluate` is low enough. A real certificate differs
        in two ways: it adds an allowance for drawing the weights at random, and on unseen tasks it
        goes from the measured tasks to new ones by a tighter formula.

    Raises
    ------
    ValueError
        If no number of tasks is enough. The message gives the best value within reach.

    Examples
    --------
    >>> from skmeta.bounds import required_tasks
    >>> required_tasks("kl", 0.2, n_rows=100, risk=0.05, kl=1.0)
    137
    """
    plan = _Plan(check_bound(bound), risk=risk, kl=kl, hyper_kl=hyper_kl, delta=delta)
    return _smallest_count(
        lambda n_tasks: plan.value(n_tasks, n_rows), target, counted="tasks", fixed="rows"
    )


@validate_params(_CONSTRAINTS, prefer_skip_nested_validation=False)
def required_rows(
    bound: Bound | str | None,
    target: float,
    *,
    n_tasks: int,
    risk: float = 0.0,
    kl: float = 0.0,
    hyper_kl: float = 0.0,
    delta: float = 0.05,
) -> int:
    """Find how many rows per task bring a bound down to `target`.

    Parameters
    ----------
    bound : Bound, str or None
        A bound from `skmeta.bounds`, its short name, or None for the default.
    target : float in (0, 1)
        The wanted certificate.
    n_tasks : int
        Number of certifying tasks.
    risk, kl, hyper_kl : float, default=0.0
        The measured loss, the KL and the hyper-KL that you expect. The defaults are those of a
        perfect learner, so a real model needs at least the number that they give.
    delta : float, default=0.05
        The bound fails with at most this probability.

    Returns
    -------
    int
        The smallest number of rows per task that is enough, without the allowance for drawing the
        weights at random. Each task also needs the rows that `prior_fraction` sets aside.

    Raises
    ------
    ValueError
        If no number of rows is enough. The message gives the best value within reach.

    Examples
    --------
    >>> from skmeta.bounds import required_rows
    >>> required_rows("kl", 0.2, n_tasks=5)
    Traceback (most recent call last):
    ValueError: No number of rows brings this bound to 0.2: the best is 0.628. ...
    """
    plan = _Plan(check_bound(bound), risk=risk, kl=kl, hyper_kl=hyper_kl, delta=delta)
    return _smallest_count(
        lambda n_rows: plan.value(n_tasks, n_rows), target, counted="rows", fixed="tasks"
    )


@dataclass(frozen=True)
class _Plan:
    """A bound, with all the terms that the user assumes except for the counts."""

    bound: Bound
    risk: float
    kl: float
    hyper_kl: float
    delta: float

    def value(self, n_tasks: int, n_rows: int) -> float:
        """Compute the bound for `n_tasks` equal tasks, of which one stands for all."""
        one_task = Terms.of(self.risk, self.kl, n_rows, hyper_kl=self.hyper_kl, delta=self.delta)
        all_tasks = replace(one_task, n_tasks=float64_tensor(n_tasks))
        return float(self.bound.formula(all_tasks))


def _smallest_count(
    bound_at: Callable[[int], float], target: float, *, counted: str, fixed: str
) -> int:
    """Find the smallest count with ``bound_at(count) <= target``.

    `counted` and `fixed` are words for the error: what is being counted, and what is not.
    """
    # Some bounds have a term ln(n_tasks), and rise again for very many tasks. A bisection over all
    # counts could miss their dip, so coarse counts are tried in rising order first.
    coarse_counts = np.unique(np.geomspace(1, _LARGEST_COUNT, _N_COARSE_COUNTS).astype(int))
    too_few = 0
    lowest_value = np.inf
    for count in coarse_counts.tolist():
        lowest_value = min(lowest_value, bound_at(count))
        if lowest_value <= target:
            candidates = range(too_few + 1, count + 1)
            return candidates[bisect_left(candidates, True, key=lambda n: bound_at(n) <= target)]
        too_few = count
    raise ValueError(
        f"No number of {counted} brings this bound to {target}: the best is {lowest_value:.3f}. "
        f"Reaching the target takes more {fixed}, a smaller risk or KL, or another bound."
    )
