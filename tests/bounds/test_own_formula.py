"""A user's bound is one public method, and everything follows it."""

import math
import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

from skmeta.bounds import BettingBound, Bound, KLBound, PACOHBound, required_tasks
from tests.helpers import quick


class Hoeffding(Bound):
    def __init__(self, lam=20):
        self.lam = lam

    def formula(self, terms):
        nats = terms.hyper_kl + math.log(2 / terms.delta)
        kl = terms.kls.mean() + nats / terms.n_tasks
        rows = kl / self.lam + self.lam / 8 * (1 / terms.sizes).mean()
        return terms.risks.mean() + rows + nats / self.lam + self.lam / 8 / terms.n_tasks


def test_it_trains_certifies_searches_and_is_saved(tasks, fresh):
    search = GridSearchCV(quick(Hoeffding(), adapt_layers="last"), {"bound__lam": [10, 20]}, cv=2)
    meta = pickle.loads(pickle.dumps(search.fit(tasks).best_estimator_))
    c = meta.certify(fresh)
    assert c.formula.startswith("Hoeffding(")
    assert c.value == pytest.approx(meta.bound_.evaluate(c.risks, c.kls, c.sizes))
    assert c.empirical_error + c.task_term + c.environment_term == pytest.approx(c.value)
    assert min(c.task_term, c.environment_term) > 0.05
    assert required_tasks(Hoeffding(), 0.3, n_rows=100) == 30


@pytest.mark.parametrize("parent", [KLBound, BettingBound, PACOHBound])
def test_a_named_bound_follows_an_overridden_formula(parent, meta, fresh):
    class Padded(parent):
        def formula(self, terms):
            return super().formula(terms) + 0.1 * terms.risks.max()

    c = meta.certify(fresh, bound=Padded())
    assert c.value > meta.certify(fresh, bound=parent()).value + 0.1 * max(c.risks)
    assert dict(c.delta_shares) == pytest.approx({"Monte Carlo": 0.005, "the formula": 0.045})


def test_training_follows_it(tasks):
    class FearsTheKL(KLBound):
        def formula(self, terms):
            return super().formula(terms) + terms.kls.mean()

    plain, fearful = (
        quick(b, kl_weight=1).fit(tasks).history_[-1, "kl"] for b in ("kl", FearsTheKL())
    )
    assert fearful < plain / 2


def test_a_formula_that_beats_coin_flips_certifies_nothing(meta, fresh):
    class Wishful(Bound):
        def formula(self, terms):
            return terms.risks.mean() + 0.01

    c = meta.certify(fresh, bound=Wishful())
    assert c.is_vacuous
    assert "the formula of Wishful() is wrong" in c.reason


def test_one_without_a_gradient_cannot_train(tasks):
    class Plain(Bound):
        def formula(self, terms):
            return np.float64(1)

    with pytest.raises(ValueError, match="cannot train"):
        quick(Plain()).fit(tasks)


def test_an_undefined_formula_is_not_blamed_on_small_tasks(meta, fresh):
    class Undefined(Bound):
        def formula(self, terms):
            return terms.risks.mean() * math.nan

    with pytest.raises(ValueError, match="its formula gave nan"):
        Undefined().evaluate([0.1] * 5, [1] * 5, [20] * 5)
    assert "Undefined() gives nan" in meta.certify(fresh, bound=Undefined()).reason
