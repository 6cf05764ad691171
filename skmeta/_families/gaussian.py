"""Numbers with Gaussian noise, and so the squared error as the loss.

This is ``family="gaussian"``. Scaling, predicting and the noise are in `additive`.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._families.additive import AdditiveFamily, IdentityLink
from skmeta._families.links import Link


class _QuadraticLink(IdentityLink):
    """For a quadratic loss, one Newton step is exact."""

    training_steps = 1
    max_steps = 1


@dataclass(frozen=True, eq=False)
class Gaussian(AdditiveFamily):
    @property
    def link(self) -> Link:
        return _QuadraticLink(self)

    @classmethod
    def rival(cls, training: Rows) -> Self | None:
        """It is always worth trying, unless rows have exposures, which need a log link."""
        return cls() if training.offset is None else None

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs[..., 0, :] - y).square() / 2

    def gradient_hessian(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return outputs - y[:, None], torch.ones_like(outputs[:, 0])
