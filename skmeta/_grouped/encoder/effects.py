"""A category with many values as a few numbers: its shrunken mean target, and how common it is."""

from typing import NamedTuple

import numpy as np

N_FOLDS = 10
NEW = N_FOLDS  # the fold of a task that was not trained on
_MOST_CLASSES = 8
_LEAST_RIDGE, _MOST_RIDGE = 1, 100  # in rows
_ROUNDS = 2


class Labelled(NamedTuple):
    """What a category is judged by, for each training row."""

    targets: np.ndarray  # (columns, rows), on a scale of about 1
    tasks: np.ndarray
    folds: np.ndarray
    weights: np.ndarray


def as_targets(y: np.ndarray, are_numbers: bool) -> np.ndarray:
    if are_numbers:  # linear in the bulk, and logarithmic in the tails
        departures = y - np.median(y)
        usual = np.quantile(np.abs(departures), 0.9) or np.abs(departures).max() or 1
        return np.arcsinh(departures / usual)[None]
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    classes = np.argsort(-counts, kind="stable")[: min(max(len(counts) - 1, 1), _MOST_CLASSES)]
    return (codes == classes[:, None]) * 1.0


def effects(codes: np.ndarray, n_levels: int, rows: Labelled) -> np.ndarray:
    """(folds + 1, levels + 1, outputs). The last level is any unknown one.

    A fold's table comes from the other folds alone, and the last table from all of them.
    """
    pairs, places, n_rows = np.unique(
        rows.tasks * n_levels + codes, return_inverse=True, return_counts=True
    )
    (tasks, levels), weights = np.divmod(pairs, n_levels), np.bincount(places, rows.weights)
    folds = np.zeros_like(pairs)
    folds[places] = rows.folds
    # If a task has one value, as of an address, its level is all that there is to go by.
    describes_tasks = len(pairs) < 1.5 * (rows.tasks.max() + 1)
    evidence = weights / np.sqrt(n_rows)  # a task's rows of one value are not independent
    means = [np.bincount(places, rows.weights * y) / weights for y in rows.targets]
    tables = np.zeros((N_FOLDS + 1, n_levels + 1, len(means) + 1), dtype=np.float32)
    for fold, table in enumerate(tables):
        if not (kept := folds != fold).any():
            continue
        level, task, weight = levels[kept], tasks[kept], evidence[kept]
        table[:-1, -1] = np.log1p(np.bincount(level, weight, n_levels))
        for column, mean in enumerate(means):
            y = mean[kept] - np.average(mean[kept], weights=weight)
            effect = _shrunken_means(level, y, weight, n_levels)
            for _ in range(0 if describes_tasks else _ROUNDS):
                of_tasks = _shrunken_means(task, y - effect[level], weight, tasks[-1] + 1)
                effect = _shrunken_means(level, y - of_tasks[task], weight, n_levels)
            table[:-1, column] = effect
    return tables


def _shrunken_means(groups: np.ndarray, y: np.ndarray, weights: np.ndarray, n: int) -> np.ndarray:
    """The ridge is the noise's variance over the groups', by the method of moments."""
    counts, totals = np.bincount(groups, weights, n), np.bincount(groups, weights * y, n)
    n_groups, explained = (
        int(np.count_nonzero(counts)),
        totals @ (totals / np.maximum(counts, 1e-12)),
    )
    within: float = max(float(weights @ y**2 - explained) / max(len(y) - n_groups, 1), 1e-12)
    worth = max(float(counts.sum() - counts @ counts / counts.sum()), 1)
    between: float = max(float(explained - (n_groups - 1) * within) / worth, 1e-12)
    return totals / (counts + np.clip(within / between, _LEAST_RIDGE, _MOST_RIDGE))
