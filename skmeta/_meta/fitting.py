"""From training tasks to a base learner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from skorch.history import History

from skmeta._learners.all_layers.learner import AllLayersLearner, AllLayersSolver
from skmeta._learners.all_layers.predictors import WeightStack
from skmeta._learners.base import BaseLearner
from skmeta._learners.gaussians import Prior
from skmeta._learners.predictors import Shrinkage
from skmeta._learners.settings import AdaptSettings, orders_by_size
from skmeta._likelihoods import Likelihood
from skmeta._meta import skorch_loop
from skmeta._meta.no_rows import fit_shrinkage
from skmeta._meta.settings import TrainSettings
from skmeta._meta.sizing import JobSize
from skmeta._meta.trainer import MetaTrainer
from skmeta._meta.validation import CANDIDATES, Choice, choose, pick_validation_tasks, widened
from skmeta._network.architecture import Architecture
from skmeta._network.network import Network
from skmeta._network.rows import TaskRows
from skmeta._network.stored import StoredNetwork
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta._tasks.scaling import Scaling
from skmeta._tasks.targets import Targets
from skmeta._tasks.validation import Task, sizes_of

_VALIDATE_AT = 0.7  # of the steps; the validation tasks train for the rest


@dataclass(frozen=True)
class LearnerSpec:
    """All of a base learner that is known before any training."""

    architecture: Architecture
    targets: Targets
    likelihood: Likelihood
    settings: AdaptSettings

    def build(
        self, row_shape: tuple[int, ...], device: torch.device
    ) -> tuple[AllLayersLearner, Network]:
        """A learner with a broad prior around the module's own weights, and no scaling."""
        network, blueprint = self.architecture.build(
            row_shape, self.likelihood, self.settings.seed, device
        )
        mean, std = network.own_weights(), network.per_weight(network.unit_spreads())
        prior = Prior(mean, std, mean.new_zeros(0, len(mean))).stored()
        stored = StoredNetwork(blueprint, row_shape, Scaling.none())
        learner = AllLayersLearner(stored, self.targets, self.likelihood, prior, self.settings)
        return learner, network

    def scaled(self, learner: AllLayersLearner, rows: Sequence[np.ndarray]) -> AllLayersLearner:
        scaling = self.architecture.scaling(rows)
        return replace(learner, network=replace(learner.network, scaling=scaling))


class MetaFit(NamedTuple):
    learner: BaseLearner
    history: History
    hyper_kl: float | None  # what certifying on the training tasks costs, if the prior was drawn


def untrained_learner(
    task: Task, spec: LearnerSpec, device: torch.device
) -> tuple[BaseLearner, Task]:
    """A learner for one task from scratch, and the rows that its scaling saw.

    Those are the rows that move the prior, if there are any.
    """
    n_rows = spec.settings.n_prior_rows(sizes_of([task]))[0]
    seen = task.take(spec.settings.row_orders([task])[0][: n_rows or None])
    return spec.scaled(spec.build(task.X.shape[1:], device)[0], [seen.X]), seen


def make_trainer(
    tasks: Sequence[Task], spec: LearnerSpec, settings: TrainSettings, runtime: Runtime
) -> MetaTrainer:
    row_shape = tasks[0].X.shape[1:]
    learner, network = spec.build(row_shape, runtime.device)
    size = JobSize(settings, sizes_of(tasks), spec.settings.batch_size, network)
    size.check_memory(row_shape)

    tasks = list(map(Task.take, tasks, orders_by_size(tasks, spec.settings.seed)))
    learner = spec.scaled(learner, [task.X for task in tasks])
    rows = TaskRows.stack(tasks, learner.network.scaling, spec.targets, network)
    graphed = not skorch_loop.watches_gradients(settings.callbacks) and runtime.cuda_graph
    return MetaTrainer(learner, network, rows, settings, size, graphed)


def learn_prior(
    tasks: Sequence[Task],
    spec: LearnerSpec,
    settings: TrainSettings,
    runtime: Runtime,
    *,
    draw: bool,
) -> MetaFit:
    """Meta-train. The prior is a `draw` from the hyper-posterior, or else its centre."""
    trainer, seed = make_trainer(tasks, spec, settings, runtime), spec.settings.seed
    everything = np.arange(len(tasks))
    auto = settings.kl_weight is None
    validation = pick_validation_tasks(trainer.rows.sizes, seed) if auto else everything[:0]
    trainer.train_on(np.setdiff1d(everything, validation))
    choice = None if len(validation) else Choice.assumed(spec.settings.kl_weight, len(tasks))

    shrinkage = None

    def shrink(judges: np.ndarray) -> Shrinkage:
        unadapted = WeightStack(trainer.network, trainer.hyper.prior().mean[None], np.ones(1))
        return fit_shrinkage(unadapted, spec.likelihood, trainer.rows, trainer.rows[judges])

    def validated() -> Choice:
        nonlocal shrinkage
        prior, shrinkage = trainer.hyper.prior(), shrink(validation)
        solver = AllLayersSolver(trainer.learner, trainer.network, prior, runtime.cuda_graph)
        return choose(solver, trainer.rows[validation])

    def before_round() -> None:
        nonlocal choice
        if choice is None and trainer.n_steps >= _VALIDATE_AT * trainer.size.n_steps:
            choice = validated()
            trainer.train_on(everything)

    history = skorch_loop.run(trainer, before_round, settings.callbacks, settings.verbose)
    # Training may have stopped early.
    kl_weight, extra_spread, temperatures = choice or validated()
    prior, hyper_kl = trainer.hyper.prior(), None
    if draw:
        prior, hyper_kl = trainer.hyper.draw(derive(seed, Stream.DEPLOYED_PRIOR))
        # The chosen candidate is one more hyper-parameter, under a uniform hyper-prior.
        hyper_kl += math.log(len(CANDIDATES)) if len(validation) else 0.0
    learner = replace(
        trainer.learner,
        prior=widened(prior, trainer.network, extra_spread).stored(),
        settings=replace(spec.settings, kl_weight=kl_weight),
        shrinkage=shrinkage or shrink(everything),
        temperatures=temperatures,
    )
    return MetaFit(learner, history, hyper_kl)
