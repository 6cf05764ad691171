"""BettingBound's form in expectation, by exact enumeration of small problems."""

import itertools

import numpy as np
import pytest
from scipy.stats import binom

from skmeta._learners.predictors import _FEWEST_PASSES
from skmeta.bounds import BettingBound, Terms
from skmeta.bounds._betting_limits import betting_limit, fixed_stake_limit


def problems(count):
    """Each gives the chance of every sample, its terms, and the posterior's true risk there."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        n_points, n_rows, n_hypotheses = rng.integers([2, 1, 2], [5, 4, 9])
        losses = (rng.random((n_hypotheses, n_points)) < rng.uniform(0.1, 0.9)) * 1.0
        prior, points = (rng.dirichlet(np.full(n, 0.5)) + 1e-9 for n in losses.shape)
        prior, points = prior / prior.sum(), points / points.sum()
        samples = np.array(list(itertools.product(range(n_points), repeat=n_rows)))
        errors = losses[:, samples].mean(2).T
        posteriors = prior * np.exp(-(10 ** rng.uniform(-2, 2)) * errors)
        # Any learner is covered, also one that answers some samples with the worst hypothesis.
        guesses = rng.random(len(samples)) < rng.choice([0, 0.3])
        posteriors[guesses] = np.eye(n_hypotheses)[losses.mean(1).argmax()] + 1e-9
        posteriors /= posteriors.sum(1, keepdims=True)
        kls = (posteriors * np.log(posteriors / prior)).sum(1).clip(min=0)
        terms = (posteriors * errors).sum(1), kls, n_rows
        yield (
            points[samples].prod(1),
            terms,
            posteriors @ losses @ points,
            10 ** rng.uniform(-2, 0.5),
        )


def our_score(risk, kl, n_rows, c):
    """A task's score 2 c Z, read back from what the bound makes of that task alone."""
    terms = Terms.of(risk, kl, n_rows, 0, 0.05)
    observed = float(BettingBound(c, 0.5)._levels(terms).observed)
    return -np.log1p(observed * np.expm1(-c))


def shortfalls(score, count):
    """For each problem, how far the true risk exceeds the bound at the exact mean score."""
    return [
        chances @ truth - np.expm1(-chances @ score(*terms, c)) / np.expm1(-c)
        for chances, terms, truth, c in problems(count)
    ]


def written_out(risks, kls, n_rows, c):
    """A task's score 2 c Z, as docs/bounds.md defines it."""
    return np.where(kls / n_rows <= c, c * risks + kls / n_rows, 2 * c)


def test_the_mean_score_bounds_the_true_risk_and_clipping_it_at_c_is_caught():
    def clipped(risks, kls, n_rows, c):
        return np.minimum(c * risks + kls / n_rows, c)

    assert -0.01 < max(shortfalls(written_out, 2000)) <= 1e-12
    assert max(shortfalls(clipped, 2000)) > 1e-3


@pytest.mark.parametrize("kl", [0, 0.3, 0.99, 1.01, 50])
def test_the_bound_uses_the_written_out_score(kl):
    assert our_score(0.3, kl, 10, 0.1) == pytest.approx(written_out(0.3, np.array(kl), 10, 0.1))


@pytest.mark.parametrize("stake", [0.1, 0.5, 0.95])
def test_the_bet_is_too_low_at_most_delta_of_the_time(stake):
    """Scores are 0.2, or seldom 1. The worst rate over how seldom, at 20 tasks."""
    scores = np.where(np.arange(20) < np.arange(12)[:, None], 1, 0.2)
    limits = fixed_stake_limit(scores, np.array(stake), -np.log(0.1) / 20)
    assert binom.cdf(np.arange(12), 20, (limits - 0.2) / 0.8).max() <= 0.1


def test_the_bound_is_the_bet_on_the_scores():
    rng, c = np.random.default_rng(0), 0.05
    risks, kls, sizes = rng.random(50) / 2, rng.exponential(0.2, 50), rng.integers(5, 30, 50)
    limit = betting_limit(written_out(risks, kls, sizes, c) / (2 * c), 0.05, steady_weight=1)
    assert BettingBound(c, 0.9).evaluate(risks, kls, sizes) == pytest.approx(
        np.expm1(-2 * c * limit) / np.expm1(-c)
    )


def test_a_stake_needs_one_c():
    with pytest.raises(ValueError, match="one c for all tasks"):
        BettingBound(stake=0.5).evaluate([0.1], [0], [5])


def test_too_few_passes_are_refused_and_a_certificate_makes_enough():
    terms = Terms.of([0.05] * 5, [1] * 5, [4] * 5, hyper_kl=0, delta=0.05)
    with pytest.raises(ValueError, match="passes"):
        BettingBound()._certify(terms, n_draws=np.full(5, 4.0))
    with pytest.raises(ValueError, match="'c' parameter"):
        BettingBound(c=_FEWEST_PASSES)._check()


def test_choosing_the_constants_keeps_a_subclass():
    class Subclass(BettingBound):
        pass

    terms = Terms.of([0.25] * 5, [0.01] * 5, [10] * 5, hyper_kl=0, delta=0.05)
    assert type(Subclass()._best_in_expectation(terms)) is Subclass
