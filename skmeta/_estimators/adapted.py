"""The public prior, and the public models that it adapts into.

They share a file because each makes the other: `MetaPrior.adapt` gives a model, and a model that
is fitted without a prior makes one. A `MetaPrior` is only the public face of an engine, a `Prior`.
What the two models do is in `task` and `targets`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metaestimators import available_if

from skmeta._certificates.record import Certificate
from skmeta._data.forms import RawTask, as_task, as_tasks, in_form_of, no_tasks
from skmeta._estimators.base import AUTO
from skmeta._estimators.targets import CLASS_WEIGHT, FAMILY, Classification, Regression
from skmeta._estimators.task import BaseTaskModel
from skmeta._families.categorical import Classes
from skmeta._learners.base import Learner
from skmeta._network.encoding import each_row_once
from skmeta._prior.descriptions import Setting, checked_setting
from skmeta._prior.diagnostics import row_namer, warn_of_targets
from skmeta._prior.placement import Placement
from skmeta._prior.preprocessing import Incoming, Tasks
from skmeta._prior.prior import Prior
from skmeta._prior.records import RECORDS
from skmeta._prior.rowless import adapt_with_rowless_classes, rowless_descriptions
from skmeta._runtime.sklearn_private import num_samples
from skmeta._saving.records import State
from skmeta._saving.versioned import FORMAT_VERSION, Versioned
from skmeta.bounds import Bound

_SAVED_WITHOUT_CERTIFICATE = (
    "this prior was saved by an earlier release, whose priors carried no certificate. Call "
    "skmeta.certify(prior, fresh_tasks), or fit again."
)


@dataclass(frozen=True, eq=False, repr=False)
class MetaPrior(Versioned):
    """A Gaussian prior over a network's weights, with all that adapting it takes.

    Get one from `extract_prior`, or as ``PACBayesMetaClassifier.prior_``. A prior is immutable,
    belongs to no device, and holds no training rows and no task's adapted weights. You can save it
    with `joblib.dump`, call its `adapt`, or give it to `PACBayesClassifier`. To recognise a
    training task later, it keeps a Bloom filter (a compact set of hashes) of the training rows'
    features, without their labels.

    Attributes
    ----------
    certificate_ : Certificate
        The certificate of the meta-learner that learned this prior. It allows for any search around
        that meta-learner, and leaves out the figures of single tasks. If the prior is from a file
        of format 3 or earlier, the certificate is vacuous, and says so.
    certified_bound_ : float
        The value of `certificate_`.
    holdout_certificate_ : Certificate or None
        The meta-learner's hold-out certificate, of which the same is true.
    format_version : int
        The format of the file that the prior was loaded from, or else the current one. Saving
        always writes the current format, and loading a newer one is an error.

    Examples
    --------
    >>> from skmeta import PACBayesMetaClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> *tasks, new_task = make_linear_tasks(11, random_state=0)
    >>> meta = PACBayesMetaClassifier(adapt_layers="all", max_iter=50, random_state=0)
    >>> prior = meta.fit(tasks).prior_
    >>> prior
    MetaPrior(n_weights=1026, rank=1, classes=[0, 1])
    >>> prior.adapt(new_task).classes_
    array([0, 1])
    """

    _saved_as = "prior"

    _engine: Prior
    format_version: int = FORMAT_VERSION

    def adapt(self, X: Any, y: Any = None, *, class_descriptions: Setting = None) -> Any:
        """Fit a model to one new task, as `PACBayesMetaClassifier.adapt` does."""
        self._engine.refuse_without_steps()
        return adapted_model(
            self,
            as_task(X, y),
            class_descriptions=class_descriptions,
            placement=Placement(),
            owner=type(self).__name__,
        )

    def adapt_many(self, tasks: Any) -> Any:
        """Fit a model to each of many new tasks, as `PACBayesMetaClassifier.adapt_many` does."""
        return in_form_of(tasks, self._adapted({} if no_tasks(tasks) else as_tasks(tasks)))

    def _adapted(self, tasks: Tasks) -> list[Any]:
        self._engine.refuse_without_steps()
        owner = type(self).__name__
        return adapted_models(self, Incoming(tasks), placement=Placement(), owner=owner)

    @property
    def certificate_(self) -> Certificate:
        """A bound on the error of `predict_randomized` on new tasks, after adapting."""
        if self._engine.certificate is None:
            return self._engine.vacuous_certificate("bound", _SAVED_WITHOUT_CERTIFICATE)
        return self._engine.certificate

    @property
    def certified_bound_(self) -> float:
        """The value of `certificate_`."""
        return self.certificate_.value

    @property
    def holdout_certificate_(self) -> Certificate | None:
        """A bound on the error of `predict` on new tasks. None if no task was held out."""
        if self._engine.certificate is None:
            return self._engine.vacuous_certificate("holdout", _SAVED_WITHOUT_CERTIFICATE)
        return self._engine.holdout_certificate

    @property
    def _learner(self) -> Learner:
        return self._engine.learner

    @property
    def mean(self) -> np.ndarray:
        """The mean of the trainable weights, flattened in the order of ``parameters()``."""
        return _read_only(self._learner.flat_prior.mean)

    @property
    def std(self) -> np.ndarray:
        """The standard deviation of the part of each weight that varies on its own."""
        return _read_only(self._learner.flat_prior.std)

    @property
    def factors(self) -> np.ndarray:
        """Directions of shape (rank, n_weights) along which weights vary together.

        The covariance is ``diag(std**2) + factors.T @ factors``.
        """
        return _read_only(self._learner.flat_prior.factors)

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, in the order of the network's logits. None if each task has its own."""
        family = self._learner.family
        return _read_only(family.labels) if isinstance(family, Classes) else None

    @property
    def feature_names(self) -> np.ndarray | None:
        """The names of the raw columns, if the prior was learned from DataFrames."""
        names = self._engine.raw_feature_names
        return None if names is None else _read_only(names)

    @property
    def kl_weight(self) -> float:
        """The weight of the KL when adapting."""
        return self._learner.settings.kl_weight

    def __repr__(self) -> str:
        rank, n_weights = self.factors.shape
        classes = None if self.classes is None else self.classes.tolist()
        return f"MetaPrior({n_weights=}, {rank=}, {classes=})"

    def __sklearn_clone__(self) -> "MetaPrior":
        """A prior never changes, so a copy of it can be the prior itself."""
        return self

    def __deepcopy__(self, memo: dict) -> "MetaPrior":
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        # Pickle loads this empty prior first, and so checks the format first. A file of a newer
        # format then fails with our message, and not on some class that this release lacks.
        return (object.__new__(MetaPrior),) if vars(self) else ()

    def _to_state(self) -> State:
        return {"_engine": RECORDS.to_plain(self._engine)} if vars(self) else {}

    def _from_state(self, state: State) -> dict[str, Any]:
        return RECORDS.from_state(state)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


class PACBayesClassifier(BaseTaskModel, Classification):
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
        Adapting minimises this bound's formula for a single task. None uses the prior's bound.
    module : torch.nn.Module instance or class, default=None
        As in `PACBayesMetaClassifier`. You cannot set this together with a `prior`, which has its
        own network.
    hidden_layer_sizes : sequence of int or "auto", default="auto"
        As in `PACBayesMetaClassifier`. You cannot set this together with a `prior`.
    standardize : bool, default=True
        As in `PACBayesMetaClassifier`. You cannot set this together with a `prior`.
    delta : float in (0, 1), default=None
        Certificates fail with at most this probability. None is the prior's, or 0.05.
    kl_weight : float > 0, default=None
        Weight of the KL in training. None is the prior's, or 0.05.
    prior_fraction : float in [0, 1), default=None
        The share of the rows that first makes a prior for this task alone. `certificate_` is
        computed from the other rows. None is the prior's, or 0.5.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes in training, as in scikit-learn. "balanced" computes them from this
        task's rows. None is the prior's.
    ordinal : "auto" or bool, default="auto"
        Whether the classes have an order. That is learned with the prior, so "auto" follows the
        prior, and a value that differs from the prior's raises an error. Without a prior, the
        classes have no order.
    max_iter : int or "auto", default=None
        Optimiser steps. None is the prior's `adapt_max_iter`, or "auto".
    device : str or torch.device, default="auto"
        As in `PACBayesMetaClassifier`.
    random_state : int, RandomState or None, default=None
        None uses the prior's seed. Without a prior, None gives a different result each time.
    **module_params
        ``module__x=value`` passes ``x=value`` to a `module` class.

    Attributes
    ----------
    certificate_ : Certificate
        Bounds the error of `predict_randomized` on new rows of this task.
    certified_bound_ : float
        The value of `certificate_`.
    prior_ : MetaPrior
        The prior that was adapted, with the settings that were used.
    classes_ : ndarray of shape (n_classes,)
        All the prior's classes, even if this task's rows lack some. If the prior was learned with
        ``shared_classes=False``, these are the task's own classes.
    ordinal_ : bool
        Whether the classes have an order.
    n_iter_ : int
        The optimiser steps that adapting took. If only the last layer adapts, this is the most that
        it was allowed.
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

    prior_: MetaPrior

    _prior_class = MetaPrior
    _parameter_constraints: ClassVar[dict] = (
        BaseTaskModel._parameter_constraints | CLASS_WEIGHT | {"ordinal": [AUTO, "boolean"]}
    )

    def __init__(
        self,
        prior: MetaPrior | FrozenEstimator | None = None,
        bound: Bound | str | None = None,
        *,
        module: torch.nn.Module | type[torch.nn.Module] | None = None,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        standardize: bool = True,
        class_weight: dict | str | None = None,
        ordinal: bool | str = "auto",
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
        self.class_weight = class_weight
        self.ordinal = ordinal
        self.delta = delta
        self.kl_weight = kl_weight
        self.prior_fraction = prior_fraction
        self.max_iter = max_iter
        self.device = device
        self.random_state = random_state
        self._keep_module_params(module_params)

    def _has_own_classes(self) -> bool:
        prior = getattr(self, "prior_", self.prior)
        return isinstance(prior, MetaPrior) and not prior._engine.family.targets.are_shared

    @available_if(_has_own_classes)
    def score_samples(self, X: Any) -> np.ndarray:
        """Tell how much each row is like those that the model was adapted on.

        This needs a prior that was learned with ``shared_classes=False``. To turn away rows that
        belong to no class, compare their scores with a threshold, such as the 5th percentile of the
        scores of rows from known classes.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows like those seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Minus the distance to the nearest class's centre, in the prior's features. It runs from
            -2 to 0, and higher is more alike.
        """
        rows = self._check_rows(X)
        device = self._placement.for_use(self._learner, n_rows=len(rows)).device
        return self._learner.likeness(self._fixed, rows, device).numpy()


class PACBayesRegressor(BaseTaskModel, Regression):
    """A neural regressor for one task, with intervals and a certified bound on its error.

    It is what `PACBayesMetaRegressor.adapt` returns, and an ordinary scikit-learn regressor.
    Given a prior, ``fit(X, y)`` equals ``meta.adapt(X, y)``. Without one it learns from scratch,
    and estimates the noise by letting each half of the rows predict the other.

    Parameters
    ----------
    prior : MetaPrior or FrozenEstimator, default=None
        A learned prior, or a frozen, fitted `PACBayesMetaRegressor`. None is a broad prior around
        the module's own weights.
    family : {"auto", "gaussian", "poisson", "gamma", "tweedie", "beta"}, default="auto"
        As in `PACBayesMetaRegressor`. "auto" uses the prior's family. Without a prior, it chooses
        one on the rows that `prior_fraction` sets aside.
    kl_weight : float > 0, default=None
        Weight of the KL in training. None uses the prior's weight. Without a prior, the weight is
        chosen on the rows that `prior_fraction` sets aside.
    bound, module, hidden_layer_sizes, standardize, delta, prior_fraction, max_iter, device, \
random_state, **module_params
        As in `PACBayesClassifier`. A `module` gives one number for each row, in shape (rows, 1).

    Attributes
    ----------
    certificate_ : Certificate
        Bounds the capped absolute error of `predict_randomized` on new rows of this task.
    family_ : str
        The family that was fitted.
    certified_bound_, prior_, n_iter_, n_features_in_, feature_names_in_
        As in `PACBayesClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from skmeta import PACBayesRegressor
    >>> X, y = make_regression(400, 3, noise=5, random_state=0)
    >>> model = PACBayesRegressor(random_state=0).fit(X[:200], y[:200])
    >>> model.score(X[200:], y[200:]) > 0.95, model.predict_interval(X[200:]).shape
    (True, (200, 2))
    """

    prior_: MetaPrior

    _prior_class = MetaPrior
    _parameter_constraints: ClassVar[dict] = BaseTaskModel._parameter_constraints | FAMILY

    def __init__(
        self,
        prior: MetaPrior | FrozenEstimator | None = None,
        bound: Bound | str | None = None,
        *,
        family: str = "auto",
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
        self.family = family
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


def adapted_model(
    prior: MetaPrior, task: RawTask, *, class_descriptions: Any, placement: Placement, owner: str
) -> Any:
    """A fitted model for one task, with `class_descriptions` in place of the prior's if given."""
    engine = prior._engine
    setting = checked_setting(class_descriptions, are_shared=engine.family.targets.are_shared)
    if setting is not None:
        prior = MetaPrior(engine.with_class_descriptions(setting))
    if not rowless_descriptions(setting, task):
        [model] = adapted_models(prior, Incoming({None: task}), placement=placement, owner=owner)
        return model

    with each_row_once():
        adapted, classes = adapt_with_rowless_classes(prior._engine, task, placement, owner=owner)
    model = PACBayesClassifier(prior=prior, device=placement.device)
    return model._set_adapted(prior, adapted, own_classes=classes, n_rows=num_samples(task[1]))


def adapted_models(
    prior: MetaPrior, incoming: Incoming, *, placement: Placement, owner: str
) -> list[Any]:
    """A fitted classifier or regressor for each task. `owner` names the caller in messages."""
    if not incoming.tasks:
        return []
    engine = prior._engine
    with each_row_once():
        tasks = engine.check_tasks(incoming, owner=owner, allow_empty=True)
        results = engine.adapt(tasks, placement)
    rows = tasks.rows
    warn_of_targets(engine.family, rows, row_namer(incoming.tasks, rows))

    model_class = PACBayesRegressor if engine.family.targets.are_numbers else PACBayesClassifier
    models = []
    for adapted, X, (_, y) in zip(
        results, rows.by_task(rows.X), incoming.tasks.values(), strict=True
    ):
        model = model_class(prior=prior, device=placement.device)
        models.append(
            model._set_adapted(prior, adapted, own_classes=engine.own_classes(X, y), n_rows=len(X))
        )
    return models
