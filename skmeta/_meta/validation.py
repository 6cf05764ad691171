"""Choose how boldly to adapt, by adapting to validation tasks.

Those are training tasks that the prior has not yet seen. They join training afterwards.
Given few tasks, the prior's mean can memorise them. They then need no spread, but new
tasks do, and only validation tasks can show how much.
"""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.all_layers.learner import AllLayersSolver, Temperatures
from skmeta._learners.all_layers.predictors import fixed_outputs
from skmeta._learners.base import BaseLearner
from skmeta._learners.gaussians import Prior
from skmeta._network.network import Network
from skmeta._network.rows import TaskRows, of_tasks
from skmeta._runtime.device import to_device, to_numpy
from skmeta._runtime.seeds import Stream, derive

# Pairs of a KL weight and a spread to add to every weight's, in units of 1 / sqrt(fan-in).
CANDIDATES = (
    *((1.0, 0.0), (0.1, 0.0)),
    *((0.4, 0.4), (0.1, 0.4), (0.015, 0.4)),
    (0.07, 1.2),  # so wide that little of what was learned is left: for tasks that share nothing
)
DEFAULT_KL_WEIGHT = 0.05  # where there is no validation task
_VALIDATION_FRACTION, _MOST_VALIDATION_TASKS = 0.2, 64
_TEMPERATURES = np.geomspace(1, 8, 22)  # a few lucky query rows must not sharpen predictions
_FEW_ROWS = 20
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


def choose(solver: AllLayersSolver, rows: TaskRows) -> Choice:
    """The candidate with the lowest log loss, over few and many support rows.

    Every task in `rows` has at least two rows.
    """
    levels = validation_episodes(rows.starts, rows.sizes, solver.learner, solver.network)
    losses = np.stack(
        [
            _losses(solver, replace(rows, starts=a, sizes=n), replace(rows, starts=b, sizes=m))
            for _, (a, n, b, m) in levels
        ]
    )  # (levels, candidates, temperatures)
    best = losses.min(2).sum(0).argmin()
    values = tuple(_TEMPERATURES[losses[:, best].argmin(1)].tolist())
    return Choice(*CANDIDATES[best], Temperatures(tuple(size for size, _ in levels), values))


def validation_episodes(
    starts: np.ndarray,
    sizes: np.ndarray,
    learner: BaseLearner,
    network: Network,
    always_few: bool = False,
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


def _losses(solver: AllLayersSolver, support: TaskRows, query: TaskRows) -> np.ndarray:
    """Mean log loss over the episodes, for each candidate and temperature."""
    network, losses = solver.network, np.zeros((len(CANDIDATES), len(_TEMPERATURES)))
    kl_weights, spreads = np.array(CANDIDATES).T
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
    likelihood, sums = solver.learner.likelihood, np.zeros((len(rows), len(_TEMPERATURES)))
    for tasks, X, places, counted in rows.each_once(solver.network):
        index = to_device(places, X.device)
        y = rows.y[index]
        if rows.weights is not None:
            counted = counted * to_numpy(rows.weights[index])
        outputs = fixed_outputs(solver.network, of_tasks(weights, tasks), X)
        losses = (likelihood.losses(likelihood.tempered(outputs, t), y) for t in _TEMPERATURES)
        sums[tasks] += (to_numpy(torch.stack(list(losses))) * counted).sum(2).T
    return sums / rows.sizes[:, None]
