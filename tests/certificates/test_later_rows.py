"""With `order_by`, each task is one unit in every limit on later rows."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import FixedThresholdClassifier

import skmeta
from skmeta import GroupedClassifier
from tests.helpers import first_sentence, quick, words

N_TASKS = 40


def rows(sizes, signs, day):
    """Tasks of these `sizes`. The model answers True where the sign is positive."""
    who = np.arange(len(sizes)).repeat(sizes)
    a = np.random.default_rng(0).uniform(1, 2, len(who))
    return pd.DataFrame({"who": who, "t": day, "a": a * signs})


@cache
def fitted(order_by="t"):
    signs = np.random.default_rng(1).choice([-1, 1], 20 * N_TASKS)
    X = rows([20] * N_TASKS, signs, day=np.arange(20 * N_TASKS) % 20)
    X["a"] *= 1.01  # so that no later row equals one of these
    model = GroupedClassifier(quick(adapt_layers="last", max_iter=60), groups="who")
    return model.set_params(order_by=order_by).fit(X, signs > 0)


def test_a_rate_allows_for_a_rare_task_that_is_all_positives():
    """If 2% of tasks had 50 missed positives, the rate would be 0.505. Often none is drawn."""
    is_positive = np.arange(50 * N_TASKS) % 50 == 0
    X = rows([50] * N_TASKS, np.where(is_positive, 1, -1), day=20)
    c = fitted().certify(X, is_positive, loss="false_negative_rate")
    assert c.empirical_error == 0
    assert c.value > 0.505
    assert "as if they were the same size" in first_sentence(c)
    assert fitted().certify_threshold(X, is_positive, recall=0.6).threshold is None


def test_each_task_counts_once_whatever_its_size_and_the_first_sentence_says_so():
    sizes = [50] + [1] * (N_TASKS - 1)
    X = rows(sizes, 1, day=20)
    c = fitted().certify(X, X["who"] > 0)
    assert c.empirical_error == pytest.approx(1 / N_TASKS)
    assert c.row_error == pytest.approx(50 / len(X))
    assert "on later rows of the same 40 tasks, on average over tasks" in first_sentence(c)
    assert "Each task counts once" in words(c)


def test_more_rows_of_the_same_tasks_are_no_more_evidence():
    """A task's state may have moved since fit, and then all its later rows err together."""

    def certificates(n_rows):
        X = rows([n_rows] * N_TASKS, 1, day=20 + np.arange(n_rows * N_TASKS) % n_rows)
        y = X["who"] >= 4
        wrapped = FixedThresholdClassifier(fitted())
        threshold = fitted().certify_threshold(X, y, precision=0.85)
        return fitted().certify(X, y).value, skmeta.certify(wrapped, X, y).value, threshold.value

    assert certificates(50) == pytest.approx(certificates(1))
    assert certificates(1)[0] > 0.2


def test_only_tasks_with_a_later_row_are_counted():
    X = rows([2] * N_TASKS, 1, day=np.where(np.arange(2 * N_TASKS) < 20, 20, 0))
    with pytest.warns(UserWarning, match="Left out: 60 of the 80 rows"):
        assert fitted().certify(X, X["a"] > 0).n_tasks == 10


@pytest.mark.parametrize("order_by", ["t", None])
def test_it_prints_that_tasks_must_be_independent_of_each_other(order_by):
    X = rows([1] * N_TASKS, 1, day=20)
    y, model = X["a"] > 0, fitted(order_by)
    for c in (model.certify(X, y), model.certify_threshold(X, y, precision=0.5)):
        assert "tasks are independent of each other" in words(c)


def test_one_that_an_earlier_release_saved_says_that_it_may_be_too_low(monkeypatch):
    X = rows([1] * N_TASKS, 1, day=20)
    c = fitted().certify(X, X["a"] > 0)
    assert pickle.loads(pickle.dumps(c)) == c
    with monkeypatch.context() as patch:
        patch.setattr("skmeta._saving.versioned.FORMAT_VERSION", 3)
        file = pickle.dumps(c)
    assert "The value may be too low. Call certify again." in words(pickle.loads(file))


def test_a_task_that_repeats_a_few_of_its_stored_rows_is_no_suspect():
    stored = rows([20] * N_TASKS, 1, day=np.arange(20 * N_TASKS) % 20)
    model = clone(fitted()).fit(stored, stored["a"] > 1.5)
    X = stored.assign(t=stored["t"] + 20, a=stored["a"].where(stored["t"] < 4, stored["a"] + 1e-3))
    assert model.certify(X, X["a"] > 1.5).suspects == ()
