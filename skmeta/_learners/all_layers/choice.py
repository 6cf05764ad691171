"""Choose how boldly to adapt, by adapting to validation tasks.

Given few tasks, the prior's mean can memorise them. They then need no spread, but new
tasks do, and only validation tasks can show how much.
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

# Pairs of a KL weight and a spread to add to every weight's, in units of 1 / sqrt(fan-in).
CANDIDATES = (
    *((1.0, 0.0), (0.1, 0.0)),
    *((0.4, 0.4), (0.1, 0.4), (0.015, 0.4)),
    (0.07, 1.2),  # so wide that little of what was learned is left: for tasks that share nothing
)
Candidates = Sequence[tuple[float, float]]


class Choice(NamedTuple):
    kl_weight: float
    extra_std: float
    temperatures: Temperatures
    family: Family | None = None  # with the shape of its noise

    @classmethod
    def assumed(cls, kl_weight: float, n_tasks: int) -> "Choice":
        """With no validation task: the fewer tasks there were, the more a new one may differ."""
        return cls(kl_weight, 0.5 / n_tasks**0.5, Temperatures())


def widened(prior: WeightPrior, network: Network, extra_std: float) -> WeightPrior:
    extra = extra_std * network.per_weight(network.unit_stds())
    return replace(prior, std=prior.std.hypot(extra))


def choose(
    learner: AllLayersLearner, rows: Rows, candidates: Candidates, runtime: Runtime
) -> Choice:
    """The candidate with the lowest log loss, over few and many support rows."""
    family = learner.family
    levels = partial(validation_episodes, rows, learner, learner.network_on(runtime.device))
    if family.noise.has_shape:
        support, query = levels()[-1]
        outputs = learner.query_outputs(support, query, runtime)
        family = family.noise.widened(outputs, *targets_of(query, family))
        learner = replace(learner, family=family)
    losses = {level.size: _losses(learner, level, candidates, runtime) for level in levels()}
    best = int(np.min(list(losses.values()), axis=2).sum(0).argmin())
    at_best = {size: each[best] for size, each in losses.items()}
    if family.noise.is_learned:  # an interval's width changes most over the first rows
        for level in levels(fewest=FEWEST_ROWS)[: -len(losses)]:
            [at_best[level.size]] = _losses(learner, level, [candidates[best]], runtime)
    sizes = tuple(sorted(at_best))
    values = tuple(family.noise.temperatures[[at_best[size].argmin() for size in sizes]].tolist())
    return Choice(*candidates[best], Temperatures(sizes, values), family)


def _losses(
    learner: AllLayersLearner, level: Episodes, candidates: Candidates, runtime: Runtime
) -> np.ndarray:
    """Mean log loss over the episodes, for each candidate and temperature."""
    family, n_episodes = learner.family, level.support.n_tasks
    kl_weights, spreads = np.array(candidates).T
    losses = np.zeros((len(candidates), len(family.noise.temperatures)))
    for spread in np.unique(spreads).tolist():
        alike = np.flatnonzero(spreads == spread)  # these share their steps
        support, query = (rows.select(np.tile(range(n_episodes), len(alike))) for rows in level)
        fit = partial(_fit, spread, kl_weights[alike].repeat(n_episodes))
        outputs = learner.query_outputs(support, query, runtime, fit)[:, : family.n_outputs]
        found = log_losses(
            (family.noise.tempered(outputs, t) for t in family.noise.temperatures), query, family
        )
        losses[alike] = found.reshape(len(alike), n_episodes, -1).mean(1)
    return losses


def _fit(
    spread: float, kl_weights: np.ndarray, solver: Any, stack: np.ndarray, rows: Rows
) -> FixedStack:
    wider = replace(solver, prior=widened(solver.prior, solver.network, spread))
    return wider.fixed(solver.on_device(rows), torch.tensor(kl_weights[stack], device="cpu"))
