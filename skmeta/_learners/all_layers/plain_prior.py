"""The paper's prior exactly, (23) to (25), which `plain_prior=True` asks for.

The default all-layers learner guards against standard deviations that collapse: they have a floor
and a common part in each layer, they are widened after training, and columns that identify a task
are hidden. The two subclasses here take those guards out, so that the paper can be reproduced.
"""

import math

import torch
from torch import Tensor

from skmeta._learners.all_layers.choice import CANDIDATES, Candidate, Choice
from skmeta._learners.all_layers.hyper_posterior import HyperPosterior
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.settings import HyperWidths
from skmeta._network.network import Network

_FIRST_STD = 0.3  # in units of 1 / sqrt(fan-in). The guarded prior starts there too


class PlainHyperPosterior(HyperPosterior):
    """A distribution over priors that have a free mean and a free variance for each weight.

    As in the base class, the vector u describes one prior, and the hyper-posterior is a Gaussian
    over u with the centre theta. The hyper-prior is N(0, κ_p² I), so the hyper-KL grows as
    |theta|² / (2 κ_p²).

    The base class trains tensors that start at 0, and say how far the prior has moved: `offset`
    for the weights' means, in units of `_unit` = 1 / sqrt(fan-in), `weight_log_stds` for their
    standard deviations, and `factors`. Its theta is made of those, so its hyper-prior is centred
    on the untrained network. The paper's u holds the means and log-variances themselves. So here
    theta is the base class's theta plus their values before training, the `_first_` ones.
    """

    _floor = 0.0

    def __init__(self, network: Network, rank: int, widths: HyperWidths, seed: int) -> None:
        super().__init__(network, rank, widths, seed)
        self._first_log_variances = 2 * (_FIRST_STD * self._unit).log()  # (weights,)

    def _log_stds_above_floor(self, layer_log_stds: Tensor, weight_log_stds: Tensor) -> Tensor:
        """Each weight's log standard deviation, in its `_unit`. Layers share no part of it."""
        return weight_log_stds + math.log(_FIRST_STD)

    def _sum_by_layer(self, values: Tensor) -> Tensor:
        """An empty tensor, since no layer has a parameter of its own."""
        return values.new_zeros(0)

    def _theta(self) -> Tensor:
        for_factors = torch.zeros_like(self.factors).flatten()
        start = torch.cat([self._first_weights, self._first_log_variances, for_factors])
        return super()._theta() + start

    @torch.no_grad()
    def set_gradients(
        self,
        prior: WeightPrior,
        z: Tensor,
        gradients: Tensor,
        *,
        task_weights: Tensor,
        hyper_kl_coefficient: Tensor,
    ) -> None:
        """Set the base class's gradients, and add the hyper-prior's pull from the start to 0."""
        super().set_gradients(
            prior,
            z,
            gradients,
            task_weights=task_weights,
            hyper_kl_coefficient=hyper_kl_coefficient,
        )
        # With theta = scale * parameter + start, d hyper-KL / d parameter has the further term
        # scale * start / κ_p². The scale is `unit` for the offset, and 2 for the log-deviations.
        pull = hyper_kl_coefficient / self.widths.prior**2
        self.offset.grad += pull * self._unit * self._first_weights  # type: ignore[operator]
        self.weight_log_stds.grad += pull * 2 * self._first_log_variances  # type: ignore[operator]


class PlainTrainer(AllLayersTrainer):
    """Trains a `PlainHyperPosterior`, hides no column, and never widens the prior."""

    hides_task_columns = False
    _hyper_class = PlainHyperPosterior
    # The usual candidates' distinct KL weights, in their order.
    _candidates = tuple(
        dict.fromkeys(Candidate(candidate.kl_weight, extra_std=0.0) for candidate in CANDIDATES)
    )

    def _assumed_choice(self) -> Choice:
        """The settings for adapting if there are no validation tasks to choose them on."""
        return super()._assumed_choice()._replace(extra_std=0.0)
