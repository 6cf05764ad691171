"""Adapting to tasks that drift: a Kalman filter that takes a block of rows at a time.

A task's *state* is the coordinates of its `Head`, which stay as they are, followed by those of the
`Drift`, which move. `LastLayerSolver` walks through each task's rows in time order, and hands every
block to `States.update`. Newton's method solves the block, with the state so far as its prior, and
the result is the state at the block's last time. So the work grows in proportion to the rows.

For a Gaussian target that is exact. For the others, earlier blocks are remembered by a Gaussian.
Blocks depend only on the rows' places in their task, so it does not matter how they arrived.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from skmeta._learners.last_layer.cholesky import cholesky
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.head import Head
from skmeta._learners.last_layer.newton import KernelProblem, Mode, Problem
from skmeta._runtime.device import to_device

# Saved priors' answers depend on it. Longer blocks take fewer calls, and more arithmetic a row.
BLOCK_ROWS = 32
# Added to a state's variances, which rounding can take below 0 once they are all but known.
_JITTER = 1e-12


@dataclass
class States:
    """Each task's Gaussian over its state. `update` changes it in place."""

    drift: Drift
    times: np.ndarray  # (tasks,): when the state is
    means: Tensor  # (tasks, latents, states)
    covariances: Tensor  # (tasks, states, states), the same for all latents
    misfits: Tensor  # (tasks,): the sum of the blocks' `Mode.misfits`

    @classmethod
    def before_any_row(cls, times: np.ndarray, head: Head, drift: Drift) -> "States":
        """The prior, which is standard normal at any time."""
        n_states = head.n_coordinates + drift.n_states
        means = head.prior.std.new_zeros(len(times), len(head.prior.mean), n_states)
        covariances = torch.diag_embed(torch.ones_like(means[:, 0]))
        return cls(drift, times.copy(), means, covariances, misfits=means.new_zeros(len(times)))

    def update(
        self,
        tasks: np.ndarray,
        block: Problem,
        times: np.ndarray,
        *,
        solve: Callable[[Problem], Mode],
    ) -> None:
        """Take in the next rows of these `tasks`, whose rising `times` are (tasks, rows)."""
        drift = self.drift
        device = self.means.device
        chosen = to_device(tasks, device)
        n_static = block.features.shape[2]
        gaps = to_device(times - self.times[tasks, None], device)  # from the state to each row
        last_gaps = gaps[:, -1]

        # Given the state, a row's latent is `design @ state`, plus drift that is yet to come. The
        # covariances of that rest are the stationary ones, less the part that a standard normal
        # state would explain. So the state's covariance enters below with that part taken out.
        design = torch.cat([block.features, drift.loadings(gaps)], dim=2)  # (tasks, rows, states)
        stationary = torch.diag(pad(gaps.new_ones(drift.n_states), (n_static, 0)))
        excess = self.covariances[chosen] - stationary
        transitions = torch.diag_embed(torch.ones_like(design[:, 0]))
        transitions[:, n_static:, n_static:] = drift.transitions(last_gaps)

        design_times_excess = design @ excess
        among_rows = drift.covariances(gaps[:, :, None] - gaps[:, None])
        with_new_state = pad(drift.loadings(gaps - last_gaps[:, None]), (n_static, 0))
        means = self.means[chosen]
        mode = solve(
            KernelProblem(
                block.link,
                features=with_new_state.baddbmm(design_times_excess, transitions.mT),
                offsets=block.offsets.baddbmm(means, design.mT),
                y=block.y,
                weights=block.weights,
                covariances=among_rows.baddbmm(design_times_excess, design.mT),
            )
        )

        explained = mode.precision.covariance_factor  # (tasks, rows, states)
        predicted = stationary + transitions @ excess @ transitions.mT
        self.covariances[chosen] = predicted.baddbmm(explained.mT, explained, alpha=-1)
        self.means[chosen] = mode.shift.baddbmm(means, transitions.mT)
        self.misfits[chosen] += mode.misfits
        self.times[tasks] = times[:, -1]


def lower_factors(covariances: Tensor) -> Tensor:
    """Triangular matrices L (tasks, states, states), for which the covariances are L @ L.T."""
    covariances = covariances.clone()
    covariances.diagonal(dim1=1, dim2=2).add_(_JITTER)
    return cholesky(covariances).factor
