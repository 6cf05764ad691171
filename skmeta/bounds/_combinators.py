"""The paper's two general results, which turn a pair of comparators into a bound.

`TwoStep` is Corollary 3.2 and `Joint` is Theorem 3.1. A named bound in `_paper` or `_earlier`
subclasses one of them and fixes the comparators. `TwoStepBound` and `JointBound` are their public
forms, which take the comparators as parameters. docs/bounds.md has the proofs.

The formulas here are for N tasks. Task i has M_i rows, the empirical risk e_i and the KL K_i, and
e and K are their means. H is the hyper-KL, and m(n) is a comparator's `log_moment`. A *budget* is
the value that a comparator's F stays below with high probability. `invert` solves F <= budget
for the true risk. R is the expected risk of a new task, and avg is a mean over the tasks.
"""

import math
from typing import ClassVar, TypeGuard

import torch
from torch import Tensor

from skmeta.bounds._base import LevelledBound, Levels, Terms
from skmeta.bounds._comparators import Comparator, KLComparator, SquaredComparator

# The cells of `_share_on_grid`. Any number gives a valid bound; more are tighter and slower.
_CERTIFYING_CELLS = 8192
_TRAINING_CELLS = 64
# The task level's fraction of delta, where `TwoStep._delta_shares` does not halve it.
_POOLED_TASK_SHARE = 0.1


class TwoStep(LevelledBound):
    """Corollary 3.2 (16): bound each level on its own, with its own share of delta."""

    # Whether the rows of all tasks form one sample. Some subclasses make this a parameter.
    pooled = False

    def _levels(self, terms: Terms) -> Levels:
        environment, task = self._comparators()
        deltas = self._delta_shares(terms)

        shared_nats = terms.hyper_kl - math.log(deltas["task level"])
        if self.pooled:
            observed = _bound_pooled_rows(task, terms, shared_nats)
        else:
            # B_i = H + ln(1 / delta_task) + ln N + K_i + m(M_i), where ln N is for the union.
            budgets = shared_nats + terms.n_tasks.log() + terms.kls + task.log_moment(terms.sizes)
            observed = self._bound_mean_of_tasks(task, terms, budgets)

        # B = H + ln(1 / delta_environment) + m(N)
        log_moment = 0.0 if self._can_use_chernoff(terms) else environment.log_moment(terms.n_tasks)
        budget = terms.hyper_kl - math.log(deltas["environment level"]) + log_moment
        transfer = terms.invert(environment, observed, budget, n=terms.n_tasks)
        return Levels(observed, transfer)

    def _bound_mean_of_tasks(self, task: Comparator, terms: Terms, budgets: Tensor) -> Tensor:
        """Bound the mean true risk of the observed tasks, from one budget for each."""
        return terms.invert(task, terms.risks, budgets, n=terms.sizes).mean()

    @property
    def _needs_each_risk(self) -> bool:
        _, task = self._comparators()
        return not (self.pooled or task.affine)

    def _can_use_chernoff(self, terms: Terms) -> bool:
        """Whether Chernoff's bound can serve as the environment level.

        Under a fixed prior the tasks' true risks are independent. Chernoff's bound on their mean
        is that of the kl comparator without the moment m(N).
        """
        environment, _ = self._comparators()
        return terms.prior_is_fixed and type(environment) is KLComparator

    def _delta_shares(self, terms: Terms) -> dict[str, float]:
        # Corollary 3.2 gives each level half. But ln(1 / delta) is divided by the number of tasks
        # at one level, and by the far larger number of pooled rows at the other. So a small delta
        # costs the task level little.
        share = _POOLED_TASK_SHARE if self.pooled and self._can_use_chernoff(terms) else 0.5
        return {"task level": share * terms.delta, "environment level": (1 - share) * terms.delta}


def _bound_pooled_rows(task: Comparator, terms: Terms, shared_nats: Tensor) -> Tensor:
    """Bound the mean true risk of the observed tasks, with all their rows as one sample.

    `shared_nats` is H + ln(1 / delta_task).
    """
    # Tasks count equally, so each brings the same number of rows: n = N min M_i.
    n_rows = terms.n_tasks * terms.common_size
    kls = terms.kls
    if terms.training:
        # Each task's KL is then divided by its own size, and not by the common one.
        kls = kls * terms.common_size / terms.sizes
    # B = H + ln(1 / delta_task) + sum K_i + m(n)
    budget = shared_nats + terms.n_tasks * kls.mean() + task.log_moment(n_rows)
    return terms.invert(task, terms.risks.mean(), budget, n=n_rows)


class Joint(LevelledBound):
    """Theorem 3.1 (13): one event, F_environment / 2 + mean F_task <= B, for both levels."""

    @property
    def _hyper_kl_charges(self) -> int:
        """The factor of H in B. 1 is enough, but (22) and (67) are printed with 2."""
        return 1

    @property
    def _needs_each_risk(self) -> bool:
        return False

    def _levels(self, terms: Terms) -> Levels:
        environment, task = self._comparators()
        if terms.n_tasks < 2:  # the proof's Hoelder step needs 2 / N <= 1
            infinity = terms.n_tasks * math.inf
            return Levels(infinity, infinity)

        # B = H + K + m_environment(N) / 2 + ln(1 / delta) + the task level's moment.
        # The two functions below add that last term, each for the sizes that it works with.
        nats = (
            self._hyper_kl_charges * terms.hyper_kl
            + terms.kls.mean()
            + environment.log_moment(terms.n_tasks) / 2
            - math.log(terms.delta)
        )
        if _is_squared(environment) and _is_squared(task):
            return _share_in_closed_form(environment, task, terms, nats)
        return _share_on_grid(environment, task, terms, nats)


def _is_squared(comparator: Comparator) -> TypeGuard[SquaredComparator]:
    """Whether the closed form applies. It does not to a subclass that inverts in another way."""
    return type(comparator).invert is SquaredComparator.invert


def _share_in_closed_form(
    environment: SquaredComparator, task: SquaredComparator, terms: Terms, nats: Tensor
) -> Levels:
    """Find the worst way for two squared comparators to share the budget, by (20) and (21).

    `nats` is the budget without the task level's moment. s and s_i are the comparators' strengths.
    """
    budget = nats + task.log_moment(terms.sizes).mean()
    # R <= e + sqrt(B [avg 1 / (2 s_i M_i) + 1 / (s N)])
    task_rate = task._rate(terms.sizes).mean()
    total_rate = task_rate + 2 * environment._rate(terms.n_tasks)
    risk = terms.risks.mean()
    return Levels(
        observed=risk + (task_rate * budget).sqrt(),
        transfer=risk + (total_rate * budget).sqrt(),
    )


def _share_on_grid(environment: Comparator, task: Comparator, terms: Terms, nats: Tensor) -> Levels:
    """Bound from above the worst way for any two comparators to share the budget.

    If the task level takes the share t, then R <= invert_environment(invert_task(e, t B),
    2 (1 - t) B). The share is unknown, so the bound is the largest value over t in [0, 1].
    `nats` is the budget B without the task level's moment.
    """
    size = terms.common_size
    budget = nats + task.log_moment(size)

    # With t = sin^2, the cells are finest at both ends, where sqrt(t) or sqrt(1 - t) is steep.
    n_cells = _TRAINING_CELLS if terms.training else _CERTIFYING_CELLS
    angles = torch.linspace(0, math.pi / 2, n_cells + 1, dtype=torch.float64, device="cpu")
    edges = angles.sin() ** 2

    # Each level gets the most that it could have in a cell, so no t in the cell gives more.
    task_budgets = budget * edges[1:]
    environment_budgets = 2 * budget * (1 - edges[:-1])
    observed = terms.invert(task, terms.risks.mean(), task_budgets, n=size)
    transfer = terms.invert(environment, observed, environment_budgets, n=terms.n_tasks)
    return Levels(observed[-1], transfer.max())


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
    carries their mean over to new tasks. The two share delta, and a certificate lists the shares.

    Parameters
    ----------
    environment : Comparator
        Compares new tasks with the observed ones.
    task : Comparator
        Compares a task's new rows with its observed ones.
    pooled : bool, default=False
        Treat the rows of all tasks as one sample, in which each task counts as if it had only as
        many rows as the smallest task. That is much tighter unless sizes differ widely.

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

    The theorem limits the sum of the two levels' comparators, and the bound is the worst way to
    split that sum between them. Two squared comparators have a closed form. For other comparators,
    a grid bounds the worst case from above, and every task counts as if it had only as many rows as
    the smallest task. The bound needs at least two tasks.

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
                    "does not declare `nonnegative = True`. A negative value for tasks could then "
                    "hide a large one for rows, or the reverse. Use TwoStepBound."
                )
