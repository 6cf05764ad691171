"""The meta-learner, whatever its kind of target.

`fit` turns its parameters into a `TrainingPlan`, and has `_prior.training` train a prior by that.
Every other method hands the work to this prior. The public classes are in `meta_learners`.

The functions at the end are all that a grouped estimator may do with a meta-learner.
"""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skmeta._certificates.forecast import CertifyDefaults
from skmeta._certificates.options import CERTIFY_CONSTRAINTS, CertifyOptions
from skmeta._certificates.record import Certificate
from skmeta._compose import callers
from skmeta._compose.searches import check_scoring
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
from skmeta._estimators.adapted import MetaPrior, adapted_model, adapted_models
from skmeta._estimators.base import (
    AUTO,
    COUNT,
    FRACTION,
    POSITIVE,
    BaseNetworkEstimator,
    all_or_nothing,
    unless_auto,
)
from skmeta._estimators.task import BaseTaskModel
from skmeta._families.base import Family
from skmeta._families.ordinal import declared_order
from skmeta._learners.settings import DEFAULT_KL_WEIGHT, AdaptSettings, HyperWidths, TrainSettings
from skmeta._prior.descriptions import Setting, checked_setting
from skmeta._prior.placement import Placement
from skmeta._prior.pool import is_pool
from skmeta._prior.preprocessing import Incoming, Tasks
from skmeta._prior.training import (
    Trained,
    TrainingPlan,
    TrainingTable,
    train_on_table,
    train_on_tasks,
)
from skmeta._runtime.seeds import root_seed
from skmeta._runtime.sklearn_private import (
    HasMethods,
    Interval,
    StrOptions,
    check_sample_weight,
    validate_params,
)
from skmeta._training.candidates import Trainers, trainers_for
from skmeta.bounds import Bound
from skmeta.bounds._base import DELTA
from skmeta.bounds._names import NAMED_BOUNDS, check_bound, make_bound
from skmeta.losses import Loss

_NATURAL = Interval(Integral, 0, None, closed="left")

Model = TypeVar("Model", bound=BaseTaskModel)  # what `adapt` returns


class BaseMetaLearner(BaseNetworkEstimator, Generic[Model]):
    """Trains a prior on many tasks. Its own `predict` is the prior's, for a task with no rows."""

    certificate_bound: Bound | str
    preprocessor: Any
    delta: float
    prior_: MetaPrior
    class_descriptions: Setting = None  # a parameter of the classifier alone

    # With metadata routing on, searches hand `groups` to these methods without being asked to.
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
            The tasks, or one table of rows. Tasks may differ in size and may lack some classes.
        y : array-like of shape (n_rows,), default=None
            The labels, if `X` is a table.
        groups : array-like of shape (n_rows,), default=None
            Each row's task id, if `X` is a table. Without `groups`, the table is one task. The
            exception is ``shared_classes=False``, where a table without `groups` is a pool of
            labelled rows, from which `fit` cuts episodes. `holdout` then counts classes, and "auto"
            holds out a fifth of them if there are at least 10.

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            tasks = as_tasks(X, y, groups)
            check_scoring(self, tasks, has_groups=groups is not None)
            has_one_learner = (
                self.adapt_layers == "last" or not self._family_kind.target_kind.are_shared
            )
            may_be_drawn = not is_pool(tasks, self._family_kind) and not splits.n_held_out(
                self.holdout, len(tasks)
            )
            if has_one_learner and not may_be_drawn:
                self._refuse_unused(
                    "hyper_posterior_std",
                    because="the last layer uses it only if no task is held out",
                )
            _, first_y = next(iter(tasks.values()))
            order = declared_order(first_y if y is None else y)
            plan = self._plan(seed=root_seed(self.random_state), declared_order=order)
            self._set_trained(plan, train_on_tasks(plan, tasks, callers.surroundings(self)))
        return self

    def _plan(self, seed: int, declared_order: list[Any] | None) -> TrainingPlan:
        is_passthrough = isinstance(self.preprocessor, str)
        return TrainingPlan(
            owner=type(self).__name__,
            holdout=self.holdout,
            preprocessor=None if is_passthrough else self.preprocessor,
            family_kind=self._family_kind,
            families=partial(self._families_to_try, declared_order=declared_order),
            balances_classes=self._balances_classes,
            architecture=self._architecture(),
            trainers=self._trainers,
            adapt_settings=AdaptSettings(
                bound=check_bound(self.bound),
                delta=self.delta,
                kl_weight=unless_auto(self.kl_weight) or DEFAULT_KL_WEIGHT,
                prior_fraction=self.prior_fraction,
                max_iter=unless_auto(self.adapt_max_iter),
                batch_size=self.batch_size,
                seed=seed,
            ),
            train_settings=TrainSettings(
                adapt_layers=self.adapt_layers,
                kl_weight=unless_auto(self.kl_weight),
                prior_rank=unless_auto(self.prior_rank),
                widths=HyperWidths(prior=self.hyper_prior_std, posterior=self.hyper_posterior_std),
                max_iter=unless_auto(self.max_iter),
                task_batch_size=unless_auto(self.task_batch_size),
                learning_rate=self.learning_rate,
                callbacks=list(self.callbacks or []),
                verbose=self.verbose,
            ),
            certify_defaults=CertifyDefaults(delta=self.delta, given=self._certificate_bound()),
            is_bound_named=self.bound is not None,
            placement=self._placement,
            class_descriptions=self._checked_descriptions(self.class_descriptions),
        )

    def _checked_descriptions(self, setting: Setting) -> Setting:
        return checked_setting(setting, are_shared=self._family_kind.target_kind.are_shared)

    def _trainers(self, family: Family) -> Trainers:
        """The trainers that the parameters allow for this family."""
        return trainers_for(family, self.adapt_layers)

    def _certificate_bound(self) -> Bound | None:
        """A copy of `certificate_bound`, or None for "auto"."""
        is_auto = isinstance(self.certificate_bound, str) and self.certificate_bound == "auto"
        return None if is_auto else check_bound(self.certificate_bound)

    @property
    def _placement(self) -> Placement:
        return Placement(self.device, n_jobs=self.n_jobs, cuda_graph=self.cuda_graph)

    def _set_trained(self, plan: TrainingPlan, trained: Trained) -> None:
        self._adopt(MetaPrior(trained.prior))
        self._fixed, _ = trained.prior.learner.unadapted
        self.bound_ = check_bound(plan.adapt_settings.bound)
        self.n_tasks_ = trained.n_tasks
        self.history_ = trained.history
        self.n_iter_ = trained.history[-1, "step"]
        self.certificate_ = trained.certificate
        self.training_bound_certificate_ = trained.training_bound_certificate
        self.holdout_certificate_ = trained.holdout_certificate

    @property
    def certified_bound_(self) -> float:
        """The value of `certificate_`."""
        return self.certificate_.value

    @property
    def preprocessor_(self) -> Any:
        """The fitted copy of `preprocessor`, or None."""
        if not self._engine.stages:
            return None
        [(_, transformer)] = self._engine.stages[0].steps
        return transformer

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``bound__x`` also works when `bound` is None or a short name."""
        bound = params.get("certificate_bound", self.certificate_bound)
        sets_part_of_bound = any(name.startswith("certificate_bound__") for name in params)
        if sets_part_of_bound and not isinstance(bound, Bound):
            params["certificate_bound"] = make_bound(bound)
        return super().set_params(**params)

    @property
    def _current_prior(self) -> MetaPrior:
        """`prior_`, with `delta` and `certificate_bound` as they are now. They need no new fit."""
        engine = self._engine.with_defaults(delta=self._delta, bound=self._certificate_bound())
        return self.prior_ if engine is self._engine else MetaPrior(engine)

    def adapt(self, X: Any, y: Any = None, *, class_descriptions: Setting = None) -> Model:
        """Fit a model to one new task. The meta-learner does not change.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...), or an (X, y) pair
            The new task's rows. If there are no rows, the model predicts as this estimator does. If
            this estimator is the last step of a pipeline, use `skmeta.adapt`, which applies the
            pipeline's transformers.
        y : array-like of shape (n_rows,), default=None
            Their targets. A classifier takes only labels among its `classes_`.
        class_descriptions : "labels" or dict, default=None
            With ``shared_classes=False``, this replaces the estimator's `class_descriptions` for
            this task. Every class in a dict becomes one of the model's classes, even if it has no
            row. An empty dict turns descriptions off.

        Returns
        -------
        PACBayesClassifier or PACBayesRegressor
            The adapted model, with its own certificate. The certificate is vacuous if `fit` seems
            to have trained on this task.
        """
        self._check_direct_call()
        return adapted_model(
            self._current_prior,
            as_task(X, y),
            class_descriptions=class_descriptions,
            placement=self._placement,
            owner=type(self).__name__,
        )

    def adapt_many(self, tasks: Any) -> Any:
        """Fit a model to each of many new tasks, much faster than one by one.

        Parameters
        ----------
        tasks : list or dict of (X, y)
            The new tasks.

        Returns
        -------
        list or dict of PACBayesClassifier or PACBayesRegressor
            A dict of tasks gives a dict with the same keys. Each model is what `adapt` would give,
            up to rounding.
        """
        self._check_direct_call()
        return in_form_of(tasks, self._adapted({} if no_tasks(tasks) else as_tasks(tasks)))

    def _adapted(self, tasks: Tasks) -> list[Model]:
        return adapted_models(
            self._current_prior,
            Incoming(tasks),
            placement=self._placement,
            owner=type(self).__name__,
        )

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
            Fresh tasks. A task that seems to have been in training, or that repeats another, can
            only raise the bound, and causes a warning. If two thirds of the tasks or more were in
            training, the call raises an error. Labels that the model lacks count as errors.
        method : {"bound", "holdout"}, default="bound"
            "bound" evaluates a PAC-Bayes bound on the rows that were adapted on, and covers
            `predict_randomized`. "holdout" counts the errors of `predict` on each task's
            other rows, and is usually much tighter.
        bound : Bound or str, default=None
            The formula for ``method="bound"``. None follows `certificate_bound`. The choice does
            not change how tasks are adapted. Choose it before looking at the result.
        n_support : int or float, default=None
            The number or share of each task's rows to adapt on. The certificate holds for that size
            only. None means all rows for "bound", and half for "holdout". Tasks with too few rows
            are skipped, with a warning. 0 certifies `predict` without adapting.
        delta : float in (0, 1), default=None
            The certificate fails with at most this probability. None is the estimator's.
        loss : str or skmeta.losses.Loss, default=None
            What to bound: "error" (the default), "balanced_error", "false_negative_rate",
            "false_positive_rate", "false_discovery_rate", or a loss object. Every name but "error"
            needs ``method="holdout"``. A regressor takes only loss objects, and its default is
            `skmeta.losses.AbsoluteError`.
        split : {"random", "ordered", "prequential"}, default="random"
            "random" draws the support rows at random. "ordered" adapts on each task's first rows
            and measures its later ones. "prequential" predicts each row after adapting on all the
            earlier rows of its task, and the first row without adapting. The last two need
            ``method="holdout"``. They do not assume that a task's rows are independent, but they
            cover only the period that was measured.
        quantile : float in (0, 1), default=None
            Give a bound that holds on this share of new tasks, such as 0.9, rather than a bound on
            the average over tasks. It needs ``method="holdout"``, and 0.9 takes at least 36 tasks.

        Returns
        -------
        Certificate
        """
        options = CertifyOptions(
            method=method,
            bound=bound,
            n_support=n_support,
            delta=delta,
            loss=loss,
            split=split,
            quantile=quantile,
        )
        self._check_direct_call()
        engine = self._current_prior._engine
        incoming = Incoming(as_tasks(tasks))
        checked = engine.check_tasks(incoming, owner=type(self).__name__, certifying=True)
        return engine.certify(checked, options, self._placement)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> float:
        """Measure accuracy or R²: after adapting on half of each task, or on plain rows.

        Parameters
        ----------
        X : list or dict of (X, y) tasks, or array-like of shape (n_rows, ...)
            New tasks, or rows.
        y : array-like of shape (n_rows,), default=None
            The labels, if `X` is a table.
        sample_weight : array-like, default=None
            One weight per entry of `X`. In a table, a task's weight is the mean of its rows'
            weights.
        groups : array-like of shape (n_rows,), default=None
            Each row's task id, if `X` is a table of several tasks.

        Returns
        -------
        float
            For tasks, the mean over tasks of the accuracy on the other half. A regressor
            gives the R² of all those halves together, with every task weighing the same.
        """
        are_plain_rows = y is not None and groups is None and not is_task_list(X)
        if are_plain_rows:
            return float(super().score(X, y, sample_weight))
        tasks = as_tasks(X, y, groups)
        check_is_fitted(self)
        checked = self._engine.check_tasks(Incoming(tasks), owner=type(self).__name__)
        if groups is None:
            task_weights = check_sample_weight(sample_weight, np.empty(len(tasks)))
        else:
            task_weights = _mean_row_weights(sample_weight, list(tasks.values()))
        return self._engine.score(checked, self._placement, task_weights)


def _mean_row_weights(sample_weight: Any, tasks: Sequence[RawTask]) -> np.ndarray:
    """For each task that was cut from one table, the mean weight of its rows there."""
    rows_of_tasks = [rows_in_table(task) for task in tasks]
    row_weights = check_sample_weight(sample_weight, np.concatenate(rows_of_tasks))
    return np.array([row_weights[rows].mean() for rows in rows_of_tasks])


def family_kind_of(meta: BaseMetaLearner) -> type[Family]:
    """The class that checks a meta-learner's targets. It need not be fitted."""
    return meta._family_kind


def check_for_table(meta: BaseMetaLearner) -> None:
    """Refuse the parameters that would have no effect if `meta` were fitted on a table."""
    if meta.holdout != 0:
        meta._refuse_unused(
            "holdout", because="the grouped model's own holdout decides how many tasks are held out"
        )
    if meta.adapt_layers == "last":
        meta._refuse_unused(
            "hyper_posterior_std",
            because='a grouped model does not use it with adapt_layers="last"',
        )


def fit_on_table(
    meta: BaseMetaLearner, table: TrainingTable, *, seed: int, surroundings: callers.Surroundings
) -> None:
    """Fit `meta` on the training tasks of a grouped estimator, which has held out the others."""
    with all_or_nothing(meta):
        plan = meta._plan(seed, table.declared_order)
        meta._set_trained(plan, train_on_table(plan, table, surroundings))
