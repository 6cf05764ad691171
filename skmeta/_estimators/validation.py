"""Check each task on its own: pooling first would hide a missing column or a changed type."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skmeta._data.forms import RawTask, is_empty, naming
from skmeta._data.rows import Rows
from skmeta._data.validation import check_rows, require_memory_for
from skmeta._families.base import Family


def check_training_tasks(
    estimator: BaseEstimator | None,
    tasks: dict[Any, RawTask],
    kind: type[Family],
    other_targets: np.ndarray | None = None,
) -> tuple[Rows, Family]:
    """Return the rows and their family, and record the columns on `estimator`.

    The family also has room for the `other_targets`, of tasks that are not among these.
    """
    require_memory_for([X for X, _ in tasks.values()])
    shape, rows, values = None, {}, {}
    for name, (X, y) in tasks.items():
        with naming(name, tasks[name]):
            rows[name] = check_rows(estimator, X, shape)
            values[name] = kind.check(y, rows[name])
        shape = rows[name].shape[1:]
    family = kind.fit(values if other_targets is None else values | {...: other_targets})
    labels = family.across_tasks(values.values())
    for name, X in rows.items():
        with naming(name, tasks[name]):
            values[name] = family.encode(values[name], X)
    return replace(Rows.of([(X, values[name]) for name, X in rows.items()]), label=labels), family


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
    family: Family,
    certifying: bool,
    allow_empty: bool,
) -> Rows:
    """Check tasks against the columns and the family of a fitted estimator."""

    def check(X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        if allow_empty and is_empty(X, y):
            return (rows := np.zeros((0, *shape), np.float32)), family.encode(np.zeros(0), rows)
        rows = check_rows(estimator, X, shape)
        return rows, family.encode(family.check(y, rows), rows, certifying=certifying)

    if len(tasks) > 1 and family.are_shared and _are_plain_arrays(tasks.values(), shape):
        # One check of all is much faster. If it fails, the loop below names the task.
        with suppress(ValueError, TypeError):
            pooled = Rows.of(list(tasks.values()))
            return Rows(*check(pooled.X, pooled.y), pooled.sizes)
    require_memory_for([X for X, _ in tasks.values()])
    checked = []
    for name, task in tasks.items():
        with naming(name, task):
            checked.append(check(*task))
    return Rows.of(checked)
