"""Toys in which every candidate has the same true risk, so any apparent gain is luck.

The true bounds must be too low at most delta of the time. Planted mistakes must fail more often.
"""

import math

import numpy as np
import pytest
import torch
from scipy.stats import binom

from skmeta._learners.gaussians import gaussian_kl, log_density_ratio
from skmeta._learners.settings import HyperWidths
from skmeta.bounds import PACOHBound
from skmeta.bounds._base import Levels
from tests.helpers import ALL_BOUNDS, named_bounds

DELTA = 0.1
LN2 = math.log(2)


def best_of(bits, cdf):
    """The distribution function of the least of 2^bits draws."""
    with np.errstate(divide="ignore", over="ignore"):
        return -np.expm1(2.0**bits * np.log1p(-cdf))


def lucky_prior(bound, bits, hyper_kl, n_tasks=100):
    """Keep the one of 2^bits priors that fails on the fewest tasks: the worst failure rate."""
    worst = 0.0
    for failures in (0, 1, 2, 5, 10, 20, 40):
        risks, zeros = np.arange(n_tasks) < failures, np.zeros(n_tasks)
        value = bound.evaluate(risks, zeros, zeros + 10_000, hyper_kl=hyper_kl, delta=DELTA)
        if value < 1:  # too low at this count and below, for a true risk just above it
            worst = max(worst, best_of(bits, binom.cdf(failures, n_tasks, value)))
    return worst


def lucky_hypothesis(bound, sizes, bits=64, kl=None, claimed_sizes=None, truth=0.5, trials=5):
    """Each task keeps the best of 2^bits coin-flipping hypotheses: the failure rate."""
    rng, values = np.random.default_rng(0), []
    cdfs = {m: best_of(bits, binom.cdf(np.arange(m + 1), m, 0.5)) for m in set(sizes)}
    kls = [bits * LN2 if kl is None else kl] * len(sizes)
    for _ in range(trials):
        risks = [np.searchsorted(cdfs[m], rng.random()) / m for m in sizes]
        values.append(bound.evaluate(risks, kls, claimed_sizes or sizes, delta=DELTA))
    return np.mean(np.array(values) < truth)


EQUAL, UNEQUAL = [100] * 500, [10, 5000] * 250


@pytest.mark.parametrize("bits", [0, math.log2(100), 64])
def test_lucky_prior_is_covered(bound, bits):
    assert lucky_prior(bound, bits, bits * LN2) <= DELTA


@pytest.mark.parametrize("sizes", [EQUAL, UNEQUAL], ids=["equal", "unequal"])
def test_lucky_hypothesis_is_covered(bound, sizes):
    assert lucky_hypothesis(bound, sizes) == 0


def test_dropping_the_hyper_kl_is_caught(bound):
    assert lucky_prior(bound, 64, hyper_kl=0.0) > DELTA


def test_the_printed_27_is_caught_and_ours_is_not(bound):
    # u acts through the signs of 1000 coordinates. Q centres each 3 widths from 0.
    dimension, widths = 1000, HyperWidths(prior=1.0, posterior=0.01)
    theta = torch.full((dimension,), 0.03, dtype=torch.float64)
    printed = (float(theta @ theta) + 1e-4) / 2 + math.log(1 / 1e-4) - 0.5
    corrected = log_density_ratio(theta, torch.ones_like(theta), widths)
    assert lucky_prior(bound, dimension, printed, n_tasks=300) > DELTA
    assert lucky_prior(bound, dimension, corrected, n_tasks=300) <= DELTA


def test_the_printed_28_is_caught_and_ours_is_not(bound):
    # Bit k of the hypothesis is whether |w_k| is tiny or huge. Only variances move, so
    # the printed KL is 0.
    scale = torch.tensor([1e-3, 30.0] * 500, dtype=torch.float64)
    corrected = float(gaussian_kl(0 * scale, scale))
    assert lucky_hypothesis(bound, [1000] * 500, bits=1000, kl=0.0) > DELTA
    assert lucky_hypothesis(bound, [1000] * 500, bits=1000, kl=corrected) == 0


def test_dividing_the_kl_by_the_tasks_twice_is_caught():
    caught = [
        lucky_hypothesis(b, EQUAL, kl=64 * LN2 / 500) > DELTA for b in named_bounds().values()
    ]
    assert sum(caught) >= 15


def test_halving_the_hyper_kl_is_caught():
    assert lucky_prior(ALL_BOUNDS["nested_kl_pooled"], 64, 32 * LN2) > DELTA


def test_the_arithmetic_mean_of_the_sizes_is_caught():
    bound = ALL_BOUNDS["nested_kl_pooled"]
    assert lucky_hypothesis(bound, UNEQUAL, claimed_sizes=[2505] * 500) > DELTA


def test_the_printed_47_is_caught_and_ours_is_not():
    # As printed, a huge beta deletes the task KL and costs nothing.
    class Printed(PACOHBound):
        def _levels(self, terms):
            n_tasks, n_rows = terms.n_tasks, terms.sizes.min()
            rates = self.lam / (8 * n_tasks) + self.lam / (8 * n_rows)
            value = terms.risks.mean() + rates + terms.kls.sum() / self.beta
            return Levels(value, value - math.log(terms.delta) / n_tasks.sqrt())

    for beta in (10, 200, 1e9):
        assert lucky_hypothesis(PACOHBound(50, beta), EQUAL) == 0
    assert lucky_hypothesis(Printed(50, 1e9), EQUAL) == 1
