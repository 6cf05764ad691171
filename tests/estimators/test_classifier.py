import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.model_selection import cross_val_score

from skmeta import PACBayesClassifier
from skmeta.datasets import make_linear_tasks
from tests.helpers import quick

X, y = make_linear_tasks(1, 120, spread=0.3, random_state=7)[0]


def test_fit_on_a_prior_equals_adapt_and_survives_clone(meta):
    adapted = meta.adapt(X, y)
    for model in (
        clone(adapted),
        PACBayesClassifier(meta.prior_),
        PACBayesClassifier(FrozenEstimator(meta)),
    ):
        np.testing.assert_array_equal(
            clone(model).fit(X, y).predict_proba(X), adapted.predict_proba(X)
        )
        assert model.fit(X, y).certificate_ == adapted.certificate_


@pytest.mark.parametrize(
    "change",
    [
        {"delta": 0.2},
        {"kl_weight": 30},
        {"prior_fraction": 0.2},
        {"max_iter": 7},
        {"random_state": 4},
        {"bound": "mlap"},
    ],
    ids=str,
)
def test_own_settings_override_the_priors(meta, change):
    model = PACBayesClassifier(meta.prior_, **change).fit(X, y)
    assert model.certificate_ != meta.adapt(X, y).certificate_


def test_a_bound_parameter_applies_to_the_priors_bound(tasks):
    prior = quick("fast_rate").fit(tasks).prior_
    assert PACBayesClassifier(prior).set_params(bound__lam_task=3).bound.lam_task == 3
    assert prior._learner.settings.bound.lam_task == 1


def test_prior_fraction_shrinks_the_certificate_and_leaves_predict_alone(meta):
    rows = make_linear_tasks(1, 400, spread=1, random_state=0)[0]
    off, on = (PACBayesClassifier(meta.prior_, prior_fraction=f).fit(*rows) for f in (0.0, 0.5))
    np.testing.assert_array_equal(off.predict_proba(X), on.predict_proba(X))
    assert on.certified_bound_ < off.certified_bound_


def test_each_rows_answer_is_its_own(meta):
    model = meta.adapt(X, y)
    one_by_one = np.concatenate([model.predict_proba(row[None]) for row in X[:10]])
    np.testing.assert_allclose(one_by_one, model.predict_proba(X)[:10], atol=1e-12)


def test_predict_randomized_draws_for_each_row(meta):
    origin = np.zeros((400, 5))
    model = PACBayesClassifier(meta.prior_, prior_fraction=0.0).fit(X, y)
    assert 0 < model.predict_randomized(origin, 0).mean() < 1
    assert (model.predict_randomized(origin, 0) != model.predict_randomized(origin, 1)).any()


def test_to_module_takes_raw_rows(meta):
    model = meta.adapt(X, y)
    logits = model.to_module()(torch.tensor(5 * X))
    np.testing.assert_allclose(logits.softmax(1).detach(), model.predict_proba(5 * X), atol=1e-5)


def test_it_works_in_scikit_learns_tools(meta):
    model = meta.adapt(X, y)
    assert cross_val_score(model, X, y, cv=3).min() > 0.8
    assert CalibratedClassifierCV(model, cv=2).fit(X, y).score(X, y) > 0.85
    assert permutation_importance(model, X, y, random_state=0).importances_mean.max() > 0.05


def test_misuse_is_named(meta, tasks):
    with pytest.raises(ValueError, match=r"prior_.*FrozenEstimator"):
        PACBayesClassifier(meta).fit(X, y)
    with pytest.raises(ValueError, match="own network"):
        PACBayesClassifier(meta.prior_, hidden_layer_sizes=(3,)).fit(X, y)
    with pytest.raises(ValueError, match="PACBayesMetaClassifier"):
        PACBayesClassifier().fit(tasks, None)
