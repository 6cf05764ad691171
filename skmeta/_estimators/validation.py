"""Check each task on its own: pooling first would hide a missing column or a changed type."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skmeta._data.forms import RawTask, is_empty, naming
from skmeta._data.validation import Task, check_rows, require_memory_for
from skmeta._families.targets import Targets


def check_training_tasks(
    estimator: BaseEstimator | None,
    tasks: dict[Any, RawTask],
    kind: type[Targets],
    other_targets: np.ndarray | None = None,
) -> tuple[list[Task], Targets]:
    """Return the tasks and the encoding of their targets, and record the columns on `estimator`.

    The encoding also has room for the `other_targets`, of tasks that are not among these.
    """
    require_memory_for([X for X, _ in tasks.values()])
    shape, rows, values = None, {}, {}
    for name, (X, y) in tasks.items():
        with naming(name, tasks[name]):
            rows[name] = check_rows(estimator, X, shape)
            values[name] = kind.check(y, rows[name])
        shape = rows[name].shape[1:]
    targets = kind.fit(values if other_targets is None else values | {...: other_targets})
    return [Task(rows[name], targets.encode(values[name], rows[name])) for name in tasks], targets


def _are_plain_arrays(tasks: Collection[RawTask], shape: tuple[int, ...]) -> bool:
    """Whether pooling these tasks could hide no fault."""
    if not all(type(X) is type(y) is np.ndarray for X, y in tasks):
        return False
    fit = all(X.shape[1:] == shape and y.shape == X.shape[:1] and len(y) for X, y in tasks)
    kinds = {(X.dtype.kind, y.dtype.kind) for X, y in tasks}
    return bool(fit) and len(kinds) == 1 and kinds.pop()[0] in "biuf"


def check_new_tasks(
    estimator: BaseEstimator | None,
    tasks: dict[Any, RawTask],
    shape: tuple[int, ...],
    targets: Targets,
    certifying: bool,
    allow_empty: bool,
) -> list[Task]:
    """Check tasks against the columns and the targets of a fitted estimator."""
    if len(tasks) > 1 and targets.are_shared and _are_plain_arrays(tasks.values(), shape):
        # One check of all is much faster. If it fails, the loop below names the task.
        with suppress(ValueError, TypeError):
            X, y = map(np.concatenate, zip(*tasks.values(), strict=True))
            [(_, y)] = check_new_tasks(
                estimator, {None: (X, y)}, shape, targets, certifying, allow_empty
            )
            ends = np.cumsum([len(labels) for _, labels in tasks.values()])
            return [
                Task(X, part)
                for (X, _), part in zip(tasks.values(), np.split(y, ends[:-1]), strict=True)
            ]
    require_memory_for([X for X, _ in tasks.values()])
    checked = []
    for name, (X, y) in tasks.items():
        if allow_empty and is_empty(X, y):
            rows = np.zeros((0, *shape))
            checked.append(Task(rows, targets.encode(np.zeros(0), rows)))
            continue
        with naming(name, tasks[name]):
            rows = check_rows(estimator, X, shape)
            checked.append(
                Task(rows, targets.encode(targets.check(y, rows), rows, certifying=certifying))
            )
    return checked
