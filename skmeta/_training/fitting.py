"""The one way to train a prior."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from skorch.history import History

from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._learners.all_layers.plain_prior import PlainTrainer
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from skmeta._learners.base import Learner
from skmeta._learners.last_layer.blind_head import BlindTrainer
from skmeta._learners.last_layer.trainer import LastLayerTrainer, NoLastLayer
from skmeta._learners.settings import TrainSettings, order_by_size
from skmeta._learners.trainer import Trainer
from skmeta._learners.validation import pick_validation_tasks
from skmeta._runtime.device import full_precision
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta._training import callbacks, skorch_loop
from skmeta._training.selection import Lost, Selection
from skmeta._training.untrained import LearnerSpec

Trainers = Sequence[Callable[..., Trainer]]

_VALIDATE_AT = 0.7  # of the steps; the validation tasks train for the rest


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
    last: Trainers = [
        partial(BlindTrainer if recipe.is_blind else LastLayerTrainer, recipe=recipe)
        for recipe in family.head_recipes
    ]
    if plain_prior:
        return [PlainTrainer]
    if layers == "last" or not family.are_shared:
        return last
    return [AllLayersTrainer] if layers == "all" else [*last, AllLayersTrainer]


def fit_prior(
    rows: Rows,
    spec: LearnerSpec,
    settings: TrainSettings,
    trainers: Trainers,
    runtime: Runtime,
    *,
    draw: bool,
) -> MetaFit:
    """Meta-train. The prior is a `draw` from the hyper-posterior, or else its centre."""
    callbacks.check(settings.callbacks)
    seed, family, waiting = spec.settings.seed, spec.family, np.zeros(0, dtype=int)
    if (settings.kl_weight is None or family.has_noise) and family.are_shared:
        waiting = pick_validation_tasks(rows.sizes, seed)
    if not len(waiting):
        trainers = trainers[-1:] if settings.adapt_layers == "auto" else trainers[:1]
    rows = replace(rows, raw=None).take(order_by_size(rows, seed), rows.sizes)
    validation, build = rows.select(waiting), partial(spec.build, rows, runtime.device)

    def train(
        kind: Callable[..., Trainer], settings: TrainSettings, selection: Selection | None
    ) -> MetaFit:
        graphed = runtime.cuda_graph and not callbacks.watch_gradients(settings.callbacks)
        here = Runtime(runtime.device, cuda_graph=graphed)
        with full_precision(runtime.device), closing(kind(build, rows, settings, here)) as trainer:
            history, early = _run(trainer, waiting, validation, selection)
            unpaid = trainer.unpaid if draw else "the prior was learned on these very tasks"
            learner, hyper_kl = trainer.finish(
                derive(seed, Stream.DEPLOYED_PRIOR) if draw else None
            )
        # The choice of learner is one more hyper-parameter, under a uniform hyper-prior.
        hyper_kl = None if hyper_kl is None else hyper_kl + math.log(len(trainers))
        learner = replace(learner, family=learner.family.trained())
        return MetaFit(
            learner, history, hyper_kl, unpaid, (early, validation) if early else (learner, rows)
        )

    if len(trainers) == 1:
        return train(trainers[0], settings, None)
    selection = Selection(validation, runtime)
    for kind in trainers:
        with suppress(Lost, *([NoLastLayer] if settings.adapt_layers == "auto" else [])):
            winner = kind, train(kind, replace(settings, callbacks=[]), selection)
    # Callbacks are meant to see one training run, and the one that counts.
    return train(winner[0], settings, None) if settings.callbacks else winner[1]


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
            selection.enter(trainer, early)

    def before_round() -> None:
        if len(waiting) and not early and trainer.n_steps >= _VALIDATE_AT * trainer.size.n_steps:
            validate()
            trainer.train_on(everything)

    history = skorch_loop.run(trainer, before_round)
    if len(waiting) and not early:  # training stopped first
        validate()
    return history, early
