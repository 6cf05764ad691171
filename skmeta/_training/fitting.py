"""The one way to train a prior."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from skorch.history import History

from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._learners.all_layers.plain_prior import PlainTrainer
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from skmeta._learners.base import Diverged, Learner
from skmeta._learners.last_layer.blind_head import BlindTrainer
from skmeta._learners.last_layer.few_shot import FewShotTrainer
from skmeta._learners.last_layer.forward import ForwardTrainer
from skmeta._learners.last_layer.trainer import LastLayerTrainer, NoLastLayer
from skmeta._learners.settings import TrainSettings, order_by_size
from skmeta._learners.trainer import VALIDATE_AT, Trainer
from skmeta._learners.validation import pick_validation_tasks
from skmeta._runtime.device import full_precision
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta._training import callbacks, skorch_loop
from skmeta._training.by_rows import is_large, train_by_rows
from skmeta._training.selection import Lost, Selection
from skmeta._training.untrained import LearnerSpec

Trainers = Sequence[Callable[..., Trainer]]


class MetaFit(NamedTuple):
    learner: Learner
    history: History
    hyper_kl: float | None  # what certifying on the training tasks costs, if the prior was drawn
    unpaid: str | None  # why even that would not make such a certificate hold
    # A stand-in for new tasks: the validation tasks, with the learner from before they joined.
    # Without any, it is the final learner with the tasks that it was trained on, which flatter it.
    rehearsal: tuple[Learner, Rows]


def trainers_for(family: Family, layers: str, plain_prior: bool = False) -> Trainers:
    """Those to try, quickest first. A later one must do clearly better to win."""
    blind = BlindTrainer if family.are_shared else FewShotTrainer
    last: Trainers = [
        partial(blind if recipe.is_blind else LastLayerTrainer, recipe=recipe)
        for recipe in family.head_recipes
    ]
    if plain_prior:
        return [PlainTrainer]
    if layers == "last" or not family.are_shared:
        return last
    return [AllLayersTrainer] if layers == "all" else [*last, AllLayersTrainer]


def fit_prior(
    rows: Rows,
    specs: Sequence[LearnerSpec],
    settings: TrainSettings,
    trainers: Trainers,
    runtime: Runtime,
    *,
    draw: bool,
) -> MetaFit:
    """Meta-train. The prior is a `draw` from the hyper-posterior, or else its centre.

    The `specs` differ in their families. The first trainer chooses among those.
    """
    callbacks.check(settings.callbacks)
    seed, family, waiting = specs[0].settings.seed, specs[0].family, np.zeros(0, dtype=int)
    if (settings.kl_weight is None or family.has_noise) and family.are_shared:
        waiting = pick_validation_tasks(rows.sizes, seed)
    if not len(waiting):
        trainers = trainers[-1:] if settings.adapt_layers == "auto" else trainers[:1]
        specs = specs[:1]
    unit = 1.0 if rows.weight is None else float(rows.weight.mean())
    rows = replace(specs[0].settings, unit_weight=unit).in_unit_weights(rows)
    rows = replace(rows, raw=None).take(order_by_size(rows, seed), rows.sizes)
    validation = rows.select(waiting)
    if specs[0].architecture.module is None:
        scaling = specs[0].scaled(rows)
        specs = [replace(spec, scaling=scaling) for spec in specs]
    if len(waiting) and settings.adapt_layers != "all" and _is_large_table(specs[0], rows):
        with full_precision(runtime.device):
            staged = [_staged(spec, rows, waiting, runtime.device) for spec in specs]
        if any(staged):
            specs = [spec for spec in staged if spec]
            trainers = [ForwardTrainer]

    def train(
        spec: LearnerSpec,
        kind: Callable[..., Trainer],
        settings: TrainSettings,
        selection: Selection | None,
    ) -> MetaFit:
        graphed = runtime.cuda_graph and not callbacks.watch_gradients(settings.callbacks)
        here, build = (
            Runtime(runtime.device, cuda_graph=graphed),
            partial(spec.build, rows, runtime.device),
        )
        with full_precision(runtime.device), closing(kind(build, rows, settings, here)) as trainer:
            history, early = _run(trainer, waiting, validation, selection)
            unpaid = trainer.unpaid if draw else "the prior was learned on these very tasks"
            deployed = derive(seed, Stream.DEPLOYED_PRIOR) if draw else None
            learner, hyper_kl = trainer.finish(deployed)
        # The choice of learner is one more hyper-parameter, under a uniform hyper-prior.
        hyper_kl = None if hyper_kl is None else hyper_kl + math.log(len(specs) * len(trainers))
        rehearsal = (early, validation) if early else (learner, rows)
        own = replace(learner.settings, unit_weight=unit)
        learner = replace(learner, family=learner.family.trained(), settings=own)
        return MetaFit(learner, history, hyper_kl, unpaid, rehearsal)

    if len(specs) * len(trainers) == 1:
        return train(specs[0], trainers[0], settings, None)
    selection, quiet = Selection(validation, runtime), replace(settings, callbacks=[])
    winners: list[tuple[LearnerSpec, Callable[..., Trainer], MetaFit]] = []
    may_lack = [NoLastLayer] if settings.adapt_layers == "auto" else []
    for kind in trainers:
        for spec in [winners[-1][0]] if winners else specs:
            with suppress(Lost, *may_lack, *([Diverged] if winners else [])):
                winners.append((spec, kind, train(spec, kind, quiet, selection)))
    spec, kind, fitted = winners[-1]
    # Callbacks are meant to see one training run, and the one that counts.
    return train(spec, kind, settings, None) if settings.callbacks else fitted


def _is_large_table(spec: LearnerSpec, rows: Rows) -> bool:
    """Only the default network has its scaling yet, and only a table's has a limit per column."""
    return is_large(rows) and spec.scaling is not None and np.ndim(spec.scaling.limit) > 0


def _staged(
    spec: LearnerSpec, rows: Rows, waiting: np.ndarray, device: torch.device
) -> LearnerSpec | None:
    seed = derive(spec.settings.seed, Stream.BY_ROWS)
    pooled = train_by_rows(rows, waiting, spec.scaled(rows), spec.family, seed, device)
    return replace(spec, architecture=replace(spec.architecture, pooled=pooled)) if pooled else None


def _run(
    trainer: Trainer, waiting: np.ndarray, validation: Rows, selection: Selection | None
) -> tuple[History, Learner | None]:
    """Train, with the validation tasks `waiting` until their turn. Also give the learner then."""
    everything, early = np.arange(len(trainer.rows)), None
    trainer.train_on(np.setdiff1d(everything, waiting))

    def validate() -> None:
        nonlocal early
        trainer.validate(validation)
        early = trainer.finish(None)[0]
        if selection is not None:
            selection.enter(early, trainer.network)

    def before_round() -> None:
        if len(waiting) and not early and trainer.n_steps >= VALIDATE_AT * trainer.size.n_steps:
            validate()
            trainer.train_on(everything)

    history = skorch_loop.run(trainer, before_round)
    if len(waiting) and not early:  # training stopped first
        validate()
    return history, early
