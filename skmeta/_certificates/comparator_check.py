"""Catching a user's comparator that promises more than coin flips allow."""

import math

import numpy as np
import torch

from skmeta._certificates.limits import clopper_pearson
from skmeta.bounds import Comparator

_DELTAS, _MOST_COUNTS, _ROUNDING = (0.5, 0.05, 1e-4), 65, 1e-9


def refutation(comparator: Comparator, n: int) -> str | None:
    """Why the comparator is wrong for `n` samples, if that can be shown.

    By Markov's inequality, a right one gives a confidence limit for a binomial rate. No limit that
    rises with the count of errors can be below Clopper and Pearson's. Passing proves nothing.
    """
    counts = np.unique(np.linspace(0, n, _MOST_COUNTS).round())
    risks, sizes = torch.tensor(counts / n), torch.full(counts.shape, n, dtype=torch.float64)
    for delta in _DELTAS:
        budgets = torch.zeros_like(sizes) + comparator.log_moment(sizes) - math.log(delta)
        claimed = comparator.invert(risks, budgets, sizes).detach().numpy()
        exact = clopper_pearson(counts, n, delta)
        if (too_low := claimed < exact - _ROUNDING).any():
            at = too_low.argmax()
            return (
                f"the comparator {comparator!r} is wrong. From {counts[at]:.0f} errors in {n:,} "
                f"samples, at delta={delta}, it claims a risk of at most {claimed[at]:.3g}, where "
                f"the exact limit is {exact[at]:.3g}. Check its log_moment and its invert."
            )
    return None
