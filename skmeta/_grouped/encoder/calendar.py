"""The weekday, the season and the hour of a column of dates, where they explain the targets.

Each of the three is a *cycle*, and gives a group of columns. `Calendar.fit` keeps a cycle only if
it passes a test on the training rows, since every idle column costs a small table some accuracy.

Rows of one time share their shocks, such as the weather. So the test counts each *step* once: a day
for the weekday, a month for the season, and an hour for the hour.

Dates come as `days` since 1970 in UTC, of shape (n_rows,), with NaN where they are missing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from skmeta._grouped.encoder.effects import LabelledRows

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_WEEKDAY_OF_DAY_0 = _WEEKDAYS.index("Thu")
_SECONDS_PER_DAY = 86_400
# Six harmonics can give each month of a year, or every two hours of a day, an effect of its own.
_SIZES_OF_HARMONICS = (2, 4, 6, 8, 10, 12)
# Rounding makes sin(pi) exactly 0. Scaling would blow its floating-point error up into a feature.
_DECIMALS = 9

_SIGNIFICANCE_LEVEL = 0.01  # about the chance that a cycle without any effect is kept
# Within a single period, any bend in a trend would pass for a cycle.
_FEWEST_PERIODS = 1.2
# The test drops three steps, and fits a constant, a trend and a wave. One more shows the noise.
_FEWEST_STEPS = 7
# This fraction of rows at either end is not tested, so that a mistyped year cannot tilt the trend.
_TRIMMED_FRACTION = 0.01
# Dates this many days apart stand for their months, whatever weekdays they fall on.
_SHORTEST_MONTH = 28
# Columns that vary by less than this fraction of the others count as constant in the test.
_RANK_TOLERANCE = 1e-6


def _weekday_columns(dates: np.ndarray, size: int) -> np.ndarray:
    weekdays = (dates.astype("M8[D]").astype(int) + _WEEKDAY_OF_DAY_0) % len(_WEEKDAYS)
    return (weekdays[:, None] == np.arange(size)).astype(float)


def _season_columns(dates: np.ndarray, size: int) -> np.ndarray:
    """Each month is a twelfth of the year, so that a leap day does not move the later ones."""
    months = dates.astype("M8[M]")
    start, end = months.astype(dates.dtype), (months + 1).astype(dates.dtype)
    return _harmonics((months.astype(int) % 12 + (dates - start) / (end - start)) / 12, size)


def _hour_columns(dates: np.ndarray, size: int) -> np.ndarray:
    return _harmonics(dates.astype(int) % _SECONDS_PER_DAY / _SECONDS_PER_DAY, size)


def _harmonics(phases: np.ndarray, size: int) -> np.ndarray:
    """Return sin(2 pi k phase) and cos(2 pi k phase) for k = 1, 2, ..., in `size` columns."""
    angles = 2 * np.pi * (phases[:, None] * np.arange(1, size // 2 + 1))
    waves = np.empty((len(phases), size))
    waves[:, 0::2] = np.sin(angles)
    waves[:, 1::2] = np.cos(angles)
    return waves.round(_DECIMALS)


class _Cycle(NamedTuple):
    period: float  # in days
    step: str  # the numpy dtype whose unit counts once in the test
    columns: Callable[[np.ndarray, int], np.ndarray]  # from dates in seconds, to (n_rows, size)
    suffixes: Sequence[str]
    sizes: Sequence[int]  # how many of the first columns may be kept


_WAVES = [f"{wave}{size // 2}" for size in _SIZES_OF_HARMONICS for wave in ("sin", "cos")]
# Saved models hold these names.
_CYCLES = {
    "weekday": _Cycle(7, "M8[D]", _weekday_columns, _WEEKDAYS, sizes=[len(_WEEKDAYS)]),
    "season": _Cycle(365.25, "M8[M]", _season_columns, _WAVES, _SIZES_OF_HARMONICS),
    "hour": _Cycle(1, "M8[h]", _hour_columns, _WAVES, _SIZES_OF_HARMONICS),
}


@dataclass(frozen=True, eq=False)
class Calendar:
    """The cycles that one column of dates gives. The field is saved by name."""

    # For each cycle that is kept, the training means of its columns. A missing date gets those.
    means: dict[str, np.ndarray]

    @classmethod
    def fit(
        cls, days: np.ndarray, rows: LabelledRows, *, other_days: Sequence[np.ndarray] = ()
    ) -> "Calendar":
        """Keep the cycles that explain the targets, unless one of `other_days` says the same."""
        first, last = np.nanquantile(days, [_TRIMMED_FRACTION, 1 - _TRIMMED_FRACTION])
        is_tested = (first <= days) & (days <= last)
        dates = _as_dates(days[is_tested])
        tested_rows = LabelledRows(*(array[..., is_tested] for array in rows))
        other_dates = [_as_dates(other[is_tested]) for other in other_days]

        means = {}
        for name, cycle in _CYCLES.items():
            steps = dates.astype(cycle.step)
            is_too_short = last - first < _FEWEST_PERIODS * cycle.period
            is_repeat = any((other.astype(cycle.step) == steps).all() for other in other_dates)
            if is_too_short or is_repeat or (name == "weekday" and _are_monthly(steps)):
                continue
            if size := _useful_size(cycle, dates, tested_rows):
                means[name] = cycle.columns(dates, size).mean(axis=0)
        return cls(means)

    def suffixes(self) -> list[str]:
        """The ends of the columns' names, as "weekday_Mon" in "date_weekday_Mon"."""
        return [
            f"{name}_{suffix}"
            for name, means in self.means.items()
            for suffix in _CYCLES[name].suffixes[: len(means)]
        ]

    @property
    def width(self) -> int:
        """The number of columns that `write` fills."""
        return sum(map(len, self.means.values()))

    def write(self, out: np.ndarray, days: np.ndarray) -> None:
        """Put the columns of all cycles that are kept into `out`, of shape (n_rows, width)."""
        if not self.means:
            return
        dates = _as_dates(days)
        [missing_rows] = np.isnat(dates).nonzero()
        dates[missing_rows] = 0  # any date will do, as the means then replace its columns
        start = 0
        for name, means in self.means.items():
            group = out[:, start : start + len(means)]
            group[:] = _CYCLES[name].columns(dates, len(means))
            group[missing_rows] = means
            start += len(means)


def _as_dates(days: np.ndarray) -> np.ndarray:
    """Convert to whole seconds, which undoes the rounding error of a fraction of a day."""
    with np.errstate(invalid="ignore"):  # NaN becomes NaT
        return np.rint(days * _SECONDS_PER_DAY).astype("M8[s]")


def _are_monthly(dates: np.ndarray) -> bool:
    gaps = np.diff(np.unique(dates).astype(int))
    return not len(gaps) or bool(np.median(gaps) >= _SHORTEST_MONTH)


# The test.


def _useful_size(cycle: _Cycle, dates: np.ndarray, rows: LabelledRows) -> int:
    """Return how many of the cycle's first columns to keep, or 0 if they explain nothing.

    Each size gets an F-test against a linear trend alone. Of those that pass, the one with the
    least generalised cross-validation error is kept.
    """
    _, step_of_row = np.unique(dates.astype(cycle.step), return_inverse=True)
    if step_of_row.max(initial=0) < _FEWEST_STEPS - 1:
        return 0
    distinct_dates, date_of_row = np.unique(dates, return_inverse=True)
    columns = cycle.columns(distinct_dates, max(cycle.sizes))
    if not np.ptp(columns, axis=0).any():  # as for the hour of dates without a time of day
        return 0
    seconds = dates.astype(float)
    trend = _step_means([(seconds - seconds.mean()) / seconds.std()], step_of_row, rows)
    baseline = np.column_stack([np.ones(len(trend)), trend])
    waves = _step_means(columns.T[:, date_of_row], step_of_row, rows)
    y = _step_means(rows.targets, step_of_row, rows)
    # The first and the last step may be cut short, which makes their means much noisier.
    y, baseline, waves = y[1:-1], baseline[1:-1], waves[1:-1]

    # A shock outlasts its step, and a slow one would pass for a wave. So each step is taken less
    # what the step before it predicts, as Cochrane and Orcutt do for autocorrelated errors.
    residuals, _ = _regress(y, baseline)
    if not residuals.round(_DECIMALS).any():  # as when each task has a single date
        return 0
    autocorrelation = _autocorrelation(residuals)
    y, baseline, waves = (a[1:] - autocorrelation * a[:-1] for a in (y, baseline, waves))
    return _best_size(cycle.sizes, y, baseline=baseline, waves=waves)


def _best_size(
    sizes: Sequence[int], y: np.ndarray, *, baseline: np.ndarray, waves: np.ndarray
) -> int:
    """Test each of the `sizes` of `waves`. The arrays have a row for each step."""
    n_steps, n_targets = y.shape
    residuals, baseline_rank = _regress(y, baseline)
    baseline_error = np.sum(residuals**2)
    best_size, best_score = 0, np.inf
    for size in sizes:
        residuals, rank = _regress(y, np.hstack([baseline, waves[:, :size]]))
        error = np.sum(residuals**2)
        added, left = rank - baseline_rank, n_steps - rank  # degrees of freedom
        if added < 1 or left < 1:
            continue
        level = _SIGNIFICANCE_LEVEL / len(sizes)
        critical = stats.f.isf(level, added * n_targets, left * n_targets)
        # F = ((baseline error - error) / added) / (error / left)
        is_significant = (baseline_error - error) / added > critical * error / left
        score = error / left**2
        if is_significant and score < best_score and not np.isclose(score, best_score, atol=0):
            best_size, best_score = size, score
    return best_size


def _step_means(
    columns: Sequence[np.ndarray] | np.ndarray, step_of_row: np.ndarray, rows: LabelledRows
) -> np.ndarray:
    """Take each task's mean out of each column, and average to the shape (steps, columns)."""
    task_weights = np.bincount(rows.task_of_row, rows.weights)[rows.task_of_row]  # by row
    step_weights = np.bincount(step_of_row, rows.weights)
    means = []
    for column in columns:
        task_sums = np.bincount(rows.task_of_row, rows.weights * column)[rows.task_of_row]
        centred = column - task_sums / task_weights
        means.append(np.bincount(step_of_row, rows.weights * centred) / step_weights)
    return np.column_stack(means)


def _autocorrelation(residuals: np.ndarray) -> float:
    """Estimate the correlation of successive steps, from 0 to 1, after a trend was taken out."""
    estimate = np.sum(residuals[1:] * residuals[:-1]) / np.sum(residuals**2)
    # Fitting a constant and a trend to n steps makes that too low by about (2 + 4 estimate) / n.
    return float(np.clip(estimate + (2 + 4 * estimate) / len(residuals), 0, 1))


def _regress(y: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the residuals of least squares, and the rank of X."""
    coefficients, _, rank, _ = np.linalg.lstsq(X, y, rcond=_RANK_TOLERANCE)
    return y - X @ coefficients, int(rank)
