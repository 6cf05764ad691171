"""`fit_prior`, the one way to train a prior.

An estimator calls it with the tasks that are not held out. It sets some aside as validation tasks,
asks `candidates` which trainers to run, runs each through `skorch_loop`, and returns the best
learner. The estimator then wraps that learner in a `Prior`, and certifies it.
"""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from skorch.history import History

from skmeta._data.rows import Rows
from skmeta._learners.base import DivergedError, Learner
from skmeta._learners.last_layer.trainer import NoLastLayerError
from skmeta._learners.settings import TrainSettings, order_by_size
from skmeta._learners.trainer import Trainer
from skmeta._learners.validation import pick_validation_tasks
from skmeta._runtime.precision import full_precision
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.workers import Runtime
from skmeta._training import callbacks, candidates, skorch_loop
from skmeta._training.architecture import check_width
from skmeta._training.candidates import Trainers
from skmeta._training.selection import ENOUGH_TASKS, is_clearly_better
from skmeta._training.untrained import LearnerSpec


class MetaFit(NamedTuple):
    """A trained learner, with what its certificates need to know of the training."""

    learner: Learner
    history: History
    # The nats that a certificate on the training tasks must count as its hyper-KL. None if the
    # prior is the hyper-posterior's centre and not a draw from it.
    hyper_kl: float | None
    # Why the training tasks cannot certify the learner, as a phrase for users: something was
    # learned from them that `hyper_kl` does not account for. None if they can.
    unpaid: str | None
    # A learner and some tasks on which to estimate how the final learner will do on new tasks,
    # without using held-out ones. They are the validation tasks, and the learner as it was before
    # it trained on them. Candidates are compared on this pair, and diagnostics read it. With no
    # validation tasks it is the final learner and all training tasks, so estimates are optimistic.
    rehearsal: tuple[Learner, Rows]


def fit_prior(
    rows: Rows,
    specs: Sequence[LearnerSpec],
    settings: TrainSettings,
    trainers: Trainers,
    *,
    runtime: Runtime,
    draw: bool,
) -> MetaFit:
    """Meta-train on `rows`, and return the best learner.

    With `draw`, the prior is one random draw from the hyper-posterior, as a certificate on the
    training tasks needs. Otherwise it is the hyper-posterior's centre.

    The `specs` differ only in their families. Both they and the `trainers` are in order of
    preference: a later one must do clearly better on the validation tasks.
    """
    callbacks.check(settings.callbacks)
    validation_tasks = _validation_tasks(rows, specs[0], settings)
    if not len(validation_tasks):
        trainers = candidates.without_validation(
            trainers, settings.adapt_layers, is_table=specs[0].architecture.is_table
        )
        specs = specs[:1]

    # Row weights are divided by their mean. The learner keeps that mean, to divide new tasks' by.
    unit_weight = 1.0 if rows.weight is None else float(rows.weight.mean())
    rows = replace(specs[0].settings, unit_weight=unit_weight).in_unit_weights(rows)
    # A seeded permutation of each task's rows, which depends only on the task's size.
    shuffled_in_tasks = order_by_size(rows, specs[0].settings.seed)
    rows = replace(rows, raw=None).take(shuffled_in_tasks, rows.sizes)
    if specs[0].architecture.module is None:  # a user's module may turn out to take no scaling
        specs = _with_scaling(specs, rows)

    job = _Job(rows, validation_tasks, settings, runtime, draw)
    try:
        fit = job.train_best(specs, trainers)
    except NoLastLayerError:
        remaining = candidates.without_last_layer(trainers)
        if not remaining:
            raise
        fit = job.train_best(specs, remaining)

    if fit.hyper_kl is not None:
        # The choice of a learner is one more hyper-parameter, under a uniform hyper-prior. The
        # shortlist looks at the data, so the trainers that it leaves out count too.
        fit = fit._replace(hyper_kl=fit.hyper_kl + math.log(len(specs) * len(trainers)))
    learner = replace(
        fit.learner,
        family=fit.learner.family.trained(fit.learner.step_variance),
        settings=replace(fit.learner.settings, unit_weight=unit_weight),
    )
    return fit._replace(learner=learner)


def _validation_tasks(rows: Rows, spec: LearnerSpec, settings: TrainSettings) -> np.ndarray:
    """The indices of the validation tasks, which the first `VALIDATE_AT` of the steps leave out.

    There are none unless something is to be tuned on them: `kl_weight="auto"`, which is None here,
    a regression's noise, or the last layer's prior. Tasks with their own classes validate on
    classes instead.
    """
    has_something_to_tune = (
        settings.kl_weight is None
        or spec.family.noise.is_learned
        or settings.adapt_layers == "last"
    )
    if has_something_to_tune and spec.family.targets.are_shared:
        return pick_validation_tasks(rows.sizes, spec.settings.seed)
    return np.zeros(0, dtype=int)


def _with_scaling(specs: Sequence[LearnerSpec], rows: Rows) -> list[LearnerSpec]:
    """Fit the default network's scaling once, for all candidates."""
    check_width(rows.X[0].size)  # first, as scaling such wide rows would be work for nothing
    scaling = specs[0].scaling_for(rows)
    return [replace(spec, scaling=scaling) for spec in specs]


class _Run(NamedTuple):
    """One candidate, and what training made of it."""

    spec: LearnerSpec
    make_trainer: type[Trainer]
    fit: MetaFit


@dataclass(frozen=True)
class _Job:
    """What all candidates of one `fit_prior` share."""

    rows: Rows  # each task's are in random order
    validation_tasks: np.ndarray  # indices
    settings: TrainSettings
    runtime: Runtime
    draw: bool

    def train_best(self, specs: Sequence[LearnerSpec], trainers: Trainers) -> MetaFit:
        """Choose among the `specs` with the first trainer, and then among the `trainers`."""
        # The candidates train with no callbacks.
        unwatched = replace(self, settings=replace(self.settings, callbacks=[]))
        shortlist = partial(
            candidates.shortlist, rows=self.rows, n_validation_tasks=len(self.validation_tasks)
        )
        trainers = shortlist(trainers, specs[0])
        specs = candidates.worth_comparing(specs, trainers[0])
        if len(specs) > 1:
            specs = unwatched._after_trials(specs, trainers[0])
        if len(specs) == len(trainers) == 1:
            return self._train(specs[0], trainers[0]).fit

        best = unwatched._train(specs[0], trainers[0])
        for spec in specs[1:]:
            best = unwatched._challenge(best, spec, trainers[0])
        # On a handful of tasks an order may win by chance, so it must beat the other trainers too.
        spec = best.spec if len(self.validation_tasks) >= ENOUGH_TASKS else specs[0]
        for make_trainer in shortlist(trainers, spec)[1:]:
            best = unwatched._challenge(best, spec, make_trainer)
        if self.settings.callbacks:
            # Callbacks are meant to see one training run, and the one that counts.
            best = self._train(best.spec, best.make_trainer)
        return best.fit

    def _after_trials(
        self, specs: Sequence[LearnerSpec], trainer: type[Trainer]
    ) -> Sequence[LearnerSpec]:
        """Give each family a short trial, and return the specs that are worth training in full."""
        trial = replace(self, settings=replace(self.settings, is_trial=True, verbose=0))
        best = trial._train(specs[0], trainer)
        for spec in specs[1:]:
            best = trial._challenge(best, spec, trainer)
        # A trial may have no network. Only one can show classes that lie in no order along a line.
        if best.spec is not specs[0] and not best.spec.family.targets.are_numbers:
            return specs
        return [best.spec]

    def _challenge(self, best: _Run, spec: LearnerSpec, make_trainer: type[Trainer]) -> _Run:
        """Train one more candidate, and return the better run. A candidate that diverges loses."""
        with suppress(DivergedError):
            challenger = self._train(spec, make_trainer)
            # The learners are compared as they were before they trained on the validation tasks.
            new_learner, validation = challenger.fit.rehearsal
            best_learner, _ = best.fit.rehearsal
            if is_clearly_better(new_learner, best_learner, validation, self.runtime):
                return challenger
        return best

    def _train(self, spec: LearnerSpec, make_trainer: type[Trainer]) -> _Run:
        """Train one candidate to the end."""
        device = self.runtime.device
        watches_gradients = callbacks.watch_gradients(self.settings.callbacks)
        runtime = Runtime(device, cuda_graph=self.runtime.cuda_graph and not watches_gradients)
        build = partial(spec.build, self.rows, device)
        with (
            full_precision(device),
            closing(make_trainer(build, self.rows, self.settings, runtime)) as trainer,
        ):
            history, rehearsal = self._take_all_steps(trainer)
            if self.draw:
                unpaid = trainer.unpaid
                draw_seed = derive(spec.settings.seed, Stream.DEPLOYED_PRIOR)
            else:
                unpaid = "the prior was learned on these very tasks"
                draw_seed = None
            learner, hyper_kl = trainer.finish(draw_seed)
        fit = MetaFit(learner, history, hyper_kl, unpaid, rehearsal or (learner, self.rows))
        return _Run(spec, make_trainer, fit)

    def _take_all_steps(self, trainer: Trainer) -> tuple[History, tuple[Learner, Rows] | None]:
        """Train without the validation tasks, tune on them, and then train on all tasks.

        The second result is `MetaFit.rehearsal`, or None if there are no validation tasks.
        """
        all_tasks = np.arange(self.rows.n_tasks)
        trainer.train_on(np.setdiff1d(all_tasks, self.validation_tasks))
        if not len(self.validation_tasks):
            return skorch_loop.run(trainer, before_round=lambda: None), None

        validation = self.rows.select(self.validation_tasks)
        validated_learner: Learner | None = None

        def validate() -> Learner:
            trainer.validate(validation)
            learner, _ = trainer.finish(draw_seed=None)
            trainer.train_on(all_tasks)
            return learner

        def validate_when_due() -> None:
            nonlocal validated_learner
            if validated_learner is None and trainer.is_validation_due:
                validated_learner = validate()

        history = skorch_loop.run(trainer, before_round=validate_when_due)
        if validated_learner is None:  # training ended before a round began that late
            validated_learner = validate()
        return history, (validated_learner, validation)
