"""Users' targets, and the numbers that stand for them.

A family's `targets` checks what users pass as `y`, encodes it for `Rows`, and decodes predictions.
It also puts the loss that a certificate bounds in terms of those codes. This module has the
interface and numeric targets. Class labels are in `labels`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d

from skmeta._data.forms import is_missing
from skmeta._families.costs import EncodedLoss, NumericCosts, UnexplainedVariance
from skmeta.losses import AbsoluteError, Loss


class Targets(ABC):
    """One kind of target. Where a method takes `rows`, those are the features that go with `y`."""

    are_shared: ClassVar[bool] = True  # whether a code means the same in every task
    are_numbers: ClassVar[bool] = False

    @property
    def n_classes(self) -> int:
        """The number of classes, which is 0 for numbers."""
        return 0

    @staticmethod
    @abstractmethod
    def check(y: Any, rows: np.ndarray) -> np.ndarray:
        """One task's targets as a vector, with one valid value for each of its `rows`."""

    @staticmethod
    def one_of_each(values: np.ndarray) -> np.ndarray:
        """As few of the checked targets as `Family.fit` needs to make room for them all."""
        return values[:1]

    @abstractmethod
    def encode(
        self, values: np.ndarray, rows: np.ndarray, *, certifying: bool = False
    ) -> np.ndarray:
        """The codes of one task's checked targets.

        Only when `certifying` may there be labels that the model lacks, which count as errors.
        """

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """The targets that these codes stand for."""
        return encoded

    def is_known(self, encoded: np.ndarray) -> np.ndarray:
        """Mark the codes that the model can predict."""
        return np.ones(len(encoded), dtype=bool)

    def across_tasks(self, values: Iterable[np.ndarray]) -> np.ndarray | None:
        """Codes that mean the same in all these tasks, or None if `encode` already gives such."""
        return None

    @abstractmethod
    def wanted_outputs(self, n_outputs: int | None) -> str | None:
        """What a user's module must give, in words, or None if `n_outputs` a row will do."""

    @abstractmethod
    def encoded_loss(self, loss: Loss | None = None) -> EncodedLoss:
        """`loss`, or the default loss, as a function of encoded targets and predictions."""

    def score_loss(self, encoded: np.ndarray, sizes: np.ndarray) -> EncodedLoss:
        """The loss whose mean is 1 minus an estimator's `score`, on tasks with these targets."""
        return self.encoded_loss()


@dataclass(frozen=True)
class NumericTargets(Targets):
    """Numbers. They are their own codes, as float64 in the user's units."""

    cap: float  # of the absolute error, which is the default loss
    # Raises an error for targets outside the family's range. None if any number will do.
    check_range: Callable[[np.ndarray], None] | None = None

    are_numbers = True

    @staticmethod
    def check(y: Any, rows: np.ndarray) -> np.ndarray:
        values = as_vector(np.asarray(y), rows)
        if values.dtype.kind not in "biuf":
            _refuse_other_than_numbers(y, are_times=values.dtype.kind in "mM")
            values = np.array([math.nan if is_missing(value) else value for value in values])
        values = values.astype(np.float64)
        is_finite = np.isfinite(values)
        if not is_finite.all():
            raise ValueError(
                f"Input y contains NaN or infinity in row {is_finite.argmin()}. Drop that row."
            )
        return values

    def encode(
        self, values: np.ndarray, rows: np.ndarray, *, certifying: bool = False
    ) -> np.ndarray:
        if self.check_range is not None:
            self.check_range(values)
        return values

    def wanted_outputs(self, n_outputs: int | None) -> str | None:
        return None if n_outputs == 1 else "one number, in a tensor of shape (rows, 1)"

    def encoded_loss(self, loss: Loss | None = None) -> EncodedLoss:
        if loss is None or (isinstance(loss, AbsoluteError) and loss.cap is None):
            loss = AbsoluteError(self.cap)
        return NumericCosts(loss)

    def score_loss(self, encoded: np.ndarray, sizes: np.ndarray) -> EncodedLoss:
        # The variance in R² counts each task once, as the mean of the errors does.
        variance = float(np.cov(encoded, ddof=0, aweights=1 / sizes.repeat(sizes)))
        return UnexplainedVariance(variance or 1.0)


def as_vector(y: np.ndarray, rows: Any) -> np.ndarray:
    """Return y in the shape (n_rows,), or raise scikit-learn's error for any other."""
    # Its checks take longer than adding a row to a model does, so only a doubtful y gets them.
    is_aligned = isinstance(rows, np.ndarray) and y.ndim == 1 and y.shape == rows.shape[:1]
    if is_aligned and y.dtype.kind in "biufOU":
        return np.ascontiguousarray(y)
    vector = column_or_1d(y, warn=True)
    check_consistent_length(rows, vector)
    return vector


def _refuse_other_than_numbers(y: Any, *, are_times: bool) -> None:
    """Name the first target that is neither a number nor missing. Times may look like integers."""
    for row, value in enumerate(np.asarray(y, dtype=object).ravel()):
        is_number = isinstance(value, Real | Decimal | np.bool_)
        if are_times or not (is_number or is_missing(value)):
            raise ValueError(
                f"y has {value!r} in row {row}, but it must hold numbers. Convert y to numbers, or "
                "use a classifier if y holds classes."
            )
