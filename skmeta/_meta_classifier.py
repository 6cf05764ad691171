"""The estimator that learns a prior from many tasks."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils import check_array
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions, validate_params
from sklearn.utils.validation import check_is_fitted

from skmeta._base import (
    AUTO,
    COUNT,
    DEFAULT_BATCH_SIZE,
    DEFAULT_DELTA,
    DEFAULT_PRIOR_FRACTION,
    FRACTION,
    POSITIVE,
    BaseClassifier,
    unless_auto,
)
from skmeta._certificates import transfer
from skmeta._certificates.freshness import check_fresh, task_fingerprints
from skmeta._certificates.record import Certificate
from skmeta._certificates.single_task import adapt_tasks
from skmeta._classifier import PACBayesClassifier
from skmeta._learners.adapted import FixedWeights
from skmeta._learners.all_layers.learner import Recipe
from skmeta._learners.base import Runtime
from skmeta._meta.fitting import Options, learn_prior
from skmeta._meta.hyper_posterior import HyperWidths
from skmeta._meta.validation import UNCALIBRATED_KL_WEIGHT
from skmeta._prior import MetaPrior
from skmeta._runtime.device import full_precision, resolve_device
from skmeta._runtime.seeds import Stream, derive, root_seed
from skmeta._tasks import splits as episodes
from skmeta._tasks.forms import (
    FittedOnTasks,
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
    "n_support": [*episodes.N_SUPPORT, None],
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


class PACBayesMetaClassifier(BaseClassifier):
    """Learn a prior over network weights from related tasks, and certify how it transfers.

    `adapt` turns the prior and a few rows of a new task into a classifier. `predict` and
    `predict_proba` on this estimator use the prior's mean alone.

    Parameters
    ----------
    bound : Bound or str, default=None
        The bound to train on and certify with: a strategy from `skmeta.bounds`, or its
        short name, such as "fast_rate". None is ``KLBound()``.
    module : torch.nn.Module instance or class, default=None
        Maps a batch of rows to one logit per class. It is copied and run in eval mode.
        Its weights start the prior's mean, and those with ``requires_grad=False`` stay
        fixed. None is `skmeta.nn.MLP`.
    hidden_layer_sizes : sequence of int or "auto", default="auto"
        The default MLP's layers. "auto" is (128,), or (400, 400) above 256 features.
    delta : float in (0, 1), default=0.05
        Each certificate fails with at most this probability.
    holdout : int, float or "auto", default="auto"
        Count or share of the tasks to keep out of training and certify on. "auto" is a
        quarter from 20 tasks on, and none below. 0 is the paper's setting.
    kl_weight : float > 0 or "auto", default="auto"
        Weight of the KL in training; certificates always pay it in full. 1 minimises the
        bound itself. "auto" discounts it in `fit`. It then adapts to left-out training
        tasks to pick the weight for `adapt`, a wider prior if that helps, and the
        sharpness of the probabilities.
    prior_fraction : float in [0, 1), default=0.5
        Share of a task's rows that move the prior before a bound is taken on the others.
        It makes certificates much smaller, and does not change `predict`.
    prior_rank : int or "auto", default="auto"
        Number of directions along which the prior lets weights vary together. "auto" is
        one for every ten training tasks, up to 8. 0 is the paper's factorised prior.
    hyper_prior_std : float > 0, default=10.0
        The paper's kappa_p. A smaller value holds the prior closer to the module's weights.
    hyper_posterior_std : float > 0, default=0.001
        The paper's kappa_s: the noise on the prior's parameters.
    standardize : bool, default=True
        Centre and scale each column, or each channel of an image, using the training tasks.
    max_iter : int or "auto", default="auto"
        Optimiser steps in `fit`. "auto" is 12 passes over the rows, within 400 to 2,000.
    adapt_max_iter : int or "auto", default="auto"
        Optimiser steps in `adapt`. "auto" is 100, 200 or 400, by the task's size.
    learning_rate : float > 0, default=0.05
        Adam's rate for the prior, in units of 1 / sqrt(fan-in) of each layer.
    batch_size : int, default=64
        Rows of each task in one step.
    task_batch_size : int or "auto", default="auto"
        Tasks in one step of `fit`. "auto" is 8 to 128, by the size of the network.
    callbacks : list of skorch callbacks, default=None
        They see an epoch every 20 steps, with the keys of `history_`.
    device : str or torch.device, default="auto"
        "auto" is CUDA, else MPS, else the CPU.
    cuda_graph : bool, default=False
        On CUDA, replay steps as a graph. Experimental: it has not yet run on a GPU.
    n_jobs : int, default=None
        joblib workers for `adapt_many` and certificates. They share out stacks of up to
        256 tasks.
    random_state : int, RandomState or None, default=None
        The same integer gives the same result on the CPU. Global random state is not used.
    verbose : int, default=0
        Show a progress bar if positive.
    **module_params
        ``module__x=value`` passes ``x=value`` to a `module` class.

    Attributes
    ----------
    prior_ : MetaPrior
        All that `adapt` needs.
    certificate_ : Certificate
        From `bound`, on the held-out tasks. With none held out it is taken on the training
        tasks and pays the hyper-KL, which as a rule makes it vacuous.
    certified_bound_ : float
        Its value.
    holdout_certificate_ : Certificate or None
        From adapting on half of each held-out task and testing `predict` on the rest.
        It is usually much the tightest.
    bound_ : Bound
        The copy of `bound` that was used.
    history_ : skorch.history.History
        A row for every 20 steps: "step", "risk" (cross-entropy), "kl" (mean over tasks),
        "hyper_kl" (its trainable part), "bound" (of those three, so no certificate) and
        "train_loss" (the risk plus the weighted KL terms).
    classes_ : ndarray of shape (n_classes,)
        The labels found in any task.
    n_tasks_ : int
        Tasks given to `fit`, held out or not.
    n_iter_ : int
        Optimiser steps taken.
    n_features_in_ : int
        Length of the second axis of X.
    feature_names_in_ : ndarray of str
        Column names, if X had them.

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> *tasks, (X, y) = make_linear_tasks(81, random_state=0)
    >>> meta = PACBayesMetaClassifier(max_iter=100, random_state=0).fit(tasks)
    >>> meta.holdout_certificate_.value < 0.35
    True
    >>> meta.adapt(X[:10], y[:10]).predict(X[10:]).shape
    (30,)
    """

    __metadata_request__fit: ClassVar[dict] = {"groups": True}
    __metadata_request__score: ClassVar[dict] = {"groups": True}
    _parameter_constraints: ClassVar[dict] = BaseClassifier._parameter_constraints | {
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

    def __init__(
        self,
        bound: Bound | str | None = None,
        *,
        module: torch.nn.Module | type[torch.nn.Module] | None = None,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        delta: float = DEFAULT_DELTA,
        holdout: float | str = "auto",
        kl_weight: float | str = "auto",
        prior_fraction: float = DEFAULT_PRIOR_FRACTION,
        prior_rank: int | str = "auto",
        hyper_prior_std: float = 10.0,
        hyper_posterior_std: float = 0.001,
        standardize: bool = True,
        max_iter: int | str = "auto",
        adapt_max_iter: int | str = "auto",
        learning_rate: float = 0.05,
        batch_size: int = DEFAULT_BATCH_SIZE,
        task_batch_size: int | str = "auto",
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "auto",
        cuda_graph: bool = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        **module_params: Any,
    ) -> None:
        self.bound = bound
        self.module = module
        self.hidden_layer_sizes = hidden_layer_sizes
        self.delta = delta
        self.holdout = holdout
        self.kl_weight = kl_weight
        self.prior_fraction = prior_fraction
        self.prior_rank = prior_rank
        self.hyper_prior_std = hyper_prior_std
        self.hyper_posterior_std = hyper_posterior_std
        self.standardize = standardize
        self.max_iter = max_iter
        self.adapt_max_iter = adapt_max_iter
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.task_batch_size = task_batch_size
        self.callbacks = callbacks
        self.device = device
        self.cuda_graph = cuda_graph
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self._keep_module_params(module_params)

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
            tasks, classes = check_training_tasks(self, as_tasks(X, y, groups))
            if len(tasks) == 1:
                warnings.warn(_ONE_TASK, stacklevel=2)
            recipe = self._recipe(len(classes))
            order = np.random.default_rng(derive(recipe.seed, Stream.HOLDOUT)).permutation(
                len(tasks)
            )
            is_held_out = order < self._n_held_out(len(tasks))
            held_out = [tasks[i] for i in np.flatnonzero(is_held_out)]
            training = [tasks[i] for i in np.flatnonzero(~is_held_out)]

            with full_precision(runtime.device):
                fitted = learn_prior(training, recipe, self._options(), runtime, draw=not held_out)
            self._adopt(MetaPrior(fitted.stored, classes, getattr(self, "feature_names_in_", None)))
            self._fixed = FixedWeights(fitted.stored.mean)
            self._trained_on, self._held_out = map(task_fingerprints, (training, held_out))
            self.n_tasks_ = len(tasks)
            self.history_ = fitted.history
            self.n_iter_ = fitted.history[-1, "step"]
            leaked = isinstance(X, FittedOnTasks)
            self._certify_fit(training, held_out, fitted.hyper_kl, leaked, runtime)
        return self

    def _recipe(self, n_classes: int) -> Recipe:
        return Recipe(
            bound=check_bound(self.bound),
            delta=self.delta,
            kl_weight=unless_auto(self.kl_weight) or UNCALIBRATED_KL_WEIGHT,
            prior_fraction=self.prior_fraction,
            max_iter=unless_auto(self.adapt_max_iter),
            batch_size=self.batch_size,
            n_classes=n_classes,
            seed=root_seed(self.random_state),
        )

    def _options(self) -> Options:
        return Options(
            architecture=self._architecture(),
            standardize=self.standardize,
            kl_weight=unless_auto(self.kl_weight),
            rank=unless_auto(self.prior_rank),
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
        count = self.holdout and int(episodes.support_sizes(np.array(n_tasks), self.holdout))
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
        learner, tasks = self.prior_._learner, held_out or training
        obstacle = _TRANSFORMER_SAW_THEM if leaked else None
        if self.standardize and not held_out:
            obstacle = _SCALING_SAW_THEM
        self.certificate_ = transfer.bound_certificate(
            learner, tasks, sizes_of(tasks), self.bound_, self.delta, runtime, hyper_kl, obstacle
        )
        self.holdout_certificate_: Certificate | None = None
        if splittable := [task for task in held_out if len(task.y) > 1]:
            halves = sizes_of(splittable) // 2
            self.holdout_certificate_ = transfer.holdout_certificate(
                learner, splittable, halves, self.delta, runtime, obstacle
            )

    @property
    def certified_bound_(self) -> float:
        """The value of `certificate_`."""
        return self.certificate_.value

    def _runtime(self) -> Runtime:
        return Runtime(self._fitted_device(), self.n_jobs, self.cuda_graph)

    def adapt(self, X: Any, y: Any = None) -> PACBayesClassifier:
        """Fit a classifier to one new task. The meta-learner does not change.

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

    def adapt_many(self, tasks: Any) -> list[PACBayesClassifier]:
        """Fit a classifier to each of many new tasks, much faster than one by one.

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

    def _adapt(self, tasks: list[Task], certified: bool = True) -> list[PACBayesClassifier]:
        results = adapt_tasks(self.prior_._learner, tasks, self._runtime(), certified=certified)
        return [
            PACBayesClassifier._from_adapted(self.prior_, adapted, task, self.device)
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
        if method == "holdout" and bound is not None:
            raise ValueError(
                'method="holdout" uses no bound. Leave bound out, or use method="bound".'
            )
        formula = check_bound(self.bound_ if bound is None else bound)
        learner = self.prior_._learner
        checked, delta = self._check_tasks(named), delta or learner.recipe.delta
        seen = np.concatenate([self._trained_on, self._held_out]) if wrapped else self._trained_on
        check_fresh(seen, task_fingerprints(checked), "tasks", "Use tasks that fit did not get.")

        sizes, n_query = sizes_of(checked), int(method == "holdout")
        if n_support is not None or n_query:
            kept, sizes = episodes.usable(list(named), sizes, n_support or 0.5, n_query)
            checked = [checked[index] for index in kept]
        if method == "holdout":
            return transfer.holdout_certificate(learner, checked, sizes, delta, self._runtime())
        return transfer.bound_certificate(learner, checked, sizes, formula, delta, self._runtime())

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
        splits = episodes.draw_episodes(list(named), sizes_of(tasks), 0.5, 1, rng)
        samples = [(tasks[i], np.concatenate(rows), len(rows[0])) for i, *rows in splits]
        errors = transfer.query_errors(self.prior_._learner, samples, self._runtime())
        return 1 - float(np.average(errors, weights=weights[[split[0] for split in splits]]))


def _task_weights(sample_weight: Any, groups: Any, n_tasks: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_tasks)
    weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (n_tasks if groups is None else len(groups),):
        raise ValueError("sample_weight needs one value per task of a list, or per row of a table.")
    if groups is None:
        return weights
    return np.array([weights[rows].mean() for rows in rows_by_group(groups).values()])
