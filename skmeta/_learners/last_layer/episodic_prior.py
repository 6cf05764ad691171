"""All that `EpisodicTrainer` learns, and how it makes up a `TaskModel`.

The parameters are of two kinds. The *variances* are hard to overfit: how much tasks differ in their
level and in each slope, how they drift, and how noisy they are. They are `log_multipliers` and
`log_stds`. All the others are *weights*: the shared layers, the last layer's mean and factors, and
so on.

The hyper-prior is centred where no row has had a say. Starting from a mixed model moves the
parameters away from there, so a certificate on the training tasks pays for that start.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.last_layer.cold_start import ColdStart
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.episode_loss import TaskModel
from skmeta._learners.last_layer.head import Head
from skmeta._learners.last_layer.hyper_posterior import HeadUnits, LastLayerHyperPosterior, Part
from skmeta._learners.last_layer.learner import LastLayerLearner
from skmeta._learners.last_layer.mixed_model import MixedModel
from skmeta._learners.last_layer.noise_factors import NoiseFactors
from skmeta._learners.settings import HyperWidths
from skmeta._network.network import Network
from skmeta._runtime.device import to_device, zeros

# How far one unit of the optimiser moves each kind of weight. Their features are standardised.
# A coefficient of the linear part starts near its best value, and moves in proportion to its
# standard error: this over the root of the rows. A class says much less than a number.
_LINEAR_UNIT_OF_CLASSES = 3.0
_LINEAR_UNIT_OF_NUMBERS = 0.6
_LEAST_LINEAR_UNIT = 0.015
_INTERCEPT_UNIT = 0.1
_NOISE_UNIT = 0.1  # a weight of the `NoiseFactors`
_FACTOR_UNIT = 0.4  # the length of a factor
_SHARED_UNIT = 1.5  # a weight of the default network's hidden layers, in 1 / sqrt(fan-in)
# The hyper-prior is so many times narrower than `hyper_prior_std` on the hidden layers, and on the
# weights that make up variances.
_SHARED_STIFFNESS = 1.0
_COVARIANCE_STIFFNESS = 3.0

# At the start, all of a task's slopes together move a latent by this many deviations of the noise.
_INITIAL_SLOPES = 0.3
# The drift's processes at the start. Their deviations are in those of the noise. Their timescales
# are on a logarithmic scale, on which the usual gap between rows is 0, and a task's whole span 1.
_INITIAL_DRIFT_STDS = np.array([0.45, 0.6, 0.3], dtype=np.float32)
_INITIAL_TIMESCALES = np.array([0.3, 1.15, 1.0], dtype=np.float32)
_FEWEST_GAPS_IN_SPAN = 4  # so that the processes start apart, however short the tasks
_INITIAL_PRIOR_ROWS = 10.0  # of the `NoiseFactors`

# The places of the variances in `log_multipliers`. The family's follow, and then any drift's.
_LEVEL, _SLOPES, _HIDDEN, _INTERCEPT, _COLD_INTERCEPT, _COLD_STD, _PRIOR_ROWS, _FAMILY = range(8)


class EpisodicHyperPosterior(LastLayerHyperPosterior):
    """The last layer's inputs are hidden features, then `n_columns` of the row, and then a 1.

    A user's module has no columns among them. Its last layer's mean starts at its own weights.
    """

    def __init__(
        self,
        network: Network,
        learner: LastLayerLearner,
        *,
        rank: int,
        widths: HyperWidths,
        n_columns: int,
        n_rows: int,
        has_times: bool,
    ) -> None:
        unit = learner.prior.std  # (inputs,). The last is 0 if the module's bias is fixed
        n_hidden = len(unit) - n_columns - 1
        if n_columns:  # the network starts with no say
            learner = replace(learner, prior=replace(learner.prior, mean=0 * learner.prior.mean))
        are_numbers = learner.family.targets.are_numbers
        per_row = _LINEAR_UNIT_OF_NUMBERS if are_numbers else _LINEAR_UNIT_OF_CLASSES
        linear_unit = max(per_row / n_rows**0.5, _LEAST_LINEAR_UNIT)
        self._family = learner.family
        self._drift_at = _FAMILY + learner.family.noise.n_parameters
        n_of_drift = 2 * len(_INITIAL_DRIFT_STDS) if has_times else 0
        super().__init__(
            network,
            learner,
            rank=rank,
            widths=widths,
            units=_units(unit, n_columns, linear_unit),
            n_multipliers=self._drift_at + n_of_drift,
        )
        device = network.device
        self.cold_offset = nn.Parameter(torch.zeros_like(self.mean_offset))
        n_noise_weights = len(unit) if learner.family.noise.is_learned else 0
        self.noise_weights = nn.Parameter(zeros(n_noise_weights, device=device))

        # Which of the variances multiplies each input's deviation.
        groups = np.repeat([_HIDDEN, _SLOPES, _LEVEL], [n_hidden, n_columns, 1])
        self._group_of_input = to_device(groups, device)
        self._intercept_step = to_device(_INTERCEPT_UNIT * unit * (groups == _LEVEL), device)
        self._shared_stiffness = _SHARED_STIFFNESS if n_columns else 1.0
        self._mean_stiffness = to_device(_mean_stiffness(len(unit), n_columns, linear_unit), device)
        self._linear_start: Tensor | float = 0.0
        self.initial_drift: Drift | None = None  # None if tasks are taken not to drift

    def _parts(self) -> list[Part]:
        means = (self.mean_offset, self.cold_offset)
        of_variances = (self.log_stds, self.factors, self.noise_weights)
        return [
            *(Part(parameter, self._mean_stiffness) for parameter in means),
            *(Part(parameter, 1.0) for parameter in (self.common_log_std, self.log_multipliers)),
            *(Part(parameter, _COVARIANCE_STIFFNESS) for parameter in of_variances),
            *(Part(offset, self._shared_stiffness) for offset in self.weight_offsets),
        ]

    def weights(self) -> list[Tensor]:
        """All parameters but the variances."""
        variances = {id(self.log_multipliers), id(self.log_stds)}
        return [part for part in self.parameters() if id(part) not in variances]

    # Starting from a mixed model.

    @torch.no_grad()
    def start_linear_part(self, coefficients: Tensor, cold_changes: Tensor) -> None:
        """Put these (latents, columns + 1) in the place of any earlier start.

        What training has added to that start stays.
        """
        start = torch.stack([coefficients, cold_changes]).to(self.mean_offset)
        n_inputs = start.shape[2]
        of_mean, of_cold = (start - self._linear_start) / self._head_unit[-n_inputs:]
        self.mean_offset[:, -n_inputs:] += of_mean
        self.cold_offset[:, -n_inputs:] += of_cold
        self._linear_start = start

    @torch.no_grad()
    def start_variances(self, start: MixedModel, gaps_in_span: float | None) -> None:
        """`gaps_in_span` is the usual length of a task in usual gaps, or None for no drift."""
        device = self.log_multipliers.device
        family, values = start.family.noise.as_parameters()
        self._family = family.on(device)
        of_family = self.log_multipliers[_FAMILY : self._drift_at]
        of_family.copy_(to_device(values.astype(np.float32), device))
        # A class says so little that its noise would suggest far too wide a start.
        noise_std = min(1.0, start.precisions.mean().item() ** -0.5)
        self.log_multipliers[_LEVEL] = math.log(start.level_variance) / 2
        self.log_multipliers[_SLOPES : _HIDDEN + 1] = math.log(noise_std)
        if gaps_in_span is not None:
            timescales = max(gaps_in_span, _FEWEST_GAPS_IN_SPAN) ** _INITIAL_TIMESCALES
            stds = noise_std * _INITIAL_DRIFT_STDS
            # Training counts time in usual gaps.
            self.initial_drift = Drift(to_device(stds, device), to_device(timescales, device), 1.0)

    # The prior at the parameters' current values.

    def model(self, kl_coefficient: float) -> TaskModel:
        logs = self.log_multipliers
        multipliers = logs.exp()
        prior = self.head().prior
        mean = prior.mean.addcmul(self._intercept_step, logs[_INTERCEPT])
        std = prior.std * multipliers.index_select(0, self._group_of_input)
        cold_changes = self._head_unit * self.cold_offset

        drift = self.initial_drift
        if drift is not None:
            of_stds, of_timescales = multipliers[self._drift_at :].chunk(2)
            drift = Drift(drift.stds * of_stds, drift.timescales * of_timescales, drift.step)
        noise = None
        if len(self.noise_weights):
            prior_rows = _INITIAL_PRIOR_ROWS * multipliers[_PRIOR_ROWS]
            noise = NoiseFactors(_NOISE_UNIT * self.noise_weights, prior_rows)
        return TaskModel(
            head=Head(WeightPrior(mean, std, prior.factors)),
            family=self._family.noise.with_parameters(logs[_FAMILY : self._drift_at]),
            drift=drift,
            noise=noise,
            cold_start=ColdStart(
                changes=cold_changes.addcmul(self._intercept_step, logs[_COLD_INTERCEPT]),
                variance_factor=multipliers[_COLD_STD].square(),
            ),
            kl_coefficient=kl_coefficient,
        )


def _mean_stiffness(n_inputs: int, n_columns: int, linear_unit: float) -> np.ndarray:
    """The linear part moves in small steps, but its hyper-prior is as wide as any layer's.

    That is `hyper_prior_std` times 1 / sqrt(fan-in), or a certificate could not afford its start.
    """
    stiffness = np.ones(n_inputs, dtype=np.float32)
    if n_columns:
        stiffness[-n_columns - 1 :] = min(1, linear_unit * n_columns**0.5)
    return stiffness


def _units(unit: np.ndarray, n_columns: int, linear_unit: float) -> HeadUnits:
    """The scales of the last layer's prior, from each input's `unit`, 1 / sqrt(fan-in)."""
    factors = np.sign(unit) * _FACTOR_UNIT / len(unit) ** 0.5
    mean = unit.copy()
    std = unit.copy()
    if n_columns:
        # The hidden features together count as much as the columns together.
        n_hidden = len(unit) - n_columns - 1
        mean[:n_hidden] = std[:n_hidden] = max(n_hidden, 1) ** -0.5
        mean[n_hidden:] = linear_unit
        std[n_hidden:-1] = n_columns**-0.5
    std[:-1] *= _INITIAL_SLOPES
    return HeadUnits(mean, std, factors, shared=_SHARED_UNIT if n_columns else 1.0)
