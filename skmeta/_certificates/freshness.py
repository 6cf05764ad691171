"""Notice when the data offered for certifying is the data that was trained on."""

import hashlib
import warnings
from collections.abc import Sequence

import numpy as np

from skmeta._tasks.validation import Task

_COINCIDENCES = 2


def row_fingerprints(task: Task) -> np.ndarray:
    rows = np.empty((len(task.y), task.X[0].size + 1), dtype=np.float32)
    with np.errstate(over="ignore"):
        rows[:, 0], rows[:, 1:] = task.y, task.X.reshape(len(rows), -1)
    rows += 0  # makes -0.0 equal to 0.0
    digests = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
    return np.frombuffer(digests, dtype="<u8").copy()


def task_fingerprints(tasks: Sequence[Task]) -> np.ndarray:
    """One number per task, whatever the order of its rows."""
    return np.array([row_fingerprints(task).sum() for task in tasks], dtype=np.uint64)


def _share_with_twin(fingerprints: np.ndarray) -> float:
    counts = np.unique(fingerprints, return_counts=True)[1]
    return counts[counts > 1].sum() / max(1, len(fingerprints))


def check_fresh(seen: np.ndarray, offered: np.ndarray, noun: str, remedy: str) -> None:
    """Refuse if most of `offered` was seen; warn if clearly more was than chance explains.

    Independent people can give identical answers. How often they do shows in the twins
    among the seen ones, and among the offered ones that are new.
    """
    repeated = np.isin(offered, seen)
    chance = max(_share_with_twin(seen), _share_with_twin(offered[~repeated]))
    count, total = int(repeated.sum()), len(offered)
    message = (
        f"{count} of the {total} {noun} were seen in training, so a certificate from them "
        f"could be too low. {remedy}"
    )
    if count > total * (1 + chance) / 2:
        raise ValueError(message)
    if count > _COINCIDENCES + 2 * chance * total:
        warnings.warn(message, stacklevel=3)
