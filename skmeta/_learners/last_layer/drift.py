"""How a task's level changes over time.

The level is a sum of a few independent, stationary Gaussian processes, each with a standard
deviation and a timescale. All but the last are Ornstein-Uhlenbeck processes, which wander like a
random walk and are pulled back. The last is a Matérn process of order 3/2, which has a velocity, so
that a task's own trend goes on for a while (Särkkä and Solin 2019, chapter 12).

All of them are Markov processes. So what a task's rows say about its future is in the *state* at
the time of the last one: a number for each process, and one for the velocity. The state is scaled
to be standard normal under the prior, like the coordinates of the `Head`, which it follows.

`episodic` learns a `Drift`, `filtering` adapts with it, and `predictors` predicts with it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.last_layer.over_time import SharedWalk
from skmeta._runtime.arrays import Array, clipped, library_of, like
from skmeta._runtime.device import on_device, to_numpy


@dataclass(frozen=True, eq=False)
class Drift:
    """Its two arrays have the shape (processes,). The methods need them in the library of the gaps.

    A *gap* is one time minus another, in the unit of the rows' times.
    """

    stds: Any
    timescales: Any
    step: float  # the usual gap between a task's rows
    shared: SharedWalk | None = None  # how all tasks may move together after the training period

    def on(self, device: torch.device) -> "Drift":
        stds = on_device(self.stds, device).double()
        return replace(self, stds=stds, timescales=on_device(self.timescales, device).double())

    def on_host(self) -> "Drift":
        return replace(self, stds=to_numpy(self.stds), timescales=to_numpy(self.timescales))

    @property
    def n_states(self) -> int:
        return len(self.stds) + 1

    @property
    def variance(self) -> Array:
        """The variance of the level at any one time."""
        return self.stds @ self.stds

    def covariances(self, gaps: Tensor) -> Tensor:
        """The covariances between levels that are `gaps` apart, in the same shape."""
        distances = gaps.abs()
        variances = self.stds.square().unbind()
        rates = self.timescales.reciprocal().unbind()
        # The Matérn process has (1 + r) exp(-r), and the others exp(-r), for r = |gap| / timescale.
        r = distances * rates[-1]
        covariances = (variances[-1] * (1 + r)) * (-r).exp()
        for variance, rate in zip(variances[:-1], rates[:-1], strict=True):
            covariances = covariances.addcmul((distances * -rate).exp(), variance)
        return covariances

    def loadings(self, gaps: Array) -> Array:
        """The covariances (..., states) between the state, and the level `gaps` (...) later.

        As the state is standard normal, they are also the level's regression on it. A gap may be
        negative. The velocity then pulls the other way.
        """
        r = gaps[..., None] / self.timescales
        distances = abs(r)
        library = library_of(r)
        decayed = self.stds * library.exp(-distances)
        smooth = decayed[..., -1:]
        of_position = smooth * (1 + distances[..., -1:])
        of_velocity = smooth * r[..., -1:]
        return library.concatenate([decayed[..., :-1], of_position, of_velocity], axis=-1)

    def variances_to_come(self, loadings: Array, gaps: np.ndarray, times: np.ndarray) -> Array:
        """The variances of levels `gaps` after states at `times`, of which those say nothing.

        `loadings` are those of the gaps, and `times` broadcast against them.
        """
        variances = clipped(self.variance - (loadings * loadings).sum(-1), low=0)
        if self.shared is None:
            return variances
        return variances + like(variances, self.shared.variances(gaps, times))

    def transitions(self, gaps: Tensor) -> Tensor:
        """Matrices (tasks, states, states) from a state to its mean `gaps` (tasks,) later."""
        r = gaps[:, None] / self.timescales
        decays = (-r).exp()
        matrices = torch.diag_embed(torch.cat([decays, decays[:, -1:]], dim=1))
        # The position and the velocity have exp(-r) [[1 + r, r], [-r, 1 - r]].
        turn = decays[:, -1] * r[:, -1]
        matrices[:, -2, -2:] += turn[:, None]
        matrices[:, -1, -2:] -= turn[:, None]
        return matrices
