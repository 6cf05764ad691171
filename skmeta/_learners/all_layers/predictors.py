"""Predictors that have a whole network's weights for each task."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from skmeta._families.base import Family
from skmeta._families.noise import Shrinkage
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.predictors import FixedStack, GibbsStack
from skmeta._learners.rows import of_tasks
from skmeta._network.network import Network
from skmeta._runtime.device import to_device, to_float64, to_numpy
from skmeta._runtime.precision import full_precision
from skmeta._runtime.seeds import normal


@dataclass(frozen=True, eq=False)
class FixedWeights:
    """The outputs of `weights`, at a temperature, and with any `shrinkage`."""

    weights: np.ndarray
    temperature: float = 1.0
    shrinkage: Shrinkage | None = None


@dataclass(frozen=True)
class WeightStack(FixedStack):
    network: Network
    family: Family
    weights: Tensor
    temperatures: np.ndarray
    shrinkage: Shrinkage | None = None

    def outputs(self, tasks: np.ndarray, X: Tensor) -> Tensor:
        network, weights = self.network, of_tasks(self.weights, tasks)
        if network.dense is not None and network.device.type == "cpu":
            weights, X = weights.double(), X.double()  # or rounding ties an answer to its batch
        with full_precision(network.device):
            outputs = to_float64(network.outputs(weights, X))
        temperatures = to_device(self.temperatures[tasks, None, None], outputs.device)
        outputs = self.family.noise.tempered(outputs, temperatures)
        return outputs if self.shrinkage is None else self.shrinkage(outputs)

    def unstack(self) -> list[FixedWeights]:
        pairs = zip(to_numpy(self.weights), self.temperatures.tolist(), strict=True)
        return [FixedWeights(weights.copy(), temperature) for weights, temperature in pairs]


@dataclass(frozen=True, eq=False)
class RandomWeights:
    """One task of a `GaussianStack`. An empty `factor_scale` leaves the prior's factors out."""

    mean: np.ndarray
    std: np.ndarray
    factor_scale: np.ndarray


@dataclass(frozen=True)
class GaussianStack(GibbsStack):
    """For each task, weights ``mean + std * z + (factor_scale * z') @ factors``."""

    network: Network
    mean: Tensor
    std: Tensor
    factor_scale: Tensor
    factors: Tensor

    @classmethod
    def of(
        cls, network: Network, prior: WeightPrior, shift: Tensor, scale: Tensor
    ) -> "GaussianStack":
        scale, factor_scale = scale.split(prior.factors.shape[::-1], 1)
        return cls(network, prior.weights(shift), prior.std * scale, factor_scale, prior.factors)

    @property
    def _draws_outputs(self) -> bool:
        # Anywhere else, convolutions above all, drawing outputs is not drawing weights.
        return self.network.dense is not None and not len(self.factors)

    @property
    def draws(self) -> tuple[int, int]:
        (at_once, in_all), n_weights = super().draws, self.network.n_weights
        if self._draws_outputs:
            return at_once, min(in_all, 10**10 // n_weights)
        return min(at_once, self.network.tasks_at_once(1)), min(in_all, 10**8 // n_weights)

    def draw_outputs(
        self, tasks: np.ndarray, X: Tensor, generator: torch.Generator, share_draws: bool = False
    ) -> Tensor:
        def noise(*shape: int) -> Tensor:
            return normal(shape, generator, X.device)

        network, n_rows, rank = self.network, X.shape[1], len(self.factors)
        with full_precision(network.device):
            if network.dense is not None and self._draws_outputs:
                z = noise(1 if share_draws else len(tasks), network.dense.n_units, n_rows)
                mean, std = of_tasks(self.mean, tasks), of_tasks(self.std, tasks)
                return network.dense.sampled_outputs(mean, std.square(), X, z)
            outputs: list[Tensor] = []
            count = max(1, network.tasks_at_once(1) // n_rows)
            given = (
                of_tasks(each, tasks)[:, None] for each in (self.mean, self.std, self.factor_scale)
            )
            for mean, std, scale, rows in zip(*(t.split(count) for t in (*given, X)), strict=True):
                if not outputs or not share_draws:
                    shape = 1 if share_draws else len(rows), n_rows
                    z, factor_z = noise(*shape, network.n_weights), noise(*shape, rank)
                weights = torch.addcmul(mean, std, z).flatten(0, 1)
                weights.addmm_((factor_z * scale).flatten(0, 1), self.factors)
                found = network.outputs(weights, rows.flatten(0, 1)[:, None])
                outputs.append(found[..., 0].unflatten(0, (-1, n_rows)).mT)
            return torch.cat(outputs)

    def unstack(self) -> list[RandomWeights]:
        parts = map(to_numpy, (self.mean, self.std, self.factor_scale))
        return [RandomWeights(*map(np.copy, task)) for task in zip(*parts, strict=True)]
