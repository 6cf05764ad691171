"""Finding the codes in a column of numbers, such as 999999 for "not known".

A *code* is a value that recurs beyond a wide gap, as `_data.outliers` defines that. The encoder
reads it as a missing cell, and gives it a marker of its own. The marker keeps what the value says
even if it is real, as a jackpot is.
"""

from typing import NamedTuple

import numpy as np

from skmeta._data.outliers import inlier_moments
from skmeta._data.rounding import shareable

_FEWEST_ROWS = 4  # a rarer value is a typo, and its marker would have too few rows to learn from


class Code(NamedTuple):
    """All values of one column that lie beyond a limit. It is saved as a tuple.

    The limit lies in the gap. The value itself is not kept, as it may be a single task's.
    """

    position: int  # of the column, among the numeric ones
    side: int  # 1 for the values above the limit, and -1 for those below it
    limit: float

    def marks(self, column: np.ndarray) -> np.ndarray:
        return self.side * column > self.side * self.limit


def find_codes(column: np.ndarray, task_of_row: np.ndarray, *, position: int) -> list[Code]:
    """Return the codes of a column, which has NaN where missing, and at least one number."""
    known = column[~np.isnan(column)]
    median = np.median(known)
    [largest_departure] = inlier_moments([known]).largest_departure
    outliers = known[np.abs(known - median) > largest_departure]
    values, counts = np.unique(outliers, return_counts=True)
    departures = values[counts >= _FEWEST_ROWS] - median
    if not len(departures):
        return []
    # A limit is about halfway to its code. As a power of 2, that distance gives no value away, and
    # codes that are alike, such as 998 and 999, mostly share it.
    distances = np.sign(departures) * 2 ** np.round(np.log2(np.abs(departures) / 2))
    centre = shareable(median, column, task_of_row)
    return [
        Code(position, side=int(np.sign(distance)), limit=float(centre + distance))
        for distance in np.unique(distances)
    ]
