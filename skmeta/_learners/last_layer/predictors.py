"""Predictors that have a Gaussian over the last layer for each task."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._families.likelihoods import Likelihood, Shrinkage
from skmeta._families.links import Link
from skmeta._learners.gaussians import Prior, StoredPrior
from skmeta._learners.last_layer.features import Head, find_last_layer, replace_layer
from skmeta._learners.last_layer.newton import variances
from skmeta._learners.predictors import (
    FixedPredictor,
    FixedStack,
    GibbsPredictor,
    GibbsStack,
    RowLosses,
)
from skmeta._learners.rows import TaskRows, of_tasks
from skmeta._network.network import Network
from skmeta._runtime.device import to_device, to_float64, to_numpy
from skmeta._runtime.kept import kept_per_device
from skmeta._runtime.seeds import normal
from skmeta.nn import AveragedLinear

_DRAWS_PER_BLOCK = 256
_DRAWS_PER_TASK, _FEWEST_PASSES, _MOST_PASSES = 10**5, 4, 50


@kept_per_device
def head_on(prior: StoredPrior, device: torch.device) -> Head:
    return Head(Prior(*map(to_float64, vars(prior.on(device)).values())))


@dataclass(frozen=True, eq=False)
class LinearPosterior(FixedPredictor, GibbsPredictor):
    """One task of a `LinearStack`."""

    link: Link
    shift: np.ndarray
    root: np.ndarray
    kept: float
    present: np.ndarray | None = None
    shrinkage: Shrinkage | None = None

    def on(self, network: Network, prior: StoredPrior, likelihood: Likelihood) -> "LinearStack":
        head = head_on(prior, network.device)
        device = head.prior.std.device
        shift, root = (to_device(part[None], device).double() for part in (self.shift, self.root))
        present = None if self.present is None else to_device(self.present[None], device)
        sizes = np.array([len(self.root)])
        return LinearStack(
            network, head, self.link, shift, root, sizes, self.kept, present, self.shrinkage
        )

    def reordered(self, order: np.ndarray | slice) -> "LinearPosterior":
        return self if self.present is None else replace(self, shift=self.shift[order])

    def export(
        self, module: nn.Module, example: Tensor, prior: StoredPrior
    ) -> tuple[nn.Module, float, Shrinkage | None]:
        head = head_on(prior, example.device)
        basis = torch.cat([head.prior.std.diag(), head.prior.factors])
        shift, root = (torch.tensor(part).double() @ basis for part in (self.shift, self.root))
        explained, prior_covariance = root.T @ root, basis.T @ basis
        covariance = self.kept * prior_covariance - explained if self.kept else explained
        covariance = self.link.averaging * covariance
        if head.is_blind:  # dividing by the coordinates' length goes under the same root
            weights, covariance, floor = shift, prior_covariance + covariance, 0.0
        else:
            weights, floor = head.prior.mean + shift, 1.0
        layer = AveragedLinear(self.link.outputs(weights), covariance, floor)
        module = replace_layer(module, find_last_layer(module, example) or "", layer)
        return module, 1.0, self.shrinkage


@dataclass(frozen=True)
class LinearStack(FixedStack, GibbsStack):
    """Each task's latent weights are Gaussian in the head's coordinates, around its `shift`.

    `root` and `kept` give the covariance, as in `variances`. Only the first `n_root_rows` of a
    task's root are not padding. A class that is not `present` is never the answer.
    """

    network: Network
    head: Head
    link: Link
    shift: Tensor
    root: Tensor
    n_root_rows: np.ndarray
    kept: float
    present: Tensor | None = None
    shrinkage: Shrinkage | None = None

    def _moments(self, tasks: np.ndarray, X: Tensor) -> tuple[Tensor, Tensor]:
        features = to_float64(X)
        coordinates, shift = self.head.coordinates(features), of_tasks(self.shift, tasks)
        means = self.head.offsets(features, shift.shape[1]) + shift @ coordinates.mT
        if self.present is not None:
            means = means.masked_fill(~of_tasks(self.present, tasks)[..., None], -torch.inf)
        return means, variances(coordinates, of_tasks(self.root, tasks), self.kept)

    def outputs(self, tasks: np.ndarray, X: Tensor) -> Tensor:
        outputs = self.link.predictive(*self._moments(tasks, X))
        return outputs if self.shrinkage is None else self.shrinkage(outputs)

    @property
    def draws_at_once(self) -> int:
        return _DRAWS_PER_BLOCK

    def n_passes(self, sizes: np.ndarray) -> np.ndarray:
        return np.clip(_DRAWS_PER_TASK // sizes, _FEWEST_PASSES, _MOST_PASSES)

    def draw_outputs(
        self, tasks: np.ndarray, X: Tensor, generator: torch.Generator, share_draws: bool = False
    ) -> Tensor:
        # The latents are linear in the weights, so drawing them is drawing the weights.
        means, spreads = self._moments(tasks, X)
        shape = (1 if share_draws else len(tasks), X.shape[1])
        # One array for each latent, so that a task's draws do not depend on the widest task's.
        seeds = torch.randint(2**62, (1,), generator=generator, device=generator.device).item()
        own = torch.Generator(generator.device).manual_seed(int(seeds))
        noise = torch.stack([normal(shape, own, X.device) for _ in range(means.shape[1])], 1)
        return self.link.outputs(means + spreads.sqrt()[:, None] * to_float64(noise))

    def risks_of_draws(
        self, rows: TaskRows, losses: RowLosses, generator: torch.Generator, share_draws: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        sums = np.zeros(len(rows))
        for block in rows.each_once(self.network):
            chances = self.link.answer_chances(*self._moments(block.tasks, block.X))
            if chances is None:
                return super().risks_of_draws(rows, losses, generator, share_draws)
            for answer, outputs in enumerate(torch.eye(chances.shape[1])):
                costs = losses(rows.encoded[block.rows], outputs[:, None].expand(chances.shape))
                sums[block.tasks] += (
                    costs[..., 0] * to_numpy(chances[:, answer]) * block.counted
                ).sum(1)
        return (sums / rows.sizes).clip(max=1), np.full(len(rows), np.inf)

    def unstack(self) -> list[LinearPosterior]:
        shifts, roots, posteriors = to_numpy(self.shift), to_numpy(self.root), []
        presences = [None] * len(shifts) if self.present is None else to_numpy(self.present)
        for shift, root, n_rows, present in zip(
            shifts, roots, self.n_root_rows, presences, strict=True
        ):
            if present is not None:  # leave out the padding, up to the task with the most classes
                present = present[: np.flatnonzero(present)[-1] + 1].copy()
                shift = shift[: len(present)]
            posteriors.append(
                LinearPosterior(self.link, shift.copy(), root[:n_rows].copy(), self.kept, present)
            )
        return posteriors
