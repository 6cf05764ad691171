"""The episodes that `fit` cuts for itself, from one labelled pool with ``shared_classes=False``.

The classes are split first. Training gets episodes of most of them, and sets some of those aside to
choose and calibrate on. The *held-out classes* are in no training episode, and only certify.

The held-out episodes are drawn independently from the held-out classes' rows. So a hold-out limit
on them is proved, with the pool as the population. It says nothing of other rows or classes.
"""

from typing import Any, NamedTuple

import numpy as np

from skmeta._data import splits
from skmeta._data.episodes import as_pool, draw_episodes, rows_by_class
from skmeta._data.forms import part_of_table, take_rows
from skmeta._families.base import Family
from skmeta._families.labels import OwnLabels
from skmeta._prior.preprocessing import Tasks
from skmeta._runtime.seeds import Stream, derive

# An episode has at most so many classes, and so many rows of each.
_WAYS = 5
_ROWS_PER_CLASS = 6
# Training episodes hold each row about this often, within these limits on their number.
_DRAWS_PER_ROW = 2
_TRAINING_EPISODES = (50, 400)
_HELD_OUT_EPISODES = 400
# holdout="auto" takes one class in so many. Each of the three parts needs two classes at least.
_HELD_OUT_ONE_IN = 5
_FEWEST_CLASSES = 2


class Pool(NamedTuple):
    """A pool's episodes, and what a certificate on the held-out ones is about."""

    tasks: Tasks
    is_held_out: np.ndarray  # by task
    n_support: int = 0  # a held-out episode is adapted on so many first rows
    condition: str = ""  # it completes "among tasks ..."
    why_uncertified: str | None = None


def is_pool(tasks: Tasks, family_kind: type[Family]) -> bool:
    """Whether `fit` got one plain X and y, and tasks are to have their own classes."""
    return list(tasks) == [None] and not family_kind.target_kind.are_shared


def cut_pool(X: Any, y: Any, *, holdout: float | str, seed: int) -> Pool:
    """Split the classes as `holdout` says, and draw the episodes."""
    X, y = as_pool(X, y)
    y = OwnLabels.check(y, np.empty(len(y)))
    # In the order in which they appear, so that the classes' names play no part.
    classes = sorted((rows for rows in rows_by_class(y) if len(rows) > 1), key=lambda rows: rows[0])
    if len(classes) < _FEWEST_CLASSES:
        raise ValueError(
            "With shared_classes=False, fit(X, y) cuts few-shot tasks from the rows. That takes at "
            "least two classes with two or more rows each. Pass more rows, or a list of tasks."
        )
    # Episodes have one size, which three quarters of the classes can fill.
    quartile = np.quantile([len(rows) for rows in classes], 0.25, method="lower")
    n_per_class = min(_ROWS_PER_CLASS, int(quartile))
    classes = [rows for rows in classes if len(rows) >= n_per_class]

    rng = np.random.default_rng(derive(seed, Stream.HOLDOUT))
    classes = [classes[index] for index in rng.permutation(len(classes))]
    n_held_out = _n_held_out(holdout, len(classes))
    held_out, training = classes[:n_held_out], classes[n_held_out:]

    def episodes(of_classes: list[np.ndarray], n_episodes: int) -> list[np.ndarray]:
        n_classes = min(_WAYS, len(of_classes))
        sizes = {"n_classes": n_classes, "n_per_class": n_per_class}
        return list(draw_episodes(of_classes, n_episodes, rng=rng, **sizes))

    n_wanted = _DRAWS_PER_ROW * sum(map(len, training)) // (_WAYS * n_per_class)
    n_training = int(np.clip(n_wanted, *_TRAINING_EPISODES))
    drawn = episodes(training, n_training)
    drawn += episodes(held_out, _HELD_OUT_EPISODES if held_out else 0)
    tasks = {i: part_of_table(take_rows(X, rows), y[rows], rows) for i, rows in enumerate(drawn)}
    is_held_out = np.arange(len(drawn)) >= n_training
    if not held_out:
        return Pool(tasks, is_held_out, why_uncertified=_why_none_held_out(holdout, len(classes)))
    n_ways = min(_WAYS, n_held_out)
    return Pool(
        tasks,
        is_held_out,
        n_support=n_ways * (n_per_class // 2),
        condition=(
            f"that are episodes of {n_ways} classes, drawn from these "
            f"{sum(map(len, held_out)):,} rows of these {n_held_out:,} held-out classes"
        ),
    )


def _n_held_out(holdout: float | str, n_classes: int) -> int:
    if isinstance(holdout, str):
        count = n_classes // _HELD_OUT_ONE_IN
        return count if count >= _FEWEST_CLASSES else 0
    count = int(splits.support_sizes(np.array(n_classes), holdout)) if holdout else 0
    if count and min(count, n_classes - count) < _FEWEST_CLASSES:
        raise ValueError(
            f"On one pool of rows, holdout counts classes, and holdout={holdout} takes {count} of "
            f"the {n_classes} classes that have enough rows. Training and certifying each need at "
            f"least {_FEWEST_CLASSES} classes. Change holdout, or pass more classes."
        )
    return count


def _why_none_held_out(holdout: float | str, n_classes: int) -> str:
    instead = (
        "call certify on episodes of other classes, which skmeta.datasets.make_episodes can cut."
    )
    if holdout != "auto":
        return f"no class was held out. Raise holdout, or {instead}"
    return (
        "the pool has too few classes to hold some out: it takes "
        f"{_HELD_OUT_ONE_IN * _FEWEST_CLASSES} classes with enough rows, and there are "
        f"{n_classes}. Pass more classes, or {instead}"
    )
