"""Learners with a broad prior: where meta-training starts, and what one task alone gets."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from skmeta._data.rows import Rows
from skmeta._data.scaling import Scaling
from skmeta._families.base import Family
from skmeta._learners.all_layers.choice import Candidates, Choice, choose
from skmeta._learners.all_layers.learner import AllLayersLearner
from skmeta._learners.base import Learner
from skmeta._learners.gaussians import Prior
from skmeta._learners.settings import AdaptSettings
from skmeta._network.network import Network
from skmeta._network.stored import StoredNetwork
from skmeta._runtime.workers import Runtime
from skmeta._training.architecture import N_TRIAL_ROWS, Architecture

# From scratch the noise is unknown, and a KL weight stands in for its variance.
_FIRST_KL_WEIGHTS, _FEWEST_TO_CHOOSE = (0.3, 0.05, 0.01, 0.002), 8
_FIRST_SPREAD = 0.3


@dataclass(frozen=True)
class LearnerSpec:
    """All of a learner that is known before any training."""

    architecture: Architecture
    family: Family
    settings: AdaptSettings

    def build(
        self,
        rows: Rows,
        device: torch.device,
        skip_connection: bool = False,
        are_all_rows: bool = True,
    ) -> tuple[AllLayersLearner, Network]:
        """A learner with a broad prior around the module's own weights, for these shuffled rows."""
        tables = rows.by_task(rows.X)
        trial = np.concatenate([X[:N_TRIAL_ROWS] for X in tables[:N_TRIAL_ROWS]])
        network, blueprint, standardize = self.architecture.build(
            trial, self.family, self.settings.seed, device, skip_connection
        )
        mean, std = network.own_weights(), network.per_weight(network.unit_spreads())
        prior = Prior(mean, std, mean.new_zeros(0, len(mean))).stored()
        scaling = Scaling.fit(tables, are_all_rows) if standardize else Scaling.none()
        stored = StoredNetwork(blueprint, trial.shape[1:], scaling)
        return AllLayersLearner(stored, self.family, prior, self.settings), network


def from_scratch(
    task: Rows, spec: LearnerSpec, device: torch.device, choose_kl_weight: bool
) -> Learner:
    """Only the rows that move the prior, or all if none do, shape its randomised predictor."""
    settings = spec.settings
    seen = task.take(settings.row_order(task)[: settings.n_prior_rows(task.sizes)[0] or None])
    spec = replace(spec, family=spec.family.scaled(seen.y))
    learner = spec.build(seen, device, are_all_rows=False)[0]
    if not spec.family.has_noise or len(task.y) < 2:
        return learner
    # A wide prior's noise would blur the fit, which classes forgive but numbers do not.
    learner = replace(learner, prior=replace(learner.prior, std=_FIRST_SPREAD * learner.prior.std))

    def best(rows: Rows, candidates: Candidates) -> Choice:
        return choose(learner, rows.take(settings.row_order(rows)), candidates, Runtime(device))

    kl_weight = settings.kl_weight
    if choose_kl_weight and len(seen.y) >= _FEWEST_TO_CHOOSE:
        kl_weight = best(seen, [(weight, 0.0) for weight in _FIRST_KL_WEIGHTS]).kl_weight
    temperatures = best(task, [(kl_weight, 0.0)]).temperatures
    return replace(
        learner, settings=replace(settings, kl_weight=kl_weight), temperatures=temperatures
    )
