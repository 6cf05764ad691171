"""The paper's two general results, which turn a pair of comparators into a bound."""

import math
from typing import ClassVar, TypeGuard

import torch
from torch import Tensor

from skmeta.bounds._base import LevelledBound, Levels, Terms
from skmeta.bounds._comparators import Comparator, KLComparator, SquaredComparator

_CERTIFYING_CELLS = 8192
_TRAINING_CELLS = 64
_POOLED_SHARE = 0.1  # of delta


class TwoStep(LevelledBound):
    """Corollary 3.2 (16): bound each level on its own, with half of delta each."""

    pooled = False

    def _levels(self, terms: Terms) -> Levels:
        environment, task = self._comparators()
        n_tasks = terms.n_tasks
        task_delta, environment_delta = self._delta_shares(terms).values()
        nats = terms.hyper_kl - math.log(task_delta)
        if self.pooled:
            # All rows form one sample. Tasks count equally, so each brings common_size rows.
            n_rows = n_tasks * terms.common_size
            kls = terms.kls * terms.common_size / terms.sizes if terms.training else terms.kls
            budget = nats + n_tasks * kls.mean() + task.log_moment(n_rows)
            observed = terms.invert(task, terms.risks.mean(), budget, n_rows)
        else:
            budgets = nats + n_tasks.log() + terms.kls + task.log_moment(terms.sizes)
            observed = self._average(task, terms, budgets)
        moment = 0.0 if self._is_chernoff(terms) else environment.log_moment(n_tasks)
        budget = terms.hyper_kl - math.log(environment_delta) + moment
        return Levels(observed, terms.invert(environment, observed, budget, n_tasks))

    def _average(self, task: Comparator, terms: Terms, budgets: Tensor) -> Tensor:
        return terms.invert(task, terms.risks, budgets, terms.sizes).mean()

    @property
    def _needs_each_risk(self) -> bool:
        return not (self.pooled or self._comparators()[1].affine)

    def _is_chernoff(self, terms: Terms) -> bool:
        """Under a fixed prior the tasks' true risks are independent, so kl has no moment to pay."""
        return terms.prior_is_fixed and type(self._comparators()[0]) is KLComparator

    def _delta_shares(self, terms: Terms) -> dict[str, float]:
        # A nat costs the pooled rows far less than it costs the tasks.
        part = _POOLED_SHARE if self.pooled and self._is_chernoff(terms) else 0.5
        return {"task level": part * terms.delta, "environment level": (1 - part) * terms.delta}


class Joint(LevelledBound):
    """Theorem 3.1 (13): one event, F_env / 2 + mean F_task <= budget, for both levels."""

    @property
    def _hyper_kl_charges(self) -> int:
        """One change of measure is enough, but (22) and (67) are printed with two."""
        return 1

    def _levels(self, terms: Terms) -> Levels:
        environment, task = self._comparators()
        if terms.n_tasks < 2:  # the proof's Hoelder step needs 2 / n_tasks <= 1
            return Levels(terms.n_tasks * math.inf, terms.n_tasks * math.inf)
        risk = terms.risks.mean()
        budget = (
            self._hyper_kl_charges * terms.hyper_kl
            + terms.kls.mean()
            + environment.log_moment(terms.n_tasks) / 2
            - math.log(terms.delta)
        )
        if _is_squared(environment) and _is_squared(task):  # the closed form of (20) and (21)
            budget = budget + task.log_moment(terms.sizes).mean()
            task_rate = task._rate(terms.sizes).mean()
            rate = task_rate + 2 * environment._rate(terms.n_tasks)
            return Levels(risk + (task_rate * budget).sqrt(), risk + (rate * budget).sqrt())

        # The levels share the budget in an unknown way. Within each cell of a grid of
        # shares, give each level the most that it could have there.
        size = terms.common_size
        budget = budget + task.log_moment(size)
        n_cells = _TRAINING_CELLS if terms.training else _CERTIFYING_CELLS
        shares = (
            torch.linspace(0, math.pi / 2, n_cells + 1, dtype=torch.float64, device="cpu").sin()
            ** 2
        )
        observed = terms.invert(task, risk, budget * shares[1:], size)
        left = 2 * budget * (1 - shares[:-1])
        return Levels(observed[-1], terms.invert(environment, observed, left, terms.n_tasks).max())


def _is_squared(comparator: Comparator) -> TypeGuard[SquaredComparator]:
    return type(comparator).invert is SquaredComparator.invert


class _UserComparators(LevelledBound):
    """A bound whose comparators are its parameters."""

    environment: Comparator
    task: Comparator
    _parameter_constraints: ClassVar[dict] = {
        "environment": [Comparator],
        "task": [Comparator],
        "pooled": ["boolean"],
    }

    def _comparators(self) -> tuple[Comparator, Comparator]:
        return self.environment, self.task

    def _check(self) -> None:
        super()._check()
        for comparator in self._comparators():
            comparator._validate_params()


class TwoStepBound(_UserComparators, TwoStep):
    """Corollary 3.2 for any two comparators.

    The task level bounds the true risks of the observed tasks. The environment level
    carries their mean over to new tasks. Each spends half of delta.

    Parameters
    ----------
    environment : Comparator
        Compares new tasks with the observed ones.
    task : Comparator
        Compares a task's new rows with its observed ones.
    pooled : bool, default=False
        Treat the rows of all tasks as one sample, in which each task counts as the
        smallest. That is much tighter unless sizes differ widely.

    Examples
    --------
    >>> from skmeta.bounds import KLComparator, SquaredComparator, TwoStepBound
    >>> bound = TwoStepBound(KLComparator(), SquaredComparator(), pooled=True)
    >>> round(bound.evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.277
    """

    def __init__(self, environment: Comparator, task: Comparator, pooled: bool = False) -> None:
        self.environment = environment
        self.task = task
        self.pooled = pooled


class JointBound(_UserComparators, Joint):
    """Theorem 3.1 for any two comparators that are never negative.

    Both levels draw on one budget, and the bound is the worst way to share it. Two
    squared comparators have a closed form. For others a grid bounds the worst case from
    above, and every task counts as the smallest. It needs at least two tasks.

    Parameters
    ----------
    environment : Comparator
        Compares new tasks with the observed ones.
    task : Comparator
        Compares a task's new rows with its observed ones.

    Examples
    --------
    >>> from skmeta.bounds import ClassicBound, JointBound, SquaredComparator
    >>> terms = [0.05] * 100, [5.0] * 100, [400] * 100
    >>> bound = JointBound(SquaredComparator(), SquaredComparator())
    >>> bound.evaluate(*terms) == ClassicBound(tight=True).evaluate(*terms)
    True
    """

    def __init__(self, environment: Comparator, task: Comparator) -> None:
        self.environment = environment
        self.task = task

    def _check(self) -> None:
        super()._check()
        for comparator in self._comparators():
            if not comparator.nonnegative:
                raise ValueError(
                    f"JointBound needs comparators that are never negative, but {comparator!r} "
                    "does not declare `nonnegative = True`. One level could then hide the "
                    "other's gap. Use TwoStepBound."
                )
