"""Columns that are constant within a task, such as a customer's age.

They have only as many samples as there are tasks, and together they identify a task. A prior that
memorises its tasks through them needs no variance, and then fails on new tasks. So meta-training
hides each of them from a task now and then: a trainer calls `TaskColumns.draw` on the host, and
`TaskColumns.hide` in its step. Adapting always sees every column. The default network also gives
them no ramps, which would tell the tasks apart all the better.
"""

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.rows import TaskRows
from skmeta._runtime.device import to_device, to_numpy

_MOST_HIDDEN = 0.4  # the chance that such a column is hidden from a task, where tasks are few
_TASKS_PER_COLUMN = 10  # more tasks are harder to memorise, so the chance falls in proportion
_NEARLY_ALL = 0.9  # of the tasks, in which such a column must be constant
# The columns are found on a sample of this size.
_MOST_TASKS = 512
_MOST_ROWS = 32


class TaskColumns:
    """Finds the columns that are constant within tasks, and hides them behind their means.

    `draw` and `hide` may be called only if `hides_any` is true.
    """

    def __init__(self, rows: TaskRows, enabled: bool = True) -> None:
        self._chances = np.zeros(0)  # (columns,): of being hidden. Empty if no column ever is
        is_table = rows.X.ndim == 2
        if not enabled or not is_table:
            return

        X = rows_by_task(rows.X, starts=rows.starts, sizes=rows.sizes)
        is_task_column = find_task_columns(X)
        if is_task_column.any():
            scarcity = min(1, _TASKS_PER_COLUMN * is_task_column.sum() / len(rows))
            self._chances = np.where(is_task_column, _MOST_HIDDEN * scarcity, 0.0)
            self._means = X[:, 0].mean(dim=0)  # (columns,), with each task counted once

    @property
    def hides_any(self) -> bool:
        """Whether there is any column to hide."""
        return len(self._chances) > 0

    def draw(self, n_tasks: int, rng: np.random.Generator) -> np.ndarray:
        """A random mask of the columns to hide from each task: (tasks, 1, columns)."""
        return rng.random((n_tasks, 1, len(self._chances))) < self._chances

    def hide(self, X: Tensor, hidden: Tensor) -> Tensor:
        """`X`, (tasks, rows, columns), with means in the columns of a mask from `draw`."""
        return torch.where(hidden, self._means, X)


def rows_by_task(X: Tensor, *, starts: np.ndarray, sizes: np.ndarray) -> Tensor:
    """A sample of `X` (rows, columns) as (tasks, rows, columns). A short task's rows repeat."""
    # In a task of one row, every column is constant.
    tasks = np.flatnonzero(sizes > 1)[:_MOST_TASKS]
    positions = np.arange(min(_MOST_ROWS, sizes.max(initial=0)))
    return X[to_device(starts[tasks, None] + positions % sizes[tasks, None], X.device)]


def find_task_columns(X: Tensor) -> np.ndarray:
    """Mark the columns of `X`, (tasks, rows, columns), that differ only between tasks."""
    if len(X) < 2:
        return np.zeros(X.shape[2], dtype=bool)
    is_constant = to_numpy((X[:, :1] == X).all(dim=1))  # (tasks, columns)
    is_nearly_always_constant = is_constant.mean(axis=0) >= _NEARLY_ALL
    # A rare indicator is also constant in most tasks, but it is the same 0 in all of those.
    constants = np.ma.masked_array(to_numpy(X[:, 0]), mask=~is_constant)
    differs_between_tasks = (constants.ptp(axis=0) > 0).filled(False)
    return is_nearly_always_constant & differs_between_tasks
