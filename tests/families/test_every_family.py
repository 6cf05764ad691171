"""Each kind of target trains under each learner, is exported, and is saved."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import is_regressor

import skmeta
from skmeta import GroupedClassifier, GroupedRegressor, PACBayesRegressor
from tests.helpers import drifting_table, learner_for, tasks_of


def answers(model, X):
    return model.predict(X) if is_regressor(model) else model.predict_proba(X)


def assert_exports_and_saves(model, X):
    outputs = model.to_module()(torch.tensor(X).float()).detach()
    exported = outputs[:, 0] if is_regressor(model) else outputs.softmax(dim=1)
    np.testing.assert_allclose(exported, answers(model, X), rtol=1e-3, atol=1e-5)
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(answers(loaded, X), answers(model, X))
    if is_regressor(model):
        np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))


def assert_is_useful(model, X, y):
    if not is_regressor(model):
        assert model.score(X, y) > np.bincount(y).max() / len(y) + 0.1
        return
    low, high = model.predict_interval(X).T
    assert model.score(X, y) > 0.15
    assert 0.8 < np.mean((low <= y) & (y <= high)) < 0.99
    assert low.min() >= 0


@pytest.mark.parametrize("layers", ["last", "all"])
@pytest.mark.parametrize("target", ["ordered", "beta", "tweedie"])
def test_an_adapted_model_is_useful_and_is_exported_and_saved(target, layers):
    n_steps = {"last": 40, "all": 100}[layers]
    meta = learner_for(target, adapt_layers=layers, max_iter=n_steps, adapt_max_iter=40)
    meta = pickle.loads(pickle.dumps(meta.fit(tasks_of(target, 40, 20, seed=0))))
    [(X, y)] = tasks_of(target, 1, 500, seed=1)
    model = meta.adapt(X[:20], y[:20])
    assert_is_useful(model, X[20:], y[20:])
    for each in (model, meta.adapt(X[:0], y[:0])):
        assert_exports_and_saves(each, X)


@pytest.mark.parametrize("family", ["beta", "tweedie"])
def test_a_regressor_with_no_prior_takes_the_family(family):
    [(X, y)] = tasks_of(family, 1, 900, seed=1)
    settings = {"hidden_layer_sizes": 8, "max_iter": 100, "kl_weight": 0.3, "random_state": 0}
    model = PACBayesRegressor(family=family, **settings).fit(X[:400], y[:400])
    assert model.family_ == family
    assert_is_useful(model, X[400:], y[400:])
    assert_exports_and_saves(model, X)


@pytest.mark.parametrize("layers", ["last", "all"])
def test_no_answer_leaves_the_range_of_a_rating_scale(layers):
    tasks = [(X, np.rint(3 + 1.5 * y).clip(1, 5)) for X, y in tasks_of("gaussian", 30, 20, seed=0)]
    meta = learner_for("gaussian", family="auto", adapt_layers=layers, max_iter=60).fit(tasks)
    X, y = tasks[0]
    for model in (meta.adapt(X, y), meta.adapt(X[:0], y[:0])):
        for found in (model.predict(2 * X), model.predict_interval(2 * X)):
            assert (found.min(), found.max()) == (1, 5)
        assert_exports_and_saves(model, 2 * X)


@pytest.mark.parametrize("target", ["gaussian", "tweedie", "ordered"])
def test_a_drifting_prior_is_exported_and_saved(target):
    table, y = drifting_table(target, n_tasks=20, n_rows=20)
    kind = GroupedClassifier if target == "ordered" else GroupedRegressor
    model = kind(learner_for(target, max_iter=10), groups=0, order_by=1, holdout=0).fit(table, y)
    loaded = pickle.loads(pickle.dumps(model))
    later = table + np.eye(table.shape[1])[1] * 20
    np.testing.assert_array_equal(answers(loaded, later), answers(model, later))

    meta = loaded.estimator_[-1]
    assert meta._learner.drifts
    X = np.random.default_rng(0).normal(size=(20, meta.n_features_in_))
    for n_rows in (0, 10):
        assert_exports_and_saves(
            skmeta.adapt(loaded.estimator_, table[:n_rows, 2:], y[:n_rows])[-1], X
        )
