"""Each comparator against exact binomial sums, and the kl inverses against their definition."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, rel_entr
from scipy.stats import binom

from skmeta import bounds as b
from skmeta.bounds._binary_kl import binary_kl, bisect, kl_inverse, kl_inverse_below, log_xi
from skmeta.bounds._paper import _PowerComparator


def kl(q, p):
    return rel_entr(q, p) + rel_entr(1 - q, 1 - p)


def t(values):
    return torch.tensor(values, dtype=torch.float64)


# Each comparator, with its F(true, measured, n) written out independently.
COMPARATORS = [
    (b.SquaredComparator(), lambda p, q, n: 2 * (n - 1) * (p - q) ** 2),
    (b.SquaredComparator(tight=False), lambda p, q, n: 2 * (n - 1) * (p - q) ** 2),
    (b.SquaredComparator(0.5), lambda p, q, n: n * (p - q) ** 2),
    (_PowerComparator(2), lambda p, q, n: 2 * (n - n**0.25) * (p - q) ** 2),
    (b.LinearComparator(7.0), lambda p, q, n: 7 * (p - q)),
    (b.LinearComparator(), lambda p, q, n: 5 * n**0.5 * (p - q)),
    (b.CatoniComparator(0.8), lambda p, q, n: -n * (q / 0.8 + np.log1p(p * np.expm1(-1 / 0.8)))),
    *(
        (b.KLComparator(relaxation, 0.7, tight), lambda p, q, n: n * kl(q, p))
        for relaxation in (None, "pinsker", "refined", "quadratic", "lambda")
        for tight in (True, False)
    ),
]
each_comparator = pytest.mark.parametrize(
    ("comparator", "F"), COMPARATORS, ids=[repr(pair[0]) for pair in COMPARATORS]
)
TRUE_RISKS = np.linspace(0.001, 0.999, 250)


@each_comparator
@pytest.mark.parametrize("n", [2, 3, 10, 200])
def test_log_moment_bounds_the_exact_binomial_sum(comparator, F, n):
    k, p = np.arange(n + 1)[:, None], TRUE_RISKS
    exact = logsumexp(binom.logpmf(k, n, p) + F(p, k / n, n), axis=0).max()
    assert exact <= float(comparator.log_moment(t(n))) + 1e-10


@each_comparator
@pytest.mark.parametrize("risk", [0.0, 0.07, 0.6])
@pytest.mark.parametrize("budget", [0.5, 6.0])
def test_invert_covers_every_risk_within_the_budget(comparator, F, risk, budget):
    allowed = TRUE_RISKS[F(TRUE_RISKS, risk, 40) <= budget]
    assert allowed.max() <= float(comparator.invert(t(risk), t(budget), t(40))) + 1e-12


@pytest.mark.parametrize("n", [1, 2, 17, 9_999, 10_000, 300_000])
def test_xi_is_the_binomial_sum(n):
    k = np.arange(n + 1)
    assert float(log_xi(t(n))) == pytest.approx(logsumexp(binom.logpmf(k, n, k / n)), abs=1e-7)


def test_kl_inverse_is_on_the_safe_side_and_tight():
    rng = np.random.default_rng(0)
    q, budget = rng.uniform(0, 0.7, 500), 10 ** rng.uniform(-6, 0, 500)
    p = kl_inverse(t(q), t(budget)).numpy()
    assert np.all(kl(q, p + 1e-12) >= budget)
    assert np.all(kl(q, p - 1e-9) < budget)


def test_kl_inverse_at_the_edges():
    p = kl_inverse(t([0.0, 1.0, 0.3]), t([0.2, 0.2, 1e6])).tolist()
    assert p == pytest.approx([1 - np.exp(-0.2), 1, 1], abs=1e-15)


def test_the_lower_inverse_is_that_of_a_bisection():
    p = np.r_[np.logspace(-12, -0.3, 60), 1 - np.logspace(-6, -0.3, 60)]
    for budget in np.logspace(-10, 3, 27):
        exact = bisect(lambda q, nats=budget: binary_kl(q, p) < nats, 0 * p, p)
        np.testing.assert_allclose(kl_inverse_below(p, budget) / p, exact / p, rtol=0, atol=1e-10)
