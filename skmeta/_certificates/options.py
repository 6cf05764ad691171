"""What the user asks to have certified. This is the first step of every certificate.

The `certify` methods and the scorers check their arguments against `CERTIFY_CONSTRAINTS`, and
gather them in a `CertifyOptions`, which refuses the combinations that have no proof. Only `bound`
is checked later, by `check_bound` in `of_tasks`. The prior resolves the loss and delta into a
`Claim`, which makes the blank certificate that the later steps fill in.
"""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, cast

import numpy as np

from skmeta._certificates.facts import Kind
from skmeta._certificates.record import Certificate
from skmeta._data.splits import N_SUPPORT
from skmeta._families.costs import EncodedLoss
from skmeta._runtime.sklearn_private import Interval, StrOptions
from skmeta.bounds import Bound
from skmeta.bounds._base import DELTA
from skmeta.losses import _NAMED_LOSSES, Loss

# The values that the arguments of `certify` may take, for scikit-learn's `validate_params`.
CERTIFY_CONSTRAINTS = {
    "method": [StrOptions({"bound", "holdout"})],
    "n_support": [*N_SUPPORT, None],
    "delta": [DELTA, None],
    "loss": [StrOptions(set(_NAMED_LOSSES)), Loss, None],
    "split": [StrOptions({"random", "ordered", "prequential"})],
    "quantile": [Interval(Real, 0, 1, closed="neither"), None],
}


def make_loss(loss: Loss | str | None) -> Loss | None:
    """Turn the name of a loss into a `Loss`. A `Loss` or None is returned as it is."""
    return _NAMED_LOSSES[loss]() if isinstance(loss, str) else loss


@dataclass(frozen=True)
class CertifyOptions:
    """The arguments of a meta-learner's `certify`, in a combination that has a proof.

    That method describes them. "Choosing what to certify" in docs/certificates.md has the table of
    combinations, and any other raises a `ValueError` here.
    """

    method: str = "bound"
    bound: Bound | str | None = None
    # How many of each task's rows to adapt on: an int is a count, and a float a fraction.
    n_support: float | None = None
    delta: float | None = None
    loss: Loss | str | None = None
    split: str = "random"
    # A quantile of the new tasks' losses: 0.9 asks for a bound that 90% of tasks stay within. None
    # asks for a bound on their mean.
    quantile: float | None = None

    def __post_init__(self) -> None:
        if self.method == "holdout":
            self._check_for_holdout()
        else:
            self._check_for_bound()

    def _check_for_holdout(self) -> None:
        if self.bound is not None:
            raise ValueError(
                'method="holdout" uses no bound. Leave bound out, or use method="bound".'
            )
        if self.quantile is not None and self.split != "random":
            raise ValueError(
                f'quantile cannot be certified with split="{self.split}". A quantile needs a bound '
                'for each task, and that takes independent rows. Use split="random", or leave '
                "quantile out."
            )
        if self.n_support is not None and self.split == "prequential":
            raise ValueError(
                'n_support has no effect with split="prequential", which adapts on all the earlier '
                "rows of a task. Leave n_support out."
            )

    def _check_for_bound(self) -> None:
        if self.split != "random":
            raise _needs_holdout(
                f'split="{self.split}"', because="assumes that a task's rows are independent draws"
            )
        if self.quantile is not None:
            raise _needs_holdout("quantile", because="covers only the average over tasks")
        if self.n_support == 0:
            raise _needs_holdout(
                "n_support=0", because="is computed from the rows that were adapted on"
            )

    def check_loss(self, loss: EncodedLoss) -> None:
        """Refuse a conditional loss where only a mean over all rows has a proof.

        A conditional loss is a rate among some of the rows. For example, the false-negative rate is
        the error among the positive rows only.

        This check comes later than the others, as it takes the model's classes to encode the loss.
        """
        if not loss.is_conditional:
            return
        if self.method == "bound":
            raise _needs_holdout(
                f"The {loss.name}", because="takes a mean over all rows, not over some classes"
            )
        if self.quantile is not None:
            raise ValueError(
                f"quantile cannot be certified for the {loss.name}, which is not defined for a "
                "task that lacks a class. Leave quantile out."
            )

    def names_of_cross_task_arguments(self) -> list[str]:
        """List the names of the arguments that the user set, and that only apply across tasks.

        For example, ["split"]. The caller refuses them when it certifies one adapted model.
        """
        changed = [f.name for f in fields(self) if getattr(self, f.name) != f.default]
        return [name for name in changed if name not in ("delta", "loss")]


def _needs_holdout(request: str, because: str) -> ValueError:
    return ValueError(
        f'{request} cannot be certified with method="bound", because a PAC-Bayes bound {because}. '
        'Use method="holdout".'
    )


@dataclass(frozen=True)
class Claim:
    """Which loss to certify, and with what confidence."""

    loss: EncodedLoss
    n_classes: int  # 0 for a regressor
    delta: float
    # The number of settings that a search compared on the data. `delta` is the whole for all of
    # them: each formula gets delta / n_candidates, from `record.delta_per_candidate`.
    n_candidates: int = 1

    def blank(self, kind: str, formula: str, n_support: np.ndarray, **details: Any) -> Certificate:
        """Return a certificate of this claim that has no measurement and promises nothing yet.

        `n_support`, of shape (n_tasks,), has the number of rows that each task is adapted on. The
        certificate's field of that name keeps only their range, as (fewest, most). `kind` is one of
        the values of `Kind`. It, `formula` and the `details` are fields of the certificate.
        """
        support_range = (int(n_support.min()), int(n_support.max())) if len(n_support) else (0, 0)
        return Certificate(
            value=float(self.loss.largest),
            delta=self.delta,
            kind=cast(Kind, kind),
            formula=formula,
            n_classes=self.n_classes,
            n_tasks=len(n_support),
            n_support=support_range,
            n_candidates=self.n_candidates,
            loss=self.loss.name,
            largest=float(self.loss.largest),
            _meaning=self.loss.meaning,
            _proviso=self.loss.proviso,
            **details,
        )
