"""What a mixed model's residuals show of time: whether tasks drift, and how all move together.

`tasks_drift` decides whether `EpisodicTrainer` learns a `Drift` at all.

Within the period of training, the shared model learns what all tasks did at each time, such as a
boom. That leaves the tasks' own drift small. But the next boom is not known, and no task's own rows
tell of it. So the shared level is taken to be a random walk around its trend, the `SharedWalk`, and
its variance is added to that of later rows. It widens intervals, and hardly moves a prediction.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skmeta._data.rounding import shareable
from skmeta._learners.last_layer.mixed_model import MixedModel, Sample
from skmeta._runtime.arrays import clipped
from skmeta._runtime.device import to_numpy
from skmeta._runtime.precision import ROUNDING_ERROR

# Rows are compared with their next one, and with so many next ones, which show a slow drift better.
_MOST_LAGS = 8
# Tasks drift if either comparison has this z-score. Chance gives that in about one table of 30.
_LEAST_Z = 2.0

# The walk is measured between so many parts of the period. Shorter parts would show the steps of a
# single day, which say little about months ahead.
_N_PARTS = 8
_FEWEST_PARTS = 3
_MOST_SPANS = 2  # further ahead than this the variance stays as it is, as the trend does


def tasks_drift(sample: Sample, model: MixedModel) -> bool:
    """Whether a task's residuals are more alike if their rows are near in time: a score test."""
    assert sample.times is not None
    order = np.lexsort((sample.times, to_numpy(sample.task_of_row)))
    tasks = to_numpy(sample.task_of_row)[order]
    precisions = to_numpy(model.precisions)[order] + np.finfo(float).eps
    residuals = to_numpy(model.residuals)[order].T  # (latents, rows)

    def task_sums(values: np.ndarray) -> np.ndarray:
        return np.bincount(tasks, values)[tasks]

    totals = task_sums(precisions)
    scores = np.array([precisions * (r - task_sums(precisions * r) / totals) for r in residuals])
    # A task's scores sum to 0. So by chance, two of them have the product -p p' times this.
    pair_weights = totals**2 - task_sums(precisions**2)
    chance = task_sums(np.square(scores).sum(axis=0)) / np.where(pair_weights > 0, pair_weights, 1)

    excesses = []
    for lag in range(1, _MOST_LAGS + 1):
        products = (scores[:, lag:] * scores[:, :-lag]).sum(axis=0)
        excess = products + chance[lag:] * precisions[lag:] * precisions[:-lag]
        excesses.append(excess[tasks[lag:] == tasks[:-lag]])
    # Tasks of two rows, and rows that fit exactly, leave only rounding.
    rounding = ROUNDING_ERROR * (np.square(scores).sum() + 1)
    return any(
        excess.sum() > _LEAST_Z * np.linalg.norm(excess) + rounding
        for excess in (excesses[0], np.concatenate(excesses))
    )


@dataclass(frozen=True)
class SharedWalk:
    """Times are in the unit of the rows' times."""

    rate: float  # the variance that one unit of time adds to the latents
    end: float  # about the last time of training
    span: float  # about the length of the training period

    @classmethod
    def fit(cls, sample: Sample, model: MixedModel) -> Self | None:
        """Measure it on the mixed model's residuals. It takes a few distinct times."""
        times = sample.times
        assert times is not None
        edges = np.quantile(times, np.linspace(0, 1, _N_PARTS + 1)[1:-1])
        _, parts = np.unique(np.searchsorted(edges, times), return_inverse=True)
        if parts.max() + 1 < _FEWEST_PARTS:
            return None

        precisions = to_numpy(model.precisions) + np.finfo(float).tiny
        totals = np.bincount(parts, precisions)
        centres = np.bincount(parts, times) / np.bincount(parts)
        levels = [np.bincount(parts, precisions * r) / totals for r in to_numpy(model.residuals).T]
        # A squared step also has the sampling variances of its two ends.
        squared_steps = np.square(np.diff(levels)).mean(axis=0) - 1 / totals[1:] - 1 / totals[:-1]
        span = float(centres[-1] - centres[0])
        # The latest time is one row's own, and a prior may be shared.
        end = shareable(times.max(), times, to_numpy(sample.task_of_row))
        return cls(rate=max(float(squared_steps.sum()), 0.0) / span, end=float(end), span=span)

    def variances(self, gaps: np.ndarray, last_times: np.ndarray) -> np.ndarray:
        """The variances of the shared level `gaps` after tasks' last rows.

        A task's own rows have followed the walk so far, so it counts from the later of its last row
        and the end of training.
        """
        beyond_both = gaps - clipped(self.end - last_times, low=0)
        ahead = clipped(beyond_both, 0, _MOST_SPANS * self.span)
        # The second factor is for the error of a trend that was fitted to such a walk.
        return np.asarray(self.rate * ahead * (1 + ahead / self.span))
