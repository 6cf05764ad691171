"""The *head*: the last layer, seen through the Gaussian prior over its weights.

One latent's weights are ``mean + std * z[:n_inputs] + z[n_inputs:] @ factors``, with z standard
normal. For a row with the features x, the latent is therefore ``offset + coordinates @ z``, where
``offset = mean @ x`` and ``coordinates = [std * x, factors @ x]``. This is the whitening. The
solver and the trainers ask a `Head` for those two, and from then on work with z alone. (This offset
is the prior's mean latent, and has nothing to do with an exposure.)
"""

from dataclasses import dataclass, replace

import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn

from skmeta._learners.gaussians import WeightPrior
from skmeta._runtime.arrays import Array, library_of
from skmeta._runtime.device import to_device, to_numpy

# The numbers of coordinates to which a head may be narrowed; see `main_directions`.
WIDTHS = (8, 16, 32, 64)


@dataclass(frozen=True)
class Head:
    """The prior over the last layer's weights. All latents have the same covariance.

    `prior.mean` is (latents, inputs), `prior.std` is (inputs,), and `prior.factors` is
    (rank, inputs).
    """

    prior: WeightPrior
    # False if `prior.std` is all 0. The coordinates are then only those along the factors.
    has_diagonal: bool = True

    @property
    def n_coordinates(self) -> int:
        return self.prior.n_coordinates if self.has_diagonal else len(self.prior.factors)

    @property
    def is_symmetric(self) -> bool:
        """Whether the head treats all classes alike, which a `prior.mean` with no rows stands for.

        Such a head has the mean 0, and serves any number of classes.
        """
        return not len(self.prior.mean)

    def coordinates(self, features: Array) -> Array:
        """Map features (..., inputs) to the coordinates (..., inputs + rank) that z multiplies.

        A class-symmetric head scales each row's coordinates to a Euclidean norm of 1.
        """
        along_factors = features @ self.prior.factors.T
        if not self.has_diagonal:
            return along_factors
        along_inputs = features * self.prior.std
        coordinates = library_of(features).concatenate([along_inputs, along_factors], axis=-1)
        if self.is_symmetric:
            return nn.functional.normalize(coordinates, dim=-1)
        return coordinates

    def offsets(self, features: Array, *, n_classes: int = 0) -> Array:
        """The prior's mean latents (tasks, latents, rows) for features (tasks, rows, inputs).

        Only a class-symmetric head needs `n_classes`. It has one latent for each.
        """
        if self.is_symmetric:
            n_tasks, n_rows, _ = features.shape
            return features.new_zeros(n_tasks, n_classes, n_rows)
        return (features @ self.prior.mean.T).swapaxes(1, 2)

    def weight_changes(self, z: Tensor) -> Tensor:
        """What z (..., coordinates) adds to the prior's mean weights: (..., inputs)."""
        if not self.has_diagonal:
            return z @ self.prior.factors
        rank, n_inputs = self.prior.factors.shape
        along_inputs, along_factors = z.split([n_inputs, rank], dim=-1)
        return along_inputs * self.prior.std + along_factors @ self.prior.factors


def main_directions(head: Head, features: Tensor) -> Head:
    """A head with the coordinates along which tasks differ most on these rows, the first most.

    It has at most the largest of the `WIDTHS`.
    """
    width = min(max(WIDTHS), features.shape[1])
    coordinates = to_numpy(head.coordinates(features))
    _, _, directions = randomized_svd(coordinates, width, n_iter=2, random_state=0)
    prior = head.prior
    factors = head.weight_changes(to_device(directions, prior.std.device))
    return Head(WeightPrior(prior.mean, torch.zeros_like(prior.std), factors), has_diagonal=False)


def narrowed(head: Head, width: int) -> Head:
    """The first `width` coordinates of a head from `main_directions`."""
    return replace(head, prior=replace(head.prior, factors=head.prior.factors[:width]))
