"""Predictors that have a Gaussian over the last layer for each task."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from skmeta._families.links import Link
from skmeta._families.noise import Shrinkage
from skmeta._learners.last_layer.features import Head
from skmeta._learners.last_layer.newton import row_variances
from skmeta._learners.predictors import (
    FixedStack,
    GibbsStack,
    RowCosts,
)
from skmeta._learners.rows import TaskRows, of_tasks
from skmeta._network.network import Network
from skmeta._runtime.device import to_float64, to_numpy
from skmeta._runtime.seeds import normal


@dataclass(frozen=True, eq=False)
class LinearPosterior:
    """One task of a `LinearStack`."""

    shift: np.ndarray
    root: np.ndarray
    kept: float
    present: np.ndarray | None = None
    shrinkage: Shrinkage | None = None
    centroids: np.ndarray | None = None  # of its own classes, in the head's coordinates


@dataclass(frozen=True)
class LinearStack(FixedStack, GibbsStack):
    """Each task's latent weights are Gaussian in the head's coordinates, around its `shift`.

    `root` and `kept` give the covariance, as in `row_variances`. Only the first `n_root_rows` of a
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
    centroids: Tensor | None = None

    def _moments(self, tasks: np.ndarray, X: Tensor) -> tuple[Tensor, Tensor]:
        features = to_float64(X)
        coordinates, shift = self.head.coordinates(features), of_tasks(self.shift, tasks)
        means = self.head.offsets(features, shift.shape[1]) + shift @ coordinates.mT
        if self.present is not None:
            means = means.masked_fill(~of_tasks(self.present, tasks)[..., None], -torch.inf)
        return means, row_variances(coordinates, of_tasks(self.root, tasks), self.kept)

    def outputs(self, tasks: np.ndarray, X: Tensor) -> Tensor:
        outputs = self.link.predictive(*self._moments(tasks, X))
        return outputs if self.shrinkage is None else self.shrinkage(outputs)

    def draw_outputs(
        self, tasks: np.ndarray, X: Tensor, generator: torch.Generator, share_draws: bool = False
    ) -> Tensor:
        # The latents are linear in the weights, so drawing them is drawing the weights.
        means, variances = self._moments(tasks, X)
        shape = (1 if share_draws else len(tasks), X.shape[1])
        # One array for each latent, so that a task's draws do not depend on the widest task's.
        seeds = torch.randint(2**62, (1,), generator=generator, device=generator.device).item()
        own = torch.Generator(generator.device).manual_seed(int(seeds))
        noise = torch.stack([normal(shape, own, X.device) for _ in range(means.shape[1])], 1)
        return self.link.outputs(means + variances.sqrt()[:, None] * to_float64(noise))

    def risks(
        self, rows: TaskRows, costs: RowCosts, generator: torch.Generator, share_draws: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        sums = np.zeros(len(rows))
        for block in rows.each_once(self.network):
            chances = self.link.answer_probabilities(*self._moments(block.tasks, block.X))
            if chances is None:
                return super().risks(rows, costs, generator, share_draws)
            for answer, outputs in enumerate(torch.eye(chances.shape[1], device="cpu")):
                cost = costs(block.rows, outputs[:, None].expand(chances.shape))
                sums[block.tasks] += (cost * to_numpy(chances[:, answer]) * block.counted).sum(1)
        return (sums / rows.sizes).clip(max=1), np.full(len(rows), np.inf)

    def unstack(self) -> list[LinearPosterior]:
        shifts, roots, posteriors = to_numpy(self.shift), to_numpy(self.root), []
        presences, centres = (
            [None] * len(shifts) if each is None else to_numpy(each)
            for each in (self.present, self.centroids)
        )
        for shift, root, n_rows, present, centroids in zip(
            shifts, roots, self.n_root_rows, presences, centres, strict=True
        ):
            if present is not None:  # leave out the padding, up to the task with the most classes
                centroids = None if centroids is None else centroids[present].astype(np.float32)
                present = present[: np.flatnonzero(present)[-1] + 1].copy()
                shift = shift[: len(present)]
            parts = shift.copy(), root[:n_rows].copy(), self.kept, present
            posteriors.append(LinearPosterior(*parts, centroids=centroids))
        return posteriors
