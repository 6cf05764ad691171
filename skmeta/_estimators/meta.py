"""The estimator that learns a prior from many tasks, whatever their kind of target."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from numbers import Integral
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from skmeta._certificates import late_labels, of_fit
from skmeta._certificates.by_bound import name_of, under_other_bound
from skmeta._certificates.forecast import CertifyDefaults, forecast
from skmeta._certificates.of_tasks import certify_tasks
from skmeta._certificates.options import CERTIFY_CONSTRAINTS, CertifyOptions
from skmeta._certificates.record import Certificate, noted, warn_if_vacuous
from skmeta._certificates.seen.rows import Offered, with_raw
from skmeta._certificates.seen.training_rows import TrainingRows
from skmeta._certificates.single_task import adapt_tasks
from skmeta._compose.callers import Surroundings, surroundings
from skmeta._compose.searches import check_scoring
from skmeta._compose.stage import Stage
from skmeta._compose.steps import learns
from skmeta._data import splits
from skmeta._data.forms import (
    RawTask,
    as_task,
    as_tasks,
    in_form_of,
    is_task_list,
    no_tasks,
    rows_in_table,
)
from skmeta._data.rows import Rows
from skmeta._estimators.base import (
    AUTO,
    COUNT,
    FRACTION,
    POSITIVE,
    BaseNetworkEstimator,
    all_or_nothing,
    unless_auto,
)
from skmeta._estimators.diagnostics import (
    in_tasks,
    warn_if_useless,
    warn_of_poor_adaptations,
    warn_of_targets,
)
from skmeta._estimators.preprocessing import (
    cells_around,
    cells_before,
    fit_preprocessor,
    names_of,
    prepare_tasks,
)
from skmeta._estimators.prior import MetaPrior
from skmeta._estimators.task import BaseTaskModel
from skmeta._estimators.validation import check_training_tasks
from skmeta._families.base import Family
from skmeta._learners.settings import DEFAULT_KL_WEIGHT, AdaptSettings, HyperWidths, TrainSettings
from skmeta._network.encoding import each_row_once
from skmeta._runtime.seeds import Stream, derive, root_seed
from skmeta._runtime.sklearn_private import (
    HasMethods,
    Interval,
    StrOptions,
    check_sample_weight,
    validate_params,
)
from skmeta._runtime.workers import Runtime
from skmeta._training.candidates import Trainers, trainers_for
from skmeta._training.fitting import MetaFit, fit_prior
from skmeta.bounds import Bound
from skmeta.bounds._base import DELTA
from skmeta.bounds._names import NAMED_BOUNDS, check_bound, make_bound
from skmeta.losses import Loss

_NATURAL = Interval(Integral, 0, None, closed="left")
_ONE_TASK = (
    "fit got a single task, so there is nothing to learn across tasks. Pass a list of tasks "
    "(see skmeta.split_tasks), or groups=. In a search or cross-validation, groups reaches "
    "fit only with metadata routing: sklearn.set_config(enable_metadata_routing=True)."
)
_OF_A_TABLE = (
    "this prior is part of a grouped model, and what was certified is that whole model. Read its "
    "certificate_, or call skmeta.certify(prior, fresh_tasks)."
)
_MOST_IDLE_ROWS = 10_000  # to adapt on all training tasks again, only to record their terms

Model = TypeVar("Model", bound=BaseTaskModel)


class OneTable(NamedTuple):
    layout: dict[str, Any]  # fields of `Rows`
    all_targets: np.ndarray  # as `Family.one_of_each` gives them, held-out tasks included
    is_encoded: bool  # by our own encoder


class BaseMetaLearner(BaseNetworkEstimator, Generic[Model]):
    _adapted_class: Callable[..., Model]
    certificate_bound: Bound | str
    preprocessor: Any
    delta: float

    __metadata_request__fit: ClassVar[dict] = {"groups": True}
    __metadata_request__score: ClassVar[dict] = {"groups": True}
    _parameter_constraints: ClassVar[dict] = BaseNetworkEstimator._parameter_constraints | {
        "adapt_layers": [StrOptions({"all", "last", "auto"})],
        "certificate_bound": [Bound, StrOptions({"auto", *NAMED_BOUNDS})],
        "preprocessor": [
            HasMethods(["fit", "transform"]),
            StrOptions({"passthrough"}),
            None,
        ],
        "delta": [DELTA],
        "holdout": splits.HOLDOUT,
        "kl_weight": [POSITIVE, AUTO],
        "prior_fraction": [FRACTION],
        "prior_rank": [_NATURAL, AUTO],
        "hyper_prior_std": [POSITIVE],
        "hyper_posterior_std": [POSITIVE],
        "max_iter": [COUNT, AUTO],
        "adapt_max_iter": [COUNT, AUTO],
        "learning_rate": [POSITIVE],
        "batch_size": [COUNT],
        "task_batch_size": [COUNT, AUTO],
        "callbacks": [list, tuple, None],
        "cuda_graph": ["boolean"],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn the prior, and certify it.

        Parameters
        ----------
        X : list or dict of (X, y) tasks, or array-like of shape (n_rows, ...)
            Tasks may differ in size and may lack some classes.
        y : array-like of shape (n_rows,), default=None
            The labels, if `X` is a table.
        groups : array-like of shape (n_rows,), default=None
            Each row's task id, if `X` is a table. Without it the table is one task.

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            named, seed = as_tasks(X, y, groups), root_seed(self.random_state)
            check_scoring(self, named, groups is not None)
            is_held_out, outside = self._hold_out(len(named), seed), surroundings(self)
            with each_row_once():
                rows = self._fit(named, is_held_out, seed, outside, cells_around(outside, named))
                warn_of_targets(self._family, rows, in_tasks(named, rows))
                self._warn_of_fit(rows, outside.is_trial)
        return self

    def _fit(
        self,
        named: dict[Any, RawTask],
        is_held_out: np.ndarray,
        seed: int,
        outside: Surroundings,
        raw: np.ndarray | None,
        table: OneTable | None = None,
    ) -> Rows:
        """A grouped estimator gives its training tasks as one, and says what else they have."""
        self.bound_, defaults = check_bound(self.bound), self._own_defaults(CertifyDefaults())
        front, names, ready, obstacle = self._fit_front(named, is_held_out, seed)
        rows, family = check_training_tasks(
            None if front else self, ready, self._family_kind, table and table.all_targets
        )
        raw = cells_before(front[0].steps, named) if front and raw is None else raw
        rows = with_raw(replace(rows, **table.layout) if table else rows, raw)
        offered = Offered(rows, list(range(rows.n_tasks)), obstacle)
        training, n_held_out = offered.select(~is_held_out), int(is_held_out.sum())
        family = self._weighted(family, training.rows.y)
        is_encoded = bool(table and table.is_encoded)
        specs = self._specs(family, self._adapt_settings(seed), training.rows, is_encoded)
        if outside.steps and not is_encoded:
            specs = [replace(spec, is_behind_steps=True) for spec in specs]
        given = specs, self._train_settings(), self._trainers(family)
        device = self._training_device(given[0][0], training.rows)
        runtime = Runtime(device, self.n_jobs, self.cuda_graph, self.device == "auto")
        fitted = fit_prior(training.rows, *given, runtime, draw=not (n_held_out or table))

        warn_if_useless(fitted, training.rows, runtime)
        behind = tuple(name for name, _ in outside.steps)
        if n_held_out and not front:
            outside = of_fit.without_scalers(outside, training.rows, fitted.learner)
        trained_on = seen = TrainingRows.of(training)
        if n_held_out and (outside.reason("") or outside.n_candidates > 1):
            seen = TrainingRows.of(offered)
        names = names if front else getattr(self, "feature_names_in_", None)
        self._adopt(MetaPrior(fitted.learner, names, seen, defaults, front, behind))
        claim, is_named = self._claim(n_candidates=outside.n_candidates), self.bound is not None
        defaults = forecast(
            defaults, fitted.rehearsal, training.rows, n_held_out, claim, runtime, is_named=is_named
        )
        self.prior_, self._fixed = (
            replace(self.prior_, _defaults=defaults),
            fitted.learner.unadapted[0],
        )
        self.n_tasks_, self.history_, self.n_iter_ = (
            rows.n_tasks,
            fitted.history,
            fitted.history[-1, "step"],
        )
        if n_held_out:
            measured, earlier = offered.select(is_held_out), training.rows.y
        else:
            measured, earlier = offered, late_labels.recurring_labels(rows.y, units=rows.owners)
        measured, notes = late_labels.as_unknown(measured, late_labels.late_labels(family, earlier))
        outside = outside._replace(notes=notes + outside.notes)
        is_read = not table and not outside.is_trial
        self._certify_fit(
            measured, trained_on if n_held_out else None, fitted, outside, runtime, is_read
        )
        if table:
            self.prior_ = self.prior_._uncertified(_OF_A_TABLE)
        return rows

    def _warn_of_fit(self, rows: Rows, is_trial: bool) -> None:
        if rows.n_tasks == 1:
            warnings.warn(_ONE_TASK, stacklevel=3)
        elif not is_trial:
            warn_if_vacuous(self.certificate_, stacklevel=4)
        self._learner.network.scaling.warn_of_clipping(rows, self.prior_._feature_names)

    def _fit_front(
        self, named: dict[Any, RawTask], is_held_out: np.ndarray, seed: int
    ) -> tuple[tuple[Stage, ...], np.ndarray | None, dict[Any, RawTask], str | None]:
        """The fitted preprocessor, its columns, its output, and why that may not certify."""
        if self.preprocessor is None or isinstance(self.preprocessor, str):
            return (), None, named, None
        held_out = dict(compress(named.items(), is_held_out))
        training = dict(compress(named.items(), ~is_held_out))
        stage, ready = fit_preprocessor(
            self.preprocessor, training, derive(seed, Stream.PREPROCESSOR)
        )
        names = names_of(next(iter(ready.values()))[0])
        others, obstacle = prepare_tasks([stage], names, held_out)
        return (stage,), names, named | ready | others, obstacle or stage.obstacle

    @property
    def preprocessor_(self) -> Any:
        """The fitted copy of `preprocessor`, or None."""
        return self.prior_._front[0].steps[0][1] if self.prior_._front else None

    def _serving(self, prior: MetaPrior) -> Self:
        """Make this one adapt and certify from a prior that another has learned."""
        self._adopt(prior)
        self._fixed = self._learner.unadapted[0]
        defaults = prior._defaults
        self.delta = defaults.delta or self._learner.settings.delta
        self.certificate_bound = defaults.given or "auto"
        return self

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``bound__x`` also works when `bound` is None or a short name."""
        given = params.get("certificate_bound", self.certificate_bound)
        if any(name.startswith("certificate_bound__") for name in params):
            params["certificate_bound"] = given if isinstance(given, Bound) else make_bound(given)
        return super().set_params(**params)

    def _own_defaults(self, saved: CertifyDefaults) -> CertifyDefaults:
        """With the parameters that only certificates read, as they are now."""
        given = self.certificate_bound
        is_auto = isinstance(given, str) and given == "auto"
        return replace(saved, delta=self.delta, given=None if is_auto else check_bound(given))

    @property
    def _current_prior(self) -> MetaPrior:
        """`prior_`, after any `set_params` that needs no new fit."""
        saved = self.prior_._defaults
        defaults = self._own_defaults(saved)
        is_same = (self._delta, repr(defaults.given)) == (
            saved.delta or self._learner.settings.delta,
            repr(saved.given),
        )
        return self.prior_ if is_same else replace(self.prior_, _defaults=defaults)

    def _adapt_settings(self, seed: int) -> AdaptSettings:
        return AdaptSettings(
            bound=check_bound(self.bound),
            delta=self.delta,
            kl_weight=unless_auto(self.kl_weight) or DEFAULT_KL_WEIGHT,
            prior_fraction=self.prior_fraction,
            max_iter=unless_auto(self.adapt_max_iter),
            batch_size=self.batch_size,
            seed=seed,
        )

    def _hold_out(self, n_tasks: int, seed: int) -> np.ndarray:
        """Marks the tasks to keep out of training."""
        count = splits.n_held_out(self.holdout, n_tasks)
        if count and (self.adapt_layers == "last" or not self._family_kind.are_shared):
            why = "the last layer's prior is drawn only if no task is held out"
            self._refuse_unused(why, "hyper_posterior_std")
        return splits.task_ranks(n_tasks, seed) < count

    def _trainers(self, family: Family) -> Trainers:
        return trainers_for(family, self.adapt_layers)

    def _train_settings(self) -> TrainSettings:
        return TrainSettings(
            adapt_layers=self.adapt_layers,
            kl_weight=unless_auto(self.kl_weight),
            prior_rank=unless_auto(self.prior_rank),
            widths=HyperWidths(self.hyper_prior_std, self.hyper_posterior_std),
            max_iter=unless_auto(self.max_iter),
            task_batch_size=unless_auto(self.task_batch_size),
            learning_rate=self.learning_rate,
            callbacks=list(self.callbacks or []),
            verbose=self.verbose,
        )

    def _certify_fit(
        self,
        offered: Offered,
        trained_on: TrainingRows | None,
        fitted: MetaFit,
        outside: Surroundings,
        runtime: Runtime,
        is_read: bool,
    ) -> None:
        """On held-out tasks, or if there is no record of others, on the training tasks.

        Unless someone is likely to read it, nothing is measured for a vacuous certificate.
        """
        learner, claim = self._learner, self._claim(n_candidates=outside.n_candidates)
        obstacle = from_outside = offered.obstacle or outside.reason(of_fit.USE_PREPROCESSOR)
        if not trained_on:
            has_learned = self.preprocessor_ is not None and learns(self.preprocessor_)
            uses = has_learned, self.standardize, self._weights_read_the_tasks, fitted.unpaid
            obstacle = of_fit.why_not_on_training_tasks(learner.family, *uses) or obstacle
        given = learner, replace(offered, obstacle=obstacle), trained_on, claim, runtime

        def certify(method: str, bound: Bound | None = None, **options: Any) -> Certificate:
            asked = self.prior_._defaults, CertifyOptions(method, bound)
            return noted(certify_tasks(*given, *asked, complain=False, **options), outside.notes)

        def by_bound(bound: Bound | None, measure_anyway: bool) -> Certificate:
            certificate = certify(
                "bound", bound, hyper_kl=fitted.hyper_kl, measure_anyway=measure_anyway
            )
            if trained_on:
                return certificate
            is_by_default = self.holdout == "auto"
            return of_fit.explained(certificate, offered.rows.n_tasks, from_outside, is_by_default)

        is_worth_it = is_read and (bool(trained_on) or len(offered.rows.y) <= _MOST_IDLE_ROWS)
        headline = by_bound(None, measure_anyway=is_worth_it)
        # This only fills in what an open `BettingBound` leaves to us.
        trained = self.prior_._defaults.bound(asked=self.bound_, trained=self.bound_)
        if name_of(trained) == headline.formula:
            by_trained = headline
        elif headline.reason is None:
            by_trained = under_other_bound(headline, trained)
        else:
            by_trained = by_bound(trained, measure_anyway=False)
        if by_trained is not headline and self.bound is not None:
            headline = replace(headline, _named_bound=(by_trained.formula, by_trained.value))
        self.certificate_, self.training_bound_certificate_ = headline, by_trained

        self.holdout_certificate_: Certificate | None = None
        if trained_on and offered.rows.sizes.max() > 1:
            self.holdout_certificate_ = certify("holdout")
        self.prior_ = self.prior_._certified(self.certificate_, self.holdout_certificate_)

    @property
    def certified_bound_(self) -> float:
        """The value of `certificate_`."""
        return self.certificate_.value

    def _runtime(self, *rows: Rows) -> Runtime:
        device = self._fitted_device(sum(len(each.y) for each in rows))
        return Runtime(device, self.n_jobs, self.cuda_graph, self.device == "auto")

    def adapt(self, X: Any, y: Any = None) -> Model:
        """Fit a model to one new task. The meta-learner does not change.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...), or an (X, y) pair
            The new task's rows. With none, the model predicts as this estimator does. If this
            was fitted behind a pipeline's transformers, use `skmeta.adapt`, which applies them.
        y : array-like of shape (n_rows,), default=None
            Their targets. A classifier takes only labels among its `classes_`.

        Returns
        -------
        PACBayesClassifier or PACBayesRegressor
            Fitted, with its own certificate. That is vacuous if the task seems to be one that
            `fit` trained on.
        """
        self._check_use()
        return self._adapt({None: as_task(X, y)})[0]

    def adapt_many(self, tasks: Any) -> Any:
        """Fit a model to each of many new tasks, much faster than one by one.

        Parameters
        ----------
        tasks : list or dict of (X, y)
            The new tasks.

        Returns
        -------
        list or dict of PACBayesClassifier or PACBayesRegressor
            A dict of tasks gives a dict with the same keys. Each is what `adapt` would give, up
            to rounding.
        """
        self._check_use()
        return in_form_of(tasks, [] if no_tasks(tasks) else self._adapt(as_tasks(tasks)))

    def _adapt(
        self, named: dict[Any, RawTask], raw: np.ndarray | None = None, obstacle: str | None = None
    ) -> list[Model]:
        """The `raw` rows and an `obstacle` come from a pipeline around this estimator."""
        offered = self._check_tasks(named, raw, allow_empty=True)
        offered, rows = replace(offered, obstacle=obstacle or offered.obstacle), offered.rows
        learner, runtime, prior = self._learner, self._runtime(rows), self._current_prior
        with each_row_once():
            results = adapt_tasks(learner, offered, prior._training_rows, self._claim(), runtime)
            certificates = [each.certificate for each in results]
            warn_of_targets(learner.family, rows, in_tasks(named, rows))
            warn_of_poor_adaptations(learner, rows, certificates, prior._feature_names, runtime)
        return [
            self._adapted_class(prior=prior, device=self.device)._set_adapted(prior, adapted, X, y)
            for adapted, X, (_, y) in zip(
                results, rows.by_task(rows.X), named.values(), strict=True
            )
        ]

    @validate_params(CERTIFY_CONSTRAINTS, prefer_skip_nested_validation=False)
    def certify(
        self,
        tasks: Any,
        *,
        method: str = "bound",
        bound: Bound | str | None = None,
        n_support: float | None = None,
        delta: float | None = None,
        loss: Loss | str | None = None,
        split: str = "random",
        quantile: float | None = None,
    ) -> Certificate:
        """Bound the loss after adapting, using tasks that `fit` has not seen.

        Parameters
        ----------
        tasks : list or dict of (X, y)
            Fresh tasks. Any that seem to have been in training, or that repeat another, can only
            raise the bound, and get a warning. If two thirds were in training, the call is
            refused. Labels that the model lacks count as errors.
        method : {"bound", "holdout"}, default="bound"
            "bound" evaluates a PAC-Bayes bound on the rows that were adapted on, and covers
            `predict_randomized`. "holdout" counts the errors of `predict` on each task's
            other rows, and is usually much tighter.
        bound : Bound or str, default=None
            The formula for ``method="bound"``; None goes by `certificate_bound`. It does not
            change how tasks are adapted. Choose it before looking at the result.
        n_support : int or float, default=None
            Count or share of each task's rows to adapt on; the certificate holds for that
            size only. None is all rows for "bound", and half for "holdout". Tasks with too
            few rows are skipped, with a warning. 0 certifies `predict` without adapting.
        delta : float in (0, 1), default=None
            The certificate fails with at most this probability. None is the estimator's.
        loss : str or skmeta.losses.Loss, default=None
            What to bound: "error" (the default), "balanced_error", "false_negative_rate",
            "false_positive_rate", "false_discovery_rate", or a loss object. All names but the first
            need "holdout". A regressor takes objects, by default `skmeta.losses.AbsoluteError`.
        split : {"random", "ordered", "prequential"}, default="random"
            "ordered" adapts on each task's first rows and measures its later ones. "prequential"
            predicts each row from all the rows before it, the first from none. Both need "holdout".
            They assume nothing of a task's rows, but speak only of the period that was measured.
        quantile : float in (0, 1), default=None
            Bound the loss on this part of new tasks, such as 0.9, rather than its average over
            them. It needs "holdout", and 36 tasks for 0.9.

        Returns
        -------
        Certificate
        """
        options = CertifyOptions(method, bound, n_support, delta, loss, split, quantile)
        self._check_use()
        return self._certify(self._check_tasks(as_tasks(tasks), certifying=True), options)

    def _certify(
        self,
        offered: Offered,
        options: CertifyOptions,
        outside: Surroundings | None = None,
        observe: Callable | None = None,
    ) -> Certificate:
        """With `outside`, it is part of another estimator's `fit`, and does not complain."""
        claim = self._claim(options.delta, options.loss, outside.n_candidates if outside else 1)
        given = self._learner, offered, self.prior_._training_rows, claim
        defaults, runtime = self._own_defaults(self.prior_._defaults), self._runtime(offered.rows)
        with each_row_once():
            return certify_tasks(
                *given, runtime, defaults, options, complain=not outside, observe=observe
            )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> float:
        """Measure accuracy or R²: after adapting on half of each task, or on plain rows.

        Parameters
        ----------
        X : list or dict of (X, y) tasks, or array-like of shape (n_rows, ...)
            New tasks, or rows.
        y : array-like of shape (n_rows,), default=None
            The labels, if `X` is a table.
        sample_weight : array-like, default=None
            One weight per entry of `X`. A task in a table weighs the mean of its rows' weights.
        groups : array-like of shape (n_rows,), default=None
            Each row's task id, if `X` is a table of several tasks.

        Returns
        -------
        float
            For tasks, the mean over tasks of the accuracy on the other half. A regressor
            gives the R² of all those halves together, with every task weighing the same.
        """
        if y is not None and groups is None and not is_task_list(X):
            return float(super().score(X, y, sample_weight))
        named = as_tasks(X, y, groups)
        rows = self._check_tasks(named).rows
        weights = _task_weights(sample_weight, list(named.values()), groups is not None)
        tasks, n_support = splits.scorable(list(named), rows.sizes, 0.5)
        # Every candidate in a search gets the same splits.
        support, query = rows.episodes(tasks, n_support, np.random.default_rng(0))
        loss = self._family.score_loss(query.y, query.sizes)
        risks = self._learner.query_risks(support, query, loss, self._runtime(rows))[:, 0]
        return 1 - float(np.average(risks, weights=weights[tasks]))


def _task_weights(sample_weight: Any, tasks: list[RawTask], from_table: bool) -> np.ndarray:
    if not from_table:
        return check_sample_weight(sample_weight, np.empty(len(tasks)))
    places = list(map(rows_in_table, tasks))
    weights = check_sample_weight(sample_weight, np.concatenate(places))
    return np.array([weights[rows].mean() for rows in places])
