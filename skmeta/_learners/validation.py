"""Tools for calibrating and comparing learners on validation tasks.

Validation tasks are training tasks that the first 70% of the steps leave out, and the other steps
include. Their rows are in random order, and each task has at least two. Trainers cut them into
`Episodes` to choose their settings, and `skmeta._training` does so to choose among learners.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows, joined_ranges
from skmeta._families.base import Family
from skmeta._families.costs import mean_by_task
from skmeta._families.noise import Shrinkage
from skmeta._learners.base import Learner
from skmeta._learners.rows import combined
from skmeta._network.network import Network
from skmeta._runtime.seeds import Stream, derive

# More validation tasks make surer choices, but leave fewer tasks for the first part of training.
_VALIDATION_FRACTION = 0.2
_MOST_VALIDATION_TASKS = 64

# The support sizes at which learners are scored.
FEWEST_ROWS = (1, 3, 9)  # for intervals, whose width changes most over the first rows
_FEW_ROWS = 20
_FEW_ROWS_PER_OUTPUT = 3  # with many classes, "few" still means some rows of each
_MOST_ROWS = 1000  # of an episode's support, and of its query

# Limits on the episodes of one support size, which keep validation cheap beside training.
_MOST_EPISODES = 128
_MOST_WORK = 2**20  # weights and activations in one step of adapting to them all
_MOST_NUMBERS = 2**26  # in their query rows
_FEWEST_EPISODES = 4  # if fewer are affordable, few rows are not scored

_MOST_UNADAPTED = 256  # tasks, and rows of each, that `fit_shrinkage` predicts


def pick_validation_tasks(sizes: np.ndarray, seed: int) -> np.ndarray:
    """The indices of random tasks with two rows or more. At least one task is left to train on."""
    usable = np.flatnonzero(sizes >= 2)
    wanted = math.ceil(_VALIDATION_FRACTION * len(sizes))
    count = min(wanted, _MOST_VALIDATION_TASKS, len(sizes) - 1)
    rng = np.random.default_rng(derive(seed, Stream.VALIDATION_TASKS))
    return rng.permutation(usable)[:count]


class Episodes(NamedTuple):
    """Each episode has support rows from one half of a task, and query rows from the other.

    Both `Rows` count an episode as a task.
    """

    support: Rows
    query: Rows

    @property
    def size(self) -> float:
        """The typical number of support rows."""
        return float(np.median(self.support.sizes))


def validation_episodes(
    rows: Rows,
    learner: Learner,
    network: Network,
    *,
    always_few: bool = False,
    fewest: Sequence[int] = (),
) -> list[Episodes]:
    """One `Episodes` for each of several support sizes, from the smallest to the largest.

    The largest size is half a task. Before it comes a size of "few" rows, usually 20, if half a
    task is at least twice that. `always_few` lowers "few" to suit small tasks. First come those
    sizes in `fewest` that are at most half of the smallest size so far.

    For example, tasks of 200 rows give the sizes 20 and 100, and with ``fewest=(1, 3, 9)`` they
    give 1, 3, 9, 20 and 100.
    """
    half_sizes = np.minimum(rows.sizes // 2, _MOST_ROWS)  # (tasks,)
    typical_half = np.median(half_sizes)

    def n_affordable(support_size: int) -> int:
        rows_per_step = min(support_size, learner.settings.batch_size)
        work_per_episode = network.n_weights + rows_per_step * network.row_cost
        numbers_per_query = half_sizes.max() * rows.X[0].size
        count = min(_MOST_WORK // work_per_episode, _MOST_NUMBERS // numbers_per_query)
        return int(np.clip(count, 1, _MOST_EPISODES))

    if always_few:
        few = int(np.clip(typical_half // 2, 1, _FEW_ROWS))
    else:
        few = max(_FEW_ROWS, _FEW_ROWS_PER_OUTPUT * learner.family.n_outputs)

    # Each entry is an array with a support size for each task, and gives one `Episodes`.
    support_size_sets = [half_sizes]
    if typical_half >= 2 * few and n_affordable(few) >= _FEWEST_EPISODES:
        support_size_sets.insert(0, np.minimum(half_sizes, few))
    smallest_so_far = np.median(support_size_sets[0])
    tiny_size_sets = [
        np.minimum(half_sizes, size) for size in fewest if 2 * size <= smallest_so_far
    ]
    return [
        _cut_episodes(rows, support_sizes, limit=n_affordable(support_sizes.max()))
        for support_sizes in tiny_size_sets + support_size_sets
    ]


def _cut_episodes(rows: Rows, support_sizes: np.ndarray, limit: int) -> Episodes:
    """Up to `limit` episodes, whose supports do not overlap and have their task's `support_sizes`.

    Each half of a task is cut into chunks of that size. A chunk is one episode's support, and the
    other half is its query.
    """
    if rows.time is not None:
        return _cut_in_time(rows, support_sizes, limit)
    half_sizes = rows.sizes // 2
    chunk_ends = np.arange(1, limit + 1)[:, None] * support_sizes  # (chunks, tasks)
    fits = chunk_ends <= half_sizes
    fits_by_side = np.stack([fits, fits], axis=1)  # (chunks, the 2 halves, tasks)
    # In this order, every task gives one episode before any gives a second. Each is (episodes,).
    chunk, side, task = np.argwhere(fits_by_side)[:limit].T

    n_support = support_sizes[task]
    n_query = np.minimum(half_sizes[task], _MOST_ROWS)
    support_starts = rows.starts[task] + side * half_sizes[task] + chunk * n_support
    query_starts = rows.starts[task] + (1 - side) * half_sizes[task]
    return Episodes(
        support=rows.take(joined_ranges(support_starts, n_support), n_support),
        query=rows.take(joined_ranges(query_starts, n_query), n_query),
    )


def _cut_in_time(rows: Rows, support_sizes: np.ndarray, limit: int) -> Episodes:
    """`_cut_episodes` for rows with times. Each chunk is asked about the rows after it."""
    assert rows.time is not None
    rows = rows.take(np.lexsort((rows.time, rows.task_of_row)), rows.sizes)
    chunk_ends = np.arange(1, limit + 1)[:, None] * support_sizes  # (chunks, tasks)
    chunk, task = np.argwhere(chunk_ends < rows.sizes)[:limit].T

    n_support = support_sizes[task]
    cuts = rows.starts[task] + chunk_ends[chunk, task]
    n_query = np.minimum(rows.starts[task] + rows.sizes[task] - cuts, rows.sizes[task] // 2)
    n_query = n_query.clip(max=_MOST_ROWS)
    return Episodes(
        support=rows.take(joined_ranges(cuts - n_support, n_support), n_support),
        query=rows.take(joined_ranges(cuts, n_query), n_query),
    )


def targets_of(rows: Rows, family: Family, are_offset: bool = True) -> tuple[Tensor, Tensor]:
    """The targets as meta-training takes them, and the rows' weights: each (1, rows), on the host.

    `are_offset` says whether the outputs to be scored have been through `Family.offset`, as those
    of `Learner.query_outputs` have.
    """
    y, target_weights = family.for_prior.for_training(rows, outputs_are_offset=are_offset)
    weights = combined(np.ones(len(y)), target_weights, rows.weight)
    return torch.tensor(y, device="cpu")[None], torch.tensor(weights, device="cpu")[None].double()


def log_losses(outputs: Iterable[Tensor], query: Rows, family: Family) -> np.ndarray:
    """Each task's mean log loss under each of several predictions: (tasks, predictions).

    A prediction is the predictive outputs for all the `query` rows, (1, outputs, rows).
    """
    y, weights = targets_of(query, family)
    losses = torch.cat([family.noise.log_losses(prediction, y) * weights for prediction in outputs])
    return mean_by_task(losses.T.numpy(), query.sizes)


def fit_shrinkage(
    learner: Learner, training: Rows, validation: Rows, device: torch.device
) -> Shrinkage:
    """Calibrate the prior's own predictions, which are all that a task without rows gets.

    The prior's mean is trained as a starting point, not as a predictor. Alone it is overconfident,
    above all if it tells the training tasks apart by columns that are constant in each. So it is
    blended with the constant that suits the `training` rows, as far as suits the `validation` ones.
    """
    family = learner.family
    training_y, training_weights = _targets_weighted_by_task(training, family)
    constant = family.best_constant(training_y.flatten(), training_weights.flatten())

    sample = validation.select(slice(_MOST_UNADAPTED)).first(_MOST_UNADAPTED)
    prior_predictor, _ = learner.unadapted
    outputs = learner.outputs(replace(prior_predictor, shrinkage=None), sample.X, device)
    y, weights = _targets_weighted_by_task(sample, family)
    return family.noise.shrinkage(outputs, constant, y, weights)


def _targets_weighted_by_task(rows: Rows, family: Family) -> tuple[Tensor, Tensor]:
    """`targets_of`, with weights under which a large task counts no more than a small one."""
    y, weights = targets_of(rows, family, are_offset=False)
    task_size_of_row = torch.tensor(rows.sizes.repeat(rows.sizes), device="cpu")
    return y, weights / task_size_of_row
