"""What a certificate is asked to state, before anything is measured."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from skmeta._certificates.record import Certificate
from skmeta._tasks.targets import Targets
from skmeta.losses import Loss


@dataclass(frozen=True)
class Claim:
    """`n_candidates` settings were compared on the measured data, and share `delta` equally."""

    targets: Targets
    loss: Loss
    delta: float
    n_candidates: int = 1

    def blank(
        self, kind: Literal["bound", "holdout", "task", "test"], formula: str, n_support: np.ndarray
    ) -> Certificate:
        """A certificate that promises nothing yet, for tasks adapted on `n_support` rows each."""
        return Certificate(
            value=1.0,
            delta=self.delta,
            kind=kind,
            formula=formula,
            n_classes=self.targets.n_classes,
            n_tasks=len(n_support),
            n_support=(int(n_support.min()), int(n_support.max())),
            n_candidates=self.n_candidates,
        )
