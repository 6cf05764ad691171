"""One classifier as numpy arrays: what is left of a task after adapting."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from skmeta._learners.all_layers import predictors as prediction
from skmeta._learners.base import StoredLearner, to_device, to_numpy
from skmeta._learners.gaussians import Gibbs
from skmeta._network.network import Network
from skmeta._network.rows import encode
from skmeta._runtime.seeds import generator
from skmeta._tasks.scaling import Scaling


@dataclass(frozen=True, eq=False)
class FixedWeights:
    """The deterministic classifier."""

    weights: np.ndarray
    temperature: float = 1.0

    def probabilities(
        self, stored: StoredLearner, X: np.ndarray, device: torch.device
    ) -> np.ndarray:
        network = stored.network(device)
        weights = to_device(self.weights, device)[None]
        blocks = _encoded(stored, network, X, prediction.rows_at_once(network))
        logits = torch.cat(
            [prediction.fixed_logits(network, weights, b)[0].T.cpu() for b in blocks]
        )
        return (logits.double() / self.temperature).softmax(1).numpy()

    def to_module(self, stored: StoredLearner) -> nn.Module:
        device = torch.device("cpu")
        network = stored.network(device)
        network.set_weights(to_device(self.weights, device))
        return _Standalone(network.module, stored.scaling, self.temperature).eval()


@dataclass(frozen=True, eq=False)
class RandomWeights:
    """The Gibbs classifier. An empty `factor_scale` leaves the prior's factors out."""

    mean: np.ndarray
    std: np.ndarray
    factor_scale: np.ndarray

    @classmethod
    def unstack(cls, gibbs: Gibbs) -> list["RandomWeights"]:
        parts = map(to_numpy, (gibbs.mean, gibbs.std, gibbs.factor_scale))
        return [cls(*map(np.copy, row)) for row in zip(*parts, strict=True)]

    def labels(
        self, stored: StoredLearner, X: np.ndarray, device: torch.device, seed: int
    ) -> np.ndarray:
        network, draws = stored.network(device), generator(seed, device)
        own = (to_device(a, device)[None] for a in (self.mean, self.std, self.factor_scale))
        factors = to_device(stored.factors[: len(self.factor_scale)], device)
        gibbs = Gibbs(*own, factors)  # type: ignore[call-arg]
        blocks = _encoded(stored, network, X, prediction.draws_at_once(network, gibbs))
        labels = [prediction.randomized_labels(network, gibbs, b, draws)[0] for b in blocks]
        return to_numpy(torch.cat(labels))


def _encoded(stored: StoredLearner, network: Network, X: np.ndarray, step: int) -> Iterator[Tensor]:
    for start in range(0, len(X), step):
        yield encode(X[start : start + step], stored.scaling, network)[None]


class _Standalone(nn.Module):
    """Raw rows in, calibrated logits out."""

    center: Tensor
    scale: Tensor

    def __init__(self, module: nn.Module, scaling: Scaling, temperature: float) -> None:
        super().__init__()
        self.module = module
        self.register_buffer("center", torch.tensor(scaling.center, dtype=torch.float32))
        self.register_buffer("scale", torch.tensor(scaling.scale, dtype=torch.float32))
        self.limit = scaling.limit
        self.temperature = temperature

    def forward(self, X: Tensor) -> Tensor:
        scaled = ((X - self.center) / self.scale).clamp(-self.limit, self.limit)
        return self.module(scaled.to(self.center.dtype)) / self.temperature
