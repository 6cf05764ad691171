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
from skmeta._learners.base import Diverged, Learner
from skmeta._learners.last_layer.forward import ForwardTrainer
from skmeta._learners.last_layer.trainer import NoLastLayer
from skmeta._learners.settings import TrainSettings, order_by_size
from skmeta._learners.trainer import VALIDATE_AT, Trainer
from skmeta._learners.validation import pick_validation_tasks
from skmeta._runtime.precision import full_precision
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta._training import callbacks, skorch_loop
from skmeta._training.architecture import check_width
from skmeta._training.by_rows import is_large, train_by_rows
from skmeta._training.candidates import Trainers, shortlist
from skmeta._training.selection import Lost, Selection
from skmeta._training.untrained import LearnerSpec

_GLIMPSE_AT, _FEWEST_STEPS_TO_TELL = 0.2, 30


class MetaFit(NamedTuple):
    learner: Learner
    history: History
    hyper_kl: float | None  # what certifying on the training tasks costs, if the prior was drawn
    unpaid: str | None  # why even that would not make such a certificate hold
    # A stand-in for new tasks: the validation tasks, with the learner from before they joined.
    # Without any, it is the final learner with the tasks that it was trained on, which flatter it.
    rehearsal: tuple[Learner, Rows]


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
        check_width(rows.X[0].size)
        scaling = specs[0].scaled(rows)
        specs = [replace(spec, scaling=scaling) for spec in specs]
    if len(waiting) and settings.adapt_layers != "all" and _is_large_table(specs[0], rows):
        with full_precision(runtime.device):
            staged = [_staged(spec, rows, waiting, runtime.device) for spec in specs]
        if any(staged):
            specs = [spec for spec in staged if spec]
            trainers = [ForwardTrainer]
    # The choice of learner is one more hyper-parameter, under a uniform hyper-prior.
    price_of_choice = math.log(len(specs) * len(trainers))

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
        hyper_kl = None if hyper_kl is None else hyper_kl + price_of_choice
        rehearsal = (early, validation) if early else (learner, rows)
        own = replace(learner.settings, unit_weight=unit)
        learner = replace(learner, family=learner.family.trained(), settings=own)
        return MetaFit(learner, history, hyper_kl, unpaid, rehearsal)

    def best_of(kinds: Trainers) -> MetaFit:
        if len(specs) * len(kinds) == 1:
            return train(specs[0], kinds[0], settings, None)
        selection, quiet = Selection(validation, runtime), replace(settings, callbacks=[])
        winners: list[tuple[LearnerSpec, Callable[..., Trainer], MetaFit]] = []
        for kind in kinds:
            for spec in [winners[-1][0]] if winners else specs:
                with suppress(Lost, *([Diverged] if winners else [])):
                    winners.append((spec, kind, train(spec, kind, quiet, selection)))
        spec, kind, fitted = winners[-1]
        # Callbacks are meant to see one training run, and the one that counts.
        return train(spec, kind, settings, None) if settings.callbacks else fitted

    with suppress(
        *([NoLastLayer] if settings.adapt_layers == "auto" and family.are_shared else [])
    ):
        return best_of(
            shortlist(trainers, rows, len(waiting), specs[0].architecture.module is None)
        )
    return best_of(trainers[-1:])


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
    everything, early, was_glimpsed = np.arange(len(trainer.rows)), None, False
    trainer.train_on(np.setdiff1d(everything, waiting))

    def validate() -> None:
        nonlocal early
        trainer.validate(validation)
        early = trainer.finish(None)[0]
        if selection is not None:
            selection.enter(early, trainer.network)

    def before_round() -> None:
        nonlocal was_glimpsed
        done = trainer.n_steps / trainer.size.n_steps
        if (
            selection
            and not was_glimpsed
            and _GLIMPSE_AT <= done < VALIDATE_AT / 2
            and trainer.n_steps >= _FEWEST_STEPS_TO_TELL
        ):
            was_glimpsed = True
            take = partial(trainer.glimpse, validation)
            selection.glimpse(take, trainer.learner.layers, trainer.network)
        if len(waiting) and not early and done >= VALIDATE_AT:
            validate()
            trainer.train_on(everything)

    history = skorch_loop.run(trainer, before_round)
    if len(waiting) and not early:  # training stopped first
        validate()
    return history, early
