"""What every bound takes, and what it returns."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from skmeta._runtime.sklearn_private import Interval, validate_params
from skmeta._saving.versioned import VersionedEstimator
from skmeta.bounds._binary_kl import kl_inverse
from skmeta.bounds._comparators import Comparator, KLComparator

DELTA = Interval(Real, 0, 1, closed="neither")
_MONTE_CARLO_SHARE = 0.1  # of delta
_COUNTLESS = 1e9


@dataclass(frozen=True)
class Terms:
    """What `Bound.formula` gets. The numbers are float64 tensors on the CPU.

    Attributes
    ----------
    risks, kls, sizes : Tensor of shape (n_measured,)
        Each task's empirical risk, its posterior's KL from the prior in nats, and its rows.
    hyper_kl : Tensor
        The price in nats of having learned the prior on these tasks.
    n_tasks : Tensor
        The number of tasks. In training and in forecasts, the vectors hold only a sample of them.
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
    _suspects: ArrayLike = False

    @classmethod
    def of(
        cls, risks: ArrayLike, kls: ArrayLike, sizes: ArrayLike, hyper_kl: float, delta: float
    ) -> "Terms":
        """Check measured numbers and wrap them."""
        e, k, m = (np.array(part, dtype=np.float64, ndmin=1) for part in (risks, kls, sizes))
        if not (e.ndim == 1 and e.size and e.shape == k.shape == m.shape):
            raise ValueError(
                "risks, kls and sizes need one value per task, and at least one task; "
                f"their shapes are {e.shape}, {k.shape} and {m.shape}."
            )
        if not np.all((e >= 0) & (e <= 1)):
            raise ValueError("risks must lie in [0, 1]: the bounds hold for such losses only.")
        if not np.all(np.isfinite(k) & (k >= 0)):
            raise ValueError("kls must be finite and not negative.")
        if not np.all(np.isfinite(m) & (m >= 1) & (m == np.floor(m))):
            raise ValueError("sizes must be whole numbers of rows, at least 1.")
        parts = (e, k, m, hyper_kl, len(e))
        e_, k_, m_, h, n = (torch.tensor(part, dtype=torch.float64, device="cpu") for part in parts)
        return cls(e_, k_, m_, h, n, float(delta))

    @property
    def common_size(self) -> Tensor:
        """One size to stand for all tasks.

        Only the smallest is valid in a certificate. Training takes the harmonic mean, or
        one tiny task would stop all the others from learning.
        """
        return 1 / (1 / self.sizes).mean() if self.training else self.sizes.min()

    def invert(self, comparator: Comparator, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        return (comparator.surrogate if self.training else comparator.invert)(risk, budget, n)


class Levels(NamedTuple):
    """Upper bounds on the mean true risk of the observed tasks, and on that of new tasks."""

    observed: Tensor
    transfer: Tensor


class Certified(NamedTuple):
    """`Levels` from estimated risks, what estimating cost, and the events that share delta."""

    monte_carlo: float
    observed: float
    transfer: float
    events: dict[str, float]


class Bound(VersionedEstimator, ABC):
    """Base class of the strategies that ``bound=`` takes.

    A new bound needs one method, `formula`. It then trains, certifies and grid-searches like the
    others. Or write a `Comparator`, and put it in `TwoStepBound` or `JointBound`.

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
        value = float(self.formula(Terms.of(risks, kls, sizes, hyper_kl, delta)))
        if not math.isfinite(value):
            raise ValueError(
                f"{self!r} is not defined for these tasks. A bound with a squared comparator "
                "needs at least 2 tasks of at least 2 rows; KLBound has no such limit."
            )
        return value

    def _check(self) -> None:
        """Refuse invalid parameters."""
        self._validate_params()

    @property
    def _is_users(self) -> bool:
        """Whether a user wrote the formula, so that nothing is known of its parts."""
        return type(self).formula is not LevelledBound.formula

    def _comparators(self) -> tuple[Comparator, Comparator]:
        """Those of the environment level and of the task level, which `adapt` minimises."""
        return KLComparator(), KLComparator()

    @property
    def _needs_each_risk(self) -> bool:
        """Whether the formula reads the risks one by one, rather than only their mean."""
        return False

    @property
    def _tighter(self) -> str | None:
        """A strategy that is likely to certify less."""
        return None if all(each._is_exact_kl for each in self._comparators()) else "KLBound()"

    def _against(self, terms: Terms, suspects: np.ndarray) -> Terms:
        """Terms in which the marked tasks, which may have been seen, can only raise the bound."""
        return replace(
            terms, risks=terms.risks.masked_fill(torch.tensor(suspects, device="cpu"), 1)
        )

    def _certify(self, terms: Terms, n_draws: np.ndarray) -> Certified:
        """The formula, for risks that were each estimated from `n_draws` of the weights."""
        if np.isinf(n_draws).all():  # the risks are exact
            return Certified(0.0, *self._split(terms), self._events(terms))
        delta_mc, draws = (
            _MONTE_CARLO_SHARE * terms.delta,
            torch.tensor(n_draws, device="cpu").double(),
        )
        if self._is_users or self._needs_each_risk:
            safe = kl_inverse(terms.risks, (terms.n_tasks / delta_mc).log() / draws)
        else:
            budget = -math.log(delta_mc) / (terms.n_tasks * draws.min())
            safe = kl_inverse(terms.risks.mean(), budget).expand_as(terms.risks)
        rest = replace(terms, risks=safe, delta=terms.delta - delta_mc)
        events = {"Monte Carlo": delta_mc} | self._events(rest)
        return Certified(float(safe.mean() - terms.risks.mean()), *self._split(rest), events)

    def _split(self, terms: Terms) -> tuple[float, float]:
        """The part of the bound that more tasks would not remove, and the whole bound."""
        value = float(self.formula(terms))
        countless = float(self.formula(replace(terms, n_tasks=_COUNTLESS * terms.n_tasks)))
        return min(max(float(terms.risks.mean()), countless), value), value

    def _events(self, terms: Terms) -> dict[str, float]:
        return {"the formula": terms.delta} if self._is_users else self._delta_shares(terms)

    def _delta_shares(self, terms: Terms) -> dict[str, float]:
        """The events among which the formula divides delta."""
        return {"both levels": terms.delta}


class LevelledBound(Bound):
    """A bound of this package. It bounds the observed tasks first, and from those the new ones."""

    def formula(self, terms: Terms) -> Tensor:
        return self._levels(terms).transfer

    @abstractmethod
    def _levels(self, terms: Terms) -> Levels: ...

    def _split(self, terms: Terms) -> tuple[float, float]:
        if self._is_users:
            return super()._split(terms)
        observed, transfer = self._levels(terms)
        return float(observed), float(transfer)
