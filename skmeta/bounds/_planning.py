"""How much data a wanted certificate takes."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real

import numpy as np

from skmeta._runtime.sklearn_private import Interval, validate_params
from skmeta.bounds._base import DELTA, Bound, Terms
from skmeta.bounds._names import check_bound

_LARGEST = 10**9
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
        A strategy, its short name, or None for the default.
    target : float in (0, 1)
        The wanted certificate.
    n_rows : int
        Rows of each task that enter the bound: those that `prior_fraction` leaves.
    risk, kl, hyper_kl : float, default=0.0
        The assumed terms. The defaults are a perfect learner's, so the answer is a floor.
    delta : float, default=0.05
        The bound fails with at most this probability.

    Returns
    -------
    int
        The smallest number of tasks for which `evaluate` is low enough. A certificate adds a
        Monte-Carlo term, but on unseen tasks it has a tighter last step.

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
    value = _formula(check_bound(bound), risk, kl, hyper_kl, delta)
    return _smallest(lambda n_tasks: value(n_tasks, n_rows), target, "tasks", "rows")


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
        A strategy, its short name, or None for the default.
    target : float in (0, 1)
        The wanted certificate.
    n_tasks : int
        Number of certifying tasks.
    risk, kl, hyper_kl : float, default=0.0
        The assumed terms. The defaults are a perfect learner's, so the answer is a floor.
    delta : float, default=0.05
        The bound fails with at most this probability.

    Returns
    -------
    int
        The smallest number of rows in the bound that is enough, leaving out the
        Monte-Carlo term. Rows that `prior_fraction` takes come on top.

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
    value = _formula(check_bound(bound), risk, kl, hyper_kl, delta)
    return _smallest(lambda n_rows: value(n_tasks, n_rows), target, "rows", "tasks")


def _formula(
    bound: Bound, risk: float, kl: float, hyper_kl: float, delta: float
) -> Callable[[int, int], float]:
    def value(n_tasks: int, n_rows: int) -> float:
        one_task = Terms.of(risk, kl, n_rows, hyper_kl, delta)
        return float(bound.formula(replace(one_task, n_tasks=one_task.n_tasks * n_tasks)))

    return value


def _smallest(value: Callable[[int], float], target: float, sought: str, other: str) -> int:
    # A union over tasks makes some bounds rise again, so walk up before bisecting.
    too_few, best = 0, np.inf
    for enough in np.unique(np.geomspace(1, _LARGEST, 120).astype(int)).tolist():
        best = min(best, value(enough))
        if best <= target:
            break
        too_few = enough
    else:
        raise ValueError(
            f"No number of {sought} brings this bound to {target}: the best is {best:.3f}. "
            f"It takes more {other}, a smaller risk or KL, or another bound."
        )
    counts = range(too_few + 1, enough + 1)
    return counts[bisect_left(counts, True, key=lambda count: value(count) <= target)]
