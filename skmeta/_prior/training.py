"""Training a `Prior`, and certifying it.

A meta-learner turns its parameters into a `TrainingPlan`. Then `train_on_tasks` holds some tasks
out, fits the preprocessor and the learner on the others, and certifies on the held-out ones. A
grouped estimator holds out and certifies by itself, so it calls `train_on_table` with the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from skorch.history import History

from skmeta._certificates import late_labels, of_fit
from skmeta._certificates.by_bound import name_of, under_other_bound
from skmeta._certificates.forecast import CertifyDefaults, forecast
from skmeta._certificates.of_tasks import certify_tasks
from skmeta._certificates.options import CertifyOptions
from skmeta._certificates.record import Certificate, noted, warn_if_vacuous
from skmeta._certificates.seen.rows import CheckedTasks, with_raw
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._compose.callers import Surroundings
from skmeta._compose.steps import Stage, learns
from skmeta._data import splits
from skmeta._data.forms import part_of_table
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._learners.settings import AdaptSettings, TrainSettings
from skmeta._network.encoding import each_row_once
from skmeta._prior.checking import check_training_tasks, column_checker
from skmeta._prior.descriptions import Setting, labels_of
from skmeta._prior.diagnostics import row_namer, warn_if_useless, warn_of_targets
from skmeta._prior.placement import Placement
from skmeta._prior.pool import Pool, cut_pool, is_pool
from skmeta._prior.preprocessing import (
    Incoming,
    Tasks,
    cells_around,
    cells_before,
    fit_preprocessor,
    names_of,
    through_stages,
)
from skmeta._prior.prior import Prior
from skmeta._prior.tuning import Tuning, tunes
from skmeta._runtime.seeds import Stream, derive
from skmeta._runtime.warn import warn
from skmeta._runtime.workers import Runtime
from skmeta._training.architecture import Architecture
from skmeta._training.candidates import Trainers
from skmeta._training.fitting import MetaFit, fit_prior
from skmeta._training.untrained import LearnerSpec
from skmeta.bounds import Bound

# A vacuous certificate still records its measured terms, unless that would mean adapting again on
# more training rows than this.
_MOST_IDLE_ROWS = 10_000
_ONE_TASK = (
    "fit got a single task, so there is nothing to learn across tasks. Pass a list of tasks "
    "(see skmeta.split_tasks), or groups=. In a search or cross-validation, groups reaches "
    "fit only with metadata routing: sklearn.set_config(enable_metadata_routing=True)."
)
_DESCRIPTIONS_BEHIND_STEPS = (
    "class_descriptions cannot go through the steps of a pipeline. Pass those transformers as "
    "preprocessor= instead."
)
_ONLY_THIS_POOL = (
    "The certificate promises nothing for other classes, nor for rows from outside the pool."
)
_ROWS_OF_EPISODES = (
    "an episode has equally many rows of each class, so its rows are not the independent draws "
    "that a PAC-Bayes bound needs. Read certificate_ instead, which is a hold-out certificate."
)
_OF_A_TABLE = (
    "this prior is part of a grouped model, and only the whole model was certified. Read the "
    "grouped model's certificate_, or call skmeta.certify(prior, fresh_tasks)."
)


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """What a meta-learner's parameters ask for."""

    owner: str  # the estimator's name, for messages
    holdout: float | str
    preprocessor: Any  # not yet fitted, or None
    family_kind: type[Family]  # it checks and encodes the targets
    # From the family that encodes the targets, and the training rows, to the families to compare.
    families: Callable[[Family, Rows], list[Family]]
    balances_classes: bool  # by counting them in the training tasks
    architecture: Architecture
    trainers: Callable[[Family], Trainers]
    adapt_settings: AdaptSettings
    train_settings: TrainSettings
    certify_defaults: CertifyDefaults
    is_bound_named: bool  # by the user, who then wants to see what it certifies
    placement: Placement
    class_descriptions: Setting = None


class TrainingTable(NamedTuple):
    """The training tasks of a grouped estimator, one after another in a single table."""

    X: Any
    y: np.ndarray
    row_numbers: np.ndarray  # in the user's table, for messages
    sizes: np.ndarray
    time: np.ndarray | None
    offset: np.ndarray | None
    weight: np.ndarray | None
    all_targets: np.ndarray  # as `Targets.one_of_each` gives them, held-out tasks included
    declared_order: list[Any] | None  # of the classes, by the type of the user's targets
    raw_cells: np.ndarray | None
    is_encoded: bool  # by the table's own encoder, and not by a user's transformers


class Trained(NamedTuple):
    """A trained prior, and the fitted attributes of the meta-learner that holds it."""

    prior: Prior
    history: History
    n_tasks: int
    certificate: Certificate
    training_bound_certificate: Certificate
    holdout_certificate: Certificate | None


class _Checked(NamedTuple):
    """All tasks of a fit, after the preprocessor and the checks."""

    tasks: CheckedTasks
    family: Family
    stages: tuple[Stage, ...]
    feature_names: np.ndarray | None
    # The codes, as in `Rows.label`, of the training classes that a tuned encoder was kept from.
    unseen_labels: np.ndarray | None = None


class _Learned(NamedTuple):
    """A prior that is not yet certified, and what certifying it must know of its training."""

    prior: Prior
    fit: MetaFit
    surroundings: Surroundings  # without any scalers that cancel
    training_rows: TrainingRows  # of the training tasks alone
    runtime: Runtime


def train_on_tasks(plan: TrainingPlan, tasks: Tasks, surroundings: Surroundings) -> Trained:
    """Hold some tasks out, train a prior on the others, and certify it."""
    if plan.class_descriptions is not None and surroundings.steps:
        raise ValueError(_DESCRIPTIONS_BEHIND_STEPS)
    seed = plan.adapt_settings.seed
    pool = None
    if is_pool(tasks, plan.family_kind):
        pool = cut_pool(*tasks[None], holdout=plan.holdout, seed=seed)
        tasks, is_held_out = pool.tasks, pool.is_held_out
    else:
        n_held_out = splits.n_held_out(plan.holdout, len(tasks))
        is_held_out = splits.task_ranks(len(tasks), seed) < n_held_out

    incoming = Incoming(tasks, raw_cells=cells_around(surroundings, tasks))
    with each_row_once():
        checked = _preprocess_and_check(plan, incoming, is_held_out)
        # With no task held out, the paper's theorem certifies one prior that is drawn at random.
        draw = pool is None and not is_held_out.any()
        learned = _learn(plan, checked, is_held_out, surroundings, draw=draw)
        rows = learned.prior.described(checked.tasks.rows, tasks, owner=plan.owner)
        certifier = _Certifier(plan, learned, replace(checked.tasks, rows=rows), is_held_out)
        certificates = certifier.of_pool(pool) if pool else certifier.of_tasks()
    trained = Trained(
        prior=learned.prior.with_certificates(certificates.headline, certificates.holdout),
        history=learned.fit.history,
        n_tasks=rows.n_tasks,
        certificate=certificates.headline,
        training_bound_certificate=certificates.by_trained_bound,
        holdout_certificate=certificates.holdout,
    )

    prior = trained.prior
    warn_of_targets(prior.family, rows, row_namer(tasks, rows))
    if rows.n_tasks == 1:
        warn(_ONE_TASK)
    elif not surroundings.is_trial:
        warn_if_vacuous(trained.certificate)
    prior.learner.network.scaling.warn_of_clipping(rows, prior.feature_names)
    return trained


def train_on_table(plan: TrainingPlan, table: TrainingTable, surroundings: Surroundings) -> Trained:
    """Train a prior on all tasks of the table. Its own certificates are vacuous."""
    # One table has one set of columns, so it is preprocessed and checked in one piece.
    whole = Incoming({None: part_of_table(table.X, table.y, table.row_numbers)}, table.raw_cells)
    with each_row_once():
        checked = _preprocess_and_check(
            plan, whole, is_held_out=np.array([False]), other_targets=table.all_targets
        )
        rows = replace(
            checked.tasks.rows,
            sizes=table.sizes,
            time=table.time,
            offset=table.offset,
            weight=table.weight,
        )
        tasks = replace(checked.tasks, rows=rows, names=list(range(rows.n_tasks)))
        architecture = replace(plan.architecture, is_table=table.is_encoded)
        settings = replace(plan.train_settings, narrows_head=True)
        learned = _learn(
            replace(plan, architecture=architecture, train_settings=settings),
            checked._replace(tasks=tasks),
            is_held_out=np.zeros(rows.n_tasks, dtype=bool),
            surroundings=surroundings,
            draw=False,
        )
    certificate = learned.prior.vacuous_certificate("bound", _OF_A_TABLE)
    return Trained(
        prior=learned.prior.with_certificates(certificate, holdout=None),
        history=learned.fit.history,
        n_tasks=rows.n_tasks,
        certificate=certificate,
        training_bound_certificate=certificate,
        holdout_certificate=None,
    )


def _preprocess_and_check(
    plan: TrainingPlan,
    incoming: Incoming,
    is_held_out: np.ndarray,
    other_targets: np.ndarray | None = None,
) -> _Checked:
    """Fit the preprocessor on the training tasks alone, then transform and check all tasks."""
    tasks = incoming.tasks
    if plan.preprocessor is None:
        checker = column_checker(plan.owner)
        rows, family = check_training_tasks(
            tasks, checker=checker, kind=plan.family_kind, other_targets=other_targets
        )
        checked = CheckedTasks(with_raw(rows, incoming.raw_cells), names=list(range(rows.n_tasks)))
        feature_names = getattr(checker, "feature_names_in_", None)
        return _Checked(checked, family, stages=(), feature_names=feature_names)

    seed = derive(plan.adapt_settings.seed, Stream.PREPROCESSOR)
    training = dict(compress(tasks.items(), ~is_held_out))
    tuning, unseen_labels = None, None
    if not plan.family_kind.target_kind.are_shared and tunes(plan.preprocessor):
        tuning = Tuning.of(training.values(), setting=plan.class_descriptions, seed=seed)
        all_labels, _ = labels_of(tasks.values())
        unseen_labels = np.array([all_labels.index(label) for label in tuning.validation_labels])
    stage, training = fit_preprocessor(plan.preprocessor, training, seed, tuning)
    first_output, _ = next(iter(training.values()))
    feature_names = names_of(first_output)
    held_out = dict(compress(tasks.items(), is_held_out))
    held_out, obstacle = through_stages([stage], held_out, output_names=feature_names)
    rows, family = check_training_tasks(
        tasks | training | held_out,  # the transformed tasks, in the user's order
        checker=None,
        kind=plan.family_kind,
        other_targets=other_targets,
    )
    raw_cells = incoming.raw_cells
    if raw_cells is None:
        raw_cells = cells_before(stage.steps, tasks)
    checked = CheckedTasks(
        with_raw(rows, raw_cells),
        names=list(range(rows.n_tasks)),
        obstacle=obstacle or stage.obstacle,
    )
    return _Checked(
        checked, family, stages=(stage,), feature_names=feature_names, unseen_labels=unseen_labels
    )


def _learn(
    plan: TrainingPlan,
    checked: _Checked,
    is_held_out: np.ndarray,
    surroundings: Surroundings,
    *,
    draw: bool,
) -> _Learned:
    """Meta-train on the tasks that are not held out, and choose the bound that will certify."""
    training = checked.tasks.select(~is_held_out)
    n_held_out = int(is_held_out.sum())
    step_names = tuple(name for name, _ in surroundings.steps)
    specs = [
        LearnerSpec(
            plan.architecture,
            family.scaled(training.rows),
            plan.adapt_settings,
            is_behind_steps=bool(step_names) and not plan.architecture.is_table,
        )
        for family in plan.families(checked.family, training.rows)
    ]
    trainers = plan.trainers(checked.family)
    runtime = plan.placement.for_training(specs[0], training.rows)
    settings = replace(plan.train_settings, unseen_labels=checked.unseen_labels)
    fit = fit_prior(training.rows, specs, settings, trainers, runtime=runtime, draw=draw)
    warn_if_useless(fit, training.rows, runtime)

    if n_held_out and not checked.stages:
        surroundings = of_fit.without_scalers(surroundings, training.rows, fit.learner)
    training_rows = TrainingRows.of(training)
    # If a step or a search around this fit has seen the held-out tasks, they are not fresh later.
    were_all_seen = n_held_out and (surroundings.reason("") or surroundings.n_candidates > 1)
    prior = Prior(
        learner=fit.learner,
        feature_names=checked.feature_names,
        training_rows=TrainingRows.of(checked.tasks) if were_all_seen else training_rows,
        defaults=plan.certify_defaults,
        stages=checked.stages,
        missing_steps=step_names,
        class_descriptions=plan.class_descriptions,
    )
    defaults = forecast(
        plan.certify_defaults,
        fit.rehearsal,
        training.rows,
        n_held_out=n_held_out,
        claim=prior.claim(n_candidates=surroundings.n_candidates),
        runtime=runtime,
        is_named=plan.is_bound_named,
    )
    return _Learned(replace(prior, defaults=defaults), fit, surroundings, training_rows, runtime)


class _Certificates(NamedTuple):
    headline: Certificate
    by_trained_bound: Certificate
    holdout: Certificate | None


class _Certifier:
    """The tasks that certify a fit, with all that has seen them."""

    def __init__(
        self, plan: TrainingPlan, learned: _Learned, tasks: CheckedTasks, is_held_out: np.ndarray
    ) -> None:
        self._plan = plan
        self._learned = learned
        self._are_held_out = bool(is_held_out.any())
        rows = tasks.rows
        if self._are_held_out:
            measured = tasks.select(is_held_out)
            earlier_targets = rows.y[~is_held_out.repeat(rows.sizes)]
        else:
            measured = tasks
            earlier_targets = late_labels.recurring_labels(rows.y, units=rows.task_of_row)
        late = late_labels.late_labels(learned.prior.family, earlier_targets)
        measured, notes = late_labels.as_unknown(measured, late)
        self._notes = notes + learned.prior.notes_on_descriptions + learned.surroundings.notes

        from_pipeline = learned.surroundings.reason(of_fit.USE_PREPROCESSOR)
        self._outer_obstacle = tasks.obstacle or from_pipeline
        obstacle = self._why_not_on_training_tasks() or self._outer_obstacle
        self._tasks = replace(measured, obstacle=obstacle)

    def of_tasks(self) -> _Certificates:
        """Certify on the held-out tasks, or if there are none, on the training tasks."""
        plan = self._plan
        certificate = self.by_bound(None, measure_anyway=self.is_worth_measuring)

        # `bound` only fills in the constants that a `BettingBound` may leave open.
        bound = plan.adapt_settings.bound
        bound = self._learned.prior.defaults.bound(asked=bound, trained=bound)
        if name_of(bound) == certificate.formula:
            return _Certificates(certificate, certificate, self.by_holdout())
        if certificate.reason is None:  # then the measured terms serve both bounds
            by_trained_bound = under_other_bound(certificate, bound)
        else:
            by_trained_bound = self.by_bound(bound, measure_anyway=False)
        if plan.is_bound_named:
            named = by_trained_bound.formula, by_trained_bound.value
            certificate = replace(certificate, _named_bound=named)
        return _Certificates(certificate, by_trained_bound, self.by_holdout())

    def of_pool(self, pool: Pool) -> _Certificates:
        """Certify on the episodes of the held-out classes, assuming nothing of their rows."""
        prior = self._learned.prior
        by_bound = prior.vacuous_certificate("bound", _ROWS_OF_EPISODES)
        if pool.why_uncertified:
            vacuous = prior.vacuous_certificate("holdout", pool.why_uncertified)
            return _Certificates(vacuous, by_bound, holdout=None)
        options = CertifyOptions("holdout", split="ordered", n_support=pool.n_support)
        certificate = noted(self._certify(options), (_ONLY_THIS_POOL,))
        certificate = replace(
            certificate,
            conditions=(pool.condition, *certificate.conditions),
            _is_shuffled=True,  # the rows' order is drawn, and stands for no period
        )
        return _Certificates(certificate, by_bound, holdout=certificate)

    def _why_not_on_training_tasks(self) -> str | None:
        if self._are_held_out:
            return None
        stages = self._learned.prior.stages
        return of_fit.why_not_on_training_tasks(
            self._learned.prior.family,
            is_preprocessed=any(learns(step) for stage in stages for _, step in stage.steps),
            is_standardized=self._plan.architecture.standardize,
            is_balanced=self._plan.balances_classes,
            unpaid=self._learned.fit.unpaid,
        )

    @property
    def is_worth_measuring(self) -> bool:
        """Whether to measure the terms even for a certificate that will be vacuous."""
        if self._learned.surroundings.is_trial:  # no one reads the certificate of one fold
            return False
        return self._are_held_out or len(self._tasks.rows.y) <= _MOST_IDLE_ROWS

    def by_bound(self, bound: Bound | None, *, measure_anyway: bool) -> Certificate:
        """The certificate by a PAC-Bayes bound. None is the one that the prior's defaults name."""
        certificate = self._certify(
            CertifyOptions("bound", bound),
            hyper_kl=self._learned.fit.hyper_kl,
            measure_anyway=measure_anyway,
        )
        if self._are_held_out:
            return certificate
        return of_fit.explained(
            certificate,
            n_tasks=self._tasks.rows.n_tasks,
            from_outside=self._outer_obstacle,
            is_by_default=self._plan.holdout == "auto",
        )

    def by_holdout(self) -> Certificate | None:
        """The hold-out certificate. It takes held-out tasks, and a row to spare in some."""
        if not self._are_held_out or self._tasks.rows.sizes.max() < 2:
            return None
        return self._certify(CertifyOptions("holdout"))

    def _certify(
        self, options: CertifyOptions, *, hyper_kl: float | None = None, measure_anyway: bool = True
    ) -> Certificate:
        learned = self._learned
        certificate = certify_tasks(
            learned.prior.learner,
            self._tasks,
            options,
            learned.prior.claim(n_candidates=learned.surroundings.n_candidates),
            # The hyper-KL pays for training tasks, so those are no suspects.
            training=learned.training_rows if self._are_held_out else None,
            runtime=learned.runtime,
            defaults=learned.prior.defaults,
            complain=False,
            hyper_kl=hyper_kl,
            measure_anyway=measure_anyway,
        )
        return noted(certificate, self._notes)
