"""A broad prior for a model of one task that was given no prior.

`PACBayesClassifier` and `PACBayesRegressor` call `from_scratch`, and then adapt the learner that it
returns as they would a meta-trained one.

Adapting splits a task by `prior_fraction`. Its *prior rows* fit a second, narrower prior, and the
certificate measures the risk on the other rows.

So the scaling, and every choice that changes the certified predictor, may see only the prior rows.
If a task has no prior rows, all its rows stand in for them, and a scaling that is fitted to those
voids the certificate.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from skmeta._data.rows import Rows
from skmeta._learners.all_layers.choice import choose
from skmeta._learners.all_layers.learner import AllLayersLearner
from skmeta._learners.base import DivergedError, Learner
from skmeta._learners.gaussians import StoredPrior
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.settings import DEFAULT_KL_WEIGHT, AdaptSettings
from skmeta._runtime.workers import Runtime
from skmeta._training.selection import is_clearly_better
from skmeta._training.untrained import LearnerSpec

# A classifier also tries a linear model if a row has at least this many features.
_MIN_FEATURES_FOR_LINEAR = 64
# The standard deviations of that model's logits under its prior, in order of preference.
_LOGIT_STDS = (5.0, 1.5, 15.0)
# The noise's variance would multiply the KL coefficient, but a regressor does not know it yet. So
# it tries these KL weights in its place.
_KL_WEIGHTS = (0.3, 0.05, 0.01, 0.002)
# With fewer prior rows than this, a regressor chooses neither a KL weight nor a family.
_MIN_ROWS_TO_CHOOSE = 8
# A regressor's prior is narrowed by this factor. Weights that are drawn from a broad prior blur
# the fit. That seldom changes which class is the likeliest, but it adds to every squared error.
_NARROWING = 0.3


def from_scratch(
    task: Rows,
    settings: AdaptSettings,
    specs_for: Callable[[Rows], Sequence[LearnerSpec]],
    *,
    device: torch.device,
    choose_kl_weight: bool,
) -> Learner:
    """Make a learner with a broad prior for this one `task`.

    `specs_for` takes the prior rows, and gives a spec for each family that is to compete.
    """
    [n_prior_rows] = settings.n_prior_rows(task.sizes)
    order = settings.row_order(task)
    prior_rows = task.take(order[:n_prior_rows] if n_prior_rows else order)
    specs = specs_for(prior_rows)
    runtime = Runtime(device)

    is_regression = specs[0].family.noise.is_learned
    if is_regression and len(task.y) >= 2:
        learner = _best_regressor(specs, prior_rows, runtime, choose_kl_weight=choose_kl_weight)
        # With the KL weight fixed, this only fits the noise, and so it may see all rows.
        return _calibrated(learner, task.take(order), [learner.settings.kl_weight], runtime)
    # Without prior rows, choosing a classifier would see the rows that the certificate is on.
    if not is_regression and n_prior_rows:
        return _best_classifier(specs[0], _shuffled(prior_rows, settings), runtime)
    return _broad_learner(specs[0], prior_rows, device)


def _shuffled(rows: Rows, settings: AdaptSettings) -> Rows:
    return rows.take(settings.row_order(rows))


def _broad_learner(
    spec: LearnerSpec, prior_rows: Rows, device: torch.device, *, skip_connection: bool = False
) -> AllLayersLearner:
    learner, _ = spec.build(prior_rows, device, skip_connection, are_all_rows=False)
    return learner


def _best_classifier(spec: LearnerSpec, prior_rows: Rows, runtime: Runtime) -> Learner:
    """The network, unless a linear model is worth trying and the network is not clearly better."""
    network_learner = _broad_learner(spec, prior_rows, runtime.device)
    if not _is_linear_worth_trying(spec, prior_rows):
        return network_learner

    linear_spec = replace(spec, architecture=replace(spec.architecture, hidden_layer_sizes=()))
    one_layer = _broad_learner(linear_spec, prior_rows, runtime.device, skip_connection=True)
    linear_learners = [_logistic_regression(one_layer, logit_std) for logit_std in _LOGIT_STDS]
    best, *challengers = [*linear_learners, network_learner]
    for challenger in challengers:
        if is_clearly_better(challenger, best, prior_rows, runtime):
            best = challenger
    return best


def _is_linear_worth_trying(spec: LearnerSpec, prior_rows: Rows) -> bool:
    """Whether the network is left at "auto", and rows per class are few beside the features."""
    architecture = spec.architecture
    if architecture.module is not None or not isinstance(architecture.hidden_layer_sizes, str):
        return False
    n_features = prior_rows.X[0].size
    n_classes = spec.family.targets.n_classes
    n_rows = len(prior_rows.y)
    return n_features >= _MIN_FEATURES_FOR_LINEAR and n_classes < n_rows <= n_classes * n_features


def _logistic_regression(one_layer: AllLayersLearner, logit_std: float) -> Learner:
    """A Bayesian logistic regression, as the last-layer learner of a network with one layer."""
    family = one_layer.family
    settings = one_layer.settings
    n_features = math.prod(one_layer.network.row_shape)
    # The last of a logit's n_features + 1 weights is its bias.
    zero_weights = np.zeros((family.n_outputs, n_features + 1), dtype=np.float32)
    mean = family.link.latent_weights(zero_weights)  # (latents, features + 1)
    # On standardised rows, Var(logit) = n_features * weight_std², apart from the bias.
    weight_std = logit_std / n_features**0.5
    stds = np.append(np.full(n_features, weight_std), 1).astype(np.float32)
    no_factors = mean[:0]
    learner = LastLayerLearner(
        one_layer.network,
        family,
        StoredPrior(mean, stds, no_factors),
        settings,
        weights=0 * one_layer.prior.mean,
        last_layer="last",
        usual_size=settings.batch_size,
    )
    # The KL coefficient becomes kl_weight / DEFAULT_KL_WEIGHT. By default that is 1: Bayes' rule.
    kl_scale = settings.kl_weight / DEFAULT_KL_WEIGHT / learner.kl_coefficient
    return replace(learner, kl_scale=kl_scale)


def _best_regressor(
    specs: Sequence[LearnerSpec], prior_rows: Rows, runtime: Runtime, *, choose_kl_weight: bool
) -> AllLayersLearner:
    """Choose a KL weight for each of the `specs`, and then choose among their families."""
    settings = specs[0].settings
    kl_weights = _KL_WEIGHTS if choose_kl_weight else [settings.kl_weight]
    has_alternatives = len(specs) > 1 or len(kl_weights) > 1
    if not has_alternatives or len(prior_rows.y) < _MIN_ROWS_TO_CHOOSE:
        return _narrow_learner(specs[0], prior_rows, runtime.device)

    shuffled_rows = _shuffled(prior_rows, settings)

    def tuned(spec: LearnerSpec) -> AllLayersLearner:
        learner = _narrow_learner(spec, prior_rows, runtime.device)
        return _calibrated(learner, shuffled_rows, kl_weights, runtime)

    best = tuned(specs[0])
    for spec in specs[1:]:
        with suppress(DivergedError):  # a later family that diverges just loses
            challenger = tuned(spec)
            if is_clearly_better(challenger, best, shuffled_rows, runtime):
                best = challenger
    return best


def _narrow_learner(spec: LearnerSpec, prior_rows: Rows, device: torch.device) -> AllLayersLearner:
    learner = _broad_learner(spec, prior_rows, device)
    return replace(learner, prior=replace(learner.prior, std=_NARROWING * learner.prior.std))


def _calibrated(
    learner: AllLayersLearner, rows: Rows, kl_weights: Sequence[float], runtime: Runtime
) -> AllLayersLearner:
    """The learner with the best of the `kl_weights` on `rows`, and with its noise fitted there."""
    no_extra_std = 0.0
    choice = choose(learner, rows, [(kl_weight, no_extra_std) for kl_weight in kl_weights], runtime)
    return replace(
        learner,
        settings=replace(learner.settings, kl_weight=choice.kl_weight),
        temperatures=choice.temperatures,
        family=choice.family or learner.family,
    )
