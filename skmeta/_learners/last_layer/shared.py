"""What all tasks share of a `LastLayerLearner`, ready to predict with: in torch, or in numpy.

A few rows on the CPU are predicted several times sooner in numpy; see `skmeta._runtime.arrays`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from skmeta._data.scaling import Scaling
from skmeta._families.links import Link
from skmeta._learners.gaussians import WeightPrior
from skmeta._learners.last_layer.drift import Drift
from skmeta._learners.last_layer.features import SharedLayers
from skmeta._learners.last_layer.head import Head
from skmeta._learners.last_layer.noise_factors import NoiseFactors
from skmeta._learners.last_layer.predictors import LinearStack
from skmeta._network.network import Network
from skmeta._runtime.arrays import Array


class Shared(NamedTuple):
    """All its arrays are in float64, in one library and on one device."""

    features: Callable[[np.ndarray], Array]  # from checked rows to the last layer's inputs
    network: Network
    head: Head
    link: Link
    drift: Drift | None
    noise: NoiseFactors | None

    def array(self, values: np.ndarray) -> Array:
        """The `values` where the head is. They are not copied if that is the host."""
        std = self.head.prior.std
        return values if isinstance(std, np.ndarray) else torch.as_tensor(values, device=std.device)

    def stack(self, **of_tasks: Any) -> LinearStack:
        """A stack, given the fields that hold its tasks' posteriors."""
        return LinearStack(
            network=self.network,
            head=self.head,
            link=self.link,
            drift=self.drift,
            noise=self.noise,
            **of_tasks,
        )

    def in_numpy(self, scaling: Scaling) -> "Shared | None":
        """The same in numpy, or None if it takes torch. This one must be on the CPU."""
        [layers] = [
            part.in_numpy for part in self.network.module.children() if type(part) is SharedLayers
        ]
        is_table = np.ndim(scaling.limit) > 0  # only a table's columns each have their own
        has_backbone = bool(list(self.network.backbone.children()))
        if layers is None or self.head.is_symmetric or has_backbone or not is_table:
            return None
        prior = WeightPrior(*(part.numpy() for part in vars(self.head.prior).values()))
        return self._replace(
            features=lambda X: layers(scaling(X)),
            head=replace(self.head, prior=prior),
            drift=self.drift and self.drift.on_host(),
            noise=self.noise and replace(self.noise, weights=self.noise.weights.numpy()),
        )
