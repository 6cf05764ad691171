"""Choose how far a new task may move from the prior, by adapting to validation tasks.

Given few tasks, the prior's mean can memorise them. They then need no variance, but new tasks do,
and only tasks that the prior has not seen can show how much. `choose` tries a few `CANDIDATES`, and
fits the *temperatures* of the best: how much its predictions must be softened, after few support
rows and after many. `AllLayersTrainer` calls it, and so does a fit with no prior.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._learners.all_layers.learner import AllLayersLearner, Temperatures
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.predictors import FixedStack
from skmeta._learners.validation import (
    FEWEST_ROWS,
    Episodes,
    log_losses,
    targets_of,
    validation_episodes,
)
from skmeta._network.network import Network
from skmeta._runtime.workers import Runtime


class Candidate(NamedTuple):
    kl_weight: float  # multiplies the KL coefficient in adapting: the lower, the further tasks move
    extra_std: float  # widens the prior; see `widened`


# Any pairs in the order of a `Candidate`'s fields.
Candidates = Sequence[tuple[float, float]]

# Each candidate takes time, and the log of their number is added to a certificate's hyper-KL.
CANDIDATES = (
    Candidate(kl_weight=1.0, extra_std=0.0),
    Candidate(kl_weight=0.1, extra_std=0.0),
    Candidate(kl_weight=0.4, extra_std=0.4),
    Candidate(kl_weight=0.1, extra_std=0.4),
    Candidate(kl_weight=0.015, extra_std=0.4),
    # So wide that little of what was learned is left: for tasks that share nothing.
    Candidate(kl_weight=0.07, extra_std=1.2),
)


class Choice(NamedTuple):
    """A candidate, with the calibration that suits it."""

    kl_weight: float
    extra_std: float
    temperatures: Temperatures
    family: Family | None = None  # with the shape of its noise fitted. None if nothing was tried

    @classmethod
    def assumed(cls, kl_weight: float, n_tasks: int) -> "Choice":
        """The choice with no validation task: the fewer tasks, the more a new one may differ."""
        return cls(kl_weight, extra_std=0.5 / n_tasks**0.5, temperatures=Temperatures())


def widened(prior: WeightPrior, network: Network, extra_std: float) -> WeightPrior:
    """The prior with independent noise of `extra_std` / sqrt(fan-in) added to every weight."""
    extra_stds = extra_std * network.per_weight(network.unit_stds())  # (weights,)
    return replace(prior, std=prior.std.hypot(extra_stds))


def choose(
    learner: AllLayersLearner, rows: Rows, candidates: Candidates, runtime: Runtime
) -> Choice:
    """The candidate with the lowest log loss on the tasks in `rows`, after few and many rows."""
    network = learner.network_on(runtime.device)
    episode_sets = validation_episodes(rows, learner, network)  # one for each support size
    if learner.family.noise.has_shape:  # the noise has more to fit than a temperature can set
        learner = _with_fitted_noise(learner, episode_sets[-1], runtime)
    noise = learner.family.noise

    # For each support size: (candidates, temperatures).
    losses = {
        episodes.size: _mean_losses(learner, episodes, candidates, runtime)
        for episodes in episode_sets
    }
    # A candidate is judged at its best temperature for each size.
    totals = np.min(list(losses.values()), axis=2).sum(axis=0)
    best = int(totals.argmin())

    # For each support size: (temperatures,).
    losses_of_best = {size: table[best] for size, table in losses.items()}
    if noise.is_learned:
        # The temperature then sets an interval's width, which changes most over the first rows.
        all_episode_sets = validation_episodes(rows, learner, network, fewest=FEWEST_ROWS)
        for episodes in all_episode_sets[: -len(losses)]:
            [losses_of_best[episodes.size]] = _mean_losses(
                learner, episodes, [candidates[best]], runtime
            )

    sizes = tuple(sorted(losses_of_best))
    values = tuple(noise.temperatures[losses_of_best[size].argmin()].item() for size in sizes)
    kl_weight, extra_std = candidates[best]
    return Choice(kl_weight, extra_std, Temperatures(sizes, values), learner.family)


def _with_fitted_noise(
    learner: AllLayersLearner, episodes: Episodes, runtime: Runtime
) -> AllLayersLearner:
    """The learner with its noise fitted to its errors on these episodes."""
    outputs = learner.query_outputs(episodes.support, episodes.query, runtime)
    y, weights = targets_of(episodes.query, learner.family)
    return replace(learner, family=learner.family.noise.with_fitted_shape(outputs, y, weights))


def _mean_losses(
    learner: AllLayersLearner, episodes: Episodes, candidates: Candidates, runtime: Runtime
) -> np.ndarray:
    """The mean log loss over the episodes: (candidates, the family's temperatures)."""
    family = learner.family
    temperatures = family.noise.temperatures
    n_episodes = episodes.support.n_tasks
    kl_weights, extra_stds = np.array(candidates).T
    losses = np.zeros((len(candidates), len(temperatures)))

    # A stack has one prior, but each of its tasks may have its own KL weight. So the candidates of
    # one width adapt together, each on its own copy of the episodes.
    for extra_std in np.unique(extra_stds).tolist():
        group = np.flatnonzero(extra_stds == extra_std)
        copies = np.tile(range(n_episodes), len(group))
        support = episodes.support.select(copies)
        query = episodes.query.select(copies)
        fit = partial(_fit, extra_std=extra_std, kl_weights=kl_weights[group].repeat(n_episodes))

        # Only the network's own outputs are tempered, without any that say how sure it is.
        outputs = learner.query_outputs(support, query, runtime, fit=fit)[:, : family.n_outputs]
        tempered = (family.noise.tempered(outputs, temperature) for temperature in temperatures)
        by_copy = log_losses(tempered, query, family)  # (group * episodes, temperatures)
        losses[group] = by_copy.reshape(len(group), n_episodes, -1).mean(axis=1)
    return losses


def _fit(
    solver: Any, stack: np.ndarray, support: Rows, *, extra_std: float, kl_weights: np.ndarray
) -> FixedStack:
    """Adapt one stack with an `AllLayersSolver`, under a wider prior and each task's KL weight."""
    wider_solver = replace(solver, prior=widened(solver.prior, solver.network, extra_std))
    stack_kl_weights = torch.tensor(kl_weights[stack], device="cpu")
    # Validation tasks' rows are already in random order.
    return wider_solver.fixed(solver.on_device(support), stack_kl_weights)
