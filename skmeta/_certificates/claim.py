"""What a certificate is asked to state, before anything is measured."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from skmeta._certificates.record import Certificate
from skmeta._families.costs import EncodedLoss
from skmeta._families.targets import Targets


@dataclass(frozen=True)
class Claim:
    """`n_candidates` settings were compared on the measured data, and share `delta` equally."""

    targets: Targets
    loss: EncodedLoss
    delta: float
    n_candidates: int = 1

    def blank(
        self, kind: Literal["bound", "holdout", "task", "test"], formula: str, n_support: np.ndarray
    ) -> Certificate:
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
            n_classes=self.targets.n_classes,
            n_tasks=len(n_support),
            n_support=(int(n_support.min()), int(n_support.max())),
            n_candidates=self.n_candidates,
        )


def best_constant(
    blank: Certificate, answers: list[str], risks: np.ndarray, measure: Callable[[np.ndarray], Any]
) -> Certificate:
    """Record the best constant answer. `measure` turns `risks` into one loss for each."""
    losses = measure(risks)
    best = int(np.argmin(losses))
    return replace(
        blank, baseline=blank.largest * float(losses[best]), baseline_answer=answers[best]
    )
