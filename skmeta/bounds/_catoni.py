"""Catoni's PAC-Bayes bound on the true risk of one task, from an estimate of its empirical risk.

`_certificates/single_task.py` certifies an adapted model with it, and `BettingBound` scores each
task with it. See "task" in docs/proofs.md.

Take a task of M rows, and a posterior with the true risk r, the empirical risk e and the KL K. For
a constant c > 0 that is fixed in advance, let F(r) = -ln(1 - r (1 - exp(-c))). Catoni's inequality
says that, over the draw of the rows,

    E exp(M F(r) - c M e - K) <= 1.

Markov's inequality turns that into F(r) <= c e + (K + ln(1 / delta)) / M, which `catoni` solves
for r.

Usually e is not known, but estimated as ê from t passes over the rows, with a fresh draw of the
weights for every row. Let c_t = -t ln(1 - c / t), which is a little larger than c. Given the rows,
E exp(-c_t M ê) <= exp(-c M e). So the inequality above stays true with c_t ê in place of c e.
Markov's inequality is still applied only once, and so the estimate costs no share of delta.
"""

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

    `error` is the estimate ê, and `nats` is K + ln(1 / delta). `n_passes` is t, which must be above
    `c`, and is infinite if the error is exact. All arguments broadcast. The result can exceed 1.
    """
    c = np.asarray(c, dtype=np.float64)
    # c_t = -t ln(1 - c / t). The floor gives its limit, c, for infinitely many passes.
    c_per_pass = np.maximum(c / n_passes, 1e-100)
    if c_per_pass.max() >= 1:
        raise ValueError(f"Catoni's bound needs more than c={c} passes; got {n_passes!r}.")
    c_t = -c * np.log1p(-c_per_pass) / c_per_pass
    # (1 - exp(-c_t error - nats / n_rows)) / (1 - exp(-c))
    return np.expm1(-c_t * error - np.divide(nats, n_rows)) / np.expm1(-c)
