"""Comparators: the paper's functions F, which compare a true risk with a measured one.

A PAC-Bayes theorem says that, with high probability, F(true, measured; n) is at most a *budget*:
the KL, plus ln(1 / delta), plus ln E exp(F). A comparator supplies that last term, and solves the
inequality for the true risk. `_combinators` makes a bound from two of them, one for the rows of a
task and one for the tasks. Lemma numbers are those of the paper that the package follows.
"""

from abc import ABC, abstractmethod
from numbers import Real
from typing import ClassVar

import torch
from torch import Tensor

from skmeta._runtime.sklearn_private import Interval, StrOptions
from skmeta._saving.versioned import VersionedEstimator
from skmeta.bounds._binary_kl import kl_inverse, log_xi


class Comparator(VersionedEstimator, ABC):
    """Base class for the function F(true risk, measured risk; n) of Theorem 3.1.

    F must be jointly convex. A subclass never writes F itself, only the two things that
    a bound needs from it: `log_moment` and `invert`. Both take float64 tensors that
    broadcast against each other, and use torch so that training has a gradient.

    Attributes
    ----------
    nonnegative : bool
        Set it to True if F is never negative. `JointBound` requires that.
    affine : bool
        Set it to True if `invert` is ``k * risk + G(budget, n)`` with a constant k.
        Certificates then add a smaller allowance for drawing the weights at random.

    Examples
    --------
    F = n (true - measured)^2 has E exp(F) <= sqrt(2) for losses in [0, 1]:

    >>> import math, torch
    >>> from skmeta.bounds import Comparator, TwoStepBound
    >>> class HalfSquared(Comparator):
    ...     nonnegative = True
    ...     def log_moment(self, n):
    ...         return torch.full_like(n, math.log(2) / 2)
    ...     def invert(self, risk, budget, n):
    ...         return risk + (budget / n).sqrt()
    >>> bound = TwoStepBound(HalfSquared(), HalfSquared())
    >>> round(bound.evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.436
    """

    nonnegative: ClassVar[bool] = False
    _parameter_constraints: ClassVar[dict] = {}

    @property
    def affine(self) -> bool:
        return False

    @property
    def _is_exact_kl(self) -> bool:
        """Whether this is kl without a relaxation. Otherwise a certificate suggests `KLBound`."""
        return False

    @abstractmethod
    def log_moment(self, n: Tensor) -> Tensor:
        """Return an upper bound on ln E exp(F).

        It must hold when the measured risk is the mean of any `n` independent losses
        in [0, 1], and the true risk is its expectation.
        """

    @abstractmethod
    def invert(self, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        """Return an upper bound on every true risk with F(true, `risk`; `n`) <= `budget`.

        It must not decrease in `risk` or `budget`. Do not clip it at 1: a vacuous bound
        would lose its gradient.
        """

    def surrogate(self, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        """Return what training minimises in place of `invert`; by default `invert` itself.

        Here `risk` is a cross-entropy, which can exceed 1.
        """
        return self.invert(risk, budget, n)


class SquaredComparator(Comparator):
    """F = 2 s n (true - measured)^2, the comparator of the classic bounds.

    Parameters
    ----------
    strength : float in (0, 1), default=None
        The factor s. None is the paper's 1 - 1/n, which needs n >= 2.
    tight : bool, default=True
        Bound the moment by 1/sqrt(1 - s) (Lemma F.3) rather than 1/(1 - s) (Lemma F.2).

    Examples
    --------
    >>> from skmeta.bounds import JointBound, SquaredComparator
    >>> bound = JointBound(SquaredComparator(), SquaredComparator(strength=0.9))
    >>> round(bound.evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.394
    """

    nonnegative = True
    affine = True
    _parameter_constraints: ClassVar[dict] = {
        "strength": [Interval(Real, 0, 1, closed="neither"), None],
        "tight": ["boolean"],
    }

    def __init__(self, strength: float | None = None, tight: bool = True) -> None:
        self.strength = strength
        self.tight = tight

    def _strength(self, n: Tensor) -> Tensor:
        """Return the factor s for `n` samples."""
        return 1 - 1 / n if self.strength is None else torch.full_like(n, self.strength)

    def _rate(self, n: Tensor) -> Tensor:
        """Return 1 / (2 s n), so that F = (true - measured)^2 / rate."""
        return 1 / (2 * self._strength(n) * n)

    def log_moment(self, n: Tensor) -> Tensor:
        # E exp(F) <= (1 - s)^-power, by Lemma F.3 or F.2.
        power = 0.5 if self.tight else 1.0
        return -torch.log1p(-self._strength(n)) * power

    def invert(self, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        return risk + (budget * self._rate(n)).sqrt()


class LinearComparator(Comparator):
    """F = lam (true - measured), with Hoeffding's lemma for the moment.

    Parameters
    ----------
    lam : float > 0, default=None
        Fixed before seeing the data. None is 5 sqrt(n), which is best for about 3 nats.

    Examples
    --------
    >>> from skmeta.bounds import LinearComparator, TwoStepBound
    >>> bound = TwoStepBound(LinearComparator(), LinearComparator(lam=200))
    >>> round(bound.evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.315
    """

    affine = True
    _parameter_constraints: ClassVar[dict] = {
        "lam": [Interval(Real, 0, None, closed="neither"), None]
    }

    def __init__(self, lam: float | None = None) -> None:
        self.lam = lam

    def _lam(self, n: Tensor) -> Tensor:
        # (B + lam^2 / 8n) / lam is least at lam = sqrt(8 B n), or about 5 sqrt(n) for B = 3.
        return 5 * n.sqrt() if self.lam is None else torch.full_like(n, self.lam)

    def log_moment(self, n: Tensor) -> Tensor:
        # Hoeffding's lemma: ln E exp(F) <= lam^2 / 8n.
        return self._lam(n) ** 2 / (8 * n)

    def invert(self, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        return risk + budget / self._lam(n)


class CatoniComparator(Comparator):
    """F = n D_gamma(measured, true) with gamma = -1/lam, the comparator of fast rates.

    Written out, F = -n [measured / lam + ln(1 - true + true exp(-1 / lam))].
    Its moment is at most 1 (Lemma F.6), and it is inverted by Lemma F.7.

    Parameters
    ----------
    lam : float > 0.5, default=1.0
        Fixed before seeing the data. Larger values suit larger risks.

    Examples
    --------
    >>> from skmeta.bounds import CatoniComparator, KLComparator, TwoStepBound
    >>> bound = TwoStepBound(KLComparator(), CatoniComparator(lam=4), pooled=True)
    >>> round(bound.evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.257
    """

    affine = True
    _parameter_constraints: ClassVar[dict] = {"lam": [Interval(Real, 0.5, None, closed="neither")]}

    def __init__(self, lam: float = 1.0) -> None:
        self.lam = lam

    def log_moment(self, n: Tensor) -> Tensor:
        return torch.zeros_like(n)

    def invert(self, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        return (risk + self.lam * budget / n) / (1 - 1 / (2 * self.lam))


class KLComparator(Comparator):
    """F = n kl(measured, true), inverted exactly or through a relaxation.

    kl is the KL divergence between two coins with those rates. A relaxation is an upper bound on
    its inverse that has a closed form.

    Parameters
    ----------
    relaxation : {"pinsker", "refined", "quadratic", "lambda"}, default=None
        With e the measured risk and x = budget / n, the true risk is at most

        - None: the exact inverse. That levels off at 1, so training takes "quadratic" instead;
        - "pinsker": e + sqrt(x/2);
        - "refined": e + sqrt(2 e x) + 2 x;
        - "quadratic": (sqrt(e + x/2) + sqrt(x/2))^2;
        - "lambda": (e + x/lam) / (1 - lam/2).
    lam : float in (0, 2), default=1.0
        Used by "lambda" alone. It may be chosen after seeing the data.
    tight : bool, default=True
        Use the exact moment xi(n) rather than 2 sqrt(n) (Lemma F.5).

    Examples
    --------
    >>> from skmeta.bounds import JointBound, KLComparator
    >>> bound = JointBound(KLComparator(), KLComparator())
    >>> round(bound.evaluate([0.05] * 100, [5.0] * 100, [400] * 100), 3)
    0.353
    """

    nonnegative = True
    _parameter_constraints: ClassVar[dict] = {
        "relaxation": [StrOptions({"pinsker", "refined", "quadratic", "lambda"}), None],
        "lam": [Interval(Real, 0, 2, closed="neither")],
        "tight": ["boolean"],
    }

    def __init__(self, relaxation: str | None = None, lam: float = 1.0, tight: bool = True) -> None:
        self.relaxation = relaxation
        self.lam = lam
        self.tight = tight

    def _validate_params(self) -> None:
        super()._validate_params()
        if self.lam != 1 and self.relaxation != "lambda":
            raise ValueError(
                'lam has no effect unless relaxation="lambda". Leave lam out, or set that '
                "relaxation."
            )

    @property
    def affine(self) -> bool:
        return self.relaxation in ("pinsker", "lambda")

    @property
    def _is_exact_kl(self) -> bool:
        return self.relaxation is None

    def log_moment(self, n: Tensor) -> Tensor:
        return log_xi(n) if self.tight else (2 * n.sqrt()).log()

    def invert(self, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        if self.relaxation is None:
            return kl_inverse(risk, budget / n)
        return self.surrogate(risk, budget, n)

    def surrogate(self, risk: Tensor, budget: Tensor, n: Tensor) -> Tensor:
        # Each case solves a lower bound on kl(e, p) for p > e: 2 (p - e)^2 for "pinsker", and
        # (p - e)^2 / 2p for "quadratic". "refined" and "lambda" are upper bounds on the latter.
        x = budget / n  # as in the formulas of the class's docstring
        match self.relaxation:
            case "pinsker":
                return risk + (x / 2).sqrt()
            case "refined":
                return risk + (2 * risk * x).sqrt() + 2 * x
            case "lambda":
                return (risk + x / self.lam) / (1 - self.lam / 2)
            case _:  # "quadratic", which also stands in for the exact inverse
                return ((risk + x / 2).sqrt() + (x / 2).sqrt()) ** 2
