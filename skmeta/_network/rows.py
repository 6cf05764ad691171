"""The rows of many tasks on the device, without padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skmeta._network.network import Network
from skmeta._runtime.device import full_precision
from skmeta._tasks.scaling import Scaling
from skmeta._tasks.validation import Task, sizes_of

_ENCODING_NUMBERS = 2**20


class Block(NamedTuple):
    """Some rows of the `tasks` that still have any. X, y and `counted` are (tasks, rows, ...)."""

    tasks: np.ndarray
    X: Tensor
    y: Tensor
    counted: Tensor


@dataclass(frozen=True)
class TaskRows:
    """Task i owns rows ``starts[i]`` to ``starts[i] + sizes[i]`` of `X` and `y`.

    Selecting tasks or parts of tasks changes only `starts` and `sizes`, which stay on the
    host. The rows are never copied.
    """

    X: Tensor
    y: Tensor
    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def stack(cls, tasks: Sequence[Task], scaling: Scaling, network: Network) -> "TaskRows":
        """Scale the rows, move them to the device, and pass them through the frozen layers."""
        X, y = (np.concatenate(parts) for parts in zip(*tasks, strict=True))
        sizes = sizes_of(tasks)
        codes = torch.as_tensor(y, device=network.device)
        return cls(encode(X, scaling, network), codes, np.cumsum(sizes) - sizes, sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, tasks: np.ndarray | slice) -> "TaskRows":
        return replace(self, starts=self.starts[tasks], sizes=self.sizes[tasks])

    def first(self, counts: np.ndarray) -> "TaskRows":
        return replace(self, sizes=counts)

    def after(self, counts: np.ndarray) -> "TaskRows":
        return replace(self, starts=self.starts + counts, sizes=self.sizes - counts)

    def on_device(self) -> tuple[Tensor, Tensor]:
        """`starts` and `sizes` as columns."""
        starts, sizes = torch.as_tensor(np.stack([self.starts, self.sizes])[..., None]).to(self.y)
        return starts, sizes

    def blocks(self, counts: np.ndarray, width: int) -> Iterator[Block]:
        """Walk `counts` rows of each task, wrapping round, `width` at a time."""
        starts, sizes = self.on_device()
        limits = torch.as_tensor(counts[:, None]).to(starts)
        for start in range(0, counts.max(), width):
            tasks = np.flatnonzero(counts > start)
            positions = torch.arange(start, start + width, device=starts.device)
            index = of_tasks(starts, tasks) + positions % of_tasks(sizes, tasks)
            yield Block(tasks, self.X[index], self.y[index], positions < of_tasks(limits, tasks))

    def each_once(self, network: Network) -> Iterator[Block]:
        return self.blocks(self.sizes, int(min(network.rows_at_once(len(self)), self.sizes.max())))


def of_tasks(values: Tensor, tasks: np.ndarray) -> Tensor:
    """The rows of `values` for some distinct `tasks` in rising order, with no copy if all."""
    if len(tasks) == len(values):
        return values
    return values[torch.as_tensor(tasks, device=values.device)]


def encode(X: np.ndarray, scaling: Scaling, network: Network) -> Tensor:
    step = max(1, _ENCODING_NUMBERS // X[0].size)
    blocks = (torch.from_numpy(scaling(X[i : i + step])) for i in range(0, len(X), step))
    with full_precision(network.device):
        return torch.cat([network.encoder(block.to(network.device)) for block in blocks])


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
        return (
            X.unflatten(0, self._row_weights.shape),
            y.view_as(self._row_weights),
            self._row_weights,
        )
