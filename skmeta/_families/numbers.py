"""Targets that are numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d

from skmeta._data.forms import is_missing
from skmeta._families.costs import EncodedLoss, NumericCosts, quantiles_by_task
from skmeta._families.targets import Targets
from skmeta._runtime.hashing import owners
from skmeta.losses import AbsoluteError, Loss

_TAIL, _FEWEST_TO_TRIM = 0.01, 5
_REACH = 5  # times the range without the tails
_LARGEST = 1e6  # after scaling, so that squares stay finite in float32
_CAP_IN_SPREADS, _CAP_IN_NOISES = 3, 6


@dataclass(frozen=True, eq=False)
class Numbers(Targets):
    """Encoded, they are float64 in the user's units. Training takes (y - center) / scale.

    A target that is further than `reach` from the centre is wild, and teaches next to nothing.
    But if `follows_tasks`, a task whose targets are mostly out there is believed.
    """

    center: float = 0.0
    scale: float = 1.0
    reach: float = math.inf
    cap: float = 1.0
    follows_tasks: bool = True

    are_numbers = True
    n_classes = 0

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

    @classmethod
    def fit(cls, values: dict[Any, np.ndarray]) -> Self:
        return cls()

    def scaled(self, tasks: Sequence[np.ndarray]) -> "Numbers":
        y = np.sort(np.concatenate(tasks))
        n_cut = math.ceil(_TAIL * len(y)) * (len(y) >= _FEWEST_TO_TRIM)
        reach = float(_REACH * (y[-1 - n_cut] - y[n_cut])) or math.inf
        y = y[np.abs(y - np.median(y)) <= reach]
        center = float(y.mean())
        scale = float(y.std()) if y[0] < y[-1] else min(abs(center), 1.0) or 1.0
        return Numbers(center, scale, reach, _rounded(_CAP_IN_SPREADS * scale))

    def with_noise(self, noise: float) -> "Numbers":
        # A cap far above the usual error would only loosen the certificates.
        return replace(self, cap=min(self.cap, _rounded(_CAP_IN_NOISES * noise * self.scale)))

    @property
    def for_prior(self) -> "Numbers":
        return replace(self, follows_tasks=False)

    def encode(
        self, values: np.ndarray, rows: np.ndarray, *, certifying: bool = False
    ) -> np.ndarray:
        return values

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        return encoded

    def for_training(self, encoded: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances = np.abs(encoded - self.center)
        if self.follows_tasks and (distances > self.reach).any():
            low, usual, high = quantiles_by_task(encoded, sizes, np.array([0.25, 0.5, 0.75]))
            own_reach = np.maximum(self.reach, 2 * _REACH * np.minimum(high - usual, usual - low))
            tasks = owners(sizes)
            from_own = np.abs(encoded - usual[tasks]) / (own_reach / self.reach)[tasks]
            distances = np.minimum(distances, np.where(sizes[tasks] > 2, from_own, np.inf))
        weights = np.maximum(distances / self.reach, 1) ** -4.0
        y = ((encoded - self.center) / self.scale).clip(-_LARGEST, _LARGEST)
        return y.astype(np.float32), weights.astype(np.float32)

    def encoded_loss(self, loss: Loss) -> EncodedLoss:
        if isinstance(loss, AbsoluteError) and loss.cap is None:
            loss = self.default_loss
        return NumericCosts(loss)

    @property
    def default_loss(self) -> Loss:
        return AbsoluteError(self.cap)

    def score_loss(self, tasks: Sequence[np.ndarray]) -> EncodedLoss:
        mean = np.mean([y.mean() for y in tasks])
        return _Unexplained(float(np.mean([np.square(y - mean).mean() for y in tasks])) or 1.0)


class _Unexplained(NumericCosts):
    """Squared errors as a part of the targets' variance. They have no bound, and only score."""

    def __init__(self, variance: float) -> None:
        self._variance = variance

    def costs(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.square(y - predicted)[..., None] / self._variance


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
