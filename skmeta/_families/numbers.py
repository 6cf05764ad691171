"""What all families of numbers share."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.utils import check_consistent_length, column_or_1d
from torch import Tensor

from skmeta._data.forms import is_missing
from skmeta._families.base import Family
from skmeta._families.costs import EncodedLoss, NumericCosts
from skmeta.losses import AbsoluteError, Loss


@dataclass(frozen=True, eq=False)
class Numbers(Family):
    """Encoded, they are float64 in the user's units. `cap` is that of the default loss."""

    cap: float = 1.0

    are_numbers = True
    n_outputs = 1

    @staticmethod
    def check(y: Any, rows: np.ndarray) -> np.ndarray:
        values = column_or_1d(np.asarray(y), warn=True)
        check_consistent_length(rows, values)
        if values.dtype.kind not in "biuf":
            for row, value in enumerate(np.asarray(y, dtype=object).ravel()):
                is_number = isinstance(value, Real | Decimal | np.bool_)
                if values.dtype.kind in "mM" or not (is_number or is_missing(value)):
                    raise ValueError(
                        f"y has {value!r} in row {row}, but it must hold numbers. Convert it, or "
                        "use a classifier."
                    )
            values = np.array([math.nan if is_missing(value) else value for value in values])
        values = values.astype(np.float64)
        if not (is_finite := np.isfinite(values)).all():
            raise ValueError(
                f"Input y contains NaN or infinity in row {is_finite.argmin()}. Drop that row."
            )
        return values

    def refusal(self, n_outputs: int | None) -> str | None:
        return None if n_outputs == 1 else "one number, in a tensor of shape (rows, 1)"

    @abstractmethod
    def stds(self, outputs: Tensor) -> Tensor:
        """How far each target is expected to lie from its prediction, in the user's units."""

    def intervals(self, outputs: Tensor, level: float) -> np.ndarray:
        """(rows, 2), from one task's predictive outputs on the host."""
        means, stds = self.decide(outputs)[0].numpy(), self.stds(outputs)[0].numpy()
        return means[:, None] + np.outer(ndtri((1 + level) / 2) * stds, [-1, 1])

    def encoded_loss(self, loss: Loss | None = None) -> EncodedLoss:
        if loss is None or (isinstance(loss, AbsoluteError) and loss.cap is None):
            loss = AbsoluteError(self.cap)
        return NumericCosts(loss)

    def score_loss(self, encoded: np.ndarray, sizes: np.ndarray) -> EncodedLoss:
        return _Unexplained(float(np.cov(encoded, ddof=0, aweights=1 / sizes.repeat(sizes))) or 1.0)


class _Unexplained(NumericCosts):
    """Squared errors as a part of the targets' variance. They have no bound, and only score."""

    def __init__(self, variance: float) -> None:
        self._variance = variance

    def costs(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.square(y - predicted)[..., None] / self._variance
