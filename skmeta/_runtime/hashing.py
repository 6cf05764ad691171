"""Fast 64-bit hashes of many rows at once.

Certificates use them to recognise rows that a prior has seen, and learners to shuffle a task's rows
in a way that depends only on those rows. They are not cryptographic. Saved priors hold such hashes,
so the values must never change. All arithmetic on them is in uint64, and wraps around.
"""

import numpy as np

# Rows are hashed in blocks of about this many numbers, which fit in a processor's cache.
NUMBERS_AT_ONCE = 2**15


# The constants of SplitMix64. As arrays, they need not be converted in each call.
_INCREMENT = np.array(0x9E3779B97F4A7C15, dtype=np.uint64)
_FACTORS = [np.array(factor, np.uint64) for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]
_SHIFTS = [np.array(shift, np.uint64) for shift in (30, 27, 31)]


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble uint64 values one to one, with the finaliser of SplitMix64."""
    values = values + _INCREMENT
    values = (values ^ (values >> _SHIFTS[0])) * _FACTORS[0]
    values = (values ^ (values >> _SHIFTS[1])) * _FACTORS[1]
    return values ^ (values >> _SHIFTS[2])


def sorted_unique(integers: np.ndarray) -> np.ndarray:
    """Return `np.unique` of a vector, by sorting.

    `np.unique` itself uses a hash table, which is over ten times slower if most values differ.
    """
    ascending = np.sort(integers)
    is_first = np.ones(len(ascending), dtype=bool)
    is_first[1:] = ascending[1:] != ascending[:-1]
    return ascending[is_first]


def as_float32(values: np.ndarray) -> np.ndarray:
    """Round to float32, so that copies in float32 and in float64 get the very same bits.

    Values beyond float32's range become its largest, and NaN becomes 0.
    """
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    if not np.isfinite(rounded).all():
        rounded = np.nan_to_num(rounded)
    return rounded + np.float32(0)  # -0.0 becomes 0.0


def hash_rows(X: np.ndarray) -> np.ndarray:
    """Return a hash of each row of X, rounded to float32, in the shape (n_rows,).

    X must have at least one row and one column.
    """
    X = X.reshape(len(X), -1)
    # hash = mix(sum over columns j of weight_j * bits of x_j). The weights are odd, so multiplying
    # by one loses no bit, and two rows that differ in a single column never collide.
    weights = mix(np.arange(X.shape[1], dtype=np.uint64)) | np.uint64(1)
    rows_per_block = max(1, NUMBERS_AT_ONCE // X.shape[1])
    weighted_sums = []
    for start in range(0, len(X), rows_per_block):
        bits = as_float32(X[start : start + rows_per_block]).view(np.uint32)
        weighted_sums.append(bits @ weights)
    return mix(np.concatenate(weighted_sums))


def sum_by_task(hashes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Sum the rows' `hashes` within tasks of these `sizes`, to a hash that ignores their order."""
    totals = np.concatenate([np.zeros(1, dtype=np.uint64), np.cumsum(hashes, dtype=np.uint64)])
    ends = np.cumsum(sizes)
    return totals[ends] - totals[ends - sizes]
