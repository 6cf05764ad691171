"""The estimator that learns a prior from many tasks, whatever their kind of target."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions, validate_params
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

from skmeta._base import (
    AUTO,
    COUNT,
    FRACTION,
    POSITIVE,
    BaseNetworkEstimator,
    unless_auto,
)
from skmeta._certificates import transfer
from skmeta._certificates.freshness import check_fresh, task_fingerprints
from skmeta._certificates.record import Certificate
from skmeta._certificates.single_task import adapt_tasks
from skmeta._learners.settings import AdaptSettings
from skmeta._meta.fitting import learn_prior
from skmeta._meta.settings import HyperWidths, TrainSettings
from skmeta._meta.validation import DEFAULT_KL_WEIGHT
from skmeta._prior import MetaPrior
from skmeta._runtime.device import full_precision, resolve_device
from skmeta._runtime.seeds import Stream, derive, root_seed
from skmeta._runtime.workers import Runtime
from skmeta._task_model import BaseTaskModel
from skmeta._tasks import provenance, splits
from skmeta._tasks.forms import (
    RawTask,
    as_task,
    as_tasks,
    is_task_list,
    rows_by_group,
)
from skmeta._tasks.validation import Task, check_training_tasks, sizes_of
from skmeta.bounds import Bound
from skmeta.bounds._base import DELTA
from skmeta.bounds._names import check_bound

CERTIFY_CONSTRAINTS = {
    "method": [StrOptions({"bound", "holdout"})],
    "n_support": [*splits.N_SUPPORT, None],
    "delta": [DELTA, None],
}
_NATURAL = Interval(Integral, 0, None, closed="left")
_FEWEST_HELD_OUT = 5  # at delta = 0.05, no method can certify less than 0.5 from fewer
_ONE_TASK = (
    "fit got a single task, so there is nothing to learn across tasks. Pass a list of tasks "
    "(see skmeta.split_tasks), or groups=. In a search or cross-validation, groups reaches "
    "fit only with metadata routing: sklearn.set_config(enable_metadata_routing=True)."
)
_TRANSFORMER_SAW_THEM = (
    "a transformer in the pipeline was fitted on the tasks that would certify. "
    "Call skmeta.certify(pipeline, fresh_tasks), or freeze a transformer fitted on other tasks."
)
_SCALING_SAW_THEM = (
    "the features were scaled using the tasks that would certify. Keep some tasks out with "
    "holdout=, call certify on fresh tasks, or set standardize=False."
)


def check_method(method: str, bound: Bound | str | None) -> None:
    if method == "holdout" and bound is not None:
        raise ValueError('method="holdout" uses no bound. Leave bound out, or use method="bound".')


Model = TypeVar("Model", bound=BaseTaskModel)


class BaseMetaLearner(BaseNetworkEstimator, Generic[Model]):
    _adapted_class: type[Model]

    __metadata_request__fit: ClassVar[dict] = {"groups": True}
    __metadata_request__score: ClassVar[dict] = {"groups": True}
    _parameter_constraints: ClassVar[dict] = BaseNetworkEstimator._parameter_constraints | {
        "delta": [DELTA],
        "holdout": [_NATURAL, Interval(RealNotInt, 0, 1, closed="left"), AUTO],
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
        X : list of (X, y) tasks, or array-like of shape (n_rows, ...)
            Tasks may differ in size and may lack some classes.
        y : array-like of shape (n_rows,), default=None
            The labels, if `X` is a table.
        groups : array-like of shape (n_rows,), default=None
            Each row's task id, if `X` is a table. Without it the table is one task.

        Returns
        -------
        self
        """
        with self._all_or_nothing():
            self.bound_ = check_bound(self.bound)
            runtime = Runtime(resolve_device(self.device), self.n_jobs, self.cuda_graph)
            raw = as_tasks(X, y, groups)
            tasks, targets = check_training_tasks(self, raw, self._targets_kind)
            if len(tasks) == 1:
                warnings.warn(_ONE_TASK, stacklevel=2)
            spec = self._spec(targets, self._adapt_settings())
            rng = np.random.default_rng(derive(spec.settings.seed, Stream.HOLDOUT))
            is_held_out = rng.permutation(len(tasks)) < self._n_held_out(len(tasks))
            held_out = [tasks[i] for i in np.flatnonzero(is_held_out)]
            training = [tasks[i] for i in np.flatnonzero(~is_held_out)]

            with full_precision(runtime.device):
                fitted = learn_prior(
                    training, spec, self._train_settings(), runtime, draw=not held_out
                )
            self._adopt(MetaPrior(fitted.learner, getattr(self, "feature_names_in_", None)))
            self._fixed = fitted.learner.unadapted
            self._trained_on, self._held_out = map(task_fingerprints, (training, held_out))
            self.n_tasks_ = len(tasks)
            self.history_ = fitted.history
            self.n_iter_ = fitted.history[-1, "step"]
            leaked = provenance.any_seen(raw.values())
            self._certify_fit(training, held_out, fitted.hyper_kl, leaked, runtime)
        return self

    def _adapt_settings(self) -> AdaptSettings:
        return AdaptSettings(
            bound=check_bound(self.bound),
            delta=self.delta,
            kl_weight=unless_auto(self.kl_weight) or DEFAULT_KL_WEIGHT,
            prior_fraction=self.prior_fraction,
            max_iter=unless_auto(self.adapt_max_iter),
            batch_size=self.batch_size,
            seed=root_seed(self.random_state),
        )

    def _train_settings(self) -> TrainSettings:
        return TrainSettings(
            kl_weight=unless_auto(self.kl_weight),
            prior_rank=unless_auto(self.prior_rank),
            widths=HyperWidths(self.hyper_prior_std, self.hyper_posterior_std),
            max_iter=unless_auto(self.max_iter),
            task_batch_size=unless_auto(self.task_batch_size),
            learning_rate=self.learning_rate,
            callbacks=list(self.callbacks or []),
            verbose=self.verbose,
        )

    def _n_held_out(self, n_tasks: int) -> int:
        if isinstance(self.holdout, str):
            return n_tasks // 4 if n_tasks // 4 >= _FEWEST_HELD_OUT else 0
        count = self.holdout and int(splits.support_sizes(np.array(n_tasks), self.holdout))
        if count >= n_tasks:
            raise ValueError(
                f"holdout={self.holdout} leaves none of the {n_tasks} tasks to train on. Lower it."
            )
        return int(count)

    def _certify_fit(
        self,
        training: list[Task],
        held_out: list[Task],
        hyper_kl: float,
        leaked: bool,
        runtime: Runtime,
    ) -> None:
        learner, tasks = self._learner, held_out or training
        loss = learner.targets.default_loss
        obstacle = _TRANSFORMER_SAW_THEM if leaked else None
        if self.standardize and not held_out:
            obstacle = _SCALING_SAW_THEM
        self.certificate_ = transfer.bound_certificate(
            learner,
            tasks,
            sizes_of(tasks),
            loss,
            self.bound_,
            self.delta,
            runtime,
            hyper_kl,
            obstacle,
        )
        self.holdout_certificate_: Certificate | None = None
        if splittable := [task for task in held_out if len(task.y) > 1]:
            halves = sizes_of(splittable) // 2
            self.holdout_certificate_ = transfer.holdout_certificate(
                learner, splittable, halves, loss, self.delta, runtime, obstacle
            )

    @property
    def certified_bound_(self) -> float:
        """The value of `certificate_`."""
        return self.certificate_.value

    def _runtime(self) -> Runtime:
        return Runtime(self._fitted_device(), self.n_jobs, self.cuda_graph)

    def adapt(self, X: Any, y: Any = None) -> Model:
        """Fit a model to one new task. The meta-learner does not change.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...), or an (X, y) pair
            The new task's rows. If this estimator is the last step of a pipeline, use
            `skmeta.adapt`, which applies the transformers.
        y : array-like of shape (n_rows,), default=None
            Their labels, all among `classes_`.

        Returns
        -------
        PACBayesClassifier
            Fitted, with its own certificate.
        """
        return self._adapt(self._check_tasks({None: as_task(X, y)}))[0]

    def adapt_many(self, tasks: Any) -> list[Model]:
        """Fit a model to each of many new tasks, much faster than one by one.

        Parameters
        ----------
        tasks : list of (X, y)
            The new tasks.

        Returns
        -------
        list of PACBayesClassifier
            Each is what `adapt` would give, up to rounding.
        """
        if isinstance(tasks, list | tuple) and not tasks:
            check_is_fitted(self)
            return []
        return self._adapt(self._check_tasks(as_tasks(tasks)))

    def _adapt(self, tasks: list[Task]) -> list[Model]:
        results = adapt_tasks(self._learner, tasks, self._runtime())
        return [
            self._adapted_class._from_adapted(self.prior_, adapted, task, self.device)
            for adapted, task in zip(results, tasks, strict=True)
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
    ) -> Certificate:
        """Bound the average error after adapting, using tasks that `fit` has not seen.

        Parameters
        ----------
        tasks : list of (X, y)
            Fresh tasks. A list that is mostly training tasks is refused.
        method : {"bound", "holdout"}, default="bound"
            "bound" evaluates a PAC-Bayes bound on the rows that were adapted on, and covers
            `predict_randomized`. "holdout" counts the errors of `predict` on each task's
            other rows, and is usually much tighter.
        bound : Bound or str, default=None
            Another formula for ``method="bound"``. It does not change how tasks are adapted.
            Choose it before looking at the result.
        n_support : int or float, default=None
            Count or share of each task's rows to adapt on; the certificate holds for that
            size only. None is all rows for "bound", and half for "holdout". Tasks with too
            few rows are skipped, with a warning.
        delta : float in (0, 1), default=None
            The certificate fails with at most this probability. None is the estimator's.

        Returns
        -------
        Certificate
        """
        return self._certify(as_tasks(tasks), method, bound, n_support, delta)

    def _certify(
        self,
        named: dict[Any, RawTask],
        method: str,
        bound: Bound | str | None,
        n_support: float | None,
        delta: float | None,
        wrapped: bool = False,
    ) -> Certificate:
        """If `wrapped` in a pipeline or a search, the held-out tasks have been seen too."""
        check_is_fitted(self)
        check_method(method, bound)
        formula = check_bound(self.bound_ if bound is None else bound)
        learner, loss = self._learner, self._learner.targets.default_loss
        checked, delta = self._check_tasks(named), delta or learner.settings.delta
        seen = np.concatenate([self._trained_on, self._held_out]) if wrapped else self._trained_on
        check_fresh(seen, task_fingerprints(checked), "tasks", "Use tasks that fit did not get.")

        sizes, n_query = sizes_of(checked), int(method == "holdout")
        if n_support is not None or n_query:
            kept, sizes = splits.usable(list(named), sizes, n_support or 0.5, n_query)
            checked = [checked[index] for index in kept]
        if method == "holdout":
            return transfer.holdout_certificate(
                learner, checked, sizes, loss, delta, self._runtime()
            )
        return transfer.bound_certificate(
            learner, checked, sizes, loss, formula, delta, self._runtime()
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> float:
        """Measure accuracy: after adapting on half of each task, or of `predict` on plain rows.

        Parameters
        ----------
        X : list of (X, y) tasks, or array-like of shape (n_rows, ...)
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
            For tasks, the mean over tasks of the accuracy on the other half.
        """
        if y is not None and groups is None and not is_task_list(X):
            return float(super().score(X, y, sample_weight))
        named = as_tasks(X, y, groups)
        tasks = self._check_tasks(named)
        weights = _task_weights(sample_weight, groups, len(tasks))
        rng = np.random.default_rng(0)  # the same splits for every candidate in a search
        episodes = splits.draw_episodes(list(named), sizes_of(tasks), 0.5, 1, rng)
        samples = [(tasks[i], np.concatenate(rows), len(rows[0])) for i, *rows in episodes]
        loss = self._learner.targets.default_loss
        risks = transfer.query_risks(self._learner, samples, loss, self._runtime())
        return 1 - float(np.average(risks, weights=weights[[task for task, *_ in episodes]]))


def _task_weights(sample_weight: Any, groups: Any, n_tasks: int) -> np.ndarray:
    entries = np.empty(n_tasks if groups is None else len(groups))
    weights = _check_sample_weight(sample_weight, entries)
    if groups is None:
        return weights
    return np.array([weights[rows].mean() for rows in rows_by_group(groups).values()])
