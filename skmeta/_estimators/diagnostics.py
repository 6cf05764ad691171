"""Noticing a model that is useless where a linear one is not."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import Ridge

from skmeta._certificates.holdout import query_risks
from skmeta._certificates.record import Certificate
from skmeta._data.scaling import Scaling
from skmeta._data.validation import Pooled, Task
from skmeta._learners.base import BaseLearner
from skmeta._runtime.workers import Runtime

_MOST_TASKS, _MOST_ROWS, _FEWEST_ROWS, _MOST_COLUMNS = 16, 200, 20, 10_000
_USELESS = 0.85  # of a constant answer's loss, or more
_CLEARLY_BETTER, _STANDARD_ERRORS = 0.6, 3


def warn_if_useless(learner: BaseLearner, tasks: Sequence[Task], runtime: Runtime) -> None:
    """Let each half of some tasks predict the other, and compare with a ridge regression."""
    rng, targets = np.random.default_rng(0), learner.targets
    tasks = [task for task in tasks if len(task.y) > 1][:_MOST_TASKS]
    orders = (rng.permutation(len(task.y))[:_MOST_ROWS] for task in tasks)
    episodes = [(task, rows[::2], rows[1::2]) for task, rows in zip(tasks, orders, strict=True)]
    if (
        sum(len(query) for *_, query in episodes) < _FEWEST_ROWS
        or tasks[0].X[0].size > _MOST_COLUMNS
    ):
        return
    support = [task.take(rows) for task, rows, _ in episodes]
    query = [task.take(rows) for task, _, rows in episodes]
    loss, (_, y, sizes) = targets.encoded_loss(targets.default_loss), Pooled.of(query)
    constants = np.concatenate(
        [
            np.full(len(q.y), _usual(s.y, targets.are_numbers))
            for s, q in zip(support, query, strict=True)
        ]
    )
    constant = min(
        loss.costs(y, constants).mean(),
        np.average(loss.constant_risks(y, sizes)[1][..., 0], 1, sizes).min(),
    )
    ours = np.average(query_risks(learner, episodes, loss, runtime)[:, 0], weights=sizes)
    if ours <= _USELESS * constant:
        return
    scaling = Scaling.fit([task.X for task in support])
    pooled = _ridge(Pooled.of(support), Pooled.of(query), scaling, targets.are_numbers)
    alone = [
        _ridge(s, q, scaling, targets.are_numbers) for s, q in zip(support, query, strict=True)
    ]
    costs = min(
        (loss.costs(y, answers) for answers in (pooled, np.concatenate(alone))), key=np.mean
    )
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
    learner: BaseLearner,
    tasks: Sequence[Task],
    certificates: Sequence[Certificate],
    names: np.ndarray | None,
    runtime: Runtime,
) -> None:
    """The certificates' measurements are free, and single out the tasks worth a closer look."""
    learner.network.scaling.warn_of_clipping(Pooled.of(tasks), names)
    suspects = [
        task
        for task, c in zip(tasks, certificates, strict=True)
        if c.baseline
        and (c.empirical_error or 0) > _USELESS * c.baseline
        and len(task.y) >= 2 * _FEWEST_ROWS
    ]
    warn_if_useless(learner, suspects, runtime)


def _usual(y: np.ndarray, are_numbers: bool) -> np.number:
    return np.median(y) if are_numbers else np.bincount(y).argmax()


def _ridge(
    support: Task | Pooled, query: Task | Pooled, scaling: Scaling, are_numbers: bool
) -> np.ndarray:
    X, X_query = (
        scaling(rows.X).reshape(len(rows.y), -1).astype(float) for rows in (support, query)
    )
    if are_numbers:
        return Ridge().fit(X, support.y).predict(X_query)
    one_hot = np.eye(support.y.max() + 2)[support.y]
    return Ridge().fit(X, one_hot).predict(X_query).argmax(1)
