"""A class that the model has only from the measured rows counts as an error."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator

from skmeta import GroupedClassifier, PACBayesClassifier, split_tasks
from skmeta._data.splits import task_ranks
from skmeta._runtime.seeds import root_seed
from tests.helpers import quick, words

NOTE = "of its classes only from the measured rows"


def own_labels(n_tasks=40, first_id=0):
    """Where `a` is positive, each task has a label that no other has."""
    who = np.arange(n_tasks).repeat(30) + first_id
    a = np.random.default_rng(first_id).normal(size=len(who))
    return pd.DataFrame({"who": who, "a": a}), np.where(a > 0, who.astype(str), "common")


def test_a_grouped_model_keeps_every_class_but_certifies_only_those_of_training():
    X, y = own_labels()
    meta = quick(adapt_layers="last", max_iter=60)
    model = GroupedClassifier(meta, groups="who", holdout=20).fit(X, y)
    assert model.certificate_.empirical_error > 0.45
    assert f"knows 20 {NOTE}" in words(model.certificate_)
    assert model.certify_coverage(0.6).is_vacuous
    assert len(model.classes_) == 41
    assert pd.Series(model.predict(X) == y).groupby(X["who"]).mean().min() > 0.6

    frozen = GroupedClassifier(FrozenEstimator(model.estimator_), groups="who", holdout=20)
    assert NOTE not in words(frozen.fit(X, y).certificate_)


@pytest.mark.parametrize("holdout", [20, 0])
def test_so_does_a_meta_learner(holdout):
    X, y = own_labels()
    meta = quick(adapt_layers="last", holdout=holdout).fit(split_tasks(X, y, "who"))
    for c in filter(None, (meta.certificate_, meta.holdout_certificate_)):
        assert c.empirical_error > 0.4
    assert len(meta.classes_) == 41


@pytest.mark.parametrize("prior_fraction", [0.5, 0])
def test_so_does_a_model_without_a_prior(prior_fraction):
    """A tenth of the rows have a label of their own, and a column that gives it away."""
    y = np.where(np.arange(200) < 20, np.arange(200), -1).astype(str)
    X = 50 * np.eye(200)[:, :20]
    model = PACBayesClassifier(prior_fraction=prior_fraction, standardize=False, random_state=0)
    c = model.set_params(hidden_layer_sizes=(), max_iter=100, kl_weight=1e-3).fit(X, y).certificate_
    assert model.score(X, y) > 0.97
    assert NOTE in words(c)
    assert c.empirical_error > 0.06


def test_the_held_out_tasks_own_classes_do_not_shape_the_network():
    rng = np.random.default_rng(0)
    tasks = [(rng.normal(size=(12, 3)), np.arange(12) % 2) for _ in range(6)]
    meta = quick(adapt_layers="last", shared_classes=False, holdout=1, max_iter=5)
    before = meta.fit(tasks).prior_.mean
    held_out = task_ranks(6, root_seed(0)).argmin()
    tasks[held_out] = tasks[held_out][0], np.arange(12) % 6
    np.testing.assert_array_equal(meta.fit(tasks).prior_.mean, before)
