"""The bounds that the paper introduces, and `KLBound`, the tightest member of its framework.

Each class only picks two comparators, for the environment level and the task level in that order.
Its base class from `_combinators` makes the formula of them. docs/bounds.md has every formula
written out, and `_names` gives each bound its short name.
"""

from numbers import Integral, Real
from typing import ClassVar

import torch
from torch import Tensor

from skmeta._runtime.sklearn_private import Interval
from skmeta.bounds._base import Terms
from skmeta.bounds._combinators import Joint, TwoStep
from skmeta.bounds._comparators import CatoniComparator, Comparator, KLComparator, SquaredComparator


class KLBound(TwoStep):
    """The exact kl comparator at both levels: the paper's tightest, and training's default.

    Parameters
    ----------
    pooled : bool, default=True
        Treat the rows of all tasks as one sample, in which each task counts as if it had only as
        many rows as the smallest task. Turn it off when sizes differ widely.

    Examples
    --------
    >>> from skmeta.bounds import KLBound
    >>> round(KLBound().evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.227
    """

    _parameter_constraints: ClassVar[dict] = {"pooled": ["boolean"]}

    def __init__(self, pooled: bool = True) -> None:
        self.pooled = pooled

    def _comparators(self) -> tuple[Comparator, Comparator]:
        return KLComparator(), KLComparator()


class FastRateBound(TwoStep):
    """The fast-rate bound, Theorem 5.1 (19).

    The lambdas must be fixed before seeing the data. (19) is printed with a minimum over them,
    which its proof does not cover. A lambda of None takes that minimum at its level, and allows for
    doing so by adding the kl comparator's log-moment, ln xi(n).

    Parameters
    ----------
    lam_env : float > 0.5 or None, default=1.0
        The lambda of the environment level, which goes from the measured tasks to new tasks.
    lam_task : float > 0.5 or None, default=1.0
        The lambda of the task level, which goes from a task's measured rows to its new rows.

    Examples
    --------
    >>> from skmeta.bounds import FastRateBound
    >>> round(FastRateBound(2, 2).evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.305
    """

    _parameter_constraints: ClassVar[dict] = {
        name: [Interval(Real, 0.5, None, closed="neither"), None]
        for name in ("lam_env", "lam_task")
    }

    def __init__(self, lam_env: float | None = 1.0, lam_task: float | None = 1.0) -> None:
        self.lam_env = lam_env
        self.lam_task = lam_task

    def _comparators(self) -> tuple[Comparator, Comparator]:
        return _fast_rate_comparator(self.lam_env), _fast_rate_comparator(self.lam_task)

    def _bound_mean_of_tasks(self, task: Comparator, terms: Terms, budgets: Tensor) -> Tensor:
        # (19) has one lambda for all tasks, so it averages first and inverts once. Both of its
        # comparators read the budget only as budget / n, so a budget per row goes with n = 1.
        budget_per_row = (budgets / terms.sizes).mean()
        one = torch.ones_like(budget_per_row)
        return terms.invert(task, terms.risks.mean(), budget_per_row, n=one)

    @property
    def _needs_each_risk(self) -> bool:
        return False


def _fast_rate_comparator(lam: float | None) -> Comparator:
    """Return one level of (19). Its minimum over lambda is the quadratic relaxation of kl."""
    return KLComparator("quadratic") if lam is None else CatoniComparator(lam)


class ClassicBound(Joint):
    """The classic bound with a single square root, Theorem 5.2 (22).

    Its term for the tasks' KL falls only as 1/n_tasks, so it certifies little from few tasks.

    Parameters
    ----------
    tight : bool, default=False
        Count the hyper-KL once rather than twice, and halve the logarithmic terms.

    Examples
    --------
    >>> from skmeta.bounds import ClassicBound
    >>> round(ClassicBound().evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.48
    """

    _parameter_constraints: ClassVar[dict] = {"tight": ["boolean"]}

    def __init__(self, tight: bool = False) -> None:
        self.tight = tight

    @property
    def _hyper_kl_charges(self) -> int:
        return 1 if self.tight else 2

    def _comparators(self) -> tuple[Comparator, Comparator]:
        return SquaredComparator(tight=self.tight), SquaredComparator(tight=self.tight)


class _PowerComparator(SquaredComparator):
    """The comparator of Theorem E.1: F = 2 (n - n^(1/2k)) (true - measured)^2."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def _strength(self, n: Tensor) -> Tensor:
        # s n = n - n^(1/2k)
        return 1 - n ** (1 / (2 * self.k) - 1)


class PowerBound(Joint):
    """Theorem E.1 (67), which trades a slower rate for smaller logarithms.

    Parameters
    ----------
    k : int >= 1, default=1
        Fixed before seeing the data. The rates are 1/(n - n^(1/2k)).

    Examples
    --------
    >>> from skmeta.bounds import PowerBound
    >>> round(PowerBound().evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.404
    """

    _parameter_constraints: ClassVar[dict] = {"k": [Interval(Integral, 1, None, closed="left")]}

    def __init__(self, k: int = 1) -> None:
        self.k = k

    @property
    def _hyper_kl_charges(self) -> int:
        return 2

    def _comparators(self) -> tuple[Comparator, Comparator]:
        return _PowerComparator(self.k), _PowerComparator(self.k)


class LogFreeBound(Joint):
    """Theorem E.2 (68), which has no logarithm of the number of tasks or rows.

    Examples
    --------
    >>> from skmeta.bounds import LogFreeBound
    >>> round(LogFreeBound().evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.501
    """

    def _comparators(self) -> tuple[Comparator, Comparator]:
        # A strength that does not depend on n has a moment that does not either.
        comparator = SquaredComparator(strength=0.5, tight=False)
        return comparator, comparator
