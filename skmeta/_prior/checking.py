"""From users' tasks to `Rows`: finite numbers with the right columns, and encoded targets.

Each task is checked on its own, since pooling them first would hide a missing column or a changed
type. Transformers have run by now; see `preprocessing`.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skmeta._data.forms import RawTask, is_empty, naming
from skmeta._data.rows import Rows
from skmeta._data.validation import check_rows, require_memory_for
from skmeta._families.base import Family


def column_checker(
    owner: str, *, n_features: int | None = None, names: np.ndarray | None = None
) -> BaseEstimator:
    """An object on which scikit-learn's `validate_data` records columns, or checks them.

    Its class has the name `owner`, which those checks put into their messages.
    """
    checker = _estimator_class_named(owner)()
    if n_features is not None:
        checker.n_features_in_ = n_features
    if names is not None:
        checker.feature_names_in_ = names
    return checker


@cache
def _estimator_class_named(name: str) -> type[BaseEstimator]:
    return type(name, (BaseEstimator,), {})


def check_training_tasks(
    tasks: dict[Any, RawTask],
    *,
    checker: BaseEstimator | None,
    kind: type[Family],
    other_targets: np.ndarray | None = None,
) -> tuple[Rows, Family]:
    """Check the tasks of a `fit`, and learn the encoding of their targets.

    The first task's columns are recorded on the `checker`, if there is one. The family also has
    room for the `other_targets`, which come from tasks that are not among these.
    """
    require_memory_for([X for X, _ in tasks.values()])
    row_shape = None
    features = {}
    targets = {}
    for name, task in tasks.items():
        X, y = task
        with naming(name, task):
            features[name] = check_rows(checker, X, row_shape)
            targets[name] = kind.target_kind.check(y, features[name])
        row_shape = features[name].shape[1:]

    all_targets = targets if other_targets is None else targets | {"held out": other_targets}
    family = kind.fit(all_targets)
    encoded_tasks = []
    for name, X in features.items():
        with naming(name, tasks[name]):
            encoded_tasks.append((X, family.targets.encode(targets[name], X)))
    rows = Rows.of(encoded_tasks)
    return replace(rows, label=family.targets.across_tasks(targets.values())), family


def check_new_tasks(
    tasks: dict[Any, RawTask],
    *,
    checker: BaseEstimator | None,
    row_shape: tuple[int, ...],
    family: Family,
    certifying: bool,
    allow_empty: bool,
) -> Rows:
    """Check tasks against the columns and the family of a prior.

    When `certifying`, a task may have labels that the family lacks.
    """

    def check(X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        if allow_empty and is_empty(X, y):
            no_rows = np.zeros((0, *row_shape), dtype=np.float32)
            return no_rows, family.targets.encode(np.zeros(0), no_rows)
        features = check_rows(checker, X, row_shape)
        targets = family.targets.check(y, features)
        return features, family.targets.encode(targets, features, certifying=certifying)

    if (
        len(tasks) > 1
        and family.targets.are_shared
        and _are_plain_arrays(tasks.values(), row_shape)
    ):
        # One check of all is much faster. If it fails, the loop below names the task.
        with suppress(ValueError, TypeError):
            pooled = Rows.of(list(tasks.values()))
            X, y = check(pooled.X, pooled.y)
            return Rows(X, y, pooled.sizes)

    require_memory_for([X for X, _ in tasks.values()])
    checked = []
    for name, task in tasks.items():
        with naming(name, task):
            checked.append(check(*task))
    return Rows.of(checked)


def _are_plain_arrays(tasks: Collection[RawTask], row_shape: tuple[int, ...]) -> bool:
    """Whether all tasks are numeric arrays of one kind and shape, so that pooling hides nothing."""
    for X, y in tasks:
        if type(X) is not np.ndarray or type(y) is not np.ndarray:
            return False
        if X.shape[1:] != row_shape or y.shape != X.shape[:1] or not len(y):
            return False
    feature_kinds = {X.dtype.kind for X, _ in tasks}
    target_kinds = {y.dtype.kind for _, y in tasks}
    return len(feature_kinds) == len(target_kinds) == 1 and feature_kinds <= set("biuf")
