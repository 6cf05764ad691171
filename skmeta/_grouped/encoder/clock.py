"""The column of `order_by` as the encoder gives it: one number, and a calendar if it holds dates.

The number lets a trend that all tasks share go on. The learner decides how far to trust that trend.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skmeta._data.outliers import inlier_moments
from skmeta._data.rounding import shareable
from skmeta._grouped.encoder.calendar import Calendar
from skmeta._grouped.encoder.effects import LabelledRows
from skmeta._saving.records import State

# A feature that correlates with the time by more than this is the time already. A coarser one, such
# as the year, cannot tell the network of shorter shocks.
_SAME_CORRELATION = 0.9999


class TimeColumn(NamedTuple):
    """What the training table's column of `order_by` is like."""

    name: Any
    holds_dates: bool


@dataclass(frozen=True, eq=False)
class Clock:
    """How the times of rows are encoded. The fields are saved by name."""

    name: Any  # of the column of `order_by`
    # The latest training time, which stands in for an unknown one. It is None if the time gets no
    # column as a number.
    latest: float | None
    calendar: Calendar

    @classmethod
    def fit(
        cls,
        times: np.ndarray,
        column: TimeColumn,
        rows: LabelledRows,
        *,
        numbers: np.ndarray,
        dates: Sequence[np.ndarray],
    ) -> "Clock | None":
        """Encode what the features do not say already. Return None if that is nothing.

        `numbers` are the numeric features, of shape (n_rows, n_columns) and with none missing.
        `dates` are those of them that hold dates.
        """
        times = np.where(np.isfinite(times), times, np.nan)
        is_known = ~np.isnan(times)
        known = times[is_known]
        if not len(known) or not np.ptp(known):
            return None

        latest = None
        if not _has_twin(known, numbers[is_known]):
            # A mistyped year must not become the time of every row that comes without one.
            [largest_departure] = inlier_moments([known]).largest_departure
            inliers = known[np.abs(known - np.median(known)) <= largest_departure]
            latest = shareable(float(inliers.max()), times, rows.task_of_row, np.ceil)
        calendar = Calendar({})
        if column.holds_dates:
            calendar = Calendar.fit(times, rows, other_days=dates)
        return cls(column.name, latest, calendar) if latest is not None or calendar.means else None

    def names(self) -> list[str]:
        """The names of the columns that `write` fills."""
        of_number = [] if self.latest is None else [str(self.name)]
        return of_number + [f"{self.name}_{suffix}" for suffix in self.calendar.suffixes()]

    @property
    def width(self) -> int:
        """The number of columns that `write` fills."""
        return (self.latest is not None) + self.calendar.width

    def write(self, out: np.ndarray, times: np.ndarray) -> None:
        """Encode `times`, with NaN where unknown, into `out`, of shape (n_rows, width)."""
        is_known = np.isfinite(times)
        if self.latest is not None:
            out[:, 0] = np.where(is_known, times, self.latest)
            out = out[:, 1:]
        self.calendar.write(out, np.where(is_known, times, np.nan))

    def to_state(self) -> State:
        return vars(self) | {"calendar": vars(self.calendar)}

    @classmethod
    def from_state(cls, state: State) -> "Clock":
        return cls(state["name"], state["latest"], Calendar(**state["calendar"]))


def _has_twin(times: np.ndarray, numbers: np.ndarray) -> bool:
    """Return whether some column of `numbers` is nearly a linear function of the `times`."""
    standardized = (times - times.mean()) / times.std()
    varying = numbers[:, np.ptp(numbers, axis=0) > 0]
    covariances = standardized @ (varying - varying.mean(axis=0)) / len(times)
    return bool((np.abs(covariances) > _SAME_CORRELATION * varying.std(axis=0)).any())
