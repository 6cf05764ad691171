"""Cutting a labelled pool into *episodes*: few-shot tasks, each of a few of its classes.

`datasets.make_episodes` does this for users, and `fit` for itself if it gets one pool.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d

from skmeta._data.tables import holds_images, is_document


def as_pool(X: Any, y: Any) -> tuple[Any, np.ndarray]:
    """Check a pool. A list of numeric rows becomes an array, and other containers are left."""
    check_consistent_length(X, y)
    is_numeric_list = isinstance(X, list) and not (holds_images(X) or is_document(X[0]))
    if is_numeric_list:
        X = np.asarray(X)
    return X, column_or_1d(y)


def rows_by_class(y: np.ndarray) -> list[np.ndarray]:
    """The indices of each class's rows."""
    _, class_sizes = np.unique(y, return_counts=True)
    return np.split(np.argsort(y, kind="stable"), np.cumsum(class_sizes)[:-1])


def draw_episodes(
    classes: Sequence[np.ndarray],
    n_episodes: int,
    *,
    n_classes: int,
    n_per_class: int,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Yield each episode's rows, which take its classes in turn. The episodes are independent.

    `classes` are as from `rows_by_class`, and each must have `n_per_class` rows or more.
    """
    for _ in range(n_episodes):
        chosen = rng.choice(len(classes), size=n_classes, replace=False)
        drawn = [rng.choice(classes[index], size=n_per_class, replace=False) for index in chosen]
        # With a column for each class, reading line by line takes the classes in turn.
        yield np.column_stack(drawn).ravel()
