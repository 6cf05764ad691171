"""The estimator that learns a prior from many tasks, whatever their kind of target."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions, validate_params
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

from skmeta._base import (
    AUTO,
    COUNT,
    FRACTION,
    POSITIVE,
    BaseNetworkEstimator,
    all_or_nothing,
    unless_auto,
)
from skmeta._certificates import of_fit
from skmeta._certificates.forecast import CertifyDefaults, forecast
from skmeta._certificates.holdout import query_risks
from skmeta._certificates.of_tasks import certify_tasks
from skmeta._certificates.options import CERTIFY_CONSTRAINTS, CertifyOptions
from skmeta._certificates.record import Certificate
from skmeta._certificates.screening import rows_of
from skmeta._certificates.single_task import adapt_tasks
from skmeta._foreign import surroundings
from skmeta._learners.settings import AdaptSettings
from skmeta._meta.fitting import MetaFit, learn_prior
from skmeta._meta.settings import HyperWidths, TrainSettings
from skmeta._meta.validation import DEFAULT_KL_WEIGHT
from skmeta._network.encoding import each_row_once
from skmeta._prior import MetaPrior, memories_of
from skmeta._runtime.device import full_precision, resolve_device
from skmeta._runtime.seeds import Stream, derive, root_seed
from skmeta._runtime.workers import Runtime
from skmeta._sanity import warn_if_useless, warn_of_poor_adaptations
from skmeta._seen.callers import Surroundings
from skmeta._seen.memory import Memory, RowMemory
from skmeta._task_model import BaseTaskModel
from skmeta._tasks import splits
from skmeta._tasks.forms import (
    RawTask,
    as_task,
    as_tasks,
    in_form_of,
    is_task_list,
    no_tasks,
    rows_in_table,
)
from skmeta._tasks.validation import Pooled, Task, check_training_tasks, sizes_of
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

Model = TypeVar("Model", bound=BaseTaskModel)


class BaseMetaLearner(BaseNetworkEstimator, Generic[Model]):
    _adapted_class: type[Model]
    certificate_bound: Bound | str
    delta: float

    __metadata_request__fit: ClassVar[dict] = {"groups": True}
    __metadata_request__score: ClassVar[dict] = {"groups": True}
    _parameter_constraints: ClassVar[dict] = BaseNetworkEstimator._parameter_constraints | {
        "adapt_layers": [StrOptions({"all", "last", "auto"})],
        "certificate_bound": [Bound, StrOptions({"auto", *NAMED_BOUNDS})],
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
        with all_or_nothing(self), each_row_once():
            self.bound_, defaults = check_bound(self.bound), self._own_defaults(CertifyDefaults())
            runtime = Runtime(
                resolve_device(self.device), self.n_jobs, self.cuda_graph, self.device == "auto"
            )
            tasks, targets = check_training_tasks(
                self,
                as_tasks(X, y, groups),
                self._targets_kind,
                self.__dict__.pop("_other_targets", None),
            )
            if len(tasks) == 1:
                warnings.warn(_ONE_TASK, stacklevel=2)
            settings = self._adapt_settings()
            rng = np.random.default_rng(derive(settings.seed, Stream.HOLDOUT))
            is_held_out = rng.permutation(len(tasks)) < splits.n_held_out(self.holdout, len(tasks))
            held_out = [tasks[i] for i in np.flatnonzero(is_held_out)]
            training = [tasks[i] for i in np.flatnonzero(~is_held_out)]
            targets = targets.scaled([task.y for task in training])
            spec = self._spec(self._weighted(targets, training), settings)

            with full_precision(runtime.device):
                fitted = learn_prior(
                    training, spec, self._train_settings(), runtime, draw=not held_out
                )
            outside, transformers = of_fit.with_taskwise(surroundings(self), tasks, targets)
            memories, self._held_out = of_fit.remember(training, held_out, targets, outside)
            names = getattr(self, "feature_names_in_", None)
            self._adopt(MetaPrior(fitted.learner, names, memories + transformers))
            self._fixed = fitted.learner.unadapted
            self.n_tasks_ = len(tasks)
            self.history_ = fitted.history
            self.n_iter_ = fitted.history[-1, "step"]
            claim = self._claim(n_candidates=outside.n_candidates)
            given = fitted.rehearsal, training, len(held_out), claim, runtime
            defaults = forecast(defaults, *given, is_named=self.bound is not None)
            self.prior_ = replace(self.prior_, _defaults=defaults)
            self._certify_fit(training, held_out, fitted, outside, runtime)
            fitted.learner.network.scaling.warn_of_clipping(Pooled.of(tasks), names)
            c = self.holdout_certificate_
            if not (c and c.beats_baseline):
                warn_if_useless(fitted.learner, held_out + training, runtime)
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

    def _adapt_settings(self) -> AdaptSettings:
        return AdaptSettings(
            bound=check_bound(self.bound),
            delta=self.delta,
            kl_weight=unless_auto(self.kl_weight) or DEFAULT_KL_WEIGHT,
            prior_fraction=self.prior_fraction,
            max_iter=unless_auto(self.adapt_max_iter),
            batch_size=self.batch_size,
            seed=root_seed(self.random_state),
            order_by="rows",
        )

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
        training: list[Task],
        held_out: list[Task],
        fitted: MetaFit,
        outside: Surroundings,
        runtime: Runtime,
    ) -> None:
        learner, claim = self._learner, self._claim(n_candidates=outside.n_candidates)
        obstacle = outside.reason(of_fit.USE_FRESH_TASKS)
        if not held_out:
            uses = self.standardize, self._weights_read_the_tasks, fitted.unpaid
            obstacle = of_fit.why_not_on_training_tasks(learner.targets, *uses) or obstacle
        # The prior's own memory holds the held-out tasks too, if anything else saw them.
        memories = memories_of(self.prior_) if self._held_out else ()
        if held_out and not memories and not obstacle:
            memories = (RowMemory.of(rows_of(training, learner.targets)),)
        given = learner, dict(enumerate(held_out or training)), memories, claim, runtime
        certify = partial(
            certify_tasks, *given, self.prior_._defaults, complain=False, obstacle=obstacle
        )
        self.certificate_ = certify(CertifyOptions("bound"), hyper_kl=fitted.hyper_kl)
        self.holdout_certificate_: Certificate | None = None
        if any(len(task.y) > 1 for task in held_out):
            self.holdout_certificate_ = certify(CertifyOptions("holdout"))

    @property
    def certified_bound_(self) -> float:
        """The value of `certificate_`."""
        return self.certificate_.value

    def _runtime(self, tasks: Iterable[Task | Pooled]) -> Runtime:
        device = self._fitted_device(sum(len(task.y) for task in tasks))
        return Runtime(device, self.n_jobs, self.cuda_graph, self.device == "auto")

    def adapt(self, X: Any, y: Any = None) -> Model:
        """Fit a model to one new task. The meta-learner does not change.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...), or an (X, y) pair
            The new task's rows. With none, the model predicts as this estimator does. If this
            is the last step of a pipeline, use `skmeta.adapt`, which applies the transformers.
        y : array-like of shape (n_rows,), default=None
            Their targets. A classifier takes only labels among its `classes_`.

        Returns
        -------
        PACBayesClassifier or PACBayesRegressor
            Fitted, with its own certificate. That counts no row which `fit` has seen, so for
            a training task with no new rows it is vacuous.
        """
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
        check_is_fitted(self)
        return in_form_of(tasks, [] if no_tasks(tasks) else self._adapt(as_tasks(tasks)))

    def _adapt(self, named: dict[Any, RawTask], also_seen: tuple[Memory, ...] = ()) -> list[Model]:
        """`also_seen` is what a pipeline or a search around this estimator has seen."""
        tasks = self._check_tasks(named, allow_empty=True)
        memories = memories_of(self.prior_) + also_seen
        learner, runtime, names = self._learner, self._runtime(tasks), self.prior_.feature_names
        with each_row_once():
            results = adapt_tasks(learner, tasks, memories, self._claim(), runtime)
            certificates = [each.certificate for each in results]
            warn_of_poor_adaptations(learner, tasks, certificates, names, runtime)
        prior = self._current_prior
        return [
            self._adapted_class._from_adapted(prior, adapted, task, y, self.device)
            for adapted, task, (_, y) in zip(results, tasks, named.values(), strict=True)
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
            Fresh tasks. Any that were seen in training, or that repeat another, are left out
            with a warning. If most were seen, the call is refused. Labels that the model lacks
            count as errors.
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
            "false_positive_rate", or a loss object. The last three names need "holdout". A
            regressor takes objects, and its default is `skmeta.losses.AbsoluteError`.
        split : {"random", "ordered"}, default="random"
            "ordered" adapts on each task's first rows and measures its later ones. It assumes
            nothing about the rows, so it holds under drift. It needs "holdout".
        quantile : float in (0, 1), default=None
            Bound the loss on this part of new tasks, such as 0.9, rather than its average over
            them. It needs "holdout", and 36 tasks for 0.9.

        Returns
        -------
        Certificate
        """
        options = CertifyOptions(method, bound, n_support, delta, loss, split, quantile)
        return self._certify(as_tasks(tasks), options)

    def _certify(
        self, named: dict[Any, RawTask], options: CertifyOptions, also_seen: tuple[Memory, ...] = ()
    ) -> Certificate:
        tasks = dict(zip(named, self._check_tasks(named, certifying=True), strict=True))
        return self._certify_checked(tasks, options, also_seen)

    def _certify_checked(
        self,
        tasks: dict[Any, Task],
        options: CertifyOptions,
        also_seen: tuple[Memory, ...],
        outside: Surroundings | None = None,
    ) -> Certificate:
        """With `outside`, it is part of another estimator's `fit`, and does not complain."""
        obstacle, n_candidates = (outside or (None, 1))[:2]
        claim = self._claim(options.delta, options.loss, n_candidates)
        memories = memories_of(self.prior_) + also_seen
        given = self._learner, tasks, memories, claim, self._runtime(tasks.values())
        defaults = self._own_defaults(self.prior_._defaults)
        with each_row_once():
            return certify_tasks(*given, defaults, options, complain=not outside, obstacle=obstacle)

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
        tasks = self._check_tasks(named)
        weights = _task_weights(sample_weight, list(named.values()), groups is not None)
        rng = np.random.default_rng(0)  # the same splits for every candidate in a search
        episodes = splits.draw_episodes(list(named), sizes_of(tasks), 0.5, 1, rng)
        samples = [(tasks[i], support, query) for i, support, query in episodes]
        loss = self._targets.score_loss([task.y[query] for task, _, query in samples])
        risks = query_risks(self._learner, samples, loss, self._runtime(tasks))[:, 0]
        return 1 - float(np.average(risks, weights=weights[[task for task, *_ in episodes]]))


def _task_weights(sample_weight: Any, tasks: list[RawTask], from_table: bool) -> np.ndarray:
    if not from_table:
        return _check_sample_weight(sample_weight, np.empty(len(tasks)))
    places = list(map(rows_in_table, tasks))
    weights = _check_sample_weight(sample_weight, np.concatenate(places))
    return np.array([weights[rows].mean() for rows in places])
