"""The all-layers learner's predictors, which have a whole network's weights for each task.

`AllLayersSolver` returns stacks, which hold many tasks on a device. An adapted model keeps one task
of each, as numpy data, and is saved with it:

    for                    stack            one task
    `predict`              `WeightStack`    `FixedWeights`
    `predict_randomized`   `GaussianStack`  `RandomWeights`
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from skmeta._families.base import Family
from skmeta._families.noise import Shrinkage
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.predictors import DrawLimits, FixedStack, GibbsStack
from skmeta._learners.rows import of_tasks
from skmeta._network.network import Network
from skmeta._runtime.device import to_device, to_float64, to_numpy
from skmeta._runtime.precision import full_precision
from skmeta._runtime.seeds import normal

# A draw is one row under newly drawn weights. The work of measuring a task's Gibbs risk is its
# number of draws times the network's number of weights, and these limit that product.
_MOST_WORK_DRAWING_OUTPUTS = 10**10
_MOST_WORK_DRAWING_WEIGHTS = 10**8  # lower, as each row then needs a random number for each weight


@dataclass(frozen=True, eq=False)
class FixedWeights:
    """One task of a `WeightStack`."""

    weights: np.ndarray  # (weights,): the posterior's mean
    temperature: float = 1.0  # the higher, the less confident the outputs; see `Noise.tempered`
    # Only a task with no rows has this. It pulls the tempered outputs, which are then the prior's
    # own, towards a constant prediction.
    shrinkage: Shrinkage | None = None


@dataclass(frozen=True)
class WeightStack(FixedStack):
    """The network at one vector of weights for each task, with its outputs calibrated."""

    network: Network
    family: Family
    weights: Tensor  # (tasks, weights)
    temperatures: np.ndarray  # (tasks,)
    shrinkage: Shrinkage | None = None

    def outputs(self, tasks: np.ndarray, X: Tensor, times: np.ndarray | None = None) -> Tensor:
        network = self.network
        weights = of_tasks(self.weights, tasks)
        if network.linear_chain is not None and network.device.type == "cpu":
            # A matrix product rounds differently for different batch sizes, so in float32 a row's
            # answer would visibly depend on its batch. Elsewhere float32 stays: a GPU is slow in
            # float64, and any other module may hold or make float32 tensors of its own.
            weights = weights.double()
            X = X.double()
        with full_precision(network.device):
            outputs = to_float64(network.outputs(weights, X))
        temperatures = to_device(self.temperatures[tasks, None, None], outputs.device)
        outputs = self.family.noise.tempered(outputs, temperatures)
        return outputs if self.shrinkage is None else self.shrinkage(outputs)

    def unstack(self) -> list[FixedWeights]:
        # Each task gets a copy, as a view would keep the whole stack in memory.
        pairs = zip(to_numpy(self.weights), self.temperatures.tolist(), strict=True)
        return [
            FixedWeights(weights.copy(), temperature, self.shrinkage)
            for weights, temperature in pairs
        ]


@dataclass(frozen=True, eq=False)
class RandomWeights:
    """One task of a `GaussianStack`. The factors are the prior's, so they are not kept here."""

    mean: np.ndarray  # (weights,)
    std: np.ndarray  # (weights,): the standard deviation of each weight's independent noise
    # (rank,): the standard deviation of the noise along each of the prior's factors. It has length
    # 0 if the posterior uses no factor, as under the second prior that `prior_fraction` makes.
    factor_scale: np.ndarray


@dataclass(frozen=True)
class GaussianStack(GibbsStack):
    """Each task's weights are ``mean + std * z + (factor_scale * factor_z) @ factors``.

    Both z and factor_z are standard normal, and are drawn anew for each row.
    """

    network: Network
    mean: Tensor  # (tasks, weights)
    std: Tensor  # (tasks, weights)
    factor_scale: Tensor  # (tasks, rank)
    factors: Tensor  # (rank, weights)

    @classmethod
    def of(
        cls, network: Network, prior: WeightPrior, shift: Tensor, scale: Tensor
    ) -> "GaussianStack":
        """Turn posteriors N(shift, scale²) in whitened coordinates into Gaussians over weights."""
        rank, n_weights = prior.factors.shape
        weight_scale, factor_scale = scale.split([n_weights, rank], dim=1)
        return cls(
            network,
            mean=prior.weights(shift),
            std=prior.std * weight_scale,
            factor_scale=factor_scale,
            factors=prior.factors,
        )

    @property
    def _can_draw_outputs(self) -> bool:
        """Whether to draw each layer's outputs, which is cheaper than drawing its weights.

        This is the local reparameterisation trick. The two give the same distribution only in a
        chain of linear layers with independent weights. A convolution, for one, uses a weight at
        many positions, so drawing its outputs independently would certify another model.
        """
        return self.network.linear_chain is not None and not len(self.factors)

    @property
    def draw_limits(self) -> DrawLimits:
        per_block, per_task = super().draw_limits
        most_work = _MOST_WORK_DRAWING_OUTPUTS
        if not self._can_draw_outputs:
            # Each row then runs as a task of its own.
            per_block = min(per_block, self.network.tasks_at_once(n_rows=1))
            most_work = _MOST_WORK_DRAWING_WEIGHTS
        # A huge network can get 0 here, and `risks` then makes its fewest passes through the rows.
        return DrawLimits(per_block, per_task=min(per_task, most_work // self.network.n_weights))

    def draw_outputs(
        self, tasks: np.ndarray, X: Tensor, generator: torch.Generator, share_draws: bool = False
    ) -> Tensor:
        """The outputs, (tasks, outputs, rows), for `X` of at least one row, with new weights each.

        `share_draws` gives all tasks the same noise, so that a task's result does not depend on its
        stack. One task's certificate may use that, but not a bound that averages over tasks.
        """
        chain = self.network.linear_chain
        with full_precision(self.network.device):
            if chain is None or not self._can_draw_outputs:
                return self._outputs_of_drawn_weights(tasks, X, generator, share_draws)
            n_noises = 1 if share_draws else len(tasks)
            noise = normal((n_noises, chain.n_units, X.shape[1]), generator, X.device)
            variance = of_tasks(self.std, tasks).square()
            return chain.sampled_outputs(of_tasks(self.mean, tasks), variance, X, noise)

    def _outputs_of_drawn_weights(
        self, tasks: np.ndarray, X: Tensor, generator: torch.Generator, share_draws: bool
    ) -> Tensor:
        """`draw_outputs` by a whole vector of weights for each row, a few tasks at a time."""
        network = self.network
        n_rows = X.shape[1]
        rank = len(self.factors)
        tasks_per_chunk = max(1, network.tasks_at_once(n_rows=1) // n_rows)
        # The new axis is for the rows.
        means = of_tasks(self.mean, tasks)[:, None]  # (tasks, 1, weights)
        stds = of_tasks(self.std, tasks)[:, None]  # (tasks, 1, weights)
        factor_scales = of_tasks(self.factor_scale, tasks)[:, None]  # (tasks, 1, rank)

        outputs = []
        for start in range(0, len(tasks), tasks_per_chunk):
            chunk = slice(start, start + tasks_per_chunk)
            if start == 0 or not share_draws:
                n_noises = 1 if share_draws else len(X[chunk])
                z = normal((n_noises, n_rows, network.n_weights), generator, X.device)
                factor_z = normal((n_noises, n_rows, rank), generator, X.device)
            weights = torch.addcmul(means[chunk], stds[chunk], z).flatten(0, 1)
            weights.addmm_((factor_z * factor_scales[chunk]).flatten(0, 1), self.factors)

            # To the network, each row is a task of one row.
            single_rows = X[chunk].flatten(0, 1)[:, None]  # (tasks * rows, 1, ...)
            by_row = network.outputs(weights, single_rows)[..., 0]  # (tasks * rows, outputs)
            outputs.append(by_row.unflatten(0, (-1, n_rows)).mT)
        return torch.cat(outputs)

    def unstack(self) -> list[RandomWeights]:
        # Each task gets copies, as views would keep the whole stack in memory.
        by_task = zip(
            to_numpy(self.mean), to_numpy(self.std), to_numpy(self.factor_scale), strict=True
        )
        return [
            RandomWeights(mean.copy(), std.copy(), factor_scale.copy())
            for mean, std, factor_scale in by_task
        ]
