"""The classifier for one task."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.utils._param_validation import validate_params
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
from skmeta._certificates.freshness import check_fresh, row_fingerprints
from skmeta._certificates.record import Certificate, voided
from skmeta._certificates.single_task import Adapted, adapt_tasks, unseen_rows_certificate
from skmeta._learners.all_layers.learner import Recipe
from skmeta._learners.base import Runtime
from skmeta._meta.fitting import untrained_learner
from skmeta._meta.validation import UNCALIBRATED_KL_WEIGHT
from skmeta._prior import MetaPrior
from skmeta._runtime.device import resolve_device
from skmeta._runtime.seeds import Stream, derive, root_seed
from skmeta._tasks.forms import as_task, as_tasks
from skmeta._tasks.validation import Task, check_training_tasks, sizes_of
from skmeta.bounds import Bound
from skmeta.bounds._base import DELTA
from skmeta.bounds._names import check_bound


class PACBayesClassifier(BaseClassifier):
    """A neural classifier for one task, with a certified bound on its error.

    It is what `PACBayesMetaClassifier.adapt` returns, and an ordinary scikit-learn
    classifier. Given a prior, ``fit(X, y)`` equals ``meta.adapt(X, y)``. Without one it
    learns from scratch.

    Parameters
    ----------
    prior : MetaPrior or FrozenEstimator, default=None
        A learned prior, or a frozen, fitted `PACBayesMetaClassifier`. It must not have
        seen this task's rows. None is a broad prior around the module's own weights.
    bound : Bound or str, default=None
        Its task-level comparator is the training objective. None is the prior's.
    module : torch.nn.Module instance or class, default=None
        As in `PACBayesMetaClassifier`. Only without a `prior`, which carries its own.
    hidden_layer_sizes : sequence of int or "auto", default="auto"
        As in `PACBayesMetaClassifier`. Only without a `prior`.
    standardize : bool, default=True
        As in `PACBayesMetaClassifier`. Only without a `prior`.
    delta : float in (0, 1), default=None
        Certificates fail with at most this probability. None is the prior's, or 0.05.
    kl_weight : float > 0, default=None
        Weight of the KL in training. None is the prior's, or 0.05.
    prior_fraction : float in [0, 1), default=None
        Share of the rows that move the prior. None is the prior's, or 0.5.
    max_iter : int or "auto", default=None
        Optimiser steps. None is the prior's `adapt_max_iter`, or "auto".
    device : str or torch.device, default="auto"
        As in `PACBayesMetaClassifier`.
    random_state : int, RandomState or None, default=None
        None is the prior's seed, or fresh entropy.
    **module_params
        ``module__x=value`` passes ``x=value`` to a `module` class.

    Attributes
    ----------
    certificate_ : Certificate
        Bounds the error of `predict_randomized` on new rows of this task.
    certified_bound_ : float
        Its value.
    prior_ : MetaPrior
        The prior that was adapted, with the settings that were used.
    classes_ : ndarray of shape (n_classes,)
        The prior's classes, whichever of them this task's rows hold.
    n_iter_ : int
        Optimiser steps behind `predict`.
    n_features_in_ : int
        Length of the second axis of X.
    feature_names_in_ : ndarray of str
        Column names, if X had them.

    Examples
    --------
    >>> from skmeta import PACBayesClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> X, y = make_linear_tasks(1, 600, random_state=0)[0]
    >>> model = PACBayesClassifier(random_state=0).fit(X[:300], y[:300])
    >>> model.certified_bound_ < 0.25, model.certify(X[300:], y[300:]).value < 0.1
    (True, True)
    """

    _parameter_constraints: ClassVar[dict] = BaseClassifier._parameter_constraints | {
        "delta": [DELTA, None],
        "kl_weight": [POSITIVE, None],
        "prior_fraction": [FRACTION, None],
        "max_iter": [COUNT, AUTO, None],
    }

    def __init__(
        self,
        prior: MetaPrior | FrozenEstimator | None = None,
        bound: Bound | str | None = None,
        *,
        module: torch.nn.Module | type[torch.nn.Module] | None = None,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        standardize: bool = True,
        delta: float | None = None,
        kl_weight: float | None = None,
        prior_fraction: float | None = None,
        max_iter: int | str | None = None,
        device: str | torch.device = "auto",
        random_state: int | np.random.RandomState | None = None,
        **module_params: Any,
    ) -> None:
        self.prior = prior
        self.bound = bound
        self.module = module
        self.hidden_layer_sizes = hidden_layer_sizes
        self.standardize = standardize
        self.delta = delta
        self.kl_weight = kl_weight
        self.prior_fraction = prior_fraction
        self.max_iter = max_iter
        self.device = device
        self.random_state = random_state
        self._keep_module_params(module_params)

    def fit(self, X: Any, y: Any) -> Self:
        """Adapt the prior to one task, and certify the result.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            The task's rows.
        y : array-like of shape (n_rows,)
            Their labels.

        Returns
        -------
        self
        """
        with self._all_or_nothing():
            device, given = resolve_device(self.device), self._given_prior()
            tasks = {None: (X, y)} if y is not None else as_tasks(X)
            if list(tasks) != [None]:
                raise ValueError("This is a list of tasks; fit it with PACBayesMetaClassifier.")
            if given is None:
                [task], classes = check_training_tasks(self, tasks)
                self._adopt(self._broad_prior(task, classes, device))
            else:
                self._adopt(self._with_own_settings(given))
                [task] = self._check_tasks(tasks)
            learner = self.prior_._learner
            [adapted] = adapt_tasks(learner, [task], Runtime(device))
            saw_all_rows = given is None and not learner.recipe.n_prior_rows(sizes_of([task]))[0]
            self._become(adapted, task)
            if saw_all_rows and self.standardize:
                self._void(
                    "the features were scaled using the very rows that would certify. Give "
                    "prior_fraction some rows, or set standardize=False."
                )
        return self

    def _given_prior(self) -> MetaPrior | None:
        prior = self.prior
        if isinstance(prior, FrozenEstimator):
            check_is_fitted(prior)
            prior = getattr(prior, "prior_", prior)
        if prior is not None and not isinstance(prior, MetaPrior):
            raise ValueError(
                "prior must be a MetaPrior, such as a fitted meta-learner's prior_, or a "
                f"FrozenEstimator of that meta-learner; got a {type(prior).__name__}."
            )
        return prior

    def _default_bound(self) -> Bound | None:
        prior = self._given_prior()
        return None if prior is None else prior._learner.recipe.bound

    def _override(self, recipe: Recipe) -> Recipe:
        names = ("delta", "kl_weight", "prior_fraction", "max_iter")
        changes = {n: unless_auto(getattr(self, n)) for n in names if getattr(self, n) is not None}
        if self.bound is not None:
            changes["bound"] = check_bound(self.bound)
        if self.random_state is not None:
            changes["seed"] = root_seed(self.random_state)
        return replace(recipe, **changes)

    def _with_own_settings(self, prior: MetaPrior) -> MetaPrior:
        if self.module is not None or not isinstance(self.hidden_layer_sizes, str):
            raise ValueError(
                "A prior has its own network: leave out module and hidden_layer_sizes."
            )
        recipe = self._override(prior._learner.recipe)
        return replace(prior, _learner=replace(prior._learner, recipe=recipe))

    def _broad_prior(self, task: Task, classes: np.ndarray, device: torch.device) -> MetaPrior:
        defaults = Recipe(
            bound=check_bound(None),
            delta=DEFAULT_DELTA,
            kl_weight=UNCALIBRATED_KL_WEIGHT,
            prior_fraction=DEFAULT_PRIOR_FRACTION,
            max_iter=None,
            batch_size=DEFAULT_BATCH_SIZE,
            n_classes=len(classes),
            seed=root_seed(None),
        )
        recipe = self._override(defaults)
        learner = untrained_learner(task, recipe, self._architecture(), self.standardize, device)
        return MetaPrior(learner, classes, getattr(self, "feature_names_in_", None))

    @classmethod
    def _from_adapted(
        cls, prior: MetaPrior, adapted: Adapted, task: Task, device: str | torch.device
    ) -> Self:
        model = cls(prior, device=device)
        model._adopt(prior)
        model._become(adapted, task)
        return model

    def _become(self, adapted: Adapted, task: Task) -> None:
        self._fixed = adapted.fixed
        self.n_iter_ = int(self.prior_._learner.recipe.n_steps(sizes_of([task]))[0])
        if adapted.random is not None and adapted.certificate is not None:
            self._random = adapted.random
            self._seen_rows = row_fingerprints(task)
            self.certificate_ = adapted.certificate

    def _void(self, reason: str) -> None:
        self.certificate_ = voided(self.certificate_, reason)

    @property
    def certified_bound_(self) -> float:
        """The value of `certificate_`."""
        return self.certificate_.value

    def predict_randomized(
        self, X: Any, random_state: int | np.random.RandomState | None = None
    ) -> np.ndarray:
        """Predict with a fresh draw of the weights for each row, as `certificate_` assumes.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows like those seen in `fit`.
        random_state : int, RandomState or None, default=None
            Seeds the draws.

        Returns
        -------
        ndarray of shape (n_rows,)
            Values from `classes_`.
        """
        rows, seed = self._check_rows(X), derive(root_seed(random_state), Stream.PREDICTION)
        codes = self._random.labels(self.prior_._learner, rows, self._fitted_device(), seed)
        return self.classes_[codes]

    @validate_params({"delta": [DELTA, None]}, prefer_skip_nested_validation=False)
    def certify(self, X: Any, y: Any = None, *, delta: float | None = None) -> Certificate:
        """Bound the error of `predict`, from rows of this task that `fit` did not see.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...), or an (X, y) pair
            The test rows.
        y : array-like of shape (n_rows,), default=None
            Their labels.
        delta : float in (0, 1), default=None
            The certificate fails with at most this probability. None is the estimator's.

        Returns
        -------
        Certificate
        """
        [task] = self._check_tasks({None: as_task(X, y)})
        check_fresh(
            self._seen_rows, row_fingerprints(task), "rows", "Use rows that fit did not see."
        )
        probabilities = self._fixed.probabilities(
            self.prior_._learner, task.X, self._fitted_device()
        )
        wrong = probabilities.argmax(1) != task.y
        return unseen_rows_certificate(wrong, self.certificate_, delta or self.certificate_.delta)

    def to_module(self) -> torch.nn.Module:
        """Export the network behind `predict`, scaling included.

        Returns
        -------
        torch.nn.Module
            A new module on the CPU. The softmax of its output on raw rows is `predict_proba`.
        """
        check_is_fitted(self)
        return self._fixed.to_module(self.prior_._learner)
