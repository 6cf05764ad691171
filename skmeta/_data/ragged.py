"""Indices into arrays that hold tasks of unequal sizes, one task after another.

`Rows`, and the code that works on its arrays, use these in place of a loop over the tasks.
"""

import numpy as np


def task_indices(sizes: np.ndarray) -> np.ndarray:
    """Return each row's task, where tasks of these `sizes` stand one after another.

    For the sizes [2, 3], that is [0, 0, 1, 1, 1].
    """
    return np.repeat(np.arange(len(sizes)), sizes)


def indices_in_task(sizes: np.ndarray) -> np.ndarray:
    """Return each row's index within its task, in uint64 so that it can be added to a hash.

    For the sizes [2, 3], that is [0, 1, 0, 1, 2].
    """
    starts = np.cumsum(sizes) - sizes
    return (np.arange(sizes.sum()) - np.repeat(starts, sizes)).astype(np.uint64)


def joined_ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return ``range(start, start + size)`` for each start and size, joined into one array.

    For the starts [10, 20] and the sizes [2, 3], that is [10, 11, 20, 21, 22].
    """
    return np.repeat(starts, sizes) + indices_in_task(sizes).astype(int)
