"""Categories of many values, long tables, and `pooled_estimator`."""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import skmeta
from skmeta import GroupedClassifier, GroupedRegressor
from skmeta._data.rows import Rows
from tests.helpers import quick, quick_regressor

DIFFICULTY = np.random.default_rng(0).normal(size=300)


def quiz(n_pupils, seed, n_rows=40):
    """Items differ, and each pupil's level changes once."""
    rng, turn = np.random.default_rng(seed), np.arange(n_pupils * n_rows) // n_pupils
    who = np.arange(len(turn)) % n_pupils
    X = pd.DataFrame(
        {"who": who + 1000 * seed, "turn": turn, "item": rng.integers(300, size=len(who))}
    )
    X["hour"] = rng.uniform(0, 24, len(who))
    level = rng.normal(size=(2, n_pupils))[2 * turn // n_rows, who]
    return X, DIFFICULTY[X["item"]] + np.sin(X["hour"].to_numpy()) + level + rng.normal(
        size=len(who)
    ) / 4


X, y = quiz(150, 0)
SETTINGS = {"groups": "who", "order_by": "turn", "categorical_features": ["item"]}


@cache
def fitted():
    meta = quick_regressor(adapt_layers="auto", family="gaussian", max_iter=150)
    return GroupedRegressor(meta, **SETTINGS).fit(X, y)


def test_it_learns_the_items_the_curve_and_that_levels_drift():
    model, (fresh, truth) = pickle.loads(pickle.dumps(fitted())), quiz(100, 1)
    assert np.std(model.predict(fresh) - truth) < 1.15
    is_last = (fresh["turn"] == 39).to_numpy()
    model.partial_fit(fresh[~is_last], truth[~is_last])
    assert np.std(model.predict(fresh[is_last]) - truth[is_last]) < 0.6  # without drift, 0.8
    low, high = model.predict_interval(fresh[is_last]).T
    assert np.mean((low < truth[is_last]) & (truth[is_last] < high)) > 0.8
    c = fitted().certify(fresh, truth, method="holdout")
    assert c.empirical_error < c.value < c.largest
    assert "drift" in fitted().certify(fresh, truth, method="bound").reason


def test_a_list_of_many_rows_learns_the_curve_and_is_exported():
    features = X[["hour"]].to_numpy()
    meta = quick(adapt_layers="auto", max_iter=200).fit(features, y > 0, X["who"])
    model = meta.adapt(features[:20], y[:20] > 0)
    assert np.corrcoef(model.predict_proba(features)[:, 1], np.sin(features[:, 0]))[0, 1] > 0.85
    exported = model.to_module()(torch.tensor(features[:9]).float()).softmax(1).detach()
    np.testing.assert_allclose(exported, model.predict_proba(features[:9]), atol=1e-4)


def features_of(model, who):
    return model._model.encoder.features(model._model.read(X[X["who"] == who]))


def test_a_tasks_labels_reach_neither_its_own_features_nor_if_held_out_anyones():
    model = GroupedClassifier(quick(max_iter=1, adapt_max_iter=1, kl_weight=1), **SETTINGS)
    model.fit(X, y > 0)
    is_trained = np.isin(model._model.read(X[:150]).keys, model._model.encoder.training_keys)
    for who, reaches_others in ((is_trained.argmax(), True), (is_trained.argmin(), False)):
        other = clone(model).fit(X, (y > 0) ^ (X["who"] == who))
        np.testing.assert_allclose(features_of(other, who), features_of(model, who), atol=1e-6)
        everyones = (each.estimator_[0].transform(X) for each in (model, other))
        assert np.array_equal(*everyones) != reaches_others


def test_what_is_shared_holds_no_fold_and_no_rare_value():
    table = X.assign(
        item=np.where(X.index < 150, "secret" + X["who"].astype(str), X["item"].astype(str))
    )
    model = GroupedRegressor(quick_regressor(max_iter=1), **SETTINGS).fit(table, y)
    [items] = model.estimator_[0].categories_
    assert items.tables.shape[:2] == (1, 301)
    assert b"secret" not in pickle.dumps(model.estimator_)
    assert b"secret" in pickle.dumps(model)


def test_a_frozen_estimator_serves_new_tasks_alike():
    fresh, truth = quiz(5, 2)
    settings = {"groups": "who", "order_by": "turn"}
    frozen = GroupedRegressor(FrozenEstimator(fitted().estimator_), **settings)
    frozen.fit(fresh.iloc[:, ::-1], truth)
    expected = copy.copy(fitted()).partial_fit(fresh, truth).predict(fresh)
    np.testing.assert_allclose(frozen.predict(fresh), expected, atol=1e-5)
    assert skmeta.adapt(fitted().estimator_, fresh, truth).score(fresh, truth) > 0.45


@pytest.mark.parametrize("pooled", [DecisionTreeClassifier(), LinearSVC()], ids=type)
def test_a_pooled_estimator_never_answers_a_task_that_it_saw(pooled):
    flips = np.random.default_rng(5).integers(3, size=len(X))
    meta = quick(adapt_layers="last", max_iter=10)
    model = GroupedClassifier(meta, groups="who", pooled_estimator=pooled).fit(X, flips)
    assert not hasattr(pooled, "classes_")
    assert model.estimator_[0].get_feature_names_out()[-2:].tolist() == ["pooled0", "pooled1"]
    answers = model._model.encoder.features(model._model.read(X))[:, -1]
    assert abs(np.corrcoef(answers, flips == 2)[0, 1]) < 0.06
    assert model.certified_bound_ > 0.6


def test_a_pooled_estimator_finds_what_a_linear_prior_cannot():
    meta, labels = (
        quick(adapt_layers="last", hidden_layer_sizes=(), max_iter=100),
        np.sin(X["hour"]) > 0,
    )
    model = GroupedClassifier(meta, groups="who", pooled_estimator=DecisionTreeClassifier())
    fresh = quiz(20, 1)[0]
    assert model.fit(X, labels).score(fresh, np.sin(fresh["hour"]) > 0) > 0.95
    with pytest.raises(ValueError, match="must be a classifier"):
        clone(model).set_params(pooled_estimator=Ridge()).fit(X, labels)
    with pytest.raises(ValueError, match="pooled_estimator would have no effect"):
        model.set_params(estimator__preprocessor=StandardScaler()).fit(X, labels)


def test_tasks_of_one_row_teach_the_shared_part_and_huge_ones_are_thinned(monkeypatch):
    monkeypatch.setattr("skmeta._grouped.training._MOST_ROWS", 4000)
    table = X.assign(who=np.where(X.index < 3000, X.index, -1 - X.index % 3))
    model = GroupedRegressor(quick_regressor(max_iter=20), **SETTINGS).fit(table, y)
    fresh, truth = quiz(50, 9)
    assert np.std(model.predict(fresh) - truth) < 1.3 < truth.std()
    assert model._model.store.counts(model._model.read(table[-1:]).keys).tolist() == [1000]


def test_a_rows_age_is_the_weight_of_its_tasks_later_rows():
    times, weights = np.array([2.0, 1, 2, 3, 9, 5]), np.array([1.0, 1, 2, 4, 1, 1])
    rows = Rows(np.zeros((6, 1)), np.zeros(6), np.array([4, 0, 2]), weights, time=times)
    assert rows.n_later().tolist() == [4, 7, 4, 0, 0, 1]


def test_single_rows_give_the_network_of_a_large_table_a_head_start(monkeypatch):
    table, truth = quiz(300, 2)

    def error():
        meta = quick_regressor(adapt_layers="auto", family="gaussian", max_iter=30)
        model = GroupedRegressor(meta, groups="who", holdout=0).fit(table[["who", "hour"]], truth)
        hours = np.linspace(1, 23, 50)
        return np.std(model.predict(pd.DataFrame({"who": -1, "hour": hours})) - np.sin(hours))

    with_head_start = error()
    monkeypatch.setattr("skmeta._learners.last_layer.episodic._FEWEST_ROWS_TO_DESCEND", np.inf)
    assert with_head_start < 0.8 * error()
