"""Each limit is too low at most delta of the time, and a planted mistake makes it fail."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from skmeta._certificates import limits
from skmeta.bounds import BettingBound, GuanClassicBound, KLBound, MLAPBound, required_tasks
from skmeta.bounds._base import Terms
from tests.bounds.test_coverage import DELTA, EQUAL, UNEQUAL, best_of, lucky_hypothesis
from tests.certificates.test_limits import bet, worst_failure_rate
from tests.helpers import CASES


def test_the_bet_for_steady_scores_covers_coins_and_costs_them_little():
    assert worst_failure_rate(bet(DELTA, steady_weight=0.5), 20) <= DELTA
    coins = np.arange(100) < 10
    assert (
        limits.betting_limit(coins, 0.05)
        < limits.betting_limit(coins, 0.05, steady_weight=0) + 0.015
    )


def test_it_nearly_reaches_the_floor_on_steady_scores():
    floor = 1 - 0.75 * 0.05 ** (1 / 141)
    assert floor < limits.betting_limit([0.25] * 141, 0.05) < floor + 0.007


def test_it_covers_steady_scores_with_rare_failures_and_a_larger_delta_is_caught():
    def failure_rate(limit):
        """Scores are 0.2, or seldom 1. The worst rate over how seldom, at 20 tasks."""
        values = [limit(np.where(np.arange(20) < count, 1, 0.2)) for count in range(8)]
        return binom.cdf(np.arange(8), 20, (np.array(values) - 0.2) / 0.8).max()

    assert failure_rate(lambda scores: limits.betting_limit(scores, DELTA)) <= DELTA
    assert failure_rate(lambda scores: limits.betting_limit(scores, 3 * DELTA)) > DELTA


def ratio_failures(limit, n_tasks=40, trials=40):
    """A tenth of the tasks are all positives, all missed. The others have few, and miss none."""
    rng, truth = np.random.default_rng(0), 0.1 / (0.1 + 0.9 * 0.05)
    missed = (rng.random((trials, n_tasks)) < 0.1) * 1.0
    return np.mean([limit(a, np.maximum(a, 0.05)) < truth for a in missed])


def test_the_limit_on_a_ratio_covers_it_and_averaging_each_tasks_rate_does_not():
    assert ratio_failures(lambda a, b: limits.betting_limit(a, DELTA, b)) <= DELTA
    assert ratio_failures(lambda a, b: limits.betting_limit(a / b, DELTA)) > 0.9


def test_the_limit_on_a_ratio_is_the_largest_p_that_the_plain_bet_allows():
    rng = np.random.default_rng(0)
    totals = rng.beta(2, 5, 60)
    scores = totals * rng.beta(2, 5, 60)
    p = limits.betting_limit(scores, DELTA, totals)
    assert limits.betting_limit(scores - p * totals + p, DELTA) == pytest.approx(p, abs=1e-9)
    assert limits.betting_limit(0 * scores, DELTA, 0 * totals) == 1


def test_the_balanced_error_is_covered_and_the_plain_errors_limit_is_caught():
    # 95 rows of one class are all right. 5 of the other are each wrong with chance 0.6.
    wrong, truth = np.arange(6), 0.3
    ours = (
        limits.clopper_pearson(0, 95, DELTA / 2) + limits.clopper_pearson(wrong, 5, DELTA / 2)
    ) / 2
    chances = binom.pmf(wrong, 5, 0.6)
    assert chances @ (ours < truth) <= DELTA
    assert chances @ (limits.clopper_pearson(wrong, 100, DELTA) < truth) > 0.99


def quantile_failures(limit, trials=400):
    """Just over a tenth of the tasks have the risk 0.5, and the rest 0. Each shows 3 rows."""
    rng = np.random.default_rng(0)
    errors = rng.binomial(3, 0.5 * (rng.random((trials, 100)) < 0.101))
    return np.mean([limit(counts) < 0.5 for counts in errors])


def test_the_quantile_is_covered_and_taking_measured_errors_for_true_ones_is_caught():
    def ours(counts):
        return limits.quantile_limit(limits.clopper_pearson(counts, 3, 0.2), 0.9, 0.2, DELTA)

    assert quantile_failures(ours) <= DELTA
    assert quantile_failures(lambda c: limits.quantile_limit(c / 3, 0.9, 0.0, DELTA)) > 3 * DELTA


def test_nine_tasks_in_ten_take_36_tasks():
    assert limits.tasks_for_quantile(0.9, 0.2, 0.05) == 36
    assert [limits.quantile_limit(np.zeros(n), 0.9, 0.2, 0.05) for n in (35, 36)] == [1, 0]


def with_a_fixed_prior(bound, n_failures, n_tasks=100):
    zeros = np.zeros(n_tasks)
    terms = Terms.of(np.arange(n_tasks) < n_failures, zeros, zeros + 10**9, 0.0, DELTA)
    return float(bound._levels(replace(terms, prior_is_fixed=True)).transfer)


@pytest.mark.parametrize("bound", [KLBound(), GuanClassicBound(), BettingBound()], ids=repr)
def test_chernoffs_step_covers_a_fixed_prior_and_not_a_chosen_one(bound):
    counts = np.array([0, 1, 3, 10, 25, 40])
    cdf = binom.cdf(counts, 100, [with_a_fixed_prior(bound, count) for count in counts])
    assert cdf.max() <= DELTA < best_of(6, cdf).max()


def test_chernoffs_step_is_what_a_fixed_prior_gets():
    assert with_a_fixed_prior(KLBound(), 10) == pytest.approx(
        limits.chernoff(0.1, 100, 0.9 * DELTA), abs=1e-4
    )
    assert with_a_fixed_prior(MLAPBound(), 10) == pytest.approx(
        MLAPBound().evaluate(np.arange(100) < 10, [0] * 100, [10**9] * 100, delta=DELTA)
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_betting_bound_is_a_bet_on_catoni_scores_plus_a_slack(case):
    c, (risks, kls, sizes) = (
        case["params"]["c"],
        (np.array(case[k]) for k in ("risks", "kls", "sizes")),
    )
    scores = np.minimum(1, (1 - np.exp(-c * risks - kls / sizes)) / (1 - np.exp(-c)))
    slack = 1 / math.e / (sizes.min() * (1 - math.exp(-c)))
    value = BettingBound(c).evaluate(risks, kls, sizes, delta=case["delta"])
    assert value == pytest.approx(limits.betting_limit(scores, case["delta"]) + slack)


def test_the_betting_bound_covers_a_lucky_hypothesis_and_dropping_the_kl_is_caught():
    assert lucky_hypothesis(BettingBound(), EQUAL) == lucky_hypothesis(BettingBound(), UNEQUAL) == 0
    assert lucky_hypothesis(BettingBound(), EQUAL, kl=0.0) == 1


def test_the_betting_bound_refuses_a_hyper_kl_and_can_be_planned():
    with pytest.raises(ValueError, match="only for tasks that the prior has not seen"):
        BettingBound().evaluate([0.1] * 9, [0] * 9, [50] * 9, hyper_kl=1)
    n = required_tasks("betting", 0.15, n_rows=100, risk=0.05, kl=1.0)
    at = [BettingBound().evaluate([0.05] * k, [1] * k, [100] * k) for k in (n - 1, n)]
    assert at[1] <= 0.15 < at[0]
