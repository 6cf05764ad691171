"""The arguments of `certify`, and which of their combinations have a proof."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from skmeta._certificates.record import Certificate
from skmeta._data.splits import N_SUPPORT
from skmeta._families.costs import EncodedLoss
from skmeta._runtime.sklearn_private import Interval, StrOptions
from skmeta.bounds import Bound
from skmeta.bounds._base import DELTA
from skmeta.losses import _NAMED_LOSSES, Loss

CERTIFY_CONSTRAINTS = {
    "method": [StrOptions({"bound", "holdout"})],
    "n_support": [*N_SUPPORT, None],
    "delta": [DELTA, None],
    "loss": [StrOptions(set(_NAMED_LOSSES)), Loss, None],
    "split": [StrOptions({"random", "ordered", "prequential"})],
    "quantile": [Interval(Real, 0, 1, closed="neither"), None],
}


def make_loss(loss: Loss | str | None) -> Loss | None:
    return _NAMED_LOSSES[loss]() if isinstance(loss, str) else loss


@dataclass(frozen=True)
class CertifyOptions:
    method: str = "bound"
    bound: Bound | str | None = None
    n_support: float | None = None
    delta: float | None = None
    loss: Loss | str | None = None
    split: str = "random"
    quantile: float | None = None

    def __post_init__(self) -> None:
        if self.method == "holdout":
            if self.bound is not None:
                raise ValueError(
                    'method="holdout" uses no bound. Leave bound out, or use method="bound".'
                )
            if self.quantile is not None and self.split != "random":
                raise ValueError(
                    f'quantile has no proof with split="{self.split}": it needs a limit for each '
                    'task, which takes independent rows. Use split="random", or leave quantile out.'
                )
            if self.n_support is not None and self.split == "prequential":
                raise ValueError(
                    'split="prequential" predicts each row from all before it. Leave n_support out.'
                )
        elif self.split != "random":
            _needs_holdout(
                f'split="{self.split}"', "assumes that a task's rows are independent draws"
            )
        elif self.quantile is not None:
            _needs_holdout("quantile", "speaks only of the average over tasks")
        elif self.n_support == 0:
            _needs_holdout("n_support=0", "is taken on the rows that were adapted on")

    def check_loss(self, loss: EncodedLoss) -> None:
        if loss.is_conditional and self.method == "bound":
            _needs_holdout(f"The {loss.name}", "takes a mean over all rows, not over some classes")
        if loss.is_conditional and self.quantile is not None:
            raise ValueError(
                f"quantile has no proof for the {loss.name}, which is not defined for a task "
                "that lacks a class. Leave quantile out."
            )

    def only_about_tasks(self) -> list[str]:
        """The arguments that were given, and that mean nothing for one adapted model."""
        defaults: dict[str, Any] = vars(CertifyOptions())
        given = [name for name, value in vars(self).items() if value != defaults[name]]
        return [name for name in given if name not in ("delta", "loss")]


def _needs_holdout(what: str, because: str) -> None:
    raise ValueError(
        f'{what} has no proof with method="bound", as a PAC-Bayes bound {because}. '
        'Use method="holdout".'
    )


@dataclass(frozen=True)
class Claim:
    """What to certify. `n_candidates` settings were compared on the data, and share `delta`."""

    loss: EncodedLoss
    n_classes: int
    delta: float
    n_candidates: int = 1

    def blank(self, kind: Any, formula: str, n_support: np.ndarray, **fields: Any) -> Certificate:
        """A certificate that promises nothing yet, for tasks adapted on `n_support` rows each."""
        return Certificate(
            value=float(self.loss.largest),
            loss=self.loss.name,
            largest=float(self.loss.largest),
            _meaning=self.loss.meaning,
            _proviso=self.loss.proviso,
            delta=self.delta,
            kind=kind,
            formula=formula,
            n_classes=self.n_classes,
            n_tasks=len(n_support),
            n_support=(int(n_support.min()), int(n_support.max())) if len(n_support) else (0, 0),
            n_candidates=self.n_candidates,
            **fields,
        )
