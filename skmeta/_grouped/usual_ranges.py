"""The usual range of each column of numbers, and the warning for a call that lies far outside it.

If prices begin to arrive in cents, the answers get worse, and no label shows that for a while. So
`fit` notes each column's range, and the predicting methods compare large calls with it.

A value is *far* if it is well below or above the range, as after a change to a smaller unit or to
Fahrenheit, or if it is much nearer to 0 than the column's values were, as after a change to a
larger unit. `Scaling.warn_of_clipping` is the counterpart for rows that come with labels. No call
runs both.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.linalg import norm

from skmeta._data.outliers import inlier_moments
from skmeta._data.rounding import MIN_TASKS_TO_SHARE, on_grid, rounded_up
from skmeta._grouped.cells import as_numbers
from skmeta._grouped.encoder import holds_dates
from skmeta._grouped.table import Table, TaskRuns
from skmeta._runtime.warn import warn

# Fewer rows may be unusual by chance, and too few to show a range in `fit`.
FEWEST_ROWS = 50
# Fewer tasks may all be unusual by chance, and too few to show how tasks differ in `fit`.
_FEWEST_TASKS = 5
_MOST_COLUMNS = 1000  # that are watched; more would slow the fit of a very wide table
_MOST_NAMES = 5  # in one warning
_ROWS_TO_SCREEN = 25  # a column is read in full only if a third of so many rows are far

# The ranges come from about so many rows, or from more if tasks would get fewer than their least.
_SAMPLE_ROWS = 2**14
_LEAST_ROWS_OF_A_TASK = 9
_MOST_TASKS = 10_000

_TAIL = 0.001  # the range leaves out this fraction of the values at each end
_MARGIN = 0.25  # a far value is beyond the range by this part of its width
# Many columns come arbitrarily near to 0, so a *small* size is this quantile of the sizes. A far
# value is less than half of it, or less than a tenth if it comes from only a few tasks.
_SMALL_QUANTILE = 0.02
_SMALL_DIVISORS = np.array([2.0, 10.0])

# A trend that correlates less with the time takes four training periods to become far.
_CORRELATION_WITHIN_TASKS = 0.3
# Nor does a trend count that is tiny beside the differences between tasks, as that of an age is.
# So the variation within tasks is taken to be at least this part of all variation.
_LEAST_PART_WITHIN_TASKS = 0.3
# Over all rows it takes more, since chance correlates a few tasks' levels with their order.
_CORRELATION_OVERALL = 0.7
_MOST_CLOCKS = 4  # further columns of dates would tell of the same time
_YEARS = (1900, 2100)
_NEARLY_ALL_TASKS = 0.9


class _Limits(NamedTuple):
    """Where a column's values become far.

    Each limit is a pair. The first holds for values from many tasks. The second is wider and holds
    for a few tasks, since a new task may be more unusual than any that `fit` saw.
    """

    lowest: np.ndarray
    highest: np.ndarray
    least_size: np.ndarray  # of the absolute value
    unitless: np.ndarray  # values that a new unit would not change: 0, and codes such as 999999


@dataclass(frozen=True, eq=False)
class UsualRanges:
    """The `_Limits` of the watched columns. The fields are saved by name.

    They outlast `forget`, so they are rounded, and hold no single row's value.
    """

    columns: np.ndarray  # indices into the features
    lowest: np.ndarray  # (2, columns), as are the next two
    highest: np.ndarray
    least_size: np.ndarray
    unitless: np.ndarray  # (values, columns), padded with NaN

    @classmethod
    def fit(cls, table: Table, tasks: TaskRuns, numeric: list[int]) -> Self | None:
        """Watch the `numeric` features that do not move with time. None if there are none."""
        if len(table.keys) < FEWEST_ROWS or len(tasks.keys) < _FEWEST_TASKS:
            return None
        steady = _steady_columns(table, tasks, numeric[:_MOST_COLUMNS])
        found = {column: _limits_of(values) for column, values in steady.items()}
        watched = {column: limits for column, limits in found.items() if limits is not None}
        if not watched:
            return None
        lowest, highest, least_size, unitless = zip(*watched.values(), strict=True)
        padded = np.full((max(map(len, unitless)), len(watched)), np.nan)
        for position, values in enumerate(unitless):
            padded[: len(values), position] = values
        return cls(
            columns=np.array(list(watched)),
            lowest=np.column_stack(lowest),
            highest=np.column_stack(highest),
            least_size=np.column_stack(least_size),
            unitless=padded,
        )

    def warn_if_far(self, table: Table) -> None:
        """Warn of the columns in which most values are far."""
        watched = table.features.select(self.columns.tolist())
        # An odd step does not fall in with rows that come in pairs.
        step = (len(table.keys) // _ROWS_TO_SCREEN - 1) | 1
        screened = _as_matrix([cells[::step] for cells in watched.columns], watched.names)
        is_far, is_counted = self._marks(screened, slice(None), is_wide=False)
        is_suspect = 3 * is_far.sum(axis=0) > is_counted.sum(axis=0)

        findings = []
        for position in np.flatnonzero(is_suspect).tolist():
            name = watched.names[position]
            values = _as_matrix([watched.columns[position]], [name])
            far_values = self._far_majority(values, position, table.keys)
            if len(far_values):
                findings.append(f"{name!r} (typically {np.median(far_values):.3g})")
        if not findings:
            return
        shown = ", ".join(findings[:_MOST_NAMES])
        if len(findings) > _MOST_NAMES:
            shown += f" and {len(findings) - _MOST_NAMES:,} more"
        warn(
            "Most of these rows lie far outside the range of training in the "
            f"{'column' if len(findings) == 1 else 'columns'} {shown}, so the answers may be poor. "
            "Check whether the unit of measurement has changed. If the values are right, fit again "
            "on rows like these."
        )

    def _far_majority(self, values: np.ndarray, position: int, keys: np.ndarray) -> np.ndarray:
        """The far ones among a column's `values` (rows, 1), or none if they are not most."""
        column = slice(position, position + 1)
        is_far, is_counted = self._marks(values, column, is_wide=False)
        if len(np.unique(keys[is_far[:, 0]])) < _FEWEST_TASKS:
            is_far, _ = self._marks(values, column, is_wide=True)
        are_most = 2 * is_far.sum() > max(is_counted.sum(), FEWEST_ROWS)
        return values[is_far] if are_most else np.empty(0)

    def _marks(
        self, values: np.ndarray, columns: slice, *, is_wide: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mark the far `values` (rows, columns), and those that could show a unit at all."""
        is_unitless = (values == self.unitless[:, None, columns]).any(axis=0)
        is_counted = np.isfinite(values) & ~is_unitless
        which = int(is_wide), columns
        is_outside = (values < self.lowest[which]) | (values > self.highest[which])
        is_tiny = np.abs(values) < self.least_size[which]
        return (is_outside | is_tiny) & is_counted, is_counted


def _as_matrix(columns: list[np.ndarray], names: list[Any]) -> np.ndarray:
    """Read cells as numbers, (rows, columns). One that cannot be read is missing."""
    numbers = [
        cells if cells.dtype.kind in "biuf" else as_numbers(cells, name, has_typos=True)
        for cells, name in zip(columns, names, strict=True)
    ]
    return np.array(numbers, dtype=float).T


# Finding the limits. Values are samples of shape (tasks, rows), with NaN where missing.


def _limits_of(values: np.ndarray) -> _Limits | None:
    """None if the column has too few values to tell."""
    known = values[~np.isnan(values)]
    [largest_departure] = inlier_moments([known]).largest_departure
    is_outlier = np.abs(values - np.median(known)) > largest_departure
    codes = [
        code
        for code in np.unique(values[is_outlier]).tolist()
        if (values == code).any(axis=1).sum() >= MIN_TASKS_TO_SHARE
    ]
    zero = [0.0] if (known == 0).any() else []
    values = np.where(np.isin(values, codes + zero), np.nan, values)
    values_of_inliers = values[~is_outlier & ~np.isnan(values)]
    values = values[~np.isnan(values).all(axis=1)]
    if len(values) < _FEWEST_TASKS or not len(values_of_inliers):
        return None

    # However unusual a task of `fit` was, its own typical value is within the wide limits. The
    # narrow ones need only hold what was typical of several tasks.
    places = np.array([_FEWEST_TASKS - 1, 0])
    task_medians = np.sort(_row_medians(values))
    task_sizes = np.sort(_row_medians(np.abs(values)))
    low_tail, high_tail = np.quantile(values_of_inliers, [_TAIL, 1 - _TAIL])
    lows = np.minimum(task_medians[places], min([low_tail, *zero]))
    highs = np.maximum(task_medians[-1 - places], max([high_tail, *zero]))
    small = np.minimum(task_sizes[places], np.quantile(np.abs(values_of_inliers), _SMALL_QUANTILE))
    widths = highs - lows
    if not widths.all():
        return None
    margins = _MARGIN * widths + np.array([0, np.ptp(task_medians)])
    return _Limits(
        lowest=on_grid(lows - margins, widths),
        highest=on_grid(highs + margins, widths),
        least_size=rounded_up(small) / _SMALL_DIVISORS,
        unitless=np.array(codes + zero),
    )


def _row_medians(values: np.ndarray) -> np.ndarray:
    """Each row's lower median, without NaN. `np.nanmedian` would take several times as long."""
    middles = (np.count_nonzero(~np.isnan(values), axis=1) - 1) // 2
    return np.sort(values, axis=1)[np.arange(len(values)), middles]


# Telling which columns move with time.


def _steady_columns(table: Table, tasks: TaskRuns, numeric: list[int]) -> dict[int, np.ndarray]:
    """Sample those of the `numeric` features that vary, and do not move with time."""
    # The largest tasks, in an order that does not depend on their ids.
    appearing = tasks.by_first_row()
    chosen = appearing[np.argsort(-tasks.sizes[appearing], kind="stable")[:_MOST_TASKS]]
    sizes = tasks.sizes[chosen]
    n_rows = min(max(_SAMPLE_ROWS // len(chosen), _LEAST_ROWS_OF_A_TASK), sizes.max())
    # Evenly spaced rows of each task. A smaller task has some of its rows several times.
    within_task = np.arange(n_rows) * sizes[:, None] // n_rows
    rows = tasks.order[tasks.starts[chosen, None] + within_task]

    # Without `order_by`, a table's rows are often in the order in which they came.
    clocks = [rows.astype(float) if table.time_column is None else table.times[rows]]
    others = {}
    for column in numeric:
        cells = table.features.columns[column][rows.ravel()]
        name = table.features.names[column]
        values = _as_matrix([cells], [name]).reshape(rows.shape)
        values[np.isinf(values)] = np.nan
        known = values[~np.isnan(values)]
        if not len(known) or not np.ptp(known):
            continue
        are_whole = (known == np.rint(known)).all()
        are_years = are_whole and _YEARS[0] <= known.min() and known.max() <= _YEARS[1]
        if are_years or holds_dates(cells, name) or (are_whole and _is_counter(values, sizes)):
            clocks.append(values)
        else:
            others[column] = values

    times = [_centred(clock) for clock in clocks[:_MOST_CLOCKS]]
    return {column: values for column, values in others.items() if not _follows(values, times)}


def _is_counter(values: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether these whole numbers count each task's rows, with no repeat and few gaps."""
    is_long = sizes > 2
    ascending = np.sort(values[is_long], axis=1)
    sizes = sizes[is_long]
    n_distinct = 1 + np.count_nonzero(np.diff(ascending, axis=1), axis=1)
    has_no_repeat = n_distinct == np.minimum(sizes, values.shape[1])
    is_dense = ascending[:, -1] - ascending[:, 0] < 2 * sizes
    return bool((has_no_repeat & is_dense).sum() > _NEARLY_ALL_TASKS * len(sizes))


class _Centred(NamedTuple):
    """A column's ranks, less their mean over all rows or over each task's."""

    overall: np.ndarray
    within_tasks: np.ndarray


def _centred(values: np.ndarray) -> _Centred:
    is_known = ~np.isnan(values)
    # Ranks are robust to outliers and to skew.
    ranks = np.zeros(values.shape)
    _, rank_of_cell, counts = np.unique(values[is_known], return_inverse=True, return_counts=True)
    ranks[is_known] = (counts.cumsum() - counts / 2)[rank_of_cell]
    task_means = ranks.sum(axis=1) / np.maximum(is_known.sum(axis=1), 1)
    overall = ((ranks - ranks[is_known].mean()) * is_known).ravel()
    within_tasks = ((ranks - task_means[:, None]) * is_known).ravel()
    return _Centred(overall, within_tasks)


def _follows(values: np.ndarray, times: list[_Centred]) -> bool:
    """Whether a column rises or falls with one of these `times`."""
    column = _centred(values)
    norm_overall = norm(column.overall)
    norm_within = max(norm(column.within_tasks), _LEAST_PART_WITHIN_TASKS * norm_overall)
    for time in times:
        # correlation = a . b / (|a| |b|), where the time may be constant
        within = column.within_tasks @ time.within_tasks
        within /= norm_within * norm(time.within_tasks) or 1
        overall = column.overall @ time.overall
        overall /= norm_overall * norm(time.overall) or 1
        if abs(within) > _CORRELATION_WITHIN_TASKS or abs(overall) > _CORRELATION_OVERALL:
            return True
    return False
