"""The limits agree with reference values, and fail no more often than delta allows."""

import math

import numpy as np
import pytest
from scipy.stats import binom

from skmeta._certificates import limits
from skmeta._certificates.options import Claim
from skmeta._certificates.single_task import task_certificate
from skmeta._families.categorical import Classes
from skmeta.bounds._catoni import catoni
from skmeta.losses import ErrorRate
from tests.bounds.test_coverage import DELTA, LN2, best_of
from tests.helpers import CASES

TWO = Classes(np.arange(2))
CLAIM = Claim(TWO.targets.encoded_loss(ErrorRate()), 2, DELTA)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_values(case):
    risks, delta = case["risks"], case["delta"]
    nats = case["kls"][-1] - math.log(delta)
    of_last = catoni(risks[-1], nats, case["sizes"][-1], case["params"]["c"], n_passes=50)
    assert case["limits"] == pytest.approx(
        {
            "catoni_last_task_50_passes": min(1, of_last),
            "chernoff": float(limits.chernoff(np.mean(risks), len(risks), delta)),
            "betting": limits.betting_limit(risks, delta, steady_weight=0),
        },
        abs=1e-9,
    )


def worst_failure_rate(limit, n, bits=0.0):
    """Exact, over all true risks, for the least of 2^bits binomial counts out of n."""
    values = np.array([limit(count) for count in range(n // 2)]).clip(max=1)
    return best_of(bits, binom.cdf(np.arange(n // 2), n, values)).max()


def bet(delta, n=20, rows=1, steady_weight=0):
    return lambda count: limits.betting_limit(
        np.repeat(np.arange(n) < count, rows), delta, steady_weight=steady_weight
    )


def test_the_betting_limit_is_exactly_tight_on_coins():
    assert worst_failure_rate(bet(DELTA), 20) == pytest.approx(DELTA)


def test_mistakes_in_the_holdout_limit_are_caught():
    assert worst_failure_rate(bet(2 * DELTA), 20) == pytest.approx(2 * DELTA)
    assert worst_failure_rate(bet(DELTA, rows=50), 20) > 0.5  # rows counted as tasks
    assert worst_failure_rate(bet(DELTA), 20, math.log2(10)) > 0.5  # the best of 10 settings
    assert worst_failure_rate(bet(DELTA / 10), 20, math.log2(10)) <= DELTA


def test_the_bet_is_between_the_mean_and_chernoff():
    rng = np.random.default_rng(0)
    for n in (2, 7, 100):
        scores = rng.beta(2, 9, n)
        assert (
            scores.mean()
            < limits.betting_limit(scores, DELTA, steady_weight=0)
            <= limits.chernoff(scores.mean(), n, DELTA)
        )
    assert limits.betting_limit(np.ones(5), DELTA) == 1


def test_clopper_pearson_is_the_binomial_tail():
    assert binom.cdf(3, 50, limits.clopper_pearson(3, 50, 0.05)) == pytest.approx(0.05)
    assert limits.clopper_pearson(5, 5, 0.05) == 1


@pytest.mark.parametrize("level", [0.1, 0.3])
def test_the_advised_number_of_flawless_units_passes_and_one_less_does_not(level):
    def passes(n_units):
        return limits.margin(np.zeros(n_units), 1, False, level=level, delta=DELTA) >= 0

    n_advised = limits.fewest_to_pass(level, DELTA)
    assert passes(n_advised)
    assert not passes(n_advised - 1)


def one_task(error, kl, n_rows=200):
    return task_certificate(
        CLAIM.blank("task", "", np.ones(1)), error, kl, n_rows, n_passes=50
    ).value


@pytest.mark.parametrize("bits", [0, 8, 64])
def test_the_task_certificate_covers_a_lucky_hypothesis(bits):
    assert worst_failure_rate(lambda k: one_task(k / 200, bits * LN2), 200, bits) <= DELTA


def test_halving_the_task_kl_is_caught():
    assert worst_failure_rate(lambda k: one_task(k / 200, 32 * LN2), 200, 64) > DELTA


def test_counting_shared_draws_once_per_row_is_caught():
    # A weight draw is wrong on every row or on none, so 50 shared draws are 50 coins.
    assert worst_failure_rate(lambda k: one_task(k / 50, 0.0, n_rows=5000), 50) > 2 * DELTA


@pytest.mark.parametrize("n_rows", [1, 10, 1000, 10**6])
@pytest.mark.parametrize("n_passes", [4, 50])
def test_every_c_is_below_the_number_of_passes(n_rows, n_passes):
    grid = limits.catoni_grid(n_rows, n_passes, 0.05)
    assert 0 < grid.min() <= grid.max() < n_passes
