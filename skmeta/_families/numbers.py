"""What all families of numbers share: their scale, their outliers, and a noise that is learned.

`additive` and `log_link` build on this. Their losses are scaled so that the best constant has a
mean loss of 1/2, and a perfect model has `variance` / 2.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._data.outliers import largest_inlier
from skmeta._data.rounding import rounded_up
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._families.costs import quantiles_by_task
from skmeta._families.noise import Noise, Shrinkage
from skmeta._families.targets import NumericTargets

LARGEST_TARGET = 1e6  # after scaling, so that squares stay finite in float32
SMALLEST_NOISE = 1e-3  # as a part of the targets' standard deviation

# Up to so many extreme targets may be slips, such as a wrong unit. More of them are real.
_MOST_SLIPS = 2
# In a large table, one target in so many may lie outside a family's range by a slip.
_ROWS_PER_SLIP = 1000
# Among fewer targets than this, even one is too many to pass for a slip.
_FEWEST_ROWS = 100
# `reach` is this many times the distance of the furthest inlier, so real tails keep their weight.
_REACH = 5
# The default loss is capped at so many standard deviations of the targets, or of the noise if that
# is less. A higher cap clips fewer errors, and gives a looser certificate.
_CAP_IN_STDS = 3
_CAP_IN_NOISE_STDS = 6


class NumericNoise(Noise):
    """Noise with a variance that is learned. A second predictive output carries its width."""

    is_learned = True
    # A temperature multiplies the width, so it may have to narrow as well as widen.
    temperatures = np.geomspace(1 / 8, 256, 89)
    # The lowest and the highest target that the likelihood allows.
    domain: ClassVar[tuple[float, float]] = (-math.inf, math.inf)

    @property
    def ends(self) -> tuple[float, float]:
        """The range that no answer and no interval leaves."""
        lowest, highest = self.domain
        return max(lowest, self.family.floor), min(highest, self.family.ceiling)

    @property
    def dispersion(self) -> float:
        return self.family.variance

    def refit(self, mean_loss: float) -> Any:
        # Half a step of EM, on a log scale, since one minibatch's loss is noisy.
        wanted = max(2 * mean_loss, SMALLEST_NOISE**2)
        return replace(self.family, variance=math.sqrt(self.family.variance * wanted))

    def matched(self, latents: Tensor, y: Tensor, weights: Tensor, n_free_rows: float) -> Any:
        deviance = 2 * (self.family.losses(latents, y) * weights).sum().item()
        return replace(self.family, variance=max(deviance / n_free_rows, SMALLEST_NOISE**2))

    @property
    def n_parameters(self) -> int:
        return 1

    def with_parameters(self, values: Tensor) -> Any:
        return replace(self.family, variance=rescaled(self.family.variance, by=values[0]))

    @abstractmethod
    def stds(self, outputs: Tensor) -> Tensor:
        """How far each target is expected to lie from its prediction, in the user's units."""

    def intervals(self, outputs: Tensor, level: float) -> np.ndarray:
        """Intervals (rows, 2) that should hold `level` of one task's targets."""
        tail = (1 - level) / 2
        return self._quantiles(outputs, np.array([tail, 1 - tail])).clip(*self.ends)

    @abstractmethod
    def _quantiles(self, outputs: Tensor, levels: np.ndarray) -> np.ndarray:
        """Quantiles (rows, levels) of one task's predictive distributions, in the user's units."""

    def _shrinkage_of_mean(
        self, outputs: Tensor, constant: Tensor, y: Tensor, weights: Tensor
    ) -> Shrinkage:
        """The shrinkage of the first predictive output alone."""
        return super().shrinkage(outputs[:, :1], constant, y, weights)

    def _clipping(self) -> nn.Module:
        """A layer that keeps an exported network's answers in the targets' range."""
        return nn.Hardtanh(self.family.floor, self.family.ceiling)

    def _rescaling_of_mean(self, shrinkage: Shrinkage | None) -> tuple[float, np.ndarray]:
        """The divisor and the offset that stand for the `shrinkage` of the first output."""
        divisor, offsets, _ = super().exported(temperature=1.0, shrinkage=shrinkage)
        return divisor, np.zeros(1) if offsets is None else offsets[:1]


@dataclass(frozen=True, eq=False)
class Numbers(Family):
    """A family with one output. `scaled` sets the first four fields, in the user's units."""

    cap: float = 1.0  # of the default loss, the absolute error
    center: float = 0.0  # the training targets' mean
    scale: float = 1.0  # their standard deviation
    reach: float = math.inf  # a target further than this from the `center` is an outlier
    # Whether a task may widen its own reach, if its far targets recur.
    follows_tasks: bool = True
    # Whether it does so by its median and quartiles instead, which takes most of its targets.
    by_majority: bool = False
    variance: Any = 1.0  # of the noise, as a part of the loss of a constant
    # The targets' own range, as ``family="auto"`` finds it; see `ranges`.
    floor: float = -math.inf
    ceiling: float = math.inf

    target_kind = NumericTargets
    n_outputs = 1
    chance_risk = 0.5

    @property
    def targets(self) -> NumericTargets:
        return NumericTargets(self.cap)

    @property
    @abstractmethod
    def noise(self) -> NumericNoise:
        """The noise, which also gives standard deviations and intervals."""

    @classmethod
    def rival(cls, training: Rows) -> Self | None:
        """The family for ``family="auto"`` to try on these rows, or None if it cannot win."""
        return None

    def scaled(self, rows: Rows) -> Self:
        y = self._levels(rows)
        # A whole task that stands apart is adapted to, but must not widen the prior for all.
        [medians] = quantiles_by_task(y, rows.sizes, levels=np.array([0.5]))
        inliers = y[_is_inlier(medians)[rows.task_of_row]]
        inliers = inliers[_is_inlier(inliers)]
        reach = float(_REACH * np.abs(inliers - inliers.mean()).max()) or math.inf

        y = y[np.abs(y - inliers.mean()) <= reach]
        center = float(y.mean())
        scale = float(y.std()) if np.ptp(y) else _scale_of_constant(center)
        # Rounded, or a saved prior would give the furthest training target away.
        reach = scale * float(rounded_up(reach / scale))
        cap = _two_digits(_CAP_IN_STDS * scale)
        return replace(self, center=center, scale=scale, reach=reach, cap=cap)

    @property
    def for_prior(self) -> Self:
        return replace(self, follows_tasks=False)

    def trained(self, step_variance: float) -> Self:
        # A cap far above the usual error would only loosen the certificates. The drift's next step
        # is part of that error, and may be all of it.
        latents = torch.tensor([[[0.0, step_variance**0.5]]], dtype=torch.float64, device="cpu")
        step = self.means(self.link.outputs(latents)).diff().item() / self.scale
        usual_error = math.sqrt(self._whole_variance + step**2)  # as a part of the `scale`
        factor = min(1, _CAP_IN_NOISE_STDS / _CAP_IN_STDS * usual_error)
        return replace(self, cap=_two_digits(self.cap * factor))

    @property
    def _whole_variance(self) -> float:
        """The noise's variance, as a part of the loss of a constant."""
        return self.variance

    def weighs_alone(self, rows: Rows) -> np.ndarray:
        return np.abs(self._levels(rows) - self.center) <= self.reach

    def doubts(self, rows: Rows) -> Iterator[tuple[np.ndarray, str]]:
        is_outlier = self._outlier_weights(rows) < 0.5
        per_exposure = "" if rows.offset is None else " for its exposure"
        yield is_outlier, f"lies far from all others{per_exposure}, and is given next to no weight"
        yield from self._doubts_of_range(rows, among=~is_outlier)

    def _doubts_of_range(self, rows: Rows, among: Any = True) -> Iterator[tuple[np.ndarray, str]]:
        """A target that is outside the likelihood's own domain is left to a doubt about that."""
        is_in_domain = rows.y == rows.y.clip(*self.noise.domain)
        yield (
            among & is_in_domain & ((rows.y < self.floor) | (rows.y > self.ceiling)),
            "is outside the range of the training targets, and predictions stay inside that "
            "range until you fit again",
        )

    def decide(self, outputs: Tensor) -> Tensor:
        return self.means(outputs).clamp(self.floor, self.ceiling)

    @abstractmethod
    def means(self, outputs: Tensor) -> Tensor:
        """The predicted means, (tasks, rows), in the user's units and in float64."""

    def _levels(self, rows: Rows) -> np.ndarray:
        """The targets as they are learned, in the user's units."""
        return rows.y

    def _outlier_weights(self, rows: Rows) -> np.ndarray:
        """Each row's weight. It is 1 within the `reach`, and falls steeply beyond it."""
        distances = np.abs(self._levels(rows) - self.center)
        if self.follows_tasks and (distances > self.reach).any():
            if self.by_majority:
                within_task = self._distances_from_majority(rows)
            else:
                within_task = self._distances_given_recurring(rows, distances)
            distances = np.minimum(distances, within_task)
        # Steep enough that even an outlier's squared error counts for nothing.
        power = -4.0 if self.by_majority else -12.0
        return (np.maximum(distances / self.reach, 1) ** power).astype(np.float32)

    def _distances_given_recurring(self, rows: Rows, distances: np.ndarray) -> np.ndarray:
        """The distances, each divided by how much wider than `reach` its own task reaches."""
        tasks = rows.task_of_row
        furthest_first = np.lexsort((-distances, tasks))
        # A row's sample weight says how many rows it stands for.
        counts = np.ones(len(tasks)) if rows.weight is None else rows.weight[furthest_first]
        totals = np.bincount(tasks, counts)
        n_as_far = np.cumsum(counts) - (np.cumsum(totals) - totals)[tasks]
        # A distance recurs if more rows than could be slips are as far, or in a tiny task all are.
        n_needed = totals.clip(_MOST_SLIPS, _MOST_SLIPS + 1)
        recurs = n_as_far >= n_needed[tasks] - 1e-6  # less what summing the weights may lose

        furthest_recurring = np.zeros(rows.n_tasks)
        np.maximum.at(furthest_recurring, tasks[recurs], distances[furthest_first][recurs])
        return distances / np.maximum(_REACH * furthest_recurring / self.reach, 1)[tasks]

    def _distances_from_majority(self, rows: Rows) -> np.ndarray:
        """Distances from each task's median, shrunk as far as its quartiles are wide."""
        tasks = rows.task_of_row
        low, median, high = quantiles_by_task(rows.y, rows.sizes, np.array([0.25, 0.5, 0.75]))
        task_reach = np.maximum(self.reach, 2 * _REACH * np.minimum(high - median, median - low))
        distances = np.abs(rows.y - median[tasks]) / (task_reach / self.reach)[tasks]
        return np.where(rows.sizes[tasks] > 2, distances, np.inf)  # two rows have no majority


def rescaled(variance: float, *, by: Tensor) -> Tensor:
    """A `variance` whose square root is multiplied by exp(`by`). It stays clear of 0."""
    return variance * (2 * by).exp() + SMALLEST_NOISE**2


def nearly_all(holds: np.ndarray) -> bool:
    """Whether something holds of all targets, but for a few slips such as a refund."""
    n_slips = max(_MOST_SLIPS, len(holds) // _ROWS_PER_SLIP) if len(holds) >= _FEWEST_ROWS else 0
    return bool(np.count_nonzero(~holds) <= n_slips)


def _is_inlier(values: np.ndarray) -> np.ndarray:
    departures = np.abs(values - np.median(values))
    return departures <= largest_inlier(departures, _MOST_SLIPS)


def _scale_of_constant(target: float) -> float:
    """A scale for targets that are all equal, and so have no standard deviation."""
    return min(abs(target), 1.0) or 1.0


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
