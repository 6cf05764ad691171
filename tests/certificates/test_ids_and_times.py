"""In one table, ids and times decide what is measured, and never what is in the rows."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split

from skmeta import GroupedClassifier
from skmeta._data.splits import between_times
from tests.helpers import first_sentence, quick, words

START = pd.Timestamp("2024-03-01")
WITH_TIMES = (
    "Each row was predicted with its time. The certificate does not cover rows that come "
    "without 'at'."
)


def grouped(estimator=None, **params):
    estimator = estimator or quick(adapt_layers="last")
    return GroupedClassifier(estimator, groups="who", random_state=0, **params)


def visits(seed, days, n_rows=1, n_people=80, first_id=0):
    """Each visit has `n_rows` and a mood, which is the answer to all of them."""
    rng = np.random.default_rng(seed)
    who, day = (a.ravel().repeat(n_rows) for a in np.meshgrid(range(n_people), days))
    X = pd.DataFrame({"who": who + first_id, "x": rng.normal(size=len(who))})
    X["at"] = START + pd.to_timedelta(24 * day + 12, unit="h")
    return X, rng.integers(2, size=len(who) // n_rows).repeat(n_rows)


@cache
def in_time():
    return grouped(order_by="at").fit(*visits(0, range(8)))


def joined(*parts):
    return pd.concat([X for X, _ in parts]), np.concatenate([y for _, y in parts])


def test_customers_with_every_feature_missing_all_count():
    def draw(seed):
        rng, who = np.random.default_rng(seed), np.arange(5000) // 10
        X, is_empty = rng.normal(size=(5000, 2)), who % 25 == 0
        y = np.where(is_empty, rng.random(5000) < 0.5, X[:, 0] > 1.5)
        return pd.DataFrame(np.where(is_empty[:, None], np.nan, X)).assign(who=who + 500 * seed), y

    rename = {"columns": {0: "a", 1: "b"}}
    (X, y), (fresh, fresh_y) = draw(0), draw(1)
    model = grouped().fit(X.rename(**rename), y)
    c = model.certify(fresh.rename(**rename), fresh_y, method="holdout")
    assert (c.n_tasks, c.conditions, c.notes) == (500, (), ())
    assert np.mean(c.risks[::25]) == pytest.approx(0.5, abs=0.1)


def test_rows_that_the_encoder_makes_alike_are_no_copies():
    def draw(seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.integers(10**6, size=(1600, 8))).map("c{}".format).add_prefix("id")
        return X.assign(who=np.arange(1600) % 80), rng.random(1600) < 0.06

    model = grouped().fit(*draw(0))
    assert model.certificate_.empirical_error < 0.1
    assert model.certify(*draw(1)).value < 0.09


def test_distinct_timestamps_within_an_hour_all_count():
    def draw(seed):
        X, y = visits(seed, range(15))
        seconds = np.random.default_rng(seed).uniform(0, 3600, len(X))
        return X[["who"]].assign(at=START + pd.to_timedelta(seconds, unit="s")), y

    c = grouped().fit(*draw(0)).certify(*draw(1))
    assert (c.sizes, c.notes) == ((1200,), ())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda at: at.dt.floor("D"), "None of the 240 rows is later"),
        (lambda at: at + pd.Timedelta(hours=1), "80 of the 80 rows were seen"),
        (lambda at: at + pd.Timedelta(days=30), "240 of the 240 rows were seen"),
    ],
)
def test_stored_rows_with_other_times_certify_nothing(change, message):
    X, y = visits(1, range(8, 11))
    model = copy.copy(in_time()).partial_fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.certify(X.assign(at=change(X["at"])), y)


def test_only_rows_after_the_last_stored_time_count_and_there_is_one_count():
    X, X_test, y, y_test = train_test_split(*visits(0, range(12)), random_state=0)
    n_later = (X_test["at"] > X_test["who"].map(X.groupby("who")["at"].max())).sum()
    model = grouped(order_by="at").fit(X, y)
    with pytest.warns(UserWarning, match=f"Left out: {240 - n_later} of the 240 rows") as caught:
        c = model.certify(X_test, y_test)
    assert sum(c.sizes) == n_later
    assert [str(each.message) for each in caught] == [c.notes[0]]
    assert c.notes[1:] == (WITH_TIMES,)


def test_a_cut_never_falls_within_a_visit():
    two, one = visits(0, [0, 1], 5), visits(1, [0], 10, 20, first_id=100)
    model = grouped(order_by="at", holdout=0.6).fit(*joined(two, one))
    assert (model.certificate_.n_tasks, model.certificate_.conditions) == (60, ())
    assert model.certified_bound_ > 0.5
    with pytest.warns(UserWarning, match=r"Skipped 20 of 100 tasks \(100, 101"):
        c = in_time().certify(*joined(one, visits(2, [0, 1], first_id=200)), method="holdout")
    assert "among tasks that have a later row" in words(c)
    assert "Left out: 20 of the 100 tasks, which have no later row" in words(c)


def test_a_cut_moves_on_to_the_next_time_or_else_back():
    times, sizes = np.array([0, 1, 1, 2, 2, 3, 3, 3, 3, 3, 0, 1]), np.array([4, 4, 2, 2])
    assert between_times(np.array([2, 2, 1, 1]), sizes, times, True).tolist() == [3, 1, 2, 1]
    assert between_times(np.array([2, 2, 0, 5]), sizes, times, False).tolist() == [3, 4, 0, 2]


def test_it_names_the_period():
    period = "in the period from 2024-03-01T12:00 to 2024-03-08T12:00 in 'at'."
    assert first_sentence(in_time().certificate_).endswith(period)
    X, y = visits(1, [9, 10])
    c = in_time().certify(X.assign(at=X["at"].dt.floor("D")), y)
    assert c.period == "from 2024-03-10 to 2024-03-11 in 'at'"


def test_a_frozen_model_holds_its_ids_and_a_bare_estimator_says_that_it_does_not():
    same, new = visits(1, range(10, 16)), visits(2, range(10, 16), n_people=30, first_id=100)
    model = grouped(FrozenEstimator(in_time()), order_by="at", holdout=0.5)
    assert "knows every one of these tasks" in model.fit(*same).certificate_.reason
    again = grouped(FrozenEstimator(model), order_by="at", holdout=0.5).fit(*joined(same, new))
    for c in (copy.copy(model).fit(*joined(same, new)).certificate_, again.certificate_):
        assert (c.n_tasks, c.notes) == (
            30,
            ("Left out: 80 of the 110 tasks, which have known ids.", WITH_TIMES),
        )

    model.fit(*new)
    with pytest.raises(ValueError, match="80 of the 80 tasks"):
        model.certify(*same, method="holdout")
    with pytest.raises(ValueError, match="None of the 640 rows is later"):
        model.certify(*visits(0, range(8)))
    bare = grouped(FrozenEstimator(in_time().estimator_), order_by="at").fit(*same)
    assert "The frozen estimator holds no ids, so skmeta" in words(bare.certificate_)
    np.testing.assert_array_equal(*(m.fit(*same).predict_proba(same[0]) for m in (model, bare)))
