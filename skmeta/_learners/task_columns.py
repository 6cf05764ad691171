"""Columns that are constant within a task, such as a customer's age.

They have only as many samples as there are tasks, and together they name a task. A prior that
learns its tasks by such names needs no spread, and then fails on new ones. So meta-training hides
each of them from a task now and then.
"""

import numpy as np
import torch
from torch import Tensor

from skmeta._learners.rows import TaskRows
from skmeta._runtime.device import to_numpy

_MOST_HIDDEN = 0.4
_TASKS_PER_COLUMN = 10  # with more, there is less to fear and less is hidden
_NEARLY_ALL = 0.9
_MOST_TASKS, _MOST_ROWS = 512, 32


class TaskColumns:
    """Hides those columns by putting their mean in their place."""

    def __init__(self, rows: TaskRows, enabled: bool = True) -> None:
        self._chances = np.zeros(0)
        some = rows[np.flatnonzero(rows.sizes > 1)[:_MOST_TASKS]]
        if not enabled or rows.X.ndim != 2 or len(some) < 2:
            return
        X = next(some.blocks(some.sizes, min(_MOST_ROWS, some.sizes.max()))).X
        constant, firsts = to_numpy((X[:, :1] == X).all(1)), to_numpy(X[:, 0])
        values = np.ma.masked_array(firsts, ~constant)
        found = (constant.mean(0) >= _NEARLY_ALL) & (values.ptp(0) > 0).filled(False)
        if found.any():
            self._chances = (
                found * _MOST_HIDDEN * min(1, _TASKS_PER_COLUMN * found.sum() / len(rows))
            )
            self.means = X[:, 0].mean(0)

    def __bool__(self) -> bool:
        return bool(len(self._chances))

    def draw(self, n_tasks: int, rng: np.random.Generator) -> np.ndarray:
        """Marks the columns to hide: (tasks, 1, columns)."""
        return rng.random((n_tasks, 1, len(self._chances))) < self._chances

    def hide(self, X: Tensor, hidden: Tensor) -> Tensor:
        return torch.where(hidden, self.means, X)
