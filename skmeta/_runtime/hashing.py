"""Hashes of many rows at once. Saved priors depend on their values, so they never change."""

import numpy as np

_NUMBERS_AT_ONCE = 2**20


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble uint64 values one to one, with the finaliser of SplitMix64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def as_float32(values: np.ndarray) -> np.ndarray:
    """Equal for copies in any dtype that holds float32. Very large values saturate."""
    with np.errstate(over="ignore"):
        return np.nan_to_num(values.astype(np.float32)) + np.float32(0)  # -0.0 becomes 0.0


def hash_rows(X: np.ndarray) -> np.ndarray:
    """A uint64 for each row's values, rounded to float32."""
    X = X.reshape(len(X), -1)
    weights = mix(np.arange(X.shape[1], dtype=np.uint64)) | np.uint64(1)
    step = max(1, _NUMBERS_AT_ONCE // X.shape[1])
    blocks = (as_float32(X[start : start + step]) for start in range(0, len(X), step))
    return mix(np.concatenate([block.view(np.uint32) @ weights for block in blocks]))


def sum_by_task(hashes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A hash of each task's rows, whatever their order."""
    totals = np.concatenate([np.zeros(1, dtype=np.uint64), np.cumsum(hashes, dtype=np.uint64)])
    ends = np.cumsum(sizes)
    return totals[ends] - totals[ends - sizes]


def owners(sizes: np.ndarray) -> np.ndarray:
    """Each row's task, where tasks of these `sizes` stand one after another."""
    return np.repeat(np.arange(len(sizes)), sizes)


def positions(sizes: np.ndarray) -> np.ndarray:
    """Each row's place in its task."""
    return (np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)).astype(np.uint64)


def runs(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each start in turn, the `sizes` indices from there."""
    return np.repeat(starts, sizes) + positions(sizes).astype(int)
