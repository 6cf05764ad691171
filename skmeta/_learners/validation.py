"""Calibrating and comparing learners on validation tasks.

Those are training tasks that the prior has not yet seen. They join training afterwards. Their rows
are in random order, and each has at least two.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._data.ragged import joined_ranges
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._families.costs import mean_by_task
from skmeta._families.noise import Shrinkage
from skmeta._learners.base import Learner
from skmeta._learners.rows import combined
from skmeta._network.network import Network
from skmeta._runtime.seeds import Stream, derive

_VALIDATION_FRACTION, _MOST_VALIDATION_TASKS = 0.2, 64
_FEW_ROWS, _MOST_ROWS = 20, 1000
FEWEST_ROWS = (1, 3, 9)
_WORK = 2**20  # weights and activations per step, over the episodes of one support size
_FEWEST_EPISODES, _MOST_EPISODES, _MOST_NUMBERS = 4, 128, 2**26
_MOST_UNADAPTED = 256  # tasks, and rows of each


def pick_validation_tasks(sizes: np.ndarray, seed: int) -> np.ndarray:
    usable = np.flatnonzero(sizes >= 2)
    count = min(math.ceil(_VALIDATION_FRACTION * len(sizes)), _MOST_VALIDATION_TASKS)
    rng = np.random.default_rng(derive(seed, Stream.VALIDATION_TASKS))
    return rng.permutation(usable)[: min(count, len(sizes) - 1)]


class Episodes(NamedTuple):
    """Support rows from one half of a task, and query rows from the other."""

    support: Rows
    query: Rows

    @property
    def size(self) -> float:
        return float(np.median(self.support.sizes))


def validation_episodes(
    rows: Rows,
    learner: Learner,
    network: Network,
    always_few: bool = False,
    fewest: Sequence[int] = (),
) -> list[Episodes]:
    """For few and for many support rows."""
    halves = np.minimum(rows.sizes // 2, _MOST_ROWS)

    def affordable(n_rows: int) -> int:
        cost = network.n_weights + min(n_rows, learner.settings.batch_size) * network.row_cost
        count = min(_WORK // cost, _MOST_NUMBERS // (halves.max() * rows.X[0].size))
        return int(np.clip(count, 1, _MOST_EPISODES))

    levels = [halves]
    few = max(_FEW_ROWS, 3 * learner.family.n_outputs)
    if always_few:
        few = int(np.clip(np.median(halves) // 2, 1, _FEW_ROWS))
    if np.median(halves) >= 2 * few and affordable(few) >= _FEWEST_EPISODES:
        levels.insert(0, np.minimum(halves, few))
    levels[:0] = [np.minimum(halves, size) for size in fewest if 2 * size <= np.median(levels[0])]
    return [_episodes(rows, level, affordable(level.max())) for level in levels]


def _episodes(rows: Rows, sizes: np.ndarray, limit: int) -> Episodes:
    halves = rows.sizes // 2
    fit = np.arange(1, limit + 1)[:, None, None] * np.stack([sizes, sizes]) <= halves
    block, side, task = np.argwhere(fit)[:limit].T
    starts, half, size = rows.starts[task], halves[task], sizes[task]
    n_query = np.minimum(half, _MOST_ROWS)
    return Episodes(
        rows.take(joined_ranges(starts + side * half + block * size, size), size),
        rows.take(joined_ranges(starts + (1 - side) * half, n_query), n_query),
    )


def targets_of(rows: Rows, family: Family, are_offset: bool = True) -> tuple[Tensor, Tensor]:
    """As training takes them, and the rows' weights, as one stack of shape (1, rows)."""
    family = family.for_prior
    y, own = family.for_training(rows, outputs_are_offset=are_offset)
    return torch.tensor(y, device="cpu")[None], torch.tensor(
        combined(np.ones(len(y)), own, rows.weight), device="cpu"
    )[None].double()


def log_losses(outputs: Iterable[Tensor], query: Rows, family: Family) -> np.ndarray:
    """Each task's mean, under each of several predictive outputs: (tasks, outputs)."""
    y, weights = targets_of(query, family)
    losses = torch.cat([family.noise.log_losses(each, y) * weights for each in outputs])
    return mean_by_task(losses.T.numpy(), query.sizes)


def fit_shrinkage(
    learner: Learner, training: Rows, validation: Rows, device: torch.device
) -> Shrinkage:
    """Calibrate the prior's own predictions, which are all that a task without rows gets.

    The prior's mean is trained as a starting point, not as a predictor. Alone it is overconfident,
    above all if it tells the training tasks apart by columns that are constant in each. So it is
    blended with the constant that suits the `training` rows, as far as suits the `validation` ones.
    """
    family, some = learner.family, validation.select(slice(_MOST_UNADAPTED)).first(_MOST_UNADAPTED)

    def by_task(rows: Rows) -> tuple[Tensor, Tensor]:
        y, weights = targets_of(rows, family, are_offset=False)
        return y, weights / torch.tensor(rows.sizes.repeat(rows.sizes), device="cpu")

    constant = family.best_constant(*map(torch.flatten, by_task(training)))
    outputs = learner.outputs(replace(learner.unadapted[0], shrinkage=None), some.X, device)
    return family.noise.shrinkage(outputs, constant, *by_task(some))
