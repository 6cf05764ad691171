"""The rows of each gradient step, for `Descent`.

All indices live on the device, and change in place. So a step uploads nothing, and a CUDA graph can
replay it.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.rows import TaskRows


class Minibatch(NamedTuple):
    X: Tensor  # (tasks, rows, ...)
    y: Tensor  # (tasks, rows)
    row_weights: Tensor  # (tasks, rows): a task's risk is the sum of its losses times these


class Minibatches:
    """Cycles through each task's rows, which were shuffled beforehand.

    A task's batches do not depend on the other tasks. A task that has fewer rows than the batch
    gives all of them, and the padding gets no weight.
    """

    def __init__(self, rows: TaskRows, batch_size: int) -> None:
        self._rows = rows
        self._width = int(min(batch_size, rows.sizes.max()))
        # (rows,): where the next batch lies within each task, before wrapping round.
        self._positions = torch.arange(self._width, device=rows.y.device)
        self._starts, self._sizes = _starts_and_sizes(rows)
        self._mean_weights = self._weights_of_a_mean()

    def _weights_of_a_mean(self) -> Tensor:
        """(tasks, rows): 1 / n for a task's n rows in a batch, and 0 for its padding."""
        is_counted = torch.arange(self._width, device=self._sizes.device) < self._sizes
        return is_counted.float() / self._sizes.clamp(max=self._width)

    def switch_to(self, rows: TaskRows) -> None:
        """Serve other tasks from the same buffers.

        `rows` must select as many tasks as before, from the same `TaskRows`. The batch keeps its
        width, so the first tasks should have been the largest.
        """
        starts, sizes = _starts_and_sizes(rows)
        self._starts.copy_(starts)
        self._sizes.copy_(sizes)
        self._mean_weights.copy_(self._weights_of_a_mean())

    def __next__(self) -> Minibatch:
        indices = (self._starts + self._positions % self._sizes).flatten()  # (tasks * rows,)
        self._positions += self._width
        X = self._rows.X.index_select(0, indices)
        y = self._rows.y.index_select(0, indices)
        weights = self._mean_weights
        if self._rows.weights is not None:
            weights = weights * self._rows.weights.index_select(0, indices).view_as(weights)
        return Minibatch(X.unflatten(0, weights.shape), y.view_as(weights), weights)


def _starts_and_sizes(rows: TaskRows) -> tuple[Tensor, Tensor]:
    """The tasks' `starts` and `sizes`, each (tasks, 1), sent to the device in one transfer."""
    on_host = torch.as_tensor(np.stack([rows.starts, rows.sizes])[..., None], device="cpu")
    starts, sizes = on_host.to(rows.y.device)
    return starts, sizes
