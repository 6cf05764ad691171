"""Warnings about a fit: targets that it doubts, and a model that is of no use."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import Ridge

from skmeta._certificates.record import Certificate
from skmeta._data.forms import RawTask, rows_in_table
from skmeta._data.rows import Rows
from skmeta._data.scaling import Scaling
from skmeta._families.base import Family
from skmeta._learners.base import Learner
from skmeta._learners.validation import targets_of
from skmeta._runtime.workers import Runtime
from skmeta._training.fitting import MetaFit

_MOST_TASKS, _MOST_ROWS, _FEWEST_ROWS, _MOST_COLUMNS = 16, 200, 20, 10_000
_USELESS = 0.85  # of a constant answer's loss, or more
_ROWS_SHOWN = 4
_MOST_VALIDATED, _NO_BETTER = 64, 0.995
_HARDLY = "The model is hardly better than a constant answer"
_REMEDIES = (
    "If a column's level differs much between tasks, centre it within each task. Also check "
    "standardize, max_iter and learning_rate."
)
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


def warn_if_useless(fitted: MetaFit, training: Rows, runtime: Runtime) -> None:
    """Compare it with a constant on the validation tasks, and then with a linear model."""
    learner, rows = fitted.rehearsal
    family, tasks = learner.family, np.flatnonzero(rows.sizes > 1)[:_MOST_VALIDATED]
    halves = np.minimum(rows.sizes[tasks], _MOST_ROWS) // 2
    if family.are_shared and halves.sum() >= _FEWEST_ROWS:
        support, query = rows.episodes(tasks, halves, np.random.default_rng(0))
        y, weights = targets_of(query := query.first(halves), family)
        outputs = learner.query_outputs(support, query, runtime)[:, : family.n_outputs]
        constant = family.best_constant(*map(torch.flatten, targets_of(training, family, False)))
        offsets = None if query.offset is None else query.offset[None]
        constant = family.offset(constant[:, None].expand_as(outputs), offsets)
        ours, theirs = ((family.losses(each, y) * weights).sum() for each in (outputs, constant))
        if ours >= _NO_BETTER * theirs > 0:
            warnings.warn(
                f"{_HARDLY}: on some of the training tasks, its loss is {ours / theirs:.0%} of a "
                f"constant's. Perhaps the columns say little about the target. {_REMEDIES}",
                stacklevel=4,
            )
            return
    _warn_if_ridge_is_better(learner, rows, np.arange(rows.n_tasks), runtime)


def _warn_if_ridge_is_better(
    learner: Learner, rows: Rows, tasks: np.ndarray, runtime: Runtime
) -> None:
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
    ridge = partial(_ridge, are_numbers)
    alone = [ridge(support.select([i]), query.select([i])) for i in range(len(tasks))]
    both = ridge(support, query), np.concatenate(alone)
    costs = min((loss.costs(y, answers) for answers in both), key=np.mean)
    error = np.sqrt((costs.var() + constant * (1 - constant) * loss.is_zero_or_one) / len(y))
    if costs.mean() < min(_CLEARLY_BETTER * constant, constant - _STANDARD_ERRORS * error):
        ours, constant, linear = loss.largest * np.array([ours, constant, costs.mean()])
        warnings.warn(
            f"{_HARDLY}: its {loss.name} is {ours:.3g} against {constant:.3g}, where a linear "
            f"model has {linear:.3g}. The task may be unlike the training tasks. {_REMEDIES}",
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
    _warn_if_ridge_is_better(
        learner, rows, np.flatnonzero(is_poor & (rows.sizes >= 2 * _FEWEST_ROWS)), runtime
    )


def _ridge(are_numbers: bool, support: Rows, query: Rows) -> np.ndarray:
    scaling = Scaling.fit(support)
    X, X_query = (
        scaling(rows.X).reshape(len(rows.y), -1).astype(float) for rows in (support, query)
    )
    if are_numbers:
        return Ridge().fit(X, support.y).predict(X_query)
    one_hot = np.eye(support.y.max() + 2)[support.y]
    return Ridge().fit(X, one_hot).predict(X_query).argmax(1)
