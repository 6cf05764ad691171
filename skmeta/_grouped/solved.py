"""The predictors of tasks that were asked about lately. They are never saved."""

from threading import Lock
from typing import Any

import numpy as np

_MOST_BYTES, _UPKEEP = 2**28, 2**10


class Solved:
    """By a task's key and its number of rows, which only grows. The oldest go first."""

    def __init__(self) -> None:
        self._lock, self._n_bytes = Lock(), 0
        self._entries: dict[int, tuple[int, Any, int]] = {}

    def get(self, key: int, n_rows: int) -> Any:
        entry = self._entries.get(key)
        return entry[1] if entry and entry[0] == n_rows else None

    def has_room(self, n_bytes: int = 0) -> bool:
        return self._n_bytes + n_bytes < _MOST_BYTES

    def put(self, key: int, n_rows: int, predictor: Any) -> None:
        arrays = (each for each in vars(predictor).values() if isinstance(each, np.ndarray))
        size = _UPKEEP + sum(each.nbytes for each in arrays)
        with self._lock:
            self._n_bytes += size - self._entries.pop(key, (0, None, 0))[2]
            self._entries[key] = n_rows, predictor, size
            while not self.has_room():
                self._n_bytes -= self._entries.pop(next(iter(self._entries)))[2]
