"""Drawing episodes for `EpisodicTrainer`: what a task has seen, and what it is then asked.

An episode cuts a task at a random row. Its *support* is a window of rows before the cut, and its
*query* rows lie anywhere after it. So training asks what users will ask: the next row and far later
ones, after few rows and after many.

A *position* is an index into the rows as sorted by task and then by time. A *visit* is all the rows
of one task that have the same time. A cut is always between two visits, so that none predicts
itself. Rows without times have no first one, so each episode starts them at a random row.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from skmeta._data.rows import Rows

# The window is long enough that this fraction of all rows lie in tasks that fit into it whole,
_WINDOW_QUANTILE = 0.9
# but no longer than this. Solving an episode is cubic in it.
_MAX_WINDOW = 32
_FEWEST_QUERY_ROWS = 16  # of a task that is long enough to fill the window and still have them
# This share of the episodes is cut early in its task, and this share of the query rows lies soon
# after the cut. Both are uniform in the logarithm. Otherwise long tasks would never show either.
_EARLY_SHARE = 0.25
_SOON_SHARE = 0.25
# A prior saves the usual gap, and the median is one task's own. So it is averaged with so many gaps
# on either side. Rounding would hide it too, but then results would depend on the unit of time.
_GAPS_AROUND = 2


class Episodes(NamedTuple):
    """Each array has a row for each episode: its support rows, its query rows, and padding."""

    tasks: np.ndarray  # (episodes,)
    indices: np.ndarray  # into the `Rows`
    is_support: np.ndarray
    is_query: np.ndarray
    gaps: np.ndarray  # each row's time, less that at the cut, in usual gaps. 0 without times


class EpisodeSampler:
    """Draws episodes from tasks whose rows are in random order."""

    def __init__(self, tasks: Rows, max_window: int) -> None:
        self._tasks = tasks
        task_of_row = tasks.task_of_row
        large_size = int(np.quantile(tasks.sizes[task_of_row], _WINDOW_QUANTILE))
        self.window = max(1, min(large_size - 1, max_window, _MAX_WINDOW))
        self.n_rows = max(2, min(large_size, self.window + _FEWEST_QUERY_ROWS))  # of an episode

        # Without times, each row is a visit of its own.
        n_rows = len(task_of_row)
        times = np.arange(n_rows) if tasks.time is None else tasks.time.astype(float)
        self._row_at_position = np.lexsort((times, task_of_row))
        self._times = times[self._row_at_position]
        is_new_task = np.diff(task_of_row, prepend=-1) != 0
        self._gaps = np.diff(self._times, prepend=self._times[0])
        starts_a_visit = is_new_task | (self._gaps != 0)
        self._gaps = self._gaps[starts_a_visit & ~is_new_task]
        self._visit_starts = np.maximum.accumulate(np.where(starts_a_visit, np.arange(n_rows), 0))

    @property
    def has_times(self) -> bool:
        """Whether any task has rows of two different times."""
        return self._tasks.time is not None and len(self._gaps) > 0

    @cached_property
    def usual_gap(self) -> float:
        """About the median time between a task's visits. It takes `has_times`."""
        middle = len(self._gaps) // 2
        around_median = slice(max(0, middle - _GAPS_AROUND), middle + _GAPS_AROUND + 1)
        return float(np.sort(self._gaps)[around_median].mean())

    @property
    def usual_span(self) -> float:
        """The time from the first to the last row of a usual row's task. It takes `has_times`."""
        starts, sizes = self._tasks.starts, self._tasks.sizes
        spans = (self._times[starts + sizes - 1] - self._times[starts]).repeat(sizes)
        return float(np.median(spans[spans > 0]))

    def draw(self, pool: np.ndarray, n_episodes: int, rng: np.random.Generator) -> Episodes:
        """Draw from the tasks in `pool`, each with a chance in proportion to its rows."""
        ends = np.cumsum(self._tasks.sizes[pool])
        tasks = pool[np.searchsorted(ends, rng.integers(ends[-1], size=n_episodes), side="right")]
        sizes = self._tasks.sizes[tasks, None]
        starts = self._tasks.starts[tasks, None]

        # Places count from the task's first row. A task of one row is cut before it.
        cuts = np.minimum(1 + _below(sizes - 1, _EARLY_SHARE, rng), sizes - 1)
        cuts = self._visit_starts[starts + cuts] - starts
        n_support = np.minimum(cuts, self.window)
        slots = np.arange(self.n_rows)
        is_support = slots < n_support
        in_a_row = cuts - n_support + slots
        # If more rows follow the cut than there are slots, the query is a sample of them.
        n_later = sizes - cuts
        sampled = cuts + _below(n_later.repeat(self.n_rows, axis=1), _SOON_SHARE, rng)
        places = np.where(is_support | (n_support + n_later <= self.n_rows), in_a_row, sampled)
        is_query = ~is_support & (places < sizes)
        places = np.minimum(places, sizes - 1)

        if self._tasks.time is None:
            positions = starts + (places + rng.integers(sizes)) % sizes
            gaps = np.zeros(places.shape)
        else:
            positions = starts + places
            gaps = self._times[positions] - self._times[starts + cuts]
            gaps /= self.usual_gap if self.has_times else 1
        return Episodes(tasks, self._row_at_position[positions], is_support, is_query, gaps)


def _below(limits: np.ndarray, small_share: float, rng: np.random.Generator) -> np.ndarray:
    """Whole numbers from 0 to below their `limits`. A share of them favours small ones."""
    fractions = rng.random(limits.shape)
    is_small = rng.random(limits.shape) < small_share
    return np.where(is_small, (limits + 1.0) ** fractions - 1, limits * fractions).astype(int)
