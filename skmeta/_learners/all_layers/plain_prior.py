"""The paper's prior, (23) to (25), with none of the guards against a collapsing spread."""

import math

import torch
from torch import Tensor

from skmeta._learners.all_layers.choice import CANDIDATES, Choice
from skmeta._learners.all_layers.hyper_posterior import HyperPosterior
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.settings import HyperWidths
from skmeta._network.network import Network

_FIRST_SPREAD = 0.3  # where the guarded prior starts too


class PlainHyperPosterior(HyperPosterior):
    """u is each weight's mean and log-variance, and the hyper-prior is centred on 0."""

    _floor = 0.0

    def __init__(self, network: Network, rank: int, widths: HyperWidths, seed: int) -> None:
        super().__init__(network, rank, widths, seed)
        self._first_log_variances = 2 * (_FIRST_SPREAD * self._unit).log()

    def _log_spreads(self, of_layers: Tensor, of_weights: Tensor) -> Tensor:
        return of_weights + math.log(_FIRST_SPREAD)

    def _sum_by_layer(self, values: Tensor) -> Tensor:
        return values.new_zeros(0)

    def _theta(self) -> Tensor:
        start = [self._centre, self._first_log_variances, torch.zeros_like(self.factors).flatten()]
        return super()._theta() + torch.cat(start)

    @torch.no_grad()
    def set_gradients(
        self,
        prior: WeightPrior,
        z: Tensor,
        gradients: Tensor,
        task_weights: Tensor,
        hyper_kl_coefficient: Tensor,
    ) -> None:
        super().set_gradients(prior, z, gradients, task_weights, hyper_kl_coefficient)
        pull = hyper_kl_coefficient / self.widths.prior**2
        self.offset.grad += pull * self._unit * self._centre  # type: ignore[operator]
        self.weight_stds.grad += pull * 2 * self._first_log_variances  # type: ignore[operator]


class PlainTrainer(AllLayersTrainer):
    hides_task_columns = False
    _hyper_class = PlainHyperPosterior
    _candidates = tuple(dict.fromkeys((kl_weight, 0.0) for kl_weight, _ in CANDIDATES))

    def _assumed(self) -> Choice:
        return super()._assumed()._replace(extra_std=0.0)
