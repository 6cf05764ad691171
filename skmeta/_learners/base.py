"""The base learner as numpy arrays, and the way from there to a device or a worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import torch
from sklearn.utils.parallel import Parallel, delayed
from torch import Tensor

from skmeta._learners.all_layers.learner import Learner, Recipe
from skmeta._learners.gaussians import Prior
from skmeta._meta.validation import Temperatures
from skmeta._network.blueprint import Blueprint
from skmeta._network.network import Network
from skmeta._network.rows import TaskRows
from skmeta._runtime.device import full_precision, zeros
from skmeta._tasks.scaling import Scaling
from skmeta._tasks.validation import Task

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Runtime:
    """Where work runs. Nothing here is saved, and results depend on none of it but the device."""

    device: torch.device
    n_jobs: int | None = None
    cuda_graph: bool = False


@dataclass(frozen=True, eq=False)
class StoredLearner:
    """All that adaptation needs, with no tensor, no training row and no task posterior."""

    blueprint: Blueprint
    row_shape: tuple[int, ...]
    scaling: Scaling
    mean: np.ndarray
    std: np.ndarray
    factors: np.ndarray
    recipe: Recipe
    temperatures: Temperatures = field(default_factory=Temperatures)

    def network(self, device: torch.device) -> Network:
        example = zeros(2, *self.row_shape, device=device)
        network = Network(self.blueprint.build(), example)
        network.set_weights(to_device(self.mean, device))
        return network

    def on(self, runtime: Runtime) -> Learner:
        prior = Prior(*(to_device(a, runtime.device) for a in (self.mean, self.std, self.factors)))
        return Learner(self.network(runtime.device), prior, self.recipe, runtime.cuda_graph)

    def rows(self, tasks: Sequence[Task], network: Network) -> TaskRows:
        return TaskRows.stack(self.recipe.shuffled(tasks), self.scaling, network)

    def map(
        self,
        job: Callable[["StoredLearner", Learner, list[Item]], Sequence[Result]],
        items: Sequence[Item],
        sizes: np.ndarray,
        runtime: Runtime,
    ) -> list[Result]:
        """One result per item, where item i is adapted on ``sizes[i]`` rows.

        `job` gets one stack at a time. Stacks do not depend on the number of workers.
        """
        if len(items) == 1:
            stacks = [np.zeros(1, dtype=int)]
        else:
            stacks = list(self.recipe.stacks(sizes, self.network(runtime.device)))
        parts = Parallel(runtime.n_jobs if len(stacks) > 1 else 1)(
            delayed(_run)(job, self, [items[i] for i in stack], runtime) for stack in stacks
        )
        results = [result for part in parts for result in part]
        return [results[i] for i in np.argsort(np.concatenate(stacks))]


def _run(job: Callable, stored: StoredLearner, items: list, runtime: Runtime) -> Sequence:
    # Adapting too: the learner that is deployed must be the one that was certified.
    with full_precision(runtime.device):
        return job(stored, stored.on(runtime), items)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.tensor(array, device=device)  # a copy: the array may be read-only


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True).copy()
