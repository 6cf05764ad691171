"""The classifier for one task."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator

from skmeta._estimators.classification import CLASS_WEIGHT, Classification
from skmeta._estimators.prior import MetaPrior
from skmeta._estimators.task import BaseTaskModel
from skmeta.bounds import Bound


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
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes in training, as in scikit-learn. "balanced" goes by this task's
        rows. None is the prior's.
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
        The prior's classes, whichever of them this task's rows hold. If the prior's
        tasks shared none, this task's own.
    n_iter_ : int
        Optimiser steps behind `predict`; for the last layer, the most that it could take.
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

    _parameter_constraints: ClassVar[dict] = BaseTaskModel._parameter_constraints | CLASS_WEIGHT

    def __init__(
        self,
        prior: MetaPrior | FrozenEstimator | None = None,
        bound: Bound | str | None = None,
        *,
        module: torch.nn.Module | type[torch.nn.Module] | None = None,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        standardize: bool = True,
        class_weight: dict | str | None = None,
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
        self.delta = delta
        self.kl_weight = kl_weight
        self.prior_fraction = prior_fraction
        self.max_iter = max_iter
        self.device = device
        self.random_state = random_state
        self._keep_module_params(module_params)
