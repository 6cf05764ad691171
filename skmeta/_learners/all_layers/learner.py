"""The paper's learner: a Gaussian over every trainable weight, fitted by gradient steps."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._learners.all_layers.constants import DescentConstants
from skmeta._learners.all_layers.descent import Descent
from skmeta._learners.all_layers.noise import AdaptationNoise
from skmeta._learners.all_layers.posteriors import Posteriors
from skmeta._learners.all_layers.predictors import (
    FixedWeights,
    GaussianStack,
    RandomWeights,
    WeightStack,
)
from skmeta._learners.base import Learner, Solver
from skmeta._learners.gaussians import WeightPrior, gaussian_kl
from skmeta._learners.rows import TaskRows
from skmeta._learners.tangent import task_kl_coefficients
from skmeta._network.network import Network
from skmeta._runtime.cuda_graph import GraphedStep
from skmeta._runtime.device import to_device, to_float64
from skmeta._runtime.seeds import Stream, derive, generator, normal
from skmeta._runtime.workers import Runtime

_MOST_TASKS_AT_ONCE = 256
_LEVEL_DRAWS = 64


@dataclass(frozen=True)
class Temperatures:
    """The temperature after adapting on so many rows.

    A mean network ignores the posterior's spread, so on its own it is overconfident.
    """

    sizes: tuple[float, ...] = (1.0,)
    values: tuple[float, ...] = (1.0,)

    def at(self, sizes: np.ndarray) -> np.ndarray:
        return np.interp(np.log(sizes), np.log(self.sizes), self.values)


@dataclass(frozen=True, eq=False)
class AllLayersLearner(Learner):
    constants: DescentConstants = field(default_factory=DescentConstants)
    temperatures: Temperatures = field(default_factory=Temperatures)

    layers = "all"

    def solver(self, runtime: Runtime) -> "AllLayersSolver":
        device = runtime.device
        return AllLayersSolver(
            self, self.network_on(device), self.prior.on(device), runtime.cuda_graph
        )

    def n_steps(self, sizes: np.ndarray) -> np.ndarray:
        if self.settings.max_iter is not None:
            return np.full_like(sizes, self.settings.max_iter)
        return self.constants.n_steps(sizes, self.settings.batch_size)

    def stacks(self, sizes: np.ndarray, network: Network) -> Iterator[np.ndarray]:
        moved = self.settings.n_prior_rows(sizes)
        schedule = np.stack([self.n_steps(sizes), self.n_steps(moved) * (moved > 0)], 1)
        order = np.argsort(-sizes, kind="stable")
        while len(order):
            count = network.tasks_at_once(min(self.settings.batch_size, sizes[order[0]]))
            stack = order[: min(count, _MOST_TASKS_AT_ONCE)]
            stack = stack[(schedule[stack] == schedule[stack[0]]).all(1)]  # a prefix, by the sort
            yield stack
            order = order[len(stack) :]

    @property
    def unadapted(self) -> tuple[FixedWeights, RandomWeights]:
        mean, factor_scale = self.prior.mean, np.ones(len(self.prior.factors), dtype=np.float32)
        return FixedWeights(mean, 1.0, self.shrinkage), RandomWeights(
            mean, self.prior.std, factor_scale
        )

    def stack(self, predictor: FixedWeights | RandomWeights, network: Network) -> Any:
        if isinstance(predictor, FixedWeights):
            weights, temperature = predictor.weights[None], np.array([predictor.temperature])
            there = to_device(weights, network.device)
            return WeightStack(network, self.family, there, temperature, predictor.shrinkage)
        factors = self.prior.factors[: len(predictor.factor_scale)]
        parts = predictor.mean[None], predictor.std[None], predictor.factor_scale[None], factors
        return GaussianStack(network, *(to_device(part, network.device) for part in parts))

    def as_module(
        self, predictor: FixedWeights, order: np.ndarray | slice
    ) -> tuple[nn.Module, float]:
        return self.network.module(predictor.weights), predictor.temperature

    def model_bytes(self, sizes: np.ndarray) -> int:
        return 3 * self.prior.mean.nbytes * len(sizes)


@dataclass(frozen=True)
class AllLayersSolver(Solver):
    learner: AllLayersLearner
    prior: WeightPrior
    cuda_graph: bool = False

    def fixed(self, rows: TaskRows, kl_weights: Tensor | None = None) -> WeightStack:
        shift = self._descend(self.prior, rows, kl_weights).shift
        return self._tempered(self.prior.weights(shift), rows)

    def gibbs(self, rows: TaskRows) -> tuple[GaussianStack, np.ndarray]:
        moved = self.learner.settings.n_prior_rows(rows.sizes)
        first = self._descend(self.prior, rows.first(moved) if moved.any() else rows)
        return self._gibbs_from(first.shift, first.scale, rows)

    def _gibbs_from(
        self, shift: Tensor, scale: Tensor, rows: TaskRows
    ) -> tuple[GaussianStack, np.ndarray]:
        """Given the posterior from the rows that move the prior, or from all if none do."""
        prior, constants = self.prior, self.learner.constants
        if (moved := self.learner.settings.n_prior_rows(rows.sizes)).any():
            centre = GaussianStack.of(self.network, prior, shift, scale)
            prior = WeightPrior(centre.mean, constants.narrowing * centre.std, prior.factors[:0])
            second = self._descend(
                prior,
                rows,
                torch.ones(1, device="cpu"),
                constants.second_stage_steps,
                rows.sizes - moved,
            )
            shift, scale = second.shift, second.scale
        kls = gaussian_kl(to_float64(shift), to_float64(scale)).clamp(min=0)
        return GaussianStack.of(self.network, prior, shift, scale), kls.cpu().numpy()

    def both(self, rows: TaskRows) -> tuple[WeightStack, GaussianStack, np.ndarray]:
        moved, n_steps = self.learner.settings.n_prior_rows(rows.sizes), self.learner.n_steps
        if not moved.any():
            gibbs, kls = self.gibbs(rows)
            return self._tempered(gibbs.mean, rows), gibbs, kls
        has_room = self.network.tasks_at_once(
            min(rows.sizes.max(), self.learner.settings.batch_size)
        ) >= 2 * len(rows)
        if not has_room or rows.weights is not None or n_steps(moved)[0] != n_steps(rows.sizes)[0]:
            return self.fixed(rows), *self.gibbs(rows)
        twice = replace(rows, starts=np.tile(rows.starts, 2), sizes=np.append(rows.sizes, moved))
        found, count = self._descend(self.prior, twice), len(rows)
        fixed = self._tempered(self.prior.weights(found.shift[:count]), rows)
        return fixed, *self._gibbs_from(found.shift[count:], found.scale[count:], rows)

    def level_stds(self, rows: TaskRows, X: Tensor) -> Tensor:
        posteriors, device, levels = self._descend(self.prior, rows), self.network.device, []
        draws = generator(derive(self.learner.settings.seed, Stream.PREDICTION), device)
        for z in normal((_LEVEL_DRAWS, 1, self.prior.n_coordinates), draws, device):
            levels.append(self.network.outputs(self.prior.weights(posteriors.sample(z)), X).mean(2))
        latents: Any = self.learner.family.link.latent_weights(torch.stack(levels).movedim(2, 0))  # type: ignore[arg-type]
        return latents.var(1).mean(0).sqrt()

    def _tempered(self, weights: Tensor, rows: TaskRows) -> WeightStack:
        temperatures = self.learner.temperatures.at(rows.sizes)
        return WeightStack(self.network, self.learner.family, weights, temperatures)

    def _descend(
        self,
        prior: WeightPrior,
        rows: TaskRows,
        kl_weights: Tensor | None = None,
        n_steps: int | None = None,
        sizes: np.ndarray | None = None,
    ) -> Posteriors:
        """Minimise the task-level comparator for `sizes` rows, with the KL weighted."""
        learner, device = self.learner, self.network.device
        settings, constants, family = learner.settings, learner.constants, learner.family
        weights = settings.kl_weight if kl_weights is None else kl_weights
        schedule = constants.rounds(n_steps or int(learner.n_steps(rows.sizes)[0]))
        counts = torch.tensor(
            rows.sizes if sizes is None else sizes, dtype=torch.float64, device="cpu"
        )
        comparator = settings.bound._comparators()[1]

        seed = derive(settings.seed, Stream.ADAPTATION)
        noise = AdaptationNoise(
            prior.n_coordinates, seed, device, constants.noise_slack, sum(schedule)
        )
        descent = Descent(self.network, rows, noise, family, settings.batch_size, constants)
        is_graphed = self.cuda_graph and n_steps is None  # the second stage is too short for it
        step = GraphedStep(partial(descent.step, prior), device, is_graphed)
        risks, kls = torch.full_like(counts, family.chance_risk), torch.zeros_like(counts)
        for index, n_round in enumerate(schedule):
            kl_coefficients = (weights * family.noise.dispersion) * task_kl_coefficients(
                comparator,
                risks / family.noise.dispersion,
                kls,
                counts,
                settings.delta,
                constants.smallest_risk,
            )
            descent.posteriors.set_pace(
                kl_coefficients, family.chance_risk, 1 - index / len(schedule)
            )
            risks, kls = descent.run(step, n_round)
        return descent.posteriors
