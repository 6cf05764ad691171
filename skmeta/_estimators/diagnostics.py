"""Warnings about a fit: targets that it doubts, and a model that is of no use."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from skmeta._certificates.record import Certificate
from skmeta._data.forms import RawTask, rows_in_table
from skmeta._data.rows import Rows
from skmeta._data.scaling import Scaling
from skmeta._families.base import Family
from skmeta._learners.base import Learner
from skmeta._runtime.workers import Runtime

_MOST_TASKS, _MOST_ROWS, _FEWEST_ROWS, _MOST_COLUMNS = 16, 200, 20, 10_000
_USELESS = 0.85  # of a constant answer's loss, or more
_ROWS_SHOWN = 4
_CLEARLY_BETTER, _STANDARD_ERRORS = 0.6, 3


def in_tasks(named: dict[Any, RawTask], rows: Rows) -> Callable[[int], str]:
    """Names a place among `rows`, which are those of these tasks."""

    def name(place: int) -> str:
        task = rows.owners[place]
        (key, pair), row = list(named.items())[task], place - rows.starts[task]
        if hasattr(pair, "rows"):
            return f"row {rows_in_table(pair)[row]} of the table"
        return f"row {row}" if key is None else f"row {row} of task {key!r}"

    return name


def warn_of_targets(
    family: Family, rows: Rows, name: Callable[[int], str], among: Any = True
) -> None:
    for is_doubted, fate in family.doubts(rows) if len(rows.y) else ():
        if len(places := np.flatnonzero(is_doubted & among)):
            others = ", ".join(map(name, places[1:_ROWS_SHOWN]))
            more = f" and {len(places) - _ROWS_SHOWN:,} more" if len(places) > _ROWS_SHOWN else ""
            warnings.warn(
                f"The target {rows.y[places[0]]:g} in {name(places[0])} {fate}."
                + (f" The same goes for {others}{more}." if others else "")
                + " Certificates count every target as it is.",
                stacklevel=4,
            )


def warn_if_useless(learner: Learner, rows: Rows, tasks: np.ndarray, runtime: Runtime) -> None:
    """Let half of each of some `tasks` predict the other, and compare with a ridge regression."""
    tasks, are_numbers = tasks[rows.sizes[tasks] > 1][:_MOST_TASKS], learner.family.are_numbers
    halves = np.minimum(rows.sizes[tasks], _MOST_ROWS) // 2
    if halves.sum() < _FEWEST_ROWS or rows.X[0].size > _MOST_COLUMNS:
        return
    support, query = rows.episodes(tasks, halves, np.random.default_rng(0))
    query, loss = query.first(halves), learner.family.encoded_loss()
    usual = [
        np.median(y) if are_numbers else np.bincount(y).argmax() for y in support.by_task(support.y)
    ]
    y, constants = query.y, loss.constant_risks(query.y, halves)[1][..., 0]
    constant = min(
        loss.costs(y, np.repeat(usual, halves)).mean(), np.average(constants, 1, halves).min()
    )
    ours = np.average(learner.query_risks(support, query, loss, runtime)[:, 0], weights=halves)
    if ours <= _USELESS * constant:
        return
    ridge = partial(_ridge, Scaling.fit([support.X]), are_numbers)
    alone = [ridge(support.select([i]), query.select([i])) for i in range(len(tasks))]
    both = ridge(support, query), np.concatenate(alone)
    costs = min((loss.costs(y, answers) for answers in both), key=np.mean)
    error = np.sqrt((costs.var() + constant * (1 - constant) * loss.is_zero_or_one) / len(y))
    if costs.mean() < min(_CLEARLY_BETTER * constant, constant - _STANDARD_ERRORS * error):
        ours, constant, linear = loss.largest * np.array([ours, constant, costs.mean()])
        warnings.warn(
            f"The model is hardly better than a constant answer: its {loss.name} is {ours:.3g} "
            f"against {constant:.3g}, where a linear model has {linear:.3g}. Check the scale of "
            "the rows that the module gets (standardize=True), and max_iter and learning_rate. A "
            "new task may also be unlike the training tasks.",
            stacklevel=4,
        )


def warn_of_poor_adaptations(
    learner: Learner,
    rows: Rows,
    certificates: Sequence[Certificate],
    names: np.ndarray | None,
    runtime: Runtime,
) -> None:
    """The certificates' measurements are free, and single out the tasks worth a closer look."""
    learner.network.scaling.warn_of_clipping(rows, names)
    is_poor = [(c.empirical_error or 0) > _USELESS * (c.baseline or np.inf) for c in certificates]
    warn_if_useless(
        learner, rows, np.flatnonzero(is_poor & (rows.sizes >= 2 * _FEWEST_ROWS)), runtime
    )


def _ridge(scaling: Scaling, are_numbers: bool, support: Rows, query: Rows) -> np.ndarray:
    X, X_query = (
        scaling(rows.X).reshape(len(rows.y), -1).astype(float) for rows in (support, query)
    )
    if are_numbers:
        return Ridge().fit(X, support.y).predict(X_query)
    one_hot = np.eye(support.y.max() + 2)[support.y]
    return Ridge().fit(X, one_hot).predict(X_query).argmax(1)
