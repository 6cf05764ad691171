"""A category with many levels as a few numbers: its shrunken mean target, and how common it is.

A *level* is one value of the category. This is target encoding, with two changes for tasks.

- It is cross-fitted by task. The training tasks are dealt into `N_FOLDS` *folds*, and a task is
  encoded from the other folds alone, so that its labels never reach its own features.
- Each task's own intercept is taken out first, so that a question that only weak pupils were asked
  does not pass for a hard one.

`Categories.fit` calls `effect_tables`.
"""

from typing import NamedTuple

import numpy as np

N_FOLDS = 10  # more would leave each fold's table more rows, and take more tables
NEW_TASK_FOLD = N_FOLDS  # the fold of a task that was not trained on
_MOST_CLASSES = 8  # each adds a column to every category of many levels
_BULK = 0.9  # the fraction of numeric targets that `as_targets` leaves about linear
# A level's mean is shrunk as if it had `ridge` more rows at the overall mean. The ridge is a ratio
# of two estimated variances, and these limits hold when either is near 0.
_LEAST_RIDGE = 1
_MOST_RIDGE = 100
_BACKFITTING_ROUNDS = 2  # of estimating the tasks' intercepts and the category's effects in turn
# With fewer levels to a task than this, a column describes the task, as an address does.
_FEW_LEVELS_PER_TASK = 1.5
_TINY = 1e-12  # it keeps a divisor above 0


class LabelledRows(NamedTuple):
    """What a category's effects are estimated from. The last axis of each array is the rows."""

    targets: np.ndarray  # from `as_targets`
    task_of_row: np.ndarray
    folds: np.ndarray
    weights: np.ndarray  # their mean is 1


def as_targets(y: np.ndarray, *, are_numbers: bool) -> np.ndarray:
    """Return targets of shape (n_targets, n_rows), on a scale of about 1.

    Numbers give one target. Classes give an indicator for each of the commonest, but not for all.
    """
    if are_numbers:
        departures = y - np.median(y)
        scale = np.quantile(np.abs(departures), _BULK) or np.abs(departures).max() or 1
        return np.arcsinh(departures / scale)[None]  # logarithmic in the tails
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    n_targets = min(max(len(counts) - 1, 1), _MOST_CLASSES)
    commonest = np.argsort(-counts, kind="stable")[:n_targets]
    return (codes == commonest[:, None]).astype(float)


class _Pairs(NamedTuple):
    """The rows of one task with one level, as one observation. The last axis is the pairs."""

    tasks: np.ndarray  # in rising order
    levels: np.ndarray  # as codes
    weights: np.ndarray
    means: np.ndarray  # (n_targets, n_pairs)


def effect_tables(codes: np.ndarray, n_levels: int, rows: LabelledRows) -> np.ndarray:
    """Return each level's effect on each target, and then the logarithm of its count.

    The shape is (N_FOLDS + 1, n_levels + 1, n_targets + 1). A fold's table comes from the other
    folds alone, and the last table from all of them. The last level is any unknown one, and has 0.
    """
    pair_ids, pair_of_row, n_rows = np.unique(
        rows.task_of_row * n_levels + codes, return_inverse=True, return_counts=True
    )
    tasks, levels = np.divmod(pair_ids, n_levels)
    total_weights = np.bincount(pair_of_row, rows.weights)
    sums = np.stack([np.bincount(pair_of_row, rows.weights * y) for y in rows.targets])
    # A task's rows of one level are not independent, so n of them count as sqrt(n).
    pairs = _Pairs(tasks, levels, total_weights / np.sqrt(n_rows), means=sums / total_weights)
    fold_of_pair = np.zeros_like(pair_ids)
    fold_of_pair[pair_of_row] = rows.folds

    # If a task has only one level, taking the task's intercept out would leave nothing to go by.
    n_tasks = rows.task_of_row.max() + 1
    describes_tasks = len(pair_ids) < _FEW_LEVELS_PER_TASK * n_tasks
    n_rounds = 0 if describes_tasks else _BACKFITTING_ROUNDS

    tables = np.zeros((N_FOLDS + 1, n_levels + 1, len(sums) + 1), dtype=np.float32)
    for fold in range(N_FOLDS + 1):
        indices = np.flatnonzero(fold_of_pair != fold)
        if len(indices):
            used = _Pairs(*(array.take(indices, axis=-1) for array in pairs))
            tables[fold, :-1] = _table(used, n_levels=n_levels, n_tasks=n_tasks, n_rounds=n_rounds)
    return tables


def _table(pairs: _Pairs, *, n_levels: int, n_tasks: int, n_rounds: int) -> np.ndarray:
    """Fit mean = constant + effect[level] + intercept[task] for each target.

    Backfitting estimates the effects and the intercepts in turn, each from the other's residuals.
    The result has the shape (n_levels, n_targets + 1), and its last column is log(1 + count).
    """
    tasks, levels, weights, means = pairs
    by_level = _Groups(levels, weights, n_groups=n_levels)
    by_task = _Groups(tasks, weights, n_groups=n_tasks)
    columns = []
    for mean in means:
        y = mean - weights @ mean / weights.sum()
        effects = by_level.shrunken_means(y)
        for _ in range(n_rounds):
            intercepts = by_task.shrunken_means(y - effects[levels])
            effects = by_level.shrunken_means(y - intercepts[tasks])
        columns.append(effects)
    return np.column_stack([*columns, np.log1p(by_level.counts)])


class _Groups:
    """Weighted observations in groups, with the sums that do not depend on the target."""

    def __init__(self, groups: np.ndarray, weights: np.ndarray, *, n_groups: int) -> None:
        self.groups = groups
        self.weights = weights
        self.counts = np.bincount(groups, weights, minlength=n_groups)
        self.n_present = int(np.count_nonzero(self.counts))
        # N - sum(counts^2) / N, for N = sum(counts)
        total = self.counts.sum()
        self.effective_count = max(float(total - self.counts @ self.counts / total), 1)

    def shrunken_means(self, y: np.ndarray) -> np.ndarray:
        """Return each group's total / (count + ridge), for a centred y.

        The ridge is the variance within groups over that between them. Both are the
        method-of-moments estimates of a one-way analysis of variance.
        """
        weighted = self.weights * y
        totals = np.bincount(self.groups, weighted, minlength=len(self.counts))
        # The sum of squares between groups.
        explained = float(totals @ (totals / np.maximum(self.counts, _TINY)))

        # within = (sum of squares - explained) / (observations - groups)
        within = max((float(weighted @ y) - explained) / max(len(y) - self.n_present, 1), _TINY)
        # between = (explained - (groups - 1) within) / effective count
        between = max((explained - (self.n_present - 1) * within) / self.effective_count, _TINY)
        return totals / (self.counts + np.clip(within / between, _LEAST_RIDGE, _MOST_RIDGE))
