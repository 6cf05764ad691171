"""`TaskRows`: many tasks' rows on a device, as solvers and trainers read them.

The rows lie task after task with no padding, so one huge task makes no other larger. Code that
needs a rectangle of (tasks, rows) gathers one `Block` at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._data.rows import Rows, joined_ranges, task_indices
from skmeta._data.scaling import Scaling
from skmeta._families.base import Family
from skmeta._network.encoding import encode
from skmeta._network.network import Network
from skmeta._runtime.device import to_device, to_numpy


class Block(NamedTuple):
    """The same number of rows from each of some tasks. A short task is padded with its own rows."""

    tasks: np.ndarray  # (tasks,): rising indices of the tasks that have rows in this block
    X: Tensor  # (tasks, rows, ...)
    rows: np.ndarray  # (tasks, rows): indices into the arrays of the `TaskRows`
    counted: np.ndarray  # (tasks, rows): False for padding


@dataclass(frozen=True)
class TaskRows:
    """Task i has the rows from ``starts[i]`` up to ``starts[i] + sizes[i]``.

    Selecting tasks or parts of tasks changes only `starts` and `sizes`, which stay on the host. The
    rows are never copied.
    """

    X: Tensor  # (rows, ...): scaled, and passed through the network's frozen layers
    y: Tensor  # (rows,): the targets as training takes them, which the family may have altered
    weights: Tensor | None  # (rows,): each row's weight in training, or None if all are 1
    family: Family
    host: Rows  # the rows without their features. Certificates count losses on these targets
    starts: np.ndarray  # (tasks,)
    sizes: np.ndarray  # (tasks,)
    outlier_weights: np.ndarray | None = None  # (rows,): below 1 for extreme rows; in `weights`

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, family: Family, network: Network) -> "TaskRows":
        """Scale the rows, move them to the device, and pass them through the frozen layers."""
        y, target_weights = family.for_training(rows)
        outlier_weights = scaling.outlier_weights(rows.X)
        weights = combined(target_weights, outlier_weights, rows.weight)
        return cls(
            X=encode(rows.X, scaling, network),
            y=to_device(y, network.device),
            weights=None if weights is None else to_device(weights, network.device),
            family=family,
            host=replace(rows, X=np.empty((len(y), 0)), raw=None),
            starts=rows.starts,
            sizes=rows.sizes,
            outlier_weights=outlier_weights,
        )

    def __len__(self) -> int:
        """The number of tasks."""
        return len(self.sizes)

    def __getitem__(self, tasks: np.ndarray | slice) -> "TaskRows":
        return replace(self, starts=self.starts[tasks], sizes=self.sizes[tasks])

    def first(self, counts: np.ndarray) -> "TaskRows":
        """The first `counts` rows of each task, with weights that do not depend on its other rows.

        A family may weigh a row by its task's other targets. A prior that is moved by the first
        rows must learn nothing of the later ones, so the weights are computed again without them.
        """
        first_rows = replace(self, sizes=counts)
        if self.weights is None:
            return first_rows
        indices = first_rows.indices()
        host = self.host.take(indices, counts)
        _, target_weights = self.family.for_training(host)
        outlier_weights = None if self.outlier_weights is None else self.outlier_weights[indices]
        first_weights = combined(target_weights, outlier_weights, host.weight)

        weights = np.zeros(len(self.host.y), dtype=np.float32)
        weights[indices] = 1 if first_weights is None else first_weights
        return replace(first_rows, weights=to_device(weights, self.y.device))

    def after(self, counts: np.ndarray) -> "TaskRows":
        """All but the first `counts` rows of each task."""
        return replace(self, starts=self.starts + counts, sizes=self.sizes - counts)

    def total_weights(self) -> np.ndarray:
        """How many rows each task has, by the sum of their weights: (tasks,)."""
        if self.weights is None:
            return self.sizes.astype(float)
        weights = to_numpy(self.weights)[self.indices()].astype(float)
        return np.bincount(task_indices(self.sizes), weights, minlength=len(self))

    def indices(self) -> np.ndarray:
        """The indices of the tasks' rows in `X`, `y` and `host`, task after task."""
        return joined_ranges(self.starts, self.sizes)

    def blocks(self, counts: np.ndarray, width: int) -> Iterator[Block]:
        """Walk through `counts` rows of each task, `width` at a time.

        A task whose count exceeds its size starts again from its first row. A task with no rows
        must have a count of 0.
        """
        for start in range(0, counts.max(), width):
            tasks = np.flatnonzero(counts > start)
            positions = np.arange(start, start + width)
            indices = self.starts[tasks, None] + positions % self.sizes[tasks, None]
            X = self.X[to_device(indices, self.X.device)]
            yield Block(tasks, X, rows=indices, counted=positions < counts[tasks, None])

    def each_once(self, network: Network) -> Iterator[Block]:
        """Blocks that count every row once, and are as wide as the network can take."""
        width = min(network.rows_at_once(len(self)), self.sizes.max())
        return self.blocks(self.sizes, int(width))


def combined(*weights: np.ndarray | None) -> np.ndarray | None:
    """The product of several kinds of row weights, where None stands for all 1."""
    factors = [factor for factor in weights if factor is not None]
    if not factors:
        return None
    return np.prod(factors, axis=0).astype(np.float32)


def of_tasks(values: Tensor, tasks: np.ndarray) -> Tensor:
    """``values[tasks]``, with no copy if that selects every task.

    `tasks` must be distinct and in rising order, as only their number is looked at to tell that.
    """
    if len(tasks) == len(values):
        return values
    return values[torch.as_tensor(tasks, device=values.device)]
