"""Learners with a broad prior: where meta-training starts, and what one task alone gets."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch

from skmeta._data.rows import Rows
from skmeta._data.scaling import Scaling
from skmeta._families.base import Family
from skmeta._learners.all_layers.choice import choose
from skmeta._learners.all_layers.learner import AllLayersLearner
from skmeta._learners.base import Diverged, Learner
from skmeta._learners.gaussians import StoredPrior, WeightPrior
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.settings import DEFAULT_KL_WEIGHT, AdaptSettings
from skmeta._network.network import Network
from skmeta._network.stored import StoredNetwork
from skmeta._runtime.device import CPU
from skmeta._runtime.workers import Runtime
from skmeta._training.architecture import N_TRIAL_ROWS, Architecture
from skmeta._training.selection import is_clearly_better

# From scratch the noise is unknown, and a KL weight stands in for its variance.
_FIRST_KL_WEIGHTS, _FEWEST_TO_CHOOSE = (0.3, 0.05, 0.01, 0.002), 8
_FIRST_SPREAD = 0.3
_PER_NUMBER = 10  # that a row leaves in memory. It stands for convolutions, which reuse weights
_WIDE, _LINEAR_STDS = 64, (5.0, 1.5, 15.0)


@dataclass(frozen=True)
class LearnerSpec:
    """All of a learner that is known before any training."""

    architecture: Architecture
    family: Family
    settings: AdaptSettings
    scaling: Scaling | None = None  # of the rows that `build` will get
    is_behind_steps: bool = False  # of a user's pipeline

    def scaled(self, rows: Rows, are_all_rows: bool = True) -> Scaling:
        if not self.architecture.standardize:
            return Scaling.none()
        return self.scaling or Scaling.fit(
            rows, are_all_rows, self.architecture.is_table, is_behind_steps=self.is_behind_steps
        )

    def work_per_row(self, rows: Rows) -> int:
        """About as many multiplications as the network takes."""
        trial = rows.select(slice(N_TRIAL_ROWS)).first(N_TRIAL_ROWS).X
        network = self.architecture.build(trial, self.family, self.settings.seed, CPU, False)[0]
        return sum(p.numel() for p in network.module.parameters()) + _PER_NUMBER * network.row_cost

    def build(
        self,
        rows: Rows,
        device: torch.device,
        skip_connection: bool = False,
        are_all_rows: bool = True,
    ) -> tuple[AllLayersLearner, Network]:
        """A learner with a broad prior around the module's own weights, for these shuffled rows."""
        trial = rows.select(slice(N_TRIAL_ROWS)).first(N_TRIAL_ROWS).X
        network, blueprint, standardize = self.architecture.build(
            trial, self.family, self.settings.seed, device, skip_connection
        )
        mean, std = network.current_weights(), network.per_weight(network.unit_stds())
        prior = WeightPrior(mean, std, mean.new_zeros(0, len(mean))).stored()
        scaling = self.scaled(rows, are_all_rows) if standardize else Scaling.none()
        stored = StoredNetwork(blueprint, trial.shape[1:], scaling)
        return AllLayersLearner(stored, self.family, prior, self.settings), network


def _network_or_linear(spec: LearnerSpec, rows: Rows, runtime: Runtime) -> Learner:
    """With more features than rows of a class, the default network must beat a linear model."""
    learner, _ = spec.build(rows, runtime.device, are_all_rows=False)
    architecture = spec.architecture
    n_features, n_classes = rows.X[0].size, spec.family.targets.n_classes
    is_default = architecture.module is None and isinstance(architecture.hidden_layer_sizes, str)
    if not (
        is_default and n_features >= _WIDE and n_classes < len(rows.y) <= n_classes * n_features
    ):
        return learner
    linear = replace(spec, architecture=replace(architecture, hidden_layer_sizes=()))
    start = linear.build(rows, runtime.device, skip_connection=True, are_all_rows=False)[0]
    best, *challengers = [*(_linear(start, std) for std in _LINEAR_STDS), learner]
    for challenger in challengers:
        if is_clearly_better(challenger, best, rows, runtime):
            best = challenger
    return best


def _linear(start: AllLayersLearner, std: float) -> Learner:
    """Bayesian logistic regression, whose logits have about this deviation under the prior."""
    n_features, family = math.prod(start.network.row_shape), start.family
    mean = family.link.latent_weights(np.zeros((family.n_outputs, n_features + 1), np.float32))
    stds = np.append(np.full(n_features, std / n_features**0.5), 1).astype(np.float32)
    prior, weights = StoredPrior(mean, stds, mean[:0]), 0 * start.prior.mean
    learner = LastLayerLearner(
        start.network,
        family,
        prior,
        start.settings,
        weights=weights,
        last_layer="last",
        usual_size=start.settings.batch_size,
    )
    return replace(
        learner, kl_scale=start.settings.kl_weight / DEFAULT_KL_WEIGHT / learner.kl_coefficient
    )


def from_scratch(
    task: Rows,
    settings: AdaptSettings,
    specs_for: Callable[[Rows], Sequence[LearnerSpec]],
    device: torch.device,
    choose_kl_weight: bool,
) -> Learner:
    """Only the rows that move the prior, or all if none do, shape its randomised predictor."""
    seen = task.take(settings.row_order(task)[: settings.n_prior_rows(task.sizes)[0] or None])
    specs, runtime = specs_for(seen), Runtime(device)
    if not specs[0].family.noise.is_learned and len(seen.y) < len(
        task.y
    ):  # or a choice would be unpaid
        return _network_or_linear(specs[0], seen.take(settings.row_order(seen)), runtime)
    if not specs[0].family.noise.is_learned or len(task.y) < 2:
        return specs[0].build(seen, device, are_all_rows=False)[0]
    may_choose = len(seen.y) >= _FEWEST_TO_CHOOSE
    specs, seen_rows = specs if may_choose else specs[:1], seen.take(settings.row_order(seen))

    def calibrated(learner: AllLayersLearner, rows: Rows, *kl_weights: float) -> AllLayersLearner:
        kl_weight, _, temperatures, family = choose(
            learner, rows, [(weight, 0.0) for weight in kl_weights], runtime
        )
        own = replace(settings, kl_weight=kl_weight)
        return replace(
            learner, settings=own, temperatures=temperatures, family=family or learner.family
        )

    kl_weights = _FIRST_KL_WEIGHTS if choose_kl_weight else [settings.kl_weight]

    def candidate(spec: LearnerSpec) -> AllLayersLearner:
        learner, _ = spec.build(seen, device, are_all_rows=False)
        # A wide prior's noise would blur the fit, which classes forgive but numbers do not.
        narrow = replace(learner.prior, std=_FIRST_SPREAD * learner.prior.std)
        learner = replace(learner, prior=narrow)
        if may_choose and len(specs) * len(kl_weights) > 1:
            return calibrated(learner, seen_rows, *kl_weights)
        return learner

    best = candidate(specs[0])
    for spec in specs[1:]:
        with suppress(Diverged):
            challenger = candidate(spec)
            if is_clearly_better(challenger, best, seen_rows, runtime):
                best = challenger
    return calibrated(best, task.take(settings.row_order(task)), best.settings.kl_weight)
