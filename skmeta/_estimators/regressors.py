"""The regressor for one task, and the one that learns a prior from many."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, ClassVar, cast

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.frozen import FrozenEstimator
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._estimators.base import (
    DEFAULT_BATCH_SIZE,
    DEFAULT_DELTA,
    DEFAULT_PRIOR_FRACTION,
    BaseNetworkEstimator,
)
from skmeta._estimators.meta import BaseMetaLearner
from skmeta._estimators.prior import MetaPrior
from skmeta._estimators.task import BaseTaskModel
from skmeta._families import FAMILIES
from skmeta._families.base import Family
from skmeta._families.gaussian import Gaussian
from skmeta._families.numbers import Numbers
from skmeta._runtime.sklearn_private import Interval, StrOptions, validate_params
from skmeta.bounds import Bound

CONFIDENCE_LEVEL = {"confidence_level": [Interval(Real, 0, 1, closed="neither")]}


_KINDS = {name: kind for name, kind in FAMILIES.items() if issubclass(kind, Numbers)}
FAMILY = {"family": [StrOptions({"auto", *_KINDS})]}


def _name_of(family: Family) -> str:
    return next(name for name, kind in _KINDS.items() if isinstance(family, kind))


def answers(family: Any, outputs: Tensor, return_std: bool) -> Any:
    means = family.decide(outputs)[0].numpy()
    return (means, family.stds(outputs)[0].numpy()) if return_std else means


class Regression(RegressorMixin, BaseNetworkEstimator):
    family: str

    @property
    def _family_kind(self) -> type[Family]:
        return FAMILIES.get(self.family, Gaussian)

    def _rivals(self, family: Family, training: Rows) -> list[Family]:
        if self.family != "auto":
            return [family]
        return [rival for kind in _KINDS.values() if (rival := kind.rival(training))]

    def _check_family(self, of_prior: Family) -> None:
        if self.family not in ("auto", name := _name_of(of_prior)):
            raise ValueError(
                f"family is {self.family!r}, but the prior's is {name!r}. Leave it out."
            )

    @property
    def family_(self) -> str:
        """The family that was fitted: "gaussian", "poisson" or "gamma"."""
        return _name_of(self._family)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict each row's target. It is deterministic, and each row's answer is its own.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows like those seen in `fit`.
        return_std : bool, default=False
            Also return how far each target is expected to lie from its prediction.

        Returns
        -------
        mean : ndarray of shape (n_rows,)
        std : ndarray of shape (n_rows,)
            Only if `return_std`. It holds both the noise and what is not yet known of the task.
        """
        outputs = self._outputs(X)
        return answers(self._family, outputs, return_std)

    @validate_params(CONFIDENCE_LEVEL, prefer_skip_nested_validation=True)
    def predict_interval(self, X: Any, confidence_level: float = 0.9) -> np.ndarray:
        """Compute an interval for each row's target. It is an estimate, not a guarantee.

        For a guarantee, certify `skmeta.losses.OutsideTolerance`.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows like those seen in `fit`.
        confidence_level : float in (0, 1), default=0.9
            The share of targets that the intervals should hold.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper ends.
        """
        outputs = self._outputs(X)
        return cast(Numbers, self._family).intervals(outputs, confidence_level)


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
    family : {"auto", "gaussian", "poisson", "gamma"}, default="auto"
        As in `PACBayesMetaRegressor`. "auto" is the prior's, or is chosen on the rows that move it.
    kl_weight : float > 0, default=None
        Weight of the KL in training. None is the prior's, or is chosen on the rows that move it.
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


class PACBayesMetaRegressor(BaseMetaLearner[PACBayesRegressor], Regression):
    """Learn a prior from related tasks whose targets are numbers, and certify how it transfers.

    The noise is learned. The target is scaled inside, and every answer
    is in your units. `predict` and `predict_interval` here are for a task without rows.

    Parameters
    ----------
    family : {"auto", "gaussian", "poisson", "gamma"}, default="auto"
        "gaussian" takes any number, and its noise is the same at every level. "poisson" is for
        counts and other targets that are not negative, and "gamma" for positive amounts. Those two
        have a log link: effects multiply, and intervals follow the level. "auto" takes one of them
        only if it is clearly better on some of the training tasks. A named family refuses a target
        outside its range. Under "auto", a later negative one is learned as 0, with a warning.
    module : torch.nn.Module instance or class, default=None
        Maps a batch of rows to one number each, in shape (rows, 1). That number stands for the
        target after it has been centred and scaled, or with a log link for its logarithm.
    kl_weight : float > 0 or "auto", default="auto"
        Weight of the KL in training. Whatever it is, some training tasks join late, to calibrate
        the intervals and to choose the learner.
    bound, certificate_bound, hidden_layer_sizes, adapt_layers, delta, holdout, \
preprocessor, prior_fraction, prior_rank, \
hyper_prior_std, hyper_posterior_std, standardize, max_iter, adapt_max_iter, learning_rate, \
batch_size, task_batch_size, callbacks, device, cuda_graph, n_jobs, random_state, verbose, \
**module_params
        As in `PACBayesMetaClassifier`.

    Attributes
    ----------
    certificate_, training_bound_certificate_, holdout_certificate_ : Certificate
        As in `PACBayesMetaClassifier`, but of `skmeta.losses.AbsoluteError`. Its cap comes from
        the training tasks, and is the certificates' `largest`. They need held-out tasks.
    family_ : {"gaussian", "poisson", "gamma"}
        The family that was fitted.
    history_ : skorch.history.History
        As in `PACBayesMetaClassifier`. "risk" is the deviance, scaled so that a constant has 1/2.
    prior_, certified_bound_, adapt_layers_, bound_, preprocessor_, n_tasks_, n_iter_, \
n_features_in_, feature_names_in_
        As in `PACBayesMetaClassifier`.

    Examples
    --------
    >>> from skmeta import PACBayesMetaRegressor
    >>> from skmeta.datasets import make_sine_tasks
    >>> *tasks, (X, y) = make_sine_tasks(101, random_state=0)
    >>> meta = PACBayesMetaRegressor(adapt_layers="last", max_iter=100, random_state=0).fit(tasks)
    >>> meta.holdout_certificate_.beats_baseline
    True
    >>> meta.adapt(X[:5], y[:5]).predict_interval(X[5:]).shape
    (15, 2)
    """

    _adapted_class = PACBayesRegressor
    _parameter_constraints: ClassVar[dict] = BaseMetaLearner._parameter_constraints | FAMILY

    def __init__(
        self,
        bound: Bound | str | None = None,
        *,
        family: str = "auto",
        certificate_bound: Bound | str = "auto",
        preprocessor: Any = None,
        module: torch.nn.Module | type[torch.nn.Module] | None = None,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        adapt_layers: str = "auto",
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
        self.family = family
        self.certificate_bound = certificate_bound
        self.preprocessor = preprocessor
        self.module = module
        self.hidden_layer_sizes = hidden_layer_sizes
        self.adapt_layers = adapt_layers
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
