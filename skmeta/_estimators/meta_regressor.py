"""The regressor that learns a prior from many tasks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from skmeta._estimators.base import DEFAULT_BATCH_SIZE, DEFAULT_DELTA, DEFAULT_PRIOR_FRACTION
from skmeta._estimators.meta import BaseMetaLearner
from skmeta._estimators.regression import Regression
from skmeta._estimators.regressor import PACBayesRegressor
from skmeta.bounds import Bound


class PACBayesMetaRegressor(BaseMetaLearner[PACBayesRegressor], Regression):
    """Learn a prior from related tasks whose targets are numbers, and certify how it transfers.

    The noise is Gaussian, and its size is learned. The target is scaled inside, and every answer
    is in your units. `predict` and `predict_interval` here are for a task without rows.

    Parameters
    ----------
    module : torch.nn.Module instance or class, default=None
        Maps a batch of rows to one number each, in shape (rows, 1). That number stands for the
        target after it has been centred and scaled.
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
    certificate_, holdout_certificate_ : Certificate
        As in `PACBayesMetaClassifier`, but of `skmeta.losses.AbsoluteError`. Its cap comes from
        the training tasks, and is the certificates' `largest`. They need held-out tasks.
    history_ : skorch.history.History
        As in `PACBayesMetaClassifier`. "risk" is half the squared error of the scaled target.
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

    def __init__(
        self,
        bound: Bound | str | None = None,
        *,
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
