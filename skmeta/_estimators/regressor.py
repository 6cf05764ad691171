"""The regressor for one task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator

from skmeta._estimators.prior import MetaPrior
from skmeta._estimators.regression import Regression
from skmeta._estimators.task import BaseTaskModel
from skmeta.bounds import Bound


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
    kl_weight : float > 0, default=None
        Weight of the KL in training. None is the prior's, or is chosen on the rows that move it.
    bound, module, hidden_layer_sizes, standardize, delta, prior_fraction, max_iter, device, \
random_state, **module_params
        As in `PACBayesClassifier`. A `module` gives one number for each row, in shape (rows, 1).

    Attributes
    ----------
    certificate_ : Certificate
        Bounds the capped absolute error of `predict_randomized` on new rows of this task.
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
