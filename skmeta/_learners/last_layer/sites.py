"""The last layer in meta-training: each row is replaced by a Gaussian observation of its latents.

Those observations are the *sites* of Khan and Lin (2017). Once they are found, the posterior is a
linear regression on them, and the gradient of a task's bound is that of the regression's evidence.
So no gradient has to pass through the solver.

A trainer calls `find_sites`, and then `regression`. Formulas here use the letters of
`newton.Precision`: F for the rows' features in whitened coordinates, S for the diagonal matrix of
sqrt(weights * hessians), and L for the Cholesky factor. The residuals r are S (targets - offsets),
with one row for each latent.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from skmeta._learners.last_layer.newton import Precision, Problem

# A site's target lies gradient / hessian away, which must stay finite where the loss is flat.
_SMALLEST_HESSIAN = 1e-6


class Sites(NamedTuple):
    """Each row's observation of its latents, whose precision is its weight times its Hessian."""

    targets: Tensor  # (tasks, latents, rows)
    hessians: Tensor  # (tasks, rows)


class EvidenceGradients(NamedTuple):
    """The gradients of each task's log evidence in two fields of its `Problem`."""

    features: Tensor  # (tasks, rows, coordinates)
    offsets: Tensor  # (tasks, latents, rows)


class Regression(ABC):
    """The posterior of a problem whose rows are replaced by sites. `regression` makes one.

    The *evidence* is the density of the sites' targets under the prior. For one latent it is
    N(targets; offsets, K), with ``K = F F.T + inv(S²)``.
    """

    def __init__(self, problem: Problem, sites: Sites) -> None:
        self.problem = problem
        self.precision = Precision(problem, sites.hessians)
        self._row_scales = self.precision.row_scales  # (tasks, 1, rows)
        self._inverse_factor = self.precision.inverse_factor
        self._residuals = self._row_scales * (sites.targets - problem.offsets)

    @property
    @abstractmethod
    def latents(self) -> Tensor:
        """The posterior means of the rows' latents: (tasks, latents, rows)."""

    @property
    @abstractmethod
    def variances(self) -> Tensor:
        """The posterior variance of each row's latents: (tasks, rows)."""

    @property
    @abstractmethod
    def shift(self) -> Tensor:
        """The posterior's mean: (tasks, latents, coordinates)."""

    @abstractmethod
    def gradients(self) -> EvidenceGradients:
        """The gradients of the log evidence, with the sites held fixed.

        Let the duals be ``a = (targets - offsets) inv(K)``. The gradient with respect to the
        offsets is a, and that with respect to F is ``(a.T a - n inv(K)) F`` for n free latents.
        """

    @property
    def _n_free_latents(self) -> int:
        """One of several latents is not free, as adding one number to all changes no softmax."""
        return max(self._residuals.shape[1] - 1, 1)


class _DualRegression(Regression):
    """The dual form, for no more rows than coordinates. Here L L.T = S K S."""

    @cached_property
    def _whitening(self) -> Tensor:
        """W = inv(L) S, so that W.T W = inv(K): (tasks, rows, rows)."""
        return self._inverse_factor * self._row_scales

    @cached_property
    def _duals(self) -> Tensor:
        """a = r inv(L).T W: (tasks, latents, rows)."""
        return self._residuals.bmm(self._inverse_factor.mT).bmm(self._whitening)

    @property
    def latents(self) -> Tensor:
        # offsets + a F F.T
        return self.problem.offsets.baddbmm(self._duals, self.problem.gram)

    @property
    def variances(self) -> Tensor:
        # The diagonal of G - G inv(K) G, for the Gram matrix G.
        gram = self.problem.gram
        explained = self._whitening.bmm(gram).square().sum(dim=1)
        return (gram.diagonal(dim1=1, dim2=2) - explained).clamp(min=0)

    @property
    def shift(self) -> Tensor:
        return self._duals.bmm(self.problem.features)

    def gradients(self) -> EvidenceGradients:
        duals, whitening = self._duals, self._whitening
        # a.T a - n W.T W: (tasks, rows, rows)
        bracket = duals.mT.bmm(duals).baddbmm_(whitening.mT, whitening, alpha=-self._n_free_latents)
        return EvidenceGradients(features=bracket.bmm(self.problem.features), offsets=duals)


class _PrimalRegression(Regression):
    """The primal form, for more rows than coordinates. Here L L.T is the posterior's precision."""

    @cached_property
    def _whitened_features(self) -> Tensor:
        """U = F inv(L).T, in which the covariance is I: (tasks, rows, coordinates)."""
        return self.problem.features.bmm(self._inverse_factor.mT)

    @cached_property
    def _whitened_shift(self) -> Tensor:
        """v = r S U: (tasks, latents, coordinates)."""
        return (self._residuals * self._row_scales).bmm(self._whitened_features)

    @property
    def latents(self) -> Tensor:
        # offsets + v U.T
        return self.problem.offsets.baddbmm(self._whitened_shift, self._whitened_features.mT)

    @property
    def variances(self) -> Tensor:
        return self._whitened_features.square().sum(dim=2)

    @property
    def shift(self) -> Tensor:
        return self._whitened_shift.bmm(self._inverse_factor)

    def gradients(self) -> EvidenceGradients:
        scales = self._row_scales
        # a = (r - v U.T S) S, which is what the fit leaves of each target, times its precision.
        latent_moves = self._whitened_shift.bmm(self._whitened_features.mT)
        duals = scales * self._residuals.addcmul(scales, latent_moves, value=-1)
        # As a F = v inv(L) and inv(K) F = S² U inv(L), the gradient is (a.T v - n S² U) inv(L).
        bracket = scales.square().mT * self._whitened_features
        bracket.baddbmm_(duals.mT, self._whitened_shift, beta=-self._n_free_latents)
        return EvidenceGradients(features=bracket.bmm(self._inverse_factor), offsets=duals)


def regression(problem: Problem, sites: Sites) -> Regression:
    """The posterior given the sites, computed in the smaller of rows and coordinates."""
    if problem.uses_dual_form:
        return _DualRegression(problem, sites)
    return _PrimalRegression(problem, sites)


@torch.no_grad()
def find_sites(problem: Problem, *, averaged: bool) -> Sites:
    """Find the sites by a few Newton steps, which the link shortens in place of a line search.

    If `averaged`, they are the sites of the losses' means under the posterior, as a bound has them.
    Otherwise they are those of the losses at the posterior's mode, as adapting has them.

    The number of steps is fixed, so that a CUDA graph can replay them. The sites are approximate.
    """
    link, y = problem.link, problem.y
    latents = problem.offsets
    gradients, hessians = link.gradient_hessian(latents, y)
    # The caller's own regression is the last step.
    for _ in range(link.training_steps - 1):
        damped = link.damped_hessian(gradients, hessians.clamp(min=_SMALLEST_HESSIAN))
        posterior = regression(problem, _sites_at(latents, gradients, damped))
        moves = (posterior.latents - latents).clamp_(-link.max_move, link.max_move)
        latents = latents.add(moves, alpha=link.step_size)
        if averaged:
            gradients, hessians = link.expected_gradient_hessian(latents, posterior.variances, y)
        else:
            gradients, hessians = link.gradient_hessian(latents, y)
    return _sites_at(latents, gradients, hessians.clamp(min=_SMALLEST_HESSIAN))


def _sites_at(latents: Tensor, gradients: Tensor, hessians: Tensor) -> Sites:
    """The sites whose parabolas have the losses' gradients and Hessians at `latents`."""
    # targets = latents - gradients / hessians
    return Sites(latents.addcdiv(gradients, hessians[:, None], value=-1), hessians)
