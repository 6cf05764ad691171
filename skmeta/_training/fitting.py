"""From training tasks to a base learner."""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.history import History

from skmeta._data.scaling import Scaling
from skmeta._data.validation import Pooled, Task, sizes_of
from skmeta._families.likelihoods import Likelihood
from skmeta._families.targets import Targets
from skmeta._learners.all_layers.learner import AllLayersLearner, AllLayersSolver
from skmeta._learners.all_layers.plain_prior import PlainTrainer
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from skmeta._learners.base import BaseLearner
from skmeta._learners.gaussians import Prior
from skmeta._learners.last_layer.blind_head import BlindTrainer
from skmeta._learners.last_layer.regression_head import FirmRegressionTrainer, FreeRegressionTrainer
from skmeta._learners.last_layer.trainer import LastLayerTrainer, NoLastLayer
from skmeta._learners.rows import TaskRows
from skmeta._learners.settings import AdaptSettings, TrainSettings, shuffled
from skmeta._learners.trainer import Trainer
from skmeta._learners.validation import Candidates, Choice, choose, pick_validation_tasks
from skmeta._network.network import Network
from skmeta._network.stored import StoredNetwork
from skmeta._runtime.device import full_precision
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta._training import callbacks, skorch_loop
from skmeta._training.architecture import N_TRIAL_ROWS, Architecture
from skmeta._training.selection import Contest, Lost

# From scratch the noise is unknown, and a KL weight stands in for its variance.
_FIRST_KL_WEIGHTS, _FEWEST_TO_CHOOSE = (0.3, 0.05, 0.01, 0.002), 8
_FIRST_SPREAD = 0.3
_VALIDATE_AT = 0.7  # of the steps; the validation tasks train for the rest


@dataclass(frozen=True)
class LearnerSpec:
    """All of a base learner that is known before any training."""

    architecture: Architecture
    targets: Targets
    likelihood: Likelihood
    settings: AdaptSettings

    def build(
        self,
        tables: Sequence[np.ndarray],
        device: torch.device,
        skip_connection: bool = False,
        are_all_rows: bool = True,
    ) -> tuple[AllLayersLearner, Network]:
        """A learner with a broad prior around the module's own weights, for these shuffled rows."""
        rows = np.concatenate([X[:N_TRIAL_ROWS] for X in tables[:N_TRIAL_ROWS]])
        network, blueprint, standardize = self.architecture.build(
            rows, self.likelihood, self.settings.seed, device, skip_connection
        )
        mean, std = network.own_weights(), network.per_weight(network.unit_spreads())
        prior = Prior(mean, std, mean.new_zeros(0, len(mean))).stored()
        scaling = Scaling.fit(tables, are_all_rows) if standardize else Scaling.none()
        stored = StoredNetwork(blueprint, rows.shape[1:], scaling)
        learner = AllLayersLearner(stored, self.targets, self.likelihood, prior, self.settings)
        return learner, network


class Rehearsal(NamedTuple):
    """A stand-in for the learner on new tasks.

    It is the learner from before the validation tasks joined, with those tasks. Without any, it is
    the final one with the tasks that it was trained on, which flatter it.
    """

    learner: BaseLearner
    tasks: Sequence[Task]


class MetaFit(NamedTuple):
    learner: BaseLearner
    history: History
    hyper_kl: float | None  # what certifying on the training tasks costs, if the prior was drawn
    unpaid: str | None  # why even that would not make such a certificate hold
    rehearsal: Rehearsal


def rows_that_move_the_prior(task: Task, settings: AdaptSettings) -> Task:
    """All rows, if the settings leave none for that."""
    n_rows = settings.n_prior_rows(sizes_of([task]))[0]
    return task.take(settings.row_order(Pooled.of([task]))[: n_rows or None])


def untrained_learner(
    task: Task, seen: Task, spec: LearnerSpec, device: torch.device, choose_kl_weight: bool
) -> BaseLearner:
    """A learner for one task from scratch. Only the `seen` rows shape its randomised predictor."""
    learner, network = spec.build([seen.X], device, are_all_rows=False)
    if not spec.likelihood.has_noise or len(task.y) < 2:
        return learner
    # A wide prior's noise would blur the fit, which classes forgive but numbers do not.
    prior = replace(learner.prior, std=_FIRST_SPREAD * learner.prior.std)
    learner = replace(learner, prior=prior)

    def best(rows: Task, candidates: Candidates) -> Choice:
        solver = AllLayersSolver(learner, network, learner.prior.on(device))
        with full_precision(device):
            return choose(solver, solver.support_rows(Pooled.of([rows])), candidates)

    kl_weight = spec.settings.kl_weight
    if choose_kl_weight and len(seen.y) >= _FEWEST_TO_CHOOSE:
        kl_weight = best(seen, [(weight, 0.0) for weight in _FIRST_KL_WEIGHTS]).kl_weight
    temperatures = best(task, [(kl_weight, 0.0)]).temperatures
    settings = replace(spec.settings, kl_weight=kl_weight)
    return replace(learner, settings=settings, temperatures=temperatures)


def make_trainer(
    kind: Any, tasks: Sequence[Task], spec: LearnerSpec, settings: TrainSettings, runtime: Runtime
) -> Trainer:
    """`tasks` have their rows in random order."""
    row_shape = tasks[0].X.shape[1:]
    learner, network = spec.build([task.X for task in tasks], runtime.device, kind.shares_layers)
    size = kind.job_size(settings, sizes_of(tasks), spec.settings.batch_size, network)
    size.check_memory(row_shape)
    rows = TaskRows.stack(
        Pooled.of(tasks), learner.network.scaling, spec.targets.for_prior, network
    )
    graphed = not callbacks.watch_gradients(settings.callbacks) and runtime.cuda_graph
    return kind(learner, network, rows, settings, size, graphed)


def _candidates(
    settings: TrainSettings, spec: LearnerSpec, can_choose: bool
) -> Sequence[type[Trainer]]:
    """The trainers to try, quickest first. A later one must do clearly better to win."""
    layers = settings.adapt_layers
    if not spec.targets.are_shared:
        return [BlindTrainer]
    if settings.plain_prior:
        return [PlainTrainer]
    # With two classes the blind head has nothing on the other, whose mean can be 0 as well.
    last = [LastLayerTrainer, BlindTrainer][: 1 + (spec.likelihood.n_outputs > 2)]
    if spec.likelihood.has_noise:
        last = [FirmRegressionTrainer, FreeRegressionTrainer]
    if layers == "last":
        return last if can_choose else last[:1]
    return [*last, AllLayersTrainer] if layers == "auto" and can_choose else [AllLayersTrainer]


def learn_prior(
    tasks: Sequence[Task],
    spec: LearnerSpec,
    settings: TrainSettings,
    runtime: Runtime,
    *,
    draw: bool,
) -> MetaFit:
    """Meta-train. The prior is a `draw` from the hyper-posterior, or else its centre."""
    callbacks.check(settings.callbacks)
    seed, validation = spec.settings.seed, np.zeros(0, dtype=int)
    if (settings.kl_weight is None or spec.likelihood.has_noise) and spec.targets.are_shared:
        validation = pick_validation_tasks(sizes_of(tasks), seed)
    kinds = _candidates(settings, spec, len(validation) > 0)
    tasks = shuffled(tasks, seed)

    def train(kind: type[Trainer], settings: TrainSettings, contest: Contest | None) -> MetaFit:
        with closing(make_trainer(kind, tasks, spec, settings, runtime)) as trainer:
            (history, early), unpaid = _run(trainer, validation, contest), trainer.unpaid
            learner, hyper_kl = trainer.finish(
                derive(seed, Stream.DEPLOYED_PRIOR) if draw else None
            )
        # The choice of learner is one more hyper-parameter, under a uniform hyper-prior.
        hyper_kl = None if hyper_kl is None else hyper_kl + math.log(len(kinds))
        targets = learner.targets.with_noise(learner.likelihood.dispersion**0.5)
        rehearsal = Rehearsal(early or learner, [tasks[i] for i in validation] or tasks)
        return MetaFit(replace(learner, targets=targets), history, hyper_kl, unpaid, rehearsal)

    if len(kinds) == 1:
        return train(kinds[0], settings, None)
    contest = Contest([tasks[i] for i in validation], runtime)
    for kind in kinds:
        with suppress(Lost, *[NoLastLayer] * (AllLayersTrainer in kinds)):
            winner = kind, train(kind, replace(settings, callbacks=[]), contest)
    # Callbacks are meant to see one training run, and the one that counts.
    return train(winner[0], settings, None) if settings.callbacks else winner[1]


def _run(
    trainer: Trainer, waiting: np.ndarray, contest: Contest | None
) -> tuple[History, BaseLearner | None]:
    """Train, with the validation tasks `waiting` until their turn. Also give the learner then."""
    everything, early = np.arange(len(trainer.rows)), None
    trainer.train_on(np.setdiff1d(everything, waiting))

    def validate() -> None:
        nonlocal waiting, early
        trainer.validate(waiting)
        early = trainer.finish(None)[0]
        if contest is not None:
            contest.enter(trainer, early)
        waiting = waiting[:0]

    def before_round() -> None:
        if len(waiting) and trainer.n_steps >= _VALIDATE_AT * trainer.size.n_steps:
            validate()
            trainer.train_on(everything)

    settings = trainer.settings
    history = skorch_loop.run(trainer, before_round, settings.callbacks, settings.verbose)
    if len(waiting):  # training stopped early
        validate()
    return history, early
