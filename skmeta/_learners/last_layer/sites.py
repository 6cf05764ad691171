"""The last layer in meta-training: each row is replaced by a Gaussian observation of its latents.

Those are the sites of Khan and Lin (2017). Once they are found, the posterior is a regression on
them, and the gradient of a task's bound is that of the regression's evidence. So no gradient has to
pass through the solver.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from skmeta._learners.last_layer.newton import Precision, Problem

_FLAT = 1e-6  # the least curvature


class Regression(ABC):
    """The posterior given `targets` for the latents, which are as sure as `curvatures` say."""

    def __init__(self, problem: Problem, targets: Tensor, curvatures: Tensor) -> None:
        self.problem, self.precision = problem, Precision(problem, curvatures)
        self._roots, self._inverse = self.precision.roots, self.precision.inverse_factor
        self._targets = self._roots * (targets - problem.offsets)

    @property
    @abstractmethod
    def latents(self) -> Tensor:
        """The rows' means."""

    @property
    @abstractmethod
    def variances(self) -> Tensor: ...

    @property
    @abstractmethod
    def shift(self) -> Tensor: ...

    @abstractmethod
    def gradients(self) -> tuple[Tensor, Tensor]:
        """Of the log evidence, in the problem's features and offsets."""

    @property
    def _n_free(self) -> int:
        """Adding one number to all of several latents changes nothing."""
        return max(self._targets.shape[1] - 1, 1)


class _ByRows(Regression):
    @cached_property
    def _root(self) -> Tensor:
        return self._inverse * self._roots

    @cached_property
    def _duals(self) -> Tensor:
        return self._targets.bmm(self._inverse.mT).bmm(self._root)

    @property
    def latents(self) -> Tensor:
        return self.problem.offsets.baddbmm(self._duals, self.problem.gram)

    @property
    def variances(self) -> Tensor:
        gram = self.problem.gram
        return (gram.diagonal(0, 1, 2) - self._root.bmm(gram).square().sum(1)).clamp(min=0)

    @property
    def shift(self) -> Tensor:
        return self._duals.bmm(self.problem.features)

    def gradients(self) -> tuple[Tensor, Tensor]:
        duals, root = self._duals, self._root
        of_gram = duals.mT.bmm(duals).baddbmm_(root.mT, root, alpha=-self._n_free)
        return of_gram.bmm(self.problem.features), duals


class _ByCoordinates(Regression):
    @cached_property
    def _whitened(self) -> Tensor:
        return self.problem.features.bmm(self._inverse.mT)

    @cached_property
    def _weights(self) -> Tensor:
        return (self._targets * self._roots).bmm(self._whitened)

    @property
    def latents(self) -> Tensor:
        return self.problem.offsets.baddbmm(self._weights, self._whitened.mT)

    @property
    def variances(self) -> Tensor:
        return self._whitened.square().sum(2)

    @property
    def shift(self) -> Tensor:
        return self._weights.bmm(self._inverse)

    def gradients(self) -> tuple[Tensor, Tensor]:
        moves, roots = self._weights.bmm(self._whitened.mT), self._roots
        duals = roots * self._targets.addcmul(roots, moves, value=-1)
        spread = roots.square().mT * self._whitened
        return spread.baddbmm_(duals.mT, self._weights, beta=-self._n_free).bmm(
            self._inverse
        ), duals


def regression(problem: Problem, targets: Tensor, curvatures: Tensor) -> Regression:
    return (_ByRows if problem.is_by_rows else _ByCoordinates)(problem, targets, curvatures)


@torch.no_grad()
def find_sites(problem: Problem, *, averaged: bool) -> tuple[Tensor, Tensor]:
    """The targets and curvatures, by a few of Newton's steps on a leash.

    If `averaged`, they are those of the losses' means under the posterior, as a bound has them.
    """
    link, latents, y = problem.link, problem.offsets, problem.y
    slopes, curvatures = link.gradient_hessian(latents, y)

    def sites(curvatures: Tensor) -> tuple[Tensor, Tensor]:
        return latents.addcdiv(slopes, curvatures[:, None], value=-1), curvatures

    for _ in range(link.training_steps - 1):
        found = regression(
            problem, *sites(link.damped_hessian(slopes, curvatures.clamp(min=_FLAT)))
        )
        moves = (found.latents - latents).clamp_(-link.max_move, link.max_move)
        latents = latents.add(moves, alpha=link.step_size)
        slopes, curvatures = (
            link.expected_gradient_hessian(latents, found.variances, y)
            if averaged
            else link.gradient_hessian(latents, y)
        )
    return sites(curvatures.clamp(min=_FLAT))
