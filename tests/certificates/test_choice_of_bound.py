"""`certificate_bound`, and the form of `BettingBound` that a prior carries."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

from skmeta import PACBayesClassifier
from skmeta._runtime.seeds import Stream, derive, root_seed
from skmeta.bounds import BettingBound, FastRateBound, KLBound
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_bound_scorer
from tests.helpers import quick

SMALL, FRESH = (make_linear_tasks(n, 12, noise=0.2, random_state=n) for n in (300, 100))


def fitted(tasks=SMALL, **params):
    return quick(**{"adapt_layers": "last", "max_iter": 60} | params).fit(tasks)


@pytest.fixture(scope="module")
def default():
    return fitted()


def test_small_tasks_get_the_form_in_expectation_which_is_far_lower(default):
    c = default.certificate_
    assert c.formula.startswith("BettingBound(c=")
    assert "stake" in c.formula
    others = (b.evaluate(c.risks, c.kls, c.sizes) for b in (KLBound(), BettingBound()))
    assert c.value < min(others) - 0.1
    assert c.value == pytest.approx(eval(c.formula).evaluate(c.risks, c.kls, c.sizes))


def test_the_form_is_saved_and_serves_every_open_betting_bound(default):
    loaded, formula = pickle.loads(pickle.dumps(default)), default.certificate_.formula
    for bound in (None, "betting", BettingBound()):
        assert loaded.certify(FRESH, bound=bound).formula == formula
    for bound in (BettingBound(0.77), BettingBound(0.1, 0.3), KLBound()):
        assert loaded.certify(FRESH, bound=bound).formula == repr(bound)


def test_large_easy_tasks_keep_the_first_form():
    tasks = make_linear_tasks(40, 400, noise=0, random_state=0)
    assert fitted(tasks, certificate_bound="betting").certificate_.formula == "BettingBound()"


def test_the_choice_does_not_read_the_held_out_tasks(default):
    # The number that `fit` draws for each task depends only on the seed and on the count.
    ranks = np.random.default_rng(derive(root_seed(0), Stream.HOLDOUT)).permutation(len(SMALL))
    other = fitted(
        [(X, 1 - y) if rank < 75 else (X, y) for (X, y), rank in zip(SMALL, ranks, strict=True)]
    )
    assert other.certificate_.empirical_error > default.certificate_.empirical_error + 0.1
    assert repr(other.prior_._engine.defaults) == repr(default.prior_._engine.defaults)


def test_a_named_bound_trains_but_does_not_certify_where_it_is_no_use(default):
    meta = fitted(bound=FastRateBound())
    assert meta.certificate_.formula.startswith("BettingBound")
    assert isinstance(meta.bound_, FastRateBound)
    assert not np.allclose(meta.prior_.mean, default.prior_.mean)


def test_a_named_bound_that_is_of_use_is_kept_though_it_is_worse():
    meta = fitted(make_linear_tasks(200, 200, noise=0, random_state=0), bound="pacoh")
    c = meta.certificate_
    assert c.formula == "PACOHBound()"
    assert BettingBound().evaluate(c.risks, c.kls, c.sizes) + 0.05 < c.value < c.baseline


def test_with_no_task_held_out_it_is_the_bound_that_trained():
    assert fitted(holdout=0).certify(FRESH).formula == "KLBound()"
    assert fitted(holdout=0, bound="mlap").certify(FRESH).formula == "MLAPBound()"
    assert "stake" in fitted(holdout=0, bound="betting").certify(FRESH).formula


def test_a_given_one_is_used_as_it_is_and_changes_no_weight(default):
    meta = clone(default).set_params(certificate_bound="kl", certificate_bound__pooled=False)
    meta.fit(SMALL)
    assert meta.certificate_.formula == meta.certify(FRESH).formula == "KLBound(pooled=False)"
    np.testing.assert_array_equal(meta.prior_.mean, default.prior_.mean)
    meta.set_params(certificate_bound="auto")
    assert meta.certify(FRESH) == default.certify(FRESH)


def test_a_users_c_is_kept():
    assert "c=0.07," in fitted(certificate_bound=BettingBound(0.07)).certificate_.formula


def test_delta_follows_set_params_without_a_new_fit(default):
    meta, (X, y) = pickle.loads(pickle.dumps(default)).set_params(delta=0.001), FRESH[0]
    assert meta.certify(FRESH) == default.certify(FRESH, delta=0.001)
    model, before = meta.adapt(X, y), default.adapt(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), before.predict_proba(X))
    assert model.certificate_.delta == model.certify(FRESH[1]).delta == 0.001
    own = PACBayesClassifier(default.prior_, delta=0.2).fit(X, y).set_params(delta=0.01)
    assert (own.certificate_.delta, own.certify(FRESH[1]).delta) == (0.2, 0.01)
    with pytest.raises(ValueError, match="'delta' parameter"):
        meta.set_params(delta=5).certify(FRESH)


def test_a_search_scores_a_poor_bound_by_its_own_value_and_not_by_its_replacement():
    meta = fitted(SMALL[:100], bound=FastRateBound(lam_task=50), max_iter=20)
    assert meta.certify(FRESH).value < 0.6
    assert make_bound_scorer()(meta, FRESH) == -1
    meta.set_params(certificate_bound="betting")
    assert make_bound_scorer()(meta, FRESH) > -0.6
