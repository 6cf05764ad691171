"""Catching a user's comparator or formula that promises more than coin flips allow.

Users can write a `Comparator` or a whole `Bound`, and a slip there would give a certificate that is
too low. So `by_bound` calls `why_wrong` before it certifies with any bound.

The check rests on one fact. A right bound gives a confidence limit on the rate of a coin, and no
such limit that rises with the count of errors can be below Clopper and Pearson's. A bound that goes
below it is wrong. Passing proves nothing.
"""

import math
from dataclasses import replace

import numpy as np
import torch

from skmeta._certificates.limits import clopper_pearson
from skmeta._runtime.precision import ROUNDING_ERROR
from skmeta.bounds import Bound, Comparator, Terms

# A comparator is tried at a large, a usual and a tiny delta.
_TRIAL_DELTAS = (0.5, 0.05, 1e-4)
# It is tried at up to this many counts of errors, evenly spaced. More would only take longer.
_MAX_TRIAL_COUNTS = 65
# A formula is tried with these fractions of the tasks failing, that is, having a risk of 1.
_FAILING_SHARES = (0, 0.1, 0.3)


def why_wrong(bound: Bound, terms: Terms) -> str | None:
    """Say why `bound` is wrong for as many tasks and rows as `terms` has, if that can be shown."""
    environment_comparator, task_comparator = bound._comparators()
    n_tasks = len(terms.sizes)
    n_rows = int(terms.sizes.min())
    reason = refutation(environment_comparator, n_tasks) or refutation(task_comparator, n_rows)
    if reason is None and bound._has_custom_formula:
        return _refutation_of_formula(bound, terms)
    return reason


def refutation(comparator: Comparator, n: int) -> str | None:
    """Say why the comparator is wrong for `n` samples, if that can be shown.

    A right comparator F has E exp(F) <= exp(log_moment). By Markov's inequality, F then stays below
    the *budget* log_moment + ln(1 / delta) with confidence 1 - delta. `invert` solves that for the
    true risk, and so must give a confidence limit on a binomial rate.
    """
    error_counts = np.unique(np.linspace(0, n, _MAX_TRIAL_COUNTS).round())
    risks = torch.tensor(error_counts / n, device="cpu")
    sizes = torch.full_like(risks, n)
    for delta in _TRIAL_DELTAS:
        # The zeros give the budgets their shape, if `log_moment` returns a single number.
        budgets = torch.zeros_like(sizes) + comparator.log_moment(sizes) - math.log(delta)
        claimed = comparator.invert(risks, budgets, sizes).detach().numpy()
        exact = clopper_pearson(error_counts, n, delta)
        # A right bound can meet the exact limit, and then falls short of it by its rounding.
        is_too_low = claimed < exact - ROUNDING_ERROR
        if is_too_low.any():
            first = is_too_low.argmax()
            return (
                f"the comparator {comparator!r} is wrong. From {error_counts[first]:.0f} errors in "
                f"{n:,} samples, at delta={delta}, it claims a risk of at most "
                f"{claimed[first]:.3g}, where the exact limit is {exact[first]:.3g}. Check its "
                "log_moment and its invert."
            )
    return None


def _refutation_of_formula(bound: Bound, terms: Terms) -> str | None:
    """Say why the bound's own formula is wrong for the sizes in `terms`, if that can be shown.

    Tasks that are either all right or all wrong are coin flips, however many rows they have.
    """
    n_tasks = len(terms.sizes)
    for n_failing in {int(share * n_tasks) for share in _FAILING_SHARES}:
        risks = (torch.arange(n_tasks, device="cpu") < n_failing).double()
        coin_flips = replace(terms, risks=risks, kls=torch.zeros_like(risks))
        claimed = float(bound.formula(coin_flips))
        exact = float(clopper_pearson(n_failing, n_tasks, terms.delta))
        if claimed < exact - ROUNDING_ERROR:
            return (
                f"the formula of {bound!r} is wrong. If {n_failing:,} of {n_tasks:,} tasks fail "
                f"and the others are flawless, it claims a risk of at most {claimed:.3g}, where "
                f"the exact limit is {exact:.3g}."
            )
    return None
