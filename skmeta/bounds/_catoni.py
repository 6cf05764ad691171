"""Catoni's bound on one task."""

import math

import numpy as np
from numpy.typing import ArrayLike


def catoni(
    error: ArrayLike,
    nats: ArrayLike,
    n_rows: ArrayLike,
    c: ArrayLike,
    *,
    n_passes: ArrayLike = math.inf,
) -> np.ndarray:
    """Compute Catoni's bound on one task's true risk, for a `c` that was fixed in advance.

    `nats` is KL + ln(1 / delta). `error` is measured in t = `n_passes` > c passes over the rows,
    with a fresh draw of the weights for every row. Raising c to c_t in front of the error allows
    for that estimate, with no share of delta.
    """
    c = np.asarray(c, dtype=np.float64)
    # c_t = -t ln(1 - c / t). The floor gives its limit, c, for infinitely many passes.
    c_per_pass = np.maximum(c / n_passes, 1e-100)
    if c_per_pass.max() >= 1:
        raise ValueError(f"Catoni's bound needs more than c={c} passes; got {n_passes}.")
    c_t = -c * np.log1p(-c_per_pass) / c_per_pass
    # (1 - exp(-c_t error - nats / n_rows)) / (1 - exp(-c))
    return np.expm1(-c_t * error - np.divide(nats, n_rows)) / np.expm1(-c)
