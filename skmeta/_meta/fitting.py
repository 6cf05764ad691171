"""From training tasks to a base learner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.history import History

from skmeta._learners.all_layers.learner import AllLayersLearner
from skmeta._learners.base import BaseLearner
from skmeta._learners.gaussians import Prior
from skmeta._learners.settings import AdaptSettings, orders_by_size
from skmeta._likelihoods import Likelihood
from skmeta._meta import skorch_loop
from skmeta._meta.all_layers import AllLayersTrainer
from skmeta._meta.last_layer import LastLayerTrainer
from skmeta._meta.settings import TrainSettings
from skmeta._meta.trainer import Trainer
from skmeta._meta.validation import pick_validation_tasks
from skmeta._network.architecture import Architecture
from skmeta._network.network import Network
from skmeta._network.rows import TaskRows
from skmeta._network.stored import StoredNetwork
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta._tasks.scaling import Scaling
from skmeta._tasks.targets import Targets
from skmeta._tasks.validation import Task, sizes_of

TRAINERS: dict[str, Any] = {"all": AllLayersTrainer, "last": LastLayerTrainer}
_VALIDATE_AT = 0.7  # of the steps; the validation tasks train for the rest


@dataclass(frozen=True)
class LearnerSpec:
    """All of a base learner that is known before any training."""

    architecture: Architecture
    targets: Targets
    likelihood: Likelihood
    settings: AdaptSettings

    def build(
        self, row_shape: tuple[int, ...], device: torch.device, skip_connection: bool = False
    ) -> tuple[AllLayersLearner, Network]:
        """A learner with a broad prior around the module's own weights, and no scaling."""
        network, blueprint = self.architecture.build(
            row_shape, self.likelihood, self.settings.seed, device, skip_connection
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
    unpaid: str | None  # why even that would not make such a certificate hold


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
) -> Trainer:
    kind, row_shape = TRAINERS[settings.adapt_layers], tasks[0].X.shape[1:]
    learner, network = spec.build(row_shape, runtime.device, kind.wants_skip_connection)
    size = kind.job_size(settings, sizes_of(tasks), spec.settings.batch_size, network)
    size.check_memory(row_shape)

    tasks = list(map(Task.take, tasks, orders_by_size(tasks, spec.settings.seed)))
    learner = spec.scaled(learner, [task.X for task in tasks])
    rows = TaskRows.stack(tasks, learner.network.scaling, spec.targets, network)
    graphed = not skorch_loop.watches_gradients(settings.callbacks) and runtime.cuda_graph
    return kind(learner, network, rows, settings, size, graphed)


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
    validates = settings.kl_weight is None and spec.targets.are_shared
    waiting = pick_validation_tasks(trainer.rows.sizes, seed) if validates else everything[:0]
    trainer.train_on(np.setdiff1d(everything, waiting))

    def before_round() -> None:
        nonlocal waiting
        if len(waiting) and trainer.n_steps >= _VALIDATE_AT * trainer.size.n_steps:
            trainer.validate(waiting)
            trainer.train_on(everything)
            waiting = waiting[:0]

    history = skorch_loop.run(trainer, before_round, settings.callbacks, settings.verbose)
    if len(waiting):  # training stopped early
        trainer.validate(waiting)
    learner, hyper_kl = trainer.finish(derive(seed, Stream.DEPLOYED_PRIOR) if draw else None)
    return MetaFit(learner, history, hyper_kl, trainer.unpaid)
