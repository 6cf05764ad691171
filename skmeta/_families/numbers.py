"""What all families of numbers share."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtri
from sklearn.utils import check_consistent_length, column_or_1d
from torch import Tensor

from skmeta._data.forms import is_missing
from skmeta._data.outliers import largest_inlier
from skmeta._data.rounding import rounded_up
from skmeta._data.rows import Rows
from skmeta._families.base import Family, HeadRecipe
from skmeta._families.costs import EncodedLoss, NumericCosts, quantiles_by_task
from skmeta.losses import AbsoluteError, Loss

LARGEST = 1e6  # after scaling, so that squares stay finite in float32
SMALLEST_NOISE = 1e-3  # of the targets' standard deviation
_MOST_LONE = 2  # more targets than this recur
_REACH = 5  # times the furthest target that is not wild
_CAP_IN_STDS, _CAP_IN_NOISES = 3, 6


@dataclass(frozen=True, eq=False)
class Numbers(Family):
    """Encoded, they are float64 in the user's units. `cap` is that of the default loss.

    `losses` are scaled so that a constant has the risk 1/2, and the noise leaves `variance` / 2.
    A target that is further than `reach` from the `center` is wild, and teaches next to nothing.
    But if `follows_tasks`, such targets are believed where they recur in their task. A prior of
    format 2 believes them `by_majority` only.
    """

    cap: float = 1.0
    center: float = 0.0
    scale: float = 1.0
    reach: float = math.inf
    follows_tasks: bool = True
    by_majority: bool = False
    variance: float = 1.0

    lowest: ClassVar[float] = -math.inf  # of what it can predict
    has_noise, chance_risk = True, 0.5
    temperatures = np.geomspace(1 / 8, 256, 89)
    head_recipes = (
        HeadRecipe(3.0, 10.0),  # for noisy tables, on which a freer prior learns its tasks' noise
        HeadRecipe(1.0, 3.0, 500),  # for clean curves, which need free layers and more steps
    )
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

    @classmethod
    def rival(cls, training: Rows) -> Self | None:
        """For ``family="auto"``: one that is worth trying on these rows, if any."""
        return None

    def levels(self, rows: Rows) -> np.ndarray:
        """The targets as they are learned, in the user's units."""
        return rows.y

    def scaled(self, rows: Rows) -> Self:
        y = self.levels(rows)
        # A whole task that stands apart is adapted to, but must not widen the prior for all.
        [medians] = quantiles_by_task(y, rows.sizes, np.array([0.5]))
        kept = y[_is_tame(medians)[rows.task_of_row]]
        kept = kept[_is_tame(kept)]
        reach = float(_REACH * np.abs(kept - kept.mean()).max()) or math.inf
        y = y[np.abs(y - kept.mean()) <= reach]
        center = float(y.mean())
        scale = float(y.std()) if np.ptp(y) else min(abs(center), 1.0) or 1.0
        reach = scale * float(rounded_up(reach / scale))  # or it would give the furthest one away
        cap = _rounded(_CAP_IN_STDS * scale)
        return replace(self, center=center, scale=scale, reach=reach, cap=cap)

    @property
    def for_prior(self) -> Self:
        return replace(self, follows_tasks=False)

    def trust(self, rows: Rows) -> np.ndarray:
        """Each row's weight: 1, unless its target is wild."""
        distances = np.abs(self.levels(rows) - self.center)
        if self.follows_tasks and (distances > self.reach).any():
            own = self._from_majority if self.by_majority else self._from_recurring
            distances = np.minimum(distances, own(rows, distances))
        power = -4.0 if self.by_majority else -12.0  # steep enough that a wild square is lost too
        return (np.maximum(distances / self.reach, 1) ** power).astype(np.float32)

    def _from_recurring(self, rows: Rows, distances: np.ndarray) -> np.ndarray:
        """The distances, shrunk as far as each task's own reach is wider."""
        order, tasks = np.lexsort((-distances, rows.task_of_row)), rows.task_of_row
        counts = np.ones(len(order)) if rows.weight is None else rows.weight[order]
        totals = np.bincount(tasks, counts)
        further = np.cumsum(counts) - (np.cumsum(totals) - totals)[tasks]
        recurs = further >= totals.clip(_MOST_LONE, _MOST_LONE + 1)[tasks] - 1e-6
        furthest = np.zeros(rows.n_tasks)
        np.maximum.at(furthest, tasks[recurs], distances[order][recurs])
        return distances / np.maximum(_REACH * furthest / self.reach, 1)[tasks]

    def _from_majority(self, rows: Rows, distances: np.ndarray) -> np.ndarray:
        low, usual, high = quantiles_by_task(rows.y, rows.sizes, np.array([0.25, 0.5, 0.75]))
        own_reach = np.maximum(self.reach, 2 * _REACH * np.minimum(high - usual, usual - low))
        from_own = (
            np.abs(rows.y - usual[rows.task_of_row]) / (own_reach / self.reach)[rows.task_of_row]
        )
        return np.where(rows.sizes[rows.task_of_row] > 2, from_own, np.inf)

    def doubts(self, rows: Rows) -> Iterator[tuple[np.ndarray, str]]:
        yield self.trust(rows) < 0.5, "lies far from all others, and is given next to no weight"

    @property
    def dispersion(self) -> float:
        return self.variance

    def refit(self, mean_loss: float) -> Self:
        # Half a step of EM, since one minibatch's loss is noisy.
        wanted = max(2 * mean_loss, SMALLEST_NOISE**2)
        return replace(self, variance=math.sqrt(self.variance * wanted))

    def trained(self) -> Self:
        # A cap far above the usual error would only loosen the certificates.
        part = min(1, _CAP_IN_NOISES / _CAP_IN_STDS * self.variance**0.5)
        return replace(self, cap=_rounded(self.cap * part))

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


def _is_tame(values: np.ndarray) -> np.ndarray:
    departures = np.abs(values - np.median(values))
    return departures <= largest_inlier(departures, _MOST_LONE)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


class _Unexplained(NumericCosts):
    """Squared errors as a part of the targets' variance. They have no bound, and only score."""

    def __init__(self, variance: float) -> None:
        self._variance = variance

    def costs(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.square(y - predicted)[..., None] / self._variance
