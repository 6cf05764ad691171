"""The bounds of earlier authors, which the paper recovers in its Tables 1 and 2.

They are here to be compared with those of `_paper`. Most classes only pick two comparators, for
the environment level and the task level in that order, and `TwoStep` makes the formula of them.
``tight=False`` keeps the looser moments that are printed. docs/bounds.md has every formula
written out, and says where it departs from the printed one.
"""

import math
from numbers import Real
from typing import ClassVar

from skmeta._runtime.sklearn_private import Interval
from skmeta.bounds._base import LevelledBound, Levels, Terms
from skmeta.bounds._combinators import TwoStep
from skmeta.bounds._comparators import Comparator, KLComparator, LinearComparator, SquaredComparator

# The "lambda" relaxation of kl divides by lam and by 1 - lam / 2.
_LAM_CONSTRAINT = [Interval(Real, 0, 2, closed="neither")]


class MLAPBound(TwoStep):
    """The bound of Amit and Meir (2018), equation (46).

    Examples
    --------
    >>> from skmeta.bounds import MLAPBound
    >>> round(MLAPBound().evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.41
    """

    def _comparators(self) -> tuple[Comparator, Comparator]:
        return SquaredComparator(tight=False), SquaredComparator(tight=False)


class PACOHBound(LevelledBound):
    """The bound of Rothfuss et al. (2021), equation (47) corrected.

    Parameters
    ----------
    lam : float > 0, default=None
        The environment level's constant, fixed before seeing the data.
        None is 5 sqrt(n_tasks).
    beta : float > 0, default=None
        The task level's constant. None is 5 sqrt(harmonic mean of the sizes).

    Examples
    --------
    >>> from skmeta.bounds import PACOHBound
    >>> round(PACOHBound(50, 120).evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.252
    """

    _parameter_constraints: ClassVar[dict] = {
        name: [Interval(Real, 0, None, closed="neither"), None] for name in ("lam", "beta")
    }

    def __init__(self, lam: float | None = None, beta: float | None = None) -> None:
        self.lam = lam
        self.beta = beta

    def _comparators(self) -> tuple[Comparator, Comparator]:
        return LinearComparator(self.lam), LinearComparator(self.beta)

    @property
    def _needs_each_risk(self) -> bool:
        return False

    def _levels(self, terms: Terms) -> Levels:
        # Linear comparators can be negative, which `Joint` forbids. But both are linear in the
        # risks, so their gaps add up (the proof is in docs/bounds.md, at (47)):
        #     R <= e + (1/lam + 1/(N beta)) (H + ln(1/delta)) + K/beta + lam/8N + (beta/8) avg 1/M_i
        # for N tasks of M_i rows, with the mean risk e, the mean KL K and the hyper-KL H.
        environment, task = self._comparators()
        shared_nats = terms.hyper_kl - math.log(terms.delta)

        harmonic_size = 1 / (1 / terms.sizes).mean()
        task_budget = (
            shared_nats / terms.n_tasks + terms.kls.mean() + task.log_moment(harmonic_size)
        )
        observed = task.invert(terms.risks.mean(), task_budget, harmonic_size)

        environment_budget = shared_nats + environment.log_moment(terms.n_tasks)
        transfer = environment.invert(observed, environment_budget, terms.n_tasks)
        return Levels(observed, transfer)


class LiuKLBound(TwoStep):
    """Table 2's kl bound of Liu et al. (2021), with the refined Pinsker inequality.

    Examples
    --------
    >>> from skmeta.bounds import LiuKLBound
    >>> round(LiuKLBound().evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.405
    """

    def _comparators(self) -> tuple[Comparator, Comparator]:
        return SquaredComparator(tight=False), KLComparator("refined", tight=False)


class LiuLambdaBound(TwoStep):
    """The lambda bound of Liu et al. (2021), equation (49).

    Parameters
    ----------
    lam : float in (0, 2), default=1.0
        The weight of the empirical risk against the KL.

    Examples
    --------
    >>> from skmeta.bounds import LiuLambdaBound
    >>> round(LiuLambdaBound().evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.39
    """

    _parameter_constraints: ClassVar[dict] = {"lam": _LAM_CONSTRAINT}

    def __init__(self, lam: float = 1.0) -> None:
        self.lam = lam

    def _comparators(self) -> tuple[Comparator, Comparator]:
        return SquaredComparator(tight=False), KLComparator("lambda", lam=self.lam, tight=False)


class _Guan(TwoStep):
    """Guan et al. (2022): kl at both levels, with Pinsker's inequality for the environment."""

    # How the task level relaxes kl, which is all that the three bounds differ in.
    _relaxation: ClassVar[str]
    # Only `GuanLambdaBound` has this as a parameter. The other relaxations do not read it.
    lam = 1.0
    _parameter_constraints: ClassVar[dict] = {"lam": _LAM_CONSTRAINT, "pooled": ["boolean"]}

    def __init__(self, pooled: bool = False) -> None:
        self.pooled = pooled

    def _comparators(self) -> tuple[Comparator, Comparator]:
        task = KLComparator(self._relaxation, lam=self.lam, tight=False)
        return KLComparator("pinsker", tight=False), task


class GuanClassicBound(_Guan):
    """The classic bound of Guan et al. (2022), row 4 of Table 1.

    Parameters
    ----------
    pooled : bool, default=False
        Treat the rows of all tasks as one sample, as in `TwoStepBound`.

    Examples
    --------
    >>> from skmeta.bounds import GuanClassicBound
    >>> round(GuanClassicBound().evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.379
    """

    _relaxation = "pinsker"


class GuanQuadraticBound(_Guan):
    """The quadratic bound of Guan et al. (2022), row 5 of Table 1.

    Parameters
    ----------
    pooled : bool, default=False
        Treat the rows of all tasks as one sample, as in `TwoStepBound`.

    Examples
    --------
    >>> from skmeta.bounds import GuanQuadraticBound
    >>> round(GuanQuadraticBound().evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.353
    """

    _relaxation = "quadratic"


class GuanLambdaBound(_Guan):
    """The lambda bound of Guan et al. (2022), row 6 of Table 1.

    Parameters
    ----------
    lam : float in (0, 2), default=1.0
        The weight of the empirical risk against the KL.
    pooled : bool, default=False
        Treat the rows of all tasks as one sample, as in `TwoStepBound`.

    Examples
    --------
    >>> from skmeta.bounds import GuanLambdaBound
    >>> round(GuanLambdaBound().evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.368
    """

    _relaxation = "lambda"

    def __init__(self, lam: float = 1.0, pooled: bool = False) -> None:
        self.lam = lam
        self.pooled = pooled
