"""`Bound`, the base class of all bounds, and `Terms`, the numbers that a bound is a function of.

A bound never sees a network or a row. It has three callers:

- training calls `Bound.formula` and differentiates it, to find how much the KL should weigh;
- a certificate calls `Bound._certify`, which allows for Monte-Carlo error and then calls `formula`;
- users call `Bound.evaluate` on numbers of their own.

The paper's bounds have two levels. The *task level* goes from the rows of the observed tasks to
those tasks' true risks. The *environment level* goes from there to the risk on a new task.

What to override
----------------
- A user's bound subclasses `Bound`, and writes `formula` alone. Certificates treat that as a black
  box, and every private method has a default that is valid for one.
- A bound of this package usually subclasses `LevelledBound`, and writes `_levels` in place of
  `formula`. It overrides `_delta_shares` if it divides delta among several events, and
  `_needs_each_risk` if it reads only the mean risk.
- `_has_custom_formula` tells those two kinds apart, and `_reported_delta_shares` acts on that.
  Neither is meant to be overridden.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from skmeta._runtime.sklearn_private import Interval, validate_params
from skmeta._saving.versioned import VersionedEstimator
from skmeta.bounds._binary_kl import kl_inverse
from skmeta.bounds._comparators import Comparator, KLComparator

# The values that a parameter `delta` may take, as a constraint for scikit-learn's validation.
DELTA = Interval(Real, 0, 1, closed="neither")
# The fraction of delta that is spent on estimating the risks. It is small because more draws of the
# weights are cheap, while more rows and tasks are not to be had.
_MONTE_CARLO_SHARE = 0.1
# With this many times the tasks, a formula is as good as at its limit for infinitely many.
_MANY_MORE_TASKS = 1e9


def float64_tensor(values: Any) -> Tensor:
    """Copy numbers into the kind of tensor that all bounds work on: float64, on the CPU."""
    return torch.tensor(values, dtype=torch.float64, device="cpu")


@dataclass(frozen=True)
class Terms:
    """What `Bound.formula` gets. The numbers are float64 tensors on the CPU.

    Attributes
    ----------
    risks, kls, sizes : Tensor of shape (n_measured,)
        Each task's empirical risk (its measured loss), its posterior's KL from the prior in nats,
        and its number of rows.
    hyper_kl : Tensor
        The KL of the hyper-posterior from the hyper-prior, in nats. It is 0 for a fixed prior.
    n_tasks : Tensor
        The number of tasks. The vectors may hold only a sample of them: in training, and where a
        certificate is predicted from a few tasks.
    delta : float
        The probability with which the formula may fail.
    training : bool
        If True, the risks are cross-entropies, which can exceed 1, and a gradient is needed.
    prior_is_fixed : bool
        If True, the prior has not seen these tasks.

    Examples
    --------
    >>> from skmeta.bounds import KLBound, Terms
    >>> terms = Terms.of([0.05] * 100, [5.0] * 100, [400] * 100, hyper_kl=0, delta=0.05)
    >>> round(float(KLBound().formula(terms)), 3)
    0.227
    """

    risks: Tensor
    kls: Tensor
    sizes: Tensor
    hyper_kl: Tensor
    n_tasks: Tensor
    delta: float
    training: bool = False
    prior_is_fixed: bool = False
    # For each task, whether the prior may have seen it. Only `BettingBound` sets and reads this.
    _suspects: ArrayLike = False

    @classmethod
    def of(  # noqa: PLR0917 (public, so users may pass these by position)
        cls, risks: ArrayLike, kls: ArrayLike, sizes: ArrayLike, hyper_kl: float, delta: float
    ) -> "Terms":
        """Check measured numbers, with one value for each task, and wrap them."""
        risks = np.array(risks, dtype=np.float64, ndmin=1)
        kls = np.array(kls, dtype=np.float64, ndmin=1)
        sizes = np.array(sizes, dtype=np.float64, ndmin=1)
        if not (risks.ndim == 1 and risks.size and risks.shape == kls.shape == sizes.shape):
            raise ValueError(
                "risks, kls and sizes need one value per task, and at least one task; "
                f"their shapes are {risks.shape}, {kls.shape} and {sizes.shape}."
            )
        if not np.all((risks >= 0) & (risks <= 1)):
            raise ValueError("risks must lie in [0, 1]: the bounds hold for such losses only.")
        if not np.all(np.isfinite(kls) & (kls >= 0)):
            raise ValueError("kls must be finite and not negative.")
        if not np.all(np.isfinite(sizes) & (sizes >= 1) & (sizes == np.floor(sizes))):
            raise ValueError("sizes must be whole numbers of rows, at least 1.")
        if not hyper_kl >= 0:
            raise ValueError(f"hyper_kl must not be negative; got {hyper_kl}.")
        if not 0 < delta < 1:
            raise ValueError(f"delta must lie strictly between 0 and 1; got {delta}.")
        return cls(
            risks=float64_tensor(risks),
            kls=float64_tensor(kls),
            sizes=float64_tensor(sizes),
            hyper_kl=float64_tensor(hyper_kl),
            n_tasks=float64_tensor(len(risks)),
            delta=float(delta),
        )

    @property
    def common_size(self) -> Tensor:
        """One size to stand for all tasks.

        Only the smallest is valid in a certificate. Training takes the harmonic mean, or
        one tiny task would stop all the others from learning.
        """
        return 1 / (1 / self.sizes).mean() if self.training else self.sizes.min()

    def invert(self, comparator: Comparator, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        """Call the comparator's `invert`, or in training its `surrogate`, which has a gradient.

        `risk` is a mean of `n` losses. `budget` is the value in nats that the comparator stays
        below with high probability: a KL, plus ln(1 / delta), plus its `log_moment`.
        """
        if self.training:
            return comparator.surrogate(risk, budget, n)
        return comparator.invert(risk, budget, n)


class Levels(NamedTuple):
    """What a bound proves at each of its two levels."""

    observed: Tensor  # an upper bound on the mean true risk of the observed tasks
    transfer: Tensor  # an upper bound on the expected risk of a new task: the bound's value


class Certified(NamedTuple):
    """A bound's value from estimated risks, with the parts that a certificate prints."""

    monte_carlo: float  # what was added because the risks are estimates
    observed: float  # an upper bound on the mean true risk of the observed tasks
    transfer: float  # an upper bound on the expected risk of a new task: the bound's value
    events: dict[str, float]  # the name of each event that may fail, and its share of delta


class Bound(VersionedEstimator, ABC):
    """Base class of the strategies that ``bound=`` takes.

    A bound has two levels. The *task level* goes from a task's measured rows to its new rows, and
    the *environment level* from the measured tasks to new tasks. A *risk* is a mean loss. To write
    a new bound, define one method, `formula`. You can then train, certify and search with it as
    with the others. Or write a `Comparator`, and put it in `TwoStepBound` or `JointBound`.

    Examples
    --------
    Hoeffding's lemma at both levels, each with half of delta:

    >>> import math
    >>> from skmeta.bounds import Bound
    >>> class Hoeffding(Bound):
    ...     def __init__(self, lam=50):
    ...         self.lam = lam
    ...     def formula(self, terms):
    ...         nats = terms.hyper_kl + math.log(2 / terms.delta)
    ...         kl = terms.kls.mean() + nats / terms.n_tasks
    ...         rows = kl / self.lam + self.lam / 8 * (1 / terms.sizes).mean()
    ...         tasks = nats / self.lam + self.lam / 8 / terms.n_tasks
    ...         return terms.risks.mean() + rows + tasks
    >>> round(Hoeffding().evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.303
    """

    _parameter_constraints: ClassVar[dict] = {}
    # Whether the bound holds only for tasks that the prior has not seen.
    _needs_fixed_prior: ClassVar[bool] = False

    @abstractmethod
    def formula(self, terms: Terms) -> Tensor:
        """Return an upper bound on the expected risk of a new task.

        Training, certificates and `evaluate` all call this. Write it in torch, so that it has
        a gradient. It must rise with each risk and each KL, so do not clip it at 1.

        Parameters
        ----------
        terms : Terms

        Returns
        -------
        Tensor
            One number, which may be too low with probability at most ``terms.delta``.
        """

    @validate_params(
        {"hyper_kl": [Interval(Real, 0, None, closed="left")], "delta": [DELTA]},
        prefer_skip_nested_validation=False,
    )
    def evaluate(
        self,
        risks: ArrayLike,
        kls: ArrayLike,
        sizes: ArrayLike,
        *,
        hyper_kl: float = 0.0,
        delta: float = 0.05,
    ) -> float:
        """Compute the bound on the expected risk of a new task.

        Parameters
        ----------
        risks : array-like of shape (n_tasks,)
            Each task's empirical risk, in [0, 1].
        kls : array-like of shape (n_tasks,)
            KL divergence of each task's posterior from the prior, in nats.
        sizes : array-like of shape (n_tasks,)
            Number of rows behind each risk.
        hyper_kl : float, default=0.0
            KL divergence of the hyper-posterior from the hyper-prior.
        delta : float, default=0.05
            The bound fails with at most this probability.

        Returns
        -------
        float
            The bound, not clipped at 1.
        """
        self._check()
        terms = Terms.of(risks, kls, sizes, hyper_kl, delta)
        value = float(self.formula(terms))
        if math.isfinite(value):
            return value
        if terms.n_tasks < 2 or terms.sizes.min() < 2:
            raise ValueError(
                f"{self!r} is not defined for these tasks. Some bounds need at least 2 tasks of "
                "at least 2 rows; KLBound has no such limit."
            )
        raise ValueError(f"{self!r} is not defined for these tasks: its formula gave {value}.")

    def _check(self) -> None:
        """Refuse invalid parameters."""
        self._validate_params()

    @property
    def _has_custom_formula(self) -> bool:
        """Whether a subclass wrote `formula` itself, so that nothing is known of its parts.

        Such a formula is treated as a black box, even in a subclass of a named bound: whatever the
        parent says of its levels, its events or its use of the risks may have become untrue.
        """
        return type(self).formula is not LevelledBound.formula

    def _comparators(self) -> tuple[Comparator, Comparator]:
        """Return the comparators of the environment level and of the task level.

        The second also sets how much the KL weighs when a single task adapts.
        """
        return KLComparator(), KLComparator()

    @property
    def _needs_each_risk(self) -> bool:
        """Whether the formula may read the risks one by one, rather than only their mean.

        True is always valid. False gives a smaller Monte-Carlo term, which is valid only if the
        formula's value stays the same when every risk is replaced by the mean risk.
        """
        return True

    @property
    def _tighter_suggestion(self) -> str | None:
        """The bound that a certificate suggests as likely to be lower, if there is one."""
        if all(comparator._is_exact_kl for comparator in self._comparators()):
            return None
        return "KLBound()"

    def _with_suspects(self, terms: Terms, suspects: np.ndarray) -> Terms:
        """Return terms in which tasks that the prior may have seen can only raise the bound.

        `suspects` is a boolean mask over the tasks. Each suspect gets the largest risk.
        """
        is_suspect = torch.tensor(suspects, device="cpu")
        return replace(terms, risks=terms.risks.masked_fill(is_suspect, 1))

    def _certify(self, terms: Terms, n_draws: np.ndarray) -> Certified:
        """Compute the bound from risks that are Monte-Carlo estimates.

        `n_draws` has, for each task, the number of independent draws of the weights behind its
        risk, or infinity if the risk is exact. A tenth of delta is spent on upper limits on the
        exact risks, and the formula gets those limits and the rest of delta.
        """
        if np.isinf(n_draws).all():
            observed, transfer = self._level_values(terms)
            return Certified(0.0, observed, transfer, events=self._reported_delta_shares(terms))

        monte_carlo_delta = _MONTE_CARLO_SHARE * terms.delta
        risk_limits = self._risk_limits(terms, float64_tensor(n_draws), monte_carlo_delta)
        safe_terms = replace(terms, risks=risk_limits, delta=terms.delta - monte_carlo_delta)
        observed, transfer = self._level_values(safe_terms)
        return Certified(
            monte_carlo=float(risk_limits.mean() - terms.risks.mean()),
            observed=observed,
            transfer=transfer,
            events={"Monte Carlo": monte_carlo_delta} | self._reported_delta_shares(safe_terms),
        )

    def _risk_limits(self, terms: Terms, n_draws: Tensor, delta: float) -> Tensor:
        """Return Chernoff's upper limits on the exact risks, which fail with chance `delta`.

        Below, klinv is `kl_inverse`, e_i is the exact risk of task i, and e is their mean.
        """
        if self._has_custom_formula or self._needs_each_risk:
            # A union over the N tasks: e_i <= klinv(estimate_i, ln(N / delta) / draws_i).
            return kl_inverse(terms.risks, (terms.n_tasks / delta).log() / n_draws)
        # One limit on the mean is tighter: e <= klinv(estimate, ln(1 / delta) / (N min draws_i)).
        nats_per_draw = -math.log(delta) / (terms.n_tasks * n_draws.min())
        return kl_inverse(terms.risks.mean(), nats_per_draw).expand_as(terms.risks)

    def _level_values(self, terms: Terms) -> tuple[float, float]:
        """Return the values of `Levels.observed` and `Levels.transfer`.

        A black box has no levels. Its value for infinitely many tasks stands in for `observed`.
        That only affects how a certificate divides its value into terms, and not the value.
        """
        value = float(self.formula(terms))
        many_tasks = replace(terms, n_tasks=_MANY_MORE_TASKS * terms.n_tasks)
        value_at_many_tasks = float(self.formula(many_tasks))
        mean_risk = float(terms.risks.mean())
        # A certificate prints the gaps from the mean risk to `observed`, and from there to the
        # value. Keeping `observed` between the two keeps those gaps from being negative.
        observed = max(value_at_many_tasks, mean_risk)
        observed = min(observed, value)
        return observed, value

    def _reported_delta_shares(self, terms: Terms) -> dict[str, float]:
        """Return `_delta_shares`, or one event with all of delta if the formula is a black box."""
        if self._has_custom_formula:
            return {"the formula": terms.delta}
        return self._delta_shares(terms)

    def _delta_shares(self, terms: Terms) -> dict[str, float]:
        """Return the events among which the formula divides delta, each with its share."""
        return {"both levels": terms.delta}


class LevelledBound(Bound):
    """A bound that can say what it proves at each level. Subclasses write `_levels`."""

    def formula(self, terms: Terms) -> Tensor:
        return self._levels(terms).transfer

    @abstractmethod
    def _levels(self, terms: Terms) -> Levels:
        """Bound the true risk of the observed tasks, and from there that of a new task."""

    def _level_values(self, terms: Terms) -> tuple[float, float]:
        if self._has_custom_formula:
            return super()._level_values(terms)
        levels = self._levels(terms)
        return float(levels.observed), float(levels.transfer)
