"""`Prior`, the engine behind every estimator.

A prior is all that meta-training leaves: a `Learner`, the transformers in front of it, a record of
the training rows, and its certificates. It checks users' rows, adapts to them, predicts and
certifies. It never changes and belongs to no device, so threads and estimators share it freely.
Users hold it inside a `MetaPrior`. `training.train_prior` makes one.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import joblib
import numpy as np
import torch
from sklearn.base import BaseEstimator

from skmeta._certificates.forecast import CertifyDefaults
from skmeta._certificates.of_tasks import certify_tasks
from skmeta._certificates.options import CertifyOptions, Claim, make_loss
from skmeta._certificates.prequential import Observer
from skmeta._certificates.record import Certificate, noted, voided, without_single_tasks
from skmeta._certificates.seen.rows import CheckedTasks, with_raw
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._certificates.single_task import Adapted, adapt_tasks
from skmeta._compose import callers
from skmeta._compose.steps import Stage
from skmeta._data import splits
from skmeta._data.rows import Rows
from skmeta._data.validation import check_rows
from skmeta._families.base import Family
from skmeta._families.labels import labels_of_task
from skmeta._learners.base import Keep, Learner
from skmeta._network.encoding import each_row_once
from skmeta._prior.checking import check_new_tasks, column_checker
from skmeta._prior.descriptions import Setting, note_on, with_descriptions
from skmeta._prior.placement import Placement
from skmeta._prior.preprocessing import (
    Incoming,
    Tasks,
    cells_before,
    rows_through_stages,
    through_stages,
)
from skmeta._runtime.workers import Runtime
from skmeta.bounds import Bound
from skmeta.losses import Loss

OTHER_SETTINGS = (
    "this prior's settings for adapting differ from those that were certified. Call "
    "skmeta.certify(prior, fresh_tasks)."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Prior:
    """A learner, with all that it takes to use it on users' data.

    In its methods, `owner` is the name of the calling estimator, which error messages give.
    """

    learner: Learner
    feature_names: np.ndarray | None  # of the columns that come out of the `stages`
    # By this it notices a training task. None if it has seen no row, and so needs no check.
    training_rows: TrainingRows | None = field(default_factory=TrainingRows)
    defaults: CertifyDefaults = field(default_factory=CertifyDefaults)
    stages: tuple[Stage, ...] = ()  # the transformers that it carries, the outermost first
    # The names of a pipeline's steps that were in front of it in `fit`, and that it does not carry.
    missing_steps: tuple[str, ...] = ()
    class_descriptions: Setting = None  # only if tasks have their own classes
    certificate: Certificate | None = None  # None if it was saved without one
    holdout_certificate: Certificate | None = None

    @property
    def family(self) -> Family:
        return self.learner.family

    @property
    def delta(self) -> float:
        """The chance of failure that a certificate gets, unless the caller names another."""
        return self.defaults.delta or self.learner.settings.delta

    @property
    def n_raw_features(self) -> int | None:
        """The number of columns in users' rows. None if those are texts or images."""
        return self.stages[0].n_features if self.stages else self.learner.network.row_shape[0]

    @property
    def raw_feature_names(self) -> np.ndarray | None:
        """The names of the columns in users' rows, if `fit` got data frames."""
        return self.stages[0].feature_names if self.stages else self.feature_names

    def runtime(self, placement: Placement, *rows: Rows) -> Runtime:
        """Where to work on these rows."""
        return placement.for_use(self.learner, n_rows=sum(len(part.y) for part in rows))

    # Checking users' rows.

    def refuse_without_steps(self, estimator: Any = None) -> None:
        """Refuse a call that would skip the `missing_steps`.

        It passes while a pipeline is fitting or scoring `estimator`, and so supplies some steps.
        """
        if self.missing_steps and not callers.look_around(estimator).steps:
            raise ValueError(
                "This model or prior was fitted behind the pipeline's step "
                f"{self.missing_steps[0]!r}, and would misread rows that have not been through "
                "that step. Call skmeta.adapt(pipeline, ...) or skmeta.certify(pipeline, ...), or "
                "use skmeta.extract_prior(pipeline), which includes the pipeline's transformers."
            )

    def check_rows(
        self, X: Any, *, owner: str, row_numbers: np.ndarray | None = None
    ) -> np.ndarray:
        """One table's rows as the learner takes them. Errors call them by their `row_numbers`."""
        if self.stages:
            X = rows_through_stages(self.stages, X, output_names=self.feature_names)
        row_shape = self.learner.network.row_shape
        return check_rows(self._column_checker(owner), X, row_shape, row_numbers)

    def check_tasks(
        self,
        incoming: Incoming,
        *,
        owner: str,
        family: Family | None = None,
        certifying: bool = False,
        allow_empty: bool = False,
    ) -> CheckedTasks:
        """Tasks as the learner and the certificates take them.

        `family` encodes the targets in place of the prior's, for a model with classes of its own.
        When `certifying`, tasks may have labels that the family lacks.
        """
        raw_cells = incoming.raw_cells
        if self.stages and not self.missing_steps:
            # `training_rows` was made from the input of the first step that there was in `fit`.
            raw_cells = cells_before(self.stages[0].steps, incoming.tasks)
        tasks, obstacle = through_stages(
            self.stages, incoming.tasks, output_names=self.feature_names
        )
        rows = check_new_tasks(
            tasks,
            checker=self._column_checker(owner),
            row_shape=self.learner.network.row_shape,
            family=family or self.family,
            certifying=certifying,
            allow_empty=allow_empty,
        )
        if family is None:
            rows = self.described(rows, incoming.tasks, owner=owner)
        return CheckedTasks(
            with_raw(rows, raw_cells), names=list(tasks), obstacle=incoming.obstacle or obstacle
        )

    def described(self, rows: Rows, tasks: Tasks, *, owner: str) -> Rows:
        """The checked `rows` of these `tasks`, with the prior's descriptions of their classes."""
        check = partial(self.check_rows, owner=owner)
        return with_descriptions(rows, tasks.values(), self.class_descriptions, check)

    @property
    def notes_on_descriptions(self) -> tuple[str, ...]:
        """What its certificates about new tasks must say, if classes can be described at all."""
        return () if self.family.targets.are_shared else (note_on(self.class_descriptions),)

    def _column_checker(self, owner: str) -> BaseEstimator | None:
        if self.stages:  # the first transformer checks the user's columns itself
            return None
        return column_checker(owner, n_features=self.n_raw_features, names=self.feature_names)

    # Adapting and predicting.

    def adapt(
        self, tasks: CheckedTasks, placement: Placement, claim: Claim | None = None
    ) -> list[Adapted]:
        """Adapt to each task on all of its rows, and certify each result."""
        runtime = self.runtime(placement, tasks.rows)
        with each_row_once():
            adapted = adapt_tasks(
                self.learner,
                tasks,
                claim or self.claim(),
                training=self.training_rows,
                runtime=runtime,
            )
        self.learner.network.scaling.warn_of_clipping(tasks.rows, self.feature_names)
        return adapted

    def own_classes(self, X: np.ndarray, y: Any) -> np.ndarray | None:
        """The labels of one task's checked rows, in the order of its outputs. None if shared."""
        return None if self.family.targets.are_shared else labels_of_task(y, X)

    def outputs(
        self, predictor: Any, X: np.ndarray, placement: Placement, times: np.ndarray | None = None
    ) -> torch.Tensor:
        """The predictive outputs (1, outputs, rows) of an adapted `predictor` on checked rows."""
        device = placement.for_use(self.learner, n_rows=len(X)).device
        return self.learner.outputs(predictor, X, device, times)

    def query_outputs(
        self, support: Rows, query: Rows, placement: Placement, keep: Keep | None = None
    ) -> torch.Tensor:
        """The outputs for `query` rows, each after adapting on the `support` rows of its task.

        `keep` is handed each task's index and its predictor.
        """
        runtime = self.runtime(placement, support, query)
        return self.learner.query_outputs(support, query, runtime, keep=keep)

    def score(self, tasks: CheckedTasks, placement: Placement, task_weights: np.ndarray) -> float:
        """The accuracy or the R² on half of each task's rows, after adapting on the other half."""
        rows = tasks.rows
        scored, n_support = splits.scorable(tasks.names, rows.sizes, n_support=0.5)
        # With a fixed seed, every candidate in a search gets the same splits.
        support, query = rows.episodes(scored, n_support, np.random.default_rng(0))
        loss = self.family.targets.score_loss(query.y, query.sizes)
        risks = self.learner.query_risks(support, query, loss, self.runtime(placement, rows))
        return 1 - float(np.average(risks[:, 0], weights=task_weights[scored]))

    # Certifying.

    def claim(
        self,
        delta: float | None = None,
        loss: Loss | str | None = None,
        *,
        n_candidates: int = 1,
        family: Family | None = None,
    ) -> Claim:
        """What to certify. By default that is the family's usual loss, at the prior's `delta`."""
        family = family or self.family
        return Claim(
            loss=family.targets.encoded_loss(make_loss(loss)),
            n_classes=family.targets.n_classes,
            delta=delta or self.delta,
            n_candidates=n_candidates,
        )

    def certify(
        self,
        tasks: CheckedTasks,
        options: CertifyOptions,
        placement: Placement,
        *,
        n_candidates: int = 1,
        complain: bool = True,
        observe: Observer | None = None,
    ) -> Certificate:
        """Bound the loss on new tasks, from `tasks` that training has not seen.

        A search shares delta among its `n_candidates`. Inside a `fit`, the user did not choose the
        tasks, so there is no need to `complain` of them. `observe` gets the row-by-row predictions.
        """
        claim = self.claim(options.delta, options.loss, n_candidates=n_candidates)
        with each_row_once():
            certificate = certify_tasks(
                self.learner,
                tasks,
                options,
                claim,
                training=self.training_rows,
                runtime=self.runtime(placement, tasks.rows),
                defaults=self.defaults,
                complain=complain,
                observe=observe,
            )
        return noted(certificate, self.notes_on_descriptions)

    def with_defaults(self, *, delta: float, bound: Bound | None) -> Self:
        """The prior with these defaults for `certify`. If they are its own, it is this very one."""
        if delta == self.delta and repr(bound) == repr(self.defaults.given):
            return self
        return replace(self, defaults=replace(self.defaults, delta=delta, given=bound))

    def with_class_descriptions(self, setting: Setting) -> Self:
        """The prior with these descriptions. Its certificates cover only those they measured."""
        if joblib.hash(setting or None) == joblib.hash(self.class_descriptions or None):
            return self
        return replace(self, class_descriptions=setting).uncertified(OTHER_SETTINGS)

    def with_certificates(self, certificate: Certificate, holdout: Certificate | None) -> Self:
        """The prior with these certificates, less their figures for single tasks."""
        return replace(
            self,
            certificate=without_single_tasks(certificate),
            holdout_certificate=holdout and without_single_tasks(holdout),
        )

    def with_assumptions(self, notes: tuple[str, ...]) -> Self:
        """The prior with more assumptions printed on its certificates."""
        return replace(
            self,
            certificate=self.certificate and noted(self.certificate, notes),
            holdout_certificate=self.holdout_certificate and noted(self.holdout_certificate, notes),
        )

    def uncertified(self, reason: str) -> Self:
        """The prior with a vacuous certificate, for this reason."""
        return self.with_certificates(self.vacuous_certificate("bound", reason), holdout=None)

    def vacuous_certificate(self, kind: str, reason: str, formula: str = "none") -> Certificate:
        """A certificate of this `kind` that rests on no task, and says why."""
        return voided(self.claim().blank(kind, formula, n_support=np.zeros(0)), reason)
