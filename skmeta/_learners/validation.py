"""Choose how boldly to adapt, by adapting to validation tasks.

Those are training tasks that the prior has not yet seen. They join training afterwards.
Given few tasks, the prior's mean can memorise them. They then need no spread, but new
tasks do, and only validation tasks can show how much.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.all_layers.learner import AllLayersSolver, Temperatures
from skmeta._learners.all_layers.predictors import fixed_outputs
from skmeta._learners.base import BaseLearner
from skmeta._learners.gaussians import Prior
from skmeta._learners.rows import TaskRows, of_tasks
from skmeta._network.network import Network
from skmeta._runtime.device import to_device, to_numpy
from skmeta._runtime.seeds import Stream, derive

# Pairs of a KL weight and a spread to add to every weight's, in units of 1 / sqrt(fan-in).
CANDIDATES = (
    *((1.0, 0.0), (0.1, 0.0)),
    *((0.4, 0.4), (0.1, 0.4), (0.015, 0.4)),
    (0.07, 1.2),  # so wide that little of what was learned is left: for tasks that share nothing
)
Candidates = Sequence[tuple[float, float]]
DEFAULT_KL_WEIGHT = 0.05  # where there is no validation task
_VALIDATION_FRACTION, _MOST_VALIDATION_TASKS = 0.2, 64
_FEW_ROWS = 20
FEWEST_ROWS = (1, 3, 9)
_MOST_ROWS = 1000
_WORK = 2**20  # weights and activations per step, over the episodes of one support size
_MOST_EPISODES = 128
_FEWEST_EPISODES = 4


class Choice(NamedTuple):
    kl_weight: float
    extra_spread: float
    temperatures: Temperatures

    @classmethod
    def assumed(cls, kl_weight: float, n_tasks: int) -> "Choice":
        """With no validation task: the fewer tasks there were, the more a new one may differ."""
        return cls(kl_weight, 0.5 / n_tasks**0.5, Temperatures())


def pick_validation_tasks(sizes: np.ndarray, seed: int) -> np.ndarray:
    usable = np.flatnonzero(sizes >= 2)
    count = min(math.ceil(_VALIDATION_FRACTION * len(sizes)), _MOST_VALIDATION_TASKS)
    rng = np.random.default_rng(derive(seed, Stream.VALIDATION_TASKS))
    return rng.permutation(usable)[: min(count, len(sizes) - 1)]


def widened(prior: Prior, network: Network, extra_spread: float) -> Prior:
    extra = extra_spread * network.per_weight(network.unit_spreads())
    return replace(prior, std=prior.std.hypot(extra))


def choose(solver: AllLayersSolver, rows: TaskRows, candidates: Candidates) -> Choice:
    """The candidate with the lowest log loss, over few and many support rows.

    Every task in `rows` has at least two rows.
    """
    likelihood = solver.learner.likelihood
    episodes = partial(validation_episodes, rows.starts, rows.sizes, solver.learner, solver.network)
    losses = {size: _losses(solver, rows, places, candidates) for size, places in episodes()}
    best = int(np.min(list(losses.values()), axis=2).sum(0).argmin())
    at_best = {size: each[best] for size, each in losses.items()}
    if likelihood.has_noise:  # an interval's width changes most over the first rows
        for size, places in episodes(fewest=FEWEST_ROWS)[: -len(losses)]:
            [at_best[size]] = _losses(solver, rows, places, [candidates[best]])
    sizes = tuple(sorted(at_best))
    values = tuple(likelihood.temperatures[[at_best[size].argmin() for size in sizes]].tolist())
    return Choice(*candidates[best], Temperatures(sizes, values))


def validation_episodes(
    starts: np.ndarray,
    sizes: np.ndarray,
    learner: BaseLearner,
    network: Network,
    always_few: bool = False,
    fewest: Sequence[int] = (),
) -> list[tuple[float, np.ndarray]]:
    """For few and for many support rows: their usual number, and the episodes' `_places`."""
    halves = np.minimum(sizes // 2, _MOST_ROWS)

    def affordable(n_rows: int) -> int:
        cost = network.n_weights + min(n_rows, learner.settings.batch_size) * network.row_cost
        return int(np.clip(_WORK // cost, 1, _MOST_EPISODES))

    levels = [halves]
    few = max(_FEW_ROWS, 3 * learner.likelihood.n_outputs)
    if always_few:
        few = int(np.clip(np.median(halves) // 2, 1, _FEW_ROWS))
    if np.median(halves) >= 2 * few and affordable(few) >= _FEWEST_EPISODES:
        levels.insert(0, np.minimum(halves, few))
    levels[:0] = [np.minimum(halves, size) for size in fewest if 2 * size <= np.median(levels[0])]
    return [
        (float(np.median(level)), _places(starts, sizes // 2, level, affordable(level.max())))
        for level in levels
    ]


def _places(starts: np.ndarray, halves: np.ndarray, sizes: np.ndarray, limit: int) -> np.ndarray:
    """Starts and sizes of support rows in one half of a task, and of query rows in the other."""
    episodes = []
    for block in range(limit):
        for side in (0, 1):
            for task in np.flatnonzero((block + 1) * sizes <= halves):
                start, half, size = starts[task], halves[task], sizes[task]
                support, query = start + side * half + block * size, start + (1 - side) * half
                episodes.append((support, size, query, min(half, _MOST_ROWS)))
    return np.array(episodes[:limit]).T


def _losses(
    solver: AllLayersSolver, rows: TaskRows, places: np.ndarray, options: Candidates
) -> np.ndarray:
    """Mean log loss over the episodes, for each candidate and temperature."""
    support, query = (replace(rows, starts=a, sizes=n) for a, n in (places[:2], places[2:]))
    network, likelihood = solver.network, solver.learner.likelihood
    losses = np.zeros((len(options), len(likelihood.temperatures)))
    kl_weights, spreads = np.array(options).T
    for spread in np.unique(spreads).tolist():
        wider = replace(solver, prior=widened(solver.prior, network, spread))
        pairs = product(np.flatnonzero(spreads == spread), range(len(support)))
        candidates, episodes = np.array(list(pairs)).T
        for stack in solver.learner.stacks(support.sizes[episodes], network):
            weights = wider.weights(
                support[episodes[stack]], torch.tensor(kl_weights[candidates[stack]])
            )
            np.add.at(
                losses, candidates[stack], _log_losses(solver, weights, query[episodes[stack]])
            )
    return losses / len(support)


def _log_losses(solver: AllLayersSolver, weights: Tensor, rows: TaskRows) -> np.ndarray:
    """(tasks, temperatures)."""
    likelihood = solver.learner.likelihood
    sums = np.zeros((len(rows), len(likelihood.temperatures)))
    for tasks, X, places, counted in rows.each_once(solver.network):
        y, counted = rows.y[to_device(places, X.device)], counted * rows.row_weights(places)
        outputs = fixed_outputs(solver.network, of_tasks(weights, tasks), X)
        tempered = (likelihood.tempered(outputs, t) for t in likelihood.temperatures)
        losses = (likelihood.predictive_losses(each, y) for each in tempered)
        sums[tasks] += (to_numpy(torch.stack(list(losses))) * counted).sum(2).T
    return sums / rows.sizes[:, None]
