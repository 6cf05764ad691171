"""`Rows` on the device, without padding."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._data.ragged import joined_ranges
from skmeta._data.rows import Rows
from skmeta._data.scaling import Scaling
from skmeta._families.base import Family
from skmeta._network.encoding import encode
from skmeta._network.network import Network
from skmeta._runtime.device import to_device


class Block(NamedTuple):
    """Some rows of the `tasks` that still have any. The others are (tasks, rows, ...)."""

    tasks: np.ndarray
    X: Tensor
    rows: np.ndarray  # their places in the `TaskRows`
    counted: np.ndarray


@dataclass(frozen=True)
class TaskRows:
    """Task i owns rows ``starts[i]`` to ``starts[i] + sizes[i]`` of `X` and `y`.

    Selecting tasks or parts of tasks changes only `starts` and `sizes`, which stay on the
    host. The rows are never copied. `y` and `weights` are for training; losses are counted
    against the targets of `host`.
    """

    X: Tensor
    y: Tensor
    weights: Tensor | None
    family: Family
    host: Rows
    starts: np.ndarray
    sizes: np.ndarray
    trust: np.ndarray | None = None  # in the rows' features

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, family: Family, network: Network) -> "TaskRows":
        """Scale the rows, move them to the device, and pass them through the frozen layers."""
        (y, own), trust = family.for_training(rows), scaling.outlier_weights(rows.X)
        weights = combined(own, trust, rows.weight)
        on_device = None if weights is None else to_device(weights, network.device)
        X, y_there = encode(rows.X, scaling, network), to_device(y, network.device)
        host = replace(rows, X=np.empty((len(y), 0)), raw=None)
        return cls(X, y_there, on_device, family, host, rows.starts, rows.sizes, trust)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, tasks: np.ndarray | slice) -> "TaskRows":
        return replace(self, starts=self.starts[tasks], sizes=self.sizes[tasks])

    def first(self, counts: np.ndarray) -> "TaskRows":
        """Each task's first rows, with weights that do not depend on its others."""
        part = replace(self, sizes=counts)
        if self.weights is None:
            return part
        weights, places = np.zeros(len(self.host.y), dtype=np.float32), part.places()
        rows, trust = self.host.take(places, counts), self.trust
        own = self.family.for_training(rows)[1]
        own = combined(own, None if trust is None else trust[places], rows.weight)
        weights[places] = 1 if own is None else own
        return replace(part, weights=to_device(weights, self.y.device))

    def places(self) -> np.ndarray:
        """Where the tasks' rows are, task by task."""
        return joined_ranges(self.starts, self.sizes)

    def after(self, counts: np.ndarray) -> "TaskRows":
        return replace(self, starts=self.starts + counts, sizes=self.sizes - counts)

    def on_device(self) -> tuple[Tensor, Tensor]:
        """`starts` and `sizes` as columns."""
        starts, sizes = torch.as_tensor(
            np.stack([self.starts, self.sizes])[..., None], device="cpu"
        ).to(self.y.device)
        return starts, sizes

    def blocks(self, counts: np.ndarray, width: int) -> Iterator[Block]:
        """Walk `counts` rows of each task, wrapping round, `width` at a time."""
        for start in range(0, counts.max(), width):
            tasks, columns = np.flatnonzero(counts > start), np.arange(start, start + width)
            rows = self.starts[tasks, None] + columns % self.sizes[tasks, None]
            X = self.X[to_device(rows, self.X.device)]
            yield Block(tasks, X, rows, columns < counts[tasks, None])

    def each_once(self, network: Network) -> Iterator[Block]:
        return self.blocks(self.sizes, int(min(network.rows_at_once(len(self)), self.sizes.max())))


def combined(*weights: np.ndarray | None) -> np.ndarray | None:
    """The product of rows' weights, where None stands for all 1."""
    given = [each for each in weights if each is not None]
    return np.prod(given, axis=0).astype(np.float32) if given else None


def of_tasks(values: Tensor, tasks: np.ndarray) -> Tensor:
    """The rows of `values` for some distinct `tasks` in rising order, with no copy if all."""
    if len(tasks) == len(values):
        return values
    return values[torch.as_tensor(tasks, device=values.device)]


class Minibatches:
    """Cycles through each task's rows, which were shuffled beforehand.

    A task's batches do not depend on the other tasks. One that has fewer rows than the
    batch gives all of them, and the padding gets no weight.
    """

    def __init__(self, rows: TaskRows, batch_size: int) -> None:
        self._rows = rows
        self._width = int(min(batch_size, rows.sizes.max()))
        self._positions = torch.arange(self._width, device=rows.y.device)
        self._starts, self._sizes = rows.on_device()
        self._row_weights = self._weigh()

    def _weigh(self) -> Tensor:
        columns = torch.arange(self._width, device=self._sizes.device)
        return (columns < self._sizes).float() / self._sizes.clamp(max=self._width)

    def switch_to(self, rows: TaskRows) -> None:
        """Serve as many other tasks from the same buffers, which a CUDA graph refers to."""
        for buffer, values in zip((self._starts, self._sizes), rows.on_device(), strict=True):
            buffer.copy_(values)
        self._row_weights.copy_(self._weigh())

    def __next__(self) -> tuple[Tensor, Tensor, Tensor]:
        """X (tasks, rows, ...), y (tasks, rows), and each row's weight in its task's risk."""
        index = (self._starts + self._positions % self._sizes).flatten()
        self._positions += self._width
        X, y = self._rows.X.index_select(0, index), self._rows.y.index_select(0, index)
        weights = self._row_weights
        if self._rows.weights is not None:
            weights = weights * self._rows.weights.index_select(0, index).view_as(weights)
        return X.unflatten(0, weights.shape), y.view_as(weights), weights
