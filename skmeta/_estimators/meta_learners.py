"""The two public meta-learners: their documentation and their parameters.

What they do is in `meta`, which is the same for both, and in `targets`, which differs.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from skmeta._estimators.adapted import PACBayesClassifier, PACBayesRegressor
from skmeta._estimators.base import DEFAULT_BATCH_SIZE, DEFAULT_DELTA, DEFAULT_PRIOR_FRACTION
from skmeta._estimators.meta import BaseMetaLearner
from skmeta._estimators.targets import CLASS_WEIGHT, FAMILY, ORDINAL, Classification, Regression
from skmeta._families.base import Family
from skmeta._families.categorical import Classes, OwnClasses
from skmeta._runtime.sklearn_private import StrOptions
from skmeta._training.candidates import Trainers, trainers_for
from skmeta.bounds import Bound


class PACBayesMetaClassifier(BaseMetaLearner[PACBayesClassifier], Classification):
    """Learn a prior over network weights from related tasks, and certify how it transfers.

    `adapt` turns the prior and a few rows of a new task into a classifier. `predict` and
    `predict_proba` on this estimator are for a task without rows. "The paper" below is Rezazadeh,
    "A General framework for PAC-Bayes Bounds for Meta-Learning".

    Parameters
    ----------
    bound : Bound or str, default=None
        The bound to train on: a strategy from `skmeta.bounds`, or its short name, such as
        "fast_rate". None is ``KLBound()``.
    certificate_bound : Bound, str or "auto", default="auto"
        The bound that `certificate_` and `certify` evaluate. "auto" takes `KLBound` or
        `BettingBound`, whichever is lower in a trial on the training tasks. If you passed a
        `bound`, "auto" keeps yours, unless in that trial yours is more than 0.05 higher and also
        does not clearly beat a constant answer. If no task is held out, "auto" always takes
        `bound`.
    preprocessor : transformer, default=None
        Turns raw rows into numbers. A copy is fitted on the training tasks alone, so certificates
        stay valid, and the fitted copy is saved with the prior. If the transformer has a
        `random_state` of None, it is seeded from this estimator's.
    module : torch.nn.Module instance or class, default=None
        Maps a batch of rows to one logit per class. It is copied and run in eval mode.
        Training starts from its weights, and those with ``requires_grad=False`` stay fixed. If all
        are fixed, the module's outputs serve as features, and skmeta adds a last layer. None means
        `skmeta.nn.MLP`, or `skmeta.nn.SkipMLP` if only the last layer adapts.
    hidden_layer_sizes : sequence of int or "auto", default="auto"
        The sizes of the default network's hidden layers. You cannot set this together with a
        `module`. "auto" is (128,) if all layers adapt. If only the last layer adapts, "auto" is
        (64, 32) on a table's columns, and otherwise (64,). For rows of over 256 numbers that are
        not a table's columns, "auto" is (400, 400), unless tasks have their own classes.
    adapt_layers : {"all", "last", "auto"}, default="auto"
        "all" is the paper's learner: `adapt` moves every weight by gradient steps. "last" shares
        every layer but the last, and solves that one by a few Newton steps, which is much faster.
        "last" needs a module that ends in a linear layer.

        "auto" takes "last" with ``shared_classes=False``, and "all" for a classifier with a numeric
        `kl_weight`. Otherwise the default network on a table's columns takes "last" for numbers,
        two classes and ordered classes. In the other cases, the number and the size of the tasks
        often decide. If they do not, both kinds are trained, and "all" is taken if it is clearly
        better on validation tasks.
    shared_classes : bool, default=True
        With False, each task brings its own labels, in any number, and what they are called
        does not matter. An adapted model's `classes_` are its own. This estimator then has no
        `classes_` and cannot predict.
    class_descriptions : "labels" or dict, default=None
        With ``shared_classes=False``, this gives each class one more row, which describes the
        class. "labels" takes each label as a text, with its underscores replaced by spaces. A dict
        maps labels to rows, such as texts, and may leave classes out. A good description is worth
        several rows, and a wrong one does harm. No certificate counts a description as a row.
    ordinal : "auto", bool or list, default="auto"
        Whether three or more classes have an order, as ratings do. The last layer then computes one
        score for all the classes, and so adapts from fewer rows. "auto" uses the order of an
        ordered categorical target. It uses the order of numeric labels if that is clearly better on
        validation tasks. True always uses the order, in both cases. A list names the classes from
        the lowest to the highest.
    delta : float in (0, 1), default=0.05
        Each certificate fails with at most this probability.
    holdout : int, float or "auto", default="auto"
        The number or share of the tasks to keep out of training and certify on. "auto" holds out a
        quarter if there are at least 20 tasks, and otherwise none. 0 is the paper's setting.
    kl_weight : float > 0 or "auto", default="auto"
        The weight of the KL in training. Certificates always count the KL in full. 1 minimises the
        bound itself. "auto" trains with a lower weight, and leaves some training tasks out of the
        first 70% of the steps. On those validation tasks it chooses the weight for `adapt`, widens
        the prior if that helps, and calibrates the probabilities with a temperature.
    prior_fraction : float in [0, 1), default=0.5
        For a PAC-Bayes bound, this share of a task's rows first makes a prior for that task alone,
        and the bound is computed from the other rows. That makes certificates much lower, and does
        not change `predict`.
    prior_rank : int or "auto", default="auto"
        Number of directions along which the prior lets weights vary together. If all layers adapt,
        "auto" is one for every ten training tasks, up to 8. If only the last layer adapts, "auto"
        is one for every four, up to 16. 0 is the paper's factorised prior.
    plain_prior : bool, default=False
        Learn the prior as the paper does: a mean and a log-variance for each weight, under a
        hyper-prior that is centred on 0. The standard deviations then have no floor and are not
        widened after training, columns that are constant within each task are never masked in
        training, and all layers adapt. It is for reproducing the paper, and usually less accurate.
    hyper_prior_std : float > 0, default=10.0
        The paper's kappa_p. A smaller value holds the prior closer to the module's weights.
    hyper_posterior_std : float > 0, default=0.001
        The paper's kappa_s: the noise on the prior's parameters. With ``adapt_layers="last"``
        it has an effect only if ``holdout=0``, and otherwise any value but the default raises an
        error.
    standardize : bool, default=True
        Centre and scale each column, or each channel of an image, using the training tasks.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes in `fit` and `adapt`, as in scikit-learn, so that `predict`
        favours the heavy ones. "balanced" computes the weights from the training tasks' rows.
        `predict_proba` then reflects the weights too. Certificates ignore the weights, and count
        the `loss` that they name.
    max_iter : int or "auto", default="auto"
        Optimiser steps in `fit`. If only the last layer adapts, "auto" stops when tasks that were
        left out of training no longer improve. If all layers adapt, "auto" takes 12 passes over the
        rows, but at least 400 and at most 2,000 steps.
    adapt_max_iter : int or "auto", default="auto"
        Optimiser steps in `adapt`. "auto" is 100, 200 or 400, depending on the task's size. The
        last layer's Newton steps stop when they have converged, and this only caps them.
    learning_rate : float > 0, default=0.05
        Adam's rate for the prior, in units of 1 / sqrt(fan-in) of each layer.
    batch_size : int, default=64
        Rows of each task in one step. If only the last layer adapts, training adapts on at most 32
        of them.
    task_batch_size : int or "auto", default="auto"
        Tasks in one step of `fit`. "auto" depends on the size of the network and of the tasks.
    callbacks : list of skorch callbacks, default=None
        For a callback, an epoch is 20 steps, and has the keys of `history_`. If `fit` compares
        several networks, it trains the best one again with the callbacks, so set `adapt_layers` to
        save that time. A callback that cannot work here raises an error.
    device : str or torch.device, default="auto"
        "auto" is CUDA if there is one, but the CPU for small jobs.
    cuda_graph : bool, default=False
        On CUDA, replay each training step as a graph.
        Experimental: it has not yet run on a GPU.
    n_jobs : int, default=None
        joblib workers for `adapt_many` and certificates. A worker takes up to 256 tasks at a time.
    random_state : int, RandomState or None, default=None
        The same integer gives the same result on the CPU. Global random state is not used.
    verbose : int, default=0
        Show a progress bar if positive.
    **module_params
        ``module__x=value`` passes ``x=value`` to a `module` class.

    Attributes
    ----------
    prior_ : MetaPrior
        The learned prior. It has all that `adapt` needs, and the certificates.
    certificate_ : Certificate
        The PAC-Bayes certificate that `certificate_bound` gives on the held-out tasks. It covers
        `predict_randomized`. If no task is held out, it comes from the training tasks and must
        include the hyper-KL, which usually makes it vacuous. After ``fit(X, y)`` on one pool of
        rows, it is the same as `holdout_certificate_`, and so covers `predict`.
    certified_bound_ : float
        The value of `certificate_`.
    training_bound_certificate_ : Certificate
        The certificate that `bound` itself gives. If `certificate_` came from `bound`, the two are
        the same. Otherwise each has its own chance `delta` of being wrong, so the lower of the two
        holds only with confidence 1 - 2 * `delta`.
    holdout_certificate_ : Certificate or None
        The hold-out certificate, from adapting on half of each held-out task's rows and testing
        `predict` on the rest. It is usually the lowest of the three. It is None if no task is held
        out.
    adapt_layers_ : {"all", "last"}
        The layers that adapt to a task.
    preprocessor_ : transformer or None
        The fitted copy of `preprocessor`.
    bound_ : Bound
        The copy of `bound` that was used.
    history_ : skorch.history.History
        One row for every 20 steps. Its keys are "step", "risk" (the cross-entropy), "kl" (the mean
        over tasks), "hyper_kl" (the part that training can change), "bound" and "train_loss" (the
        risk plus the weighted KL terms). "bound" is the formula applied to that risk and those KLs,
        so it is not a certificate.
    classes_ : ndarray of shape (n_classes,)
        The labels found in any task, sorted.
    ordinal_ : bool
        Whether the classes are treated as ordered.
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

    _parameter_constraints: ClassVar[dict] = (
        BaseMetaLearner._parameter_constraints
        | CLASS_WEIGHT
        | ORDINAL
        | {"shared_classes": ["boolean"], "plain_prior": ["boolean"]}
        | {"class_descriptions": [StrOptions({"labels"}), Mapping, None]}
    )

    def __init__(  # noqa: PLR0915, as scikit-learn wants a line for each parameter
        self,
        bound: Bound | str | None = None,
        *,
        certificate_bound: Bound | str = "auto",
        preprocessor: Any = None,
        module: torch.nn.Module | type[torch.nn.Module] | None = None,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        adapt_layers: str = "auto",
        shared_classes: bool = True,
        class_descriptions: str | Mapping[Any, Any] | None = None,
        ordinal: bool | str | Sequence[Any] = "auto",
        delta: float = DEFAULT_DELTA,
        holdout: float | str = "auto",
        kl_weight: float | str = "auto",
        prior_fraction: float = DEFAULT_PRIOR_FRACTION,
        prior_rank: int | str = "auto",
        plain_prior: bool = False,
        hyper_prior_std: float = 10.0,
        hyper_posterior_std: float = 0.001,
        standardize: bool = True,
        class_weight: dict | str | None = None,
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
        self.shared_classes = shared_classes
        self.class_descriptions = class_descriptions
        self.ordinal = ordinal
        self.delta = delta
        self.holdout = holdout
        self.kl_weight = kl_weight
        self.prior_fraction = prior_fraction
        self.prior_rank = prior_rank
        self.plain_prior = plain_prior
        self.hyper_prior_std = hyper_prior_std
        self.hyper_posterior_std = hyper_posterior_std
        self.standardize = standardize
        self.class_weight = class_weight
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

    @property
    def _family_kind(self) -> type[Family]:
        return Classes if self.shared_classes else OwnClasses

    def _trainers(self, family: Family) -> Trainers:
        if self.plain_prior and (self.adapt_layers == "last" or not self.shared_classes):
            raise ValueError(
                "plain_prior=True is the paper's prior, in which every layer adapts. It cannot be "
                'combined with adapt_layers="last" or shared_classes=False. Leave those out, or '
                "set plain_prior=False."
            )
        if self.adapt_layers == "all" and not self.shared_classes:
            raise ValueError(
                'adapt_layers="all" needs a fixed set of classes. With shared_classes=False, set '
                'adapt_layers to "last" or "auto".'
            )
        return trainers_for(family, self.adapt_layers, self.plain_prior)


class PACBayesMetaRegressor(BaseMetaLearner[PACBayesRegressor], Regression):
    """Learn a prior from related tasks whose targets are numbers, and certify how it transfers.

    The estimator learns the noise too. It scales the target internally, and gives every answer in
    your units. `predict` and `predict_interval` on this estimator are for a task without rows.

    Parameters
    ----------
    family : {"auto", "gaussian", "poisson", "gamma", "tweedie", "beta"}, default="auto"
        "gaussian" takes any number. "poisson" is for counts, "gamma" for positive amounts, and
        "tweedie" for amounts that are often 0. Those three have a log link: effects multiply, and
        intervals are wider where the prediction is higher. "beta" is for proportions from 0 to 1,
        ends included. If you name a family, a target outside its range raises an error. "auto"
        tries the families that suit the training targets. If those targets show a range, such as a
        rating scale, "auto" keeps its answers within that range. A later target outside that range
        gets a warning.
    module : torch.nn.Module instance or class, default=None
        Maps a batch of rows to one number each, in shape (rows, 1). That number stands for the
        target after it has been centred and scaled, or for its logarithm or its logit.
    kl_weight : float > 0 or "auto", default="auto"
        Weight of the KL in training. Whatever its value, some training tasks first serve as
        validation tasks, to calibrate the intervals and to choose which layers adapt.
    bound, certificate_bound, hidden_layer_sizes, adapt_layers, delta, holdout, \
preprocessor, prior_fraction, prior_rank, \
hyper_prior_std, hyper_posterior_std, standardize, max_iter, adapt_max_iter, learning_rate, \
batch_size, task_batch_size, callbacks, device, cuda_graph, n_jobs, random_state, verbose, \
**module_params
        As in `PACBayesMetaClassifier`.

    Attributes
    ----------
    certificate_, training_bound_certificate_, holdout_certificate_ : Certificate
        As in `PACBayesMetaClassifier`, but the loss is `skmeta.losses.AbsoluteError`. Its cap comes
        from the training tasks, and each certificate has it as `largest`. With no task held out,
        the first two are vacuous and the last is None.
    family_ : str
        The family that was fitted.
    history_ : skorch.history.History
        As in `PACBayesMetaClassifier`. "risk" is the deviance, scaled so that a constant answer
        scores 1/2.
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
