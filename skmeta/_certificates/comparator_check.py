"""Catching a user's comparator or formula that promises more than coin flips allow."""

import math
from dataclasses import replace

import numpy as np
import torch

from skmeta._certificates.limits import clopper_pearson
from skmeta.bounds import Bound, Comparator, Terms

_DELTAS, _MOST_COUNTS, _ROUNDING = (0.5, 0.05, 1e-4), 65, 1e-9
_FAILING_SHARES = (0, 0.1, 0.3)


def why_wrong(bound: Bound, terms: Terms) -> str | None:
    """Why `bound` is wrong for as many tasks and rows as `terms` has, if that can be shown."""
    counts = len(terms.sizes), int(terms.sizes.min())
    reasons = map(refutation, bound._comparators(), counts)
    return next(
        filter(None, reasons), _below_the_floor(bound, terms) if bound._has_custom_formula else None
    )


def _below_the_floor(bound: Bound, terms: Terms) -> str | None:
    """Tasks that are all right or all wrong are coin flips, however many rows they have."""
    n_tasks = len(terms.sizes)
    for n_failing in {int(share * n_tasks) for share in _FAILING_SHARES}:
        risks = (torch.arange(n_tasks, device="cpu") < n_failing).double()
        claimed = float(bound.formula(replace(terms, risks=risks, kls=0 * risks)))
        exact = float(clopper_pearson(n_failing, n_tasks, terms.delta))
        if claimed < exact - _ROUNDING:
            return (
                f"the formula of {bound!r} is wrong. If {n_failing:,} of {n_tasks:,} tasks fail "
                f"and the others are flawless, it claims a risk of at most {claimed:.3g}, where "
                f"the exact limit is {exact:.3g}."
            )
    return None


def refutation(comparator: Comparator, n: int) -> str | None:
    """Why the comparator is wrong for `n` samples, if that can be shown.

    By Markov's inequality, a right one gives a confidence limit for a binomial rate. No limit that
    rises with the count of errors can be below Clopper and Pearson's. Passing proves nothing.
    """
    counts = np.unique(np.linspace(0, n, _MOST_COUNTS).round())
    risks, sizes = (
        torch.tensor(counts / n, device="cpu"),
        torch.full(counts.shape, n, dtype=torch.float64, device="cpu"),
    )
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
