"""Sets, intervals and thresholds."""

import copy
import pickle
from contextlib import nullcontext
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn.model_selection import GridSearchCV

from skmeta import GroupedClassifier, GroupedRegressor, plot
from skmeta._certificates.coverage import Bin
from skmeta._certificates.thresholds import GRID, Counts, Search
from tests.helpers import DATA, first_sentence, quick, quick_regressor, words


def customers(n_tasks, seed, first_id=0, n_rows=8):
    """The same seed gives the same customers. Their noise is skewed."""
    levels = np.random.default_rng(seed).normal(0, 2, n_tasks)
    rng, (day, who) = (
        np.random.default_rng([seed, n_rows]),
        np.divmod(np.arange(n_tasks * n_rows), n_tasks),
    )
    x = rng.normal(size=len(who))
    y = 2 * x + levels[who] + rng.exponential(size=len(who)) - 1
    return pd.DataFrame({"who": who + first_id, "day": day, "x": x}), y


def labelled(table):
    return table[0], np.where(table[1] > 0, "yes", "no")


def classifier(**params):
    meta = quick(adapt_layers="last", max_iter=60)
    return GroupedClassifier(meta, **{"groups": "who", "order_by": "day", "holdout": 300} | params)


@cache
def fitted():
    return classifier().fit(*labelled(customers(400, 0)))


@cache
def regressor():
    model = GroupedRegressor(
        quick_regressor(family="gaussian", max_iter=30), groups="who", order_by="day", holdout=300
    )
    return model.fit(*customers(400, 0))


NEW = customers(1500, 1, 1000)
LATER = labelled(customers(400, 0, n_rows=6))
LATER[0]["day"] += 8


def with_known_rows(model, X, y, count):
    past, now = X["day"] < count, X["day"] == count
    return copy.copy(model).partial_fit(X[past], y[past]), X[now], y[now]


@pytest.mark.parametrize("count", [0, 2, 6])
def test_sets_and_intervals_hold_their_level_however_many_rows_are_known(count):
    model, X, y = with_known_rows(fitted(), *labelled(NEW), count)
    sets, sure = model.predict_set(X), model.predict_set(X, 0.9, delta=0.05)
    assert sets.dtype == bool
    assert sets.any(1).all()
    assert (sure >= sets).all()
    assert 0.86 < sets[np.arange(len(y)), 1 * (y == "yes")].mean() < 0.95
    assert 0.9 < sure[np.arange(len(y)), 1 * (y == "yes")].mean() < 0.97
    model, X, y = with_known_rows(regressor(), *NEW, count)
    for delta, least in ((None, 0.86), (0.05, 0.9)):
        low, high = model.predict_interval(X, delta=delta).T
        assert least < np.mean((low <= y) & (y <= high)) < least + 0.08


def test_the_certificate_of_coverage_says_what_holds_and_how_large_the_sets_are():
    c = fitted().certify_coverage(0.9)
    assert (c.value, c.n_tasks) == (pytest.approx(0.1), 300)
    assert c.empirical_error < 0.1 < 1 < c.mean_size < 1.6
    assert sum(share for _, share in c.delta_shares) == pytest.approx(c.delta)
    assert "contains the true answer for at least 90% of the rows of new tasks" in words(c)
    assert "predict_set(X, confidence_level=0.9, delta=0.05)" in first_sentence(c)
    assert "rows adapted on: 0, 1 to 3, 4 or more" in words(c)
    assert "nor for the tasks that you passed to fit" in words(c)
    asked = (with_known_rows(regressor(), *NEW, count)[:2] for count in range(8))
    width = np.mean([np.diff(model.predict_interval(X, 0.8, 0.1)) for model, X in asked])
    assert regressor().certify_coverage(0.8, delta=0.1).mean_size == pytest.approx(width, rel=0.05)


def test_too_few_held_out_tasks_are_said_and_the_models_own_answer_stands_in():
    X, y = customers(40, 0)
    model = classifier(holdout=5).fit(*labelled((X, y)))
    c = model.certify_coverage()
    assert c.is_vacuous
    assert "it takes at least 3" in c.reason
    assert "there are 5." in c.reason
    with pytest.raises(ValueError, match="it takes at least 3"):
        model.predict_set(X, delta=0.05)
    with pytest.warns(UserWarning, match=r"Too few tasks .* at least 9 .* there are 5\."):
        sets = model.predict_set(X)
    np.testing.assert_array_equal(sets.sum(1) == 1, model.predict_proba(X).max(1) >= 0.9)
    cut = model.certify_threshold(recall=0.9)
    assert cut.threshold is None
    assert "takes at least 30 tasks with positive rows" in words(cut)
    for holdout in (0, 5):
        model = GroupedRegressor(
            quick_regressor(family="gaussian", max_iter=30), groups="who", holdout=holdout
        ).fit(X, y)
        own = model.estimator_[-1].predict_interval(model.estimator_[0].transform(X[:5]))
        with pytest.warns(UserWarning, match="Too few") if holdout else nullcontext():
            np.testing.assert_allclose(model.predict_interval(X[:5].assign(who=-1)), own)


@pytest.mark.parametrize("holdout", [5, 25])
@pytest.mark.filterwarnings("ignore:Too few tasks were held out")
def test_a_higher_level_never_gives_a_smaller_set_or_interval(holdout):
    X, y = customers(100, 0)
    y += 10 * (np.random.default_rng(0).random(len(y)) < 0.06)
    levels = [0.5, 0.8, 0.9, 0.95, 0.97, 0.99, 0.9999]
    model = GroupedRegressor(
        quick_regressor(family="gaussian", max_iter=30), groups="who", holdout=holdout
    ).fit(X, y)
    low, high = np.transpose([model.predict_interval(X, level) for level in levels])
    assert (np.diff(low) <= 0).all()
    assert (np.diff(high) >= 0).all()
    with pytest.warns(UserWarning, match=rf"confidence_level=0.99.*least 99 .*are {holdout}\."):
        model.predict_interval(X, 0.99)
    model = classifier(holdout=holdout).fit(X, y > 0)
    sets = np.array([model.predict_set(X, level) for level in levels])
    assert (sets[1:] >= sets[:-1]).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_model_of_format_2_says_what_it_lacks():
    model = joblib.load(DATA / "format_2" / "grouped_classifier.joblib")["saved"]
    assert "Fit it again" in model.certify_coverage().reason
    for call in (model.refit, lambda: model.task_effects([0])):
        with pytest.raises(ValueError, match="needs the raw rows"):
            call()


def test_a_label_that_the_model_lacks_is_never_covered():
    scores = np.append(np.linspace(0, 1, 80), [np.inf] * 20)
    one = Bin(scores, np.arange(100), np.ones(100), np.zeros(100, dtype=bool), np.array(1.0))
    assert np.isnan(one.threshold(0.1, None))
    assert one.misses(one.threshold(0.3, None)).sum() == 29


def test_the_certified_level_fails_at_most_delta_of_the_time_and_the_average_one_more():
    """With uniform scores, the k-th of n misses too many with a binomial chance."""
    one = Bin(np.arange(200.0), np.arange(200), np.ones(200), np.zeros(200, bool), np.array(1.0))
    sure, usual = (binom.sf(one.threshold(0.1, delta), 200, 0.9) for delta in (0.1, None))
    assert 0.001 < sure <= 0.1 < 0.4 < usual


@pytest.mark.parametrize(
    "asked", [{"precision": 0.85}, {"recall": 0.9}, {"precision": 0.7, "recall": 0.7}]
)
def test_a_threshold_keeps_its_promise_on_new_tasks(asked):
    c = fitted().certify_threshold(**asked)
    steps = (with_known_rows(fitted(), *labelled(NEW), count) for count in range(8))
    called, y = np.hstack(
        [[m.predict_proba(X)[:, 1] >= c.threshold, y == "yes"] for m, X, y in steps]
    )
    found = {"precision": y[called].mean(), "recall": called[y].mean()}
    for name, target in asked.items():
        assert getattr(c, name) == target < found[name] < target + 0.07 * len(asked) ** 2
    assert "over the first 16 rows of new tasks" in first_sentence(c)
    assert "no task counts for more than" in first_sentence(c)
    assert sum(share for _, share in c.delta_shares) == pytest.approx(c.delta)


def test_a_threshold_for_known_tasks_comes_from_their_later_rows():
    X, y = LATER
    c = fitted().certify_threshold(X, y, precision=0.93, pos_label="no")
    called = fitted().predict_proba(X)[:, 0] >= c.threshold
    assert c.empirical_error == pytest.approx(np.mean(y[called] != "no"))
    assert 0.03 < c.empirical_error < 0.07
    assert "flagging a row as 'no' whenever that class's probability is at least" in words(c)
    assert "the same 400 tasks" in words(c)
    with pytest.raises(ValueError, match="last row that the model has"):
        fitted().certify_threshold(X.assign(day=0), y, precision=0.9)
    display = plot.ThresholdDisplay.from_estimator(fitted(), X, y, pos_label="no", certificate=c)
    assert display.precision[display.thresholds.index(c.threshold)] == pytest.approx(
        1 - c.empirical_error
    )
    assert display.ax_.lines[2].get_xdata()[0] == c.threshold
    assert plot.ThresholdDisplay.from_estimator(fitted()).recall[0] == 1


def test_a_threshold_that_cannot_pass_says_what_it_would_take():
    both = fitted().certify_threshold(precision=0.93, recall=0.95)
    assert (both.threshold, both.is_vacuous) == (None, True)
    assert "takes a threshold of at least" in words(both)
    assert "times as many" in words(
        fitted().certify_threshold(LATER[0][:40], LATER[1][:40], precision=0.9)
    )
    shuffled = np.random.default_rng(0).permutation(LATER[1])
    assert "takes a better model" in words(
        fitted().certify_threshold(LATER[0], shuffled, precision=0.9)
    )
    for options, message in (
        ({}, "needs a precision"),
        ({"recall": 0.5, "pos_label": 1}, "pos_label must"),
    ):
        with pytest.raises(ValueError, match=message):
            fitted().certify_threshold(**options)


def test_the_search_for_a_precision_never_steps_over_a_failure():
    """The rows near 0.75 are all wrong, and many right ones below would make up for them."""
    chances = np.repeat([0.95, 0.75, 0.5], [100, 30, 3000])
    counts = Counts.of(np.arange(3130), chances, chances != 0.75, np.zeros(3130, dtype=bool))
    search = Search(counts, None)
    assert search.margin("precision", 0, 0.9, 0.05) > 0
    assert 0.75 < GRID[search.allowed("precision", 0.9, 0.05)[0][0]] < 0.78


def test_a_rare_class_is_not_drowned_by_the_rows_that_are_not_flagged():
    chances, is_positive = np.repeat([0.9, 0.01], [300, 6000]), np.arange(6300) < 246
    counts = Counts.of(np.arange(6300), chances, is_positive, np.zeros(6300, dtype=bool))
    assert Search(counts, None).margin("precision", 70, 0.7, 0.05) > 3


def test_suspects_give_no_evidence_for_a_threshold():
    for is_suspect, passes in ((False, True), (True, False)):
        counts = Counts.of(
            np.arange(99), np.full(99, 0.95), np.ones(99, bool), np.full(99, is_suspect)
        )
        assert bool(Search(counts, None).allowed("precision", 0.9, 0.05)[0]) == passes


def test_a_search_is_paid_for():
    X, y = labelled(customers(400, 0))
    search = GridSearchCV(classifier(), {"estimator__max_iter": [1, 60]}, cv=2).fit(X, y)
    paid, plain = (m.certify_coverage() for m in (search.best_estimator_, fitted()))
    assert (paid.n_candidates, paid.delta_shares[0][1]) == (2, plain.delta_shares[0][1] / 2)
    assert paid.mean_size > plain.mean_size
    cut = search.best_estimator_.certify_threshold(recall=0.9)
    assert cut.delta_shares[0] == ("recall", 0.025)


def test_what_is_kept_is_saved_stays_until_the_next_fit_and_is_not_shared():
    model = pickle.loads(pickle.dumps(fitted())).partial_fit(*LATER).forget([1, 2])
    assert model.certify_coverage() == fitted().certify_coverage()
    assert model.certify_threshold(recall=0.9) == fitted().certify_threshold(recall=0.9)
    scores = fitted()._model.coverage.bins[0].scores.tobytes()
    assert scores in pickle.dumps(fitted())
    assert scores not in pickle.dumps(fitted().estimator_)
