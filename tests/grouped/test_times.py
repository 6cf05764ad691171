"""Dates give their calendars where those help, and the column of `order_by` reaches the model."""

import pickle
from functools import cache

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.frozen import FrozenEstimator

from skmeta import GroupedRegressor
from skmeta._grouped.cells import as_numbers
from skmeta._grouped.encoder.calendar import Calendar
from skmeta._grouped.encoder.effects import LabelledRows, as_targets
from tests.grouped.test_grouped import same
from tests.helpers import DATA, quick_regressor


def dates(n, freq):
    return pd.date_range("2021-01-01", periods=n, freq=freq)


def cycles_kept(times, effect, seed=0, n_tasks=10):
    """Every task has a row at each of the `times`, and all share the `effect` of that time."""
    rng = np.random.default_rng(seed)
    who = np.arange(n_tasks).repeat(len(times))
    y = np.tile(effect, n_tasks) + 3 * rng.normal(size=n_tasks)[who] + rng.normal(size=len(who))
    rows = LabelledRows(as_targets(y, are_numbers=True), who, who, np.ones(len(who)))
    return set(Calendar.fit(np.tile(as_numbers(times.to_numpy(), ""), n_tasks), rows).means)


DAILY, MONTHLY, HOURLY = dates(800, "D"), dates(48, "MS"), dates(400, "h")


@pytest.mark.parametrize(
    ("times", "effect", "expected"),
    [
        (DAILY, DAILY.day_of_week == 5, {"weekday"}),
        (DAILY, 2 * (DAILY.month == 12), {"season"}),
        (DAILY[:400], np.sin(DAILY.day_of_year[:400] / 58), set()),
        (MONTHLY, 3 * (MONTHLY.month == 12), {"season"}),
        (MONTHLY, 3 * (MONTHLY.day_of_week == 5), set()),
        (HOURLY, HOURLY.hour > 17, {"hour"}),
        (DAILY, np.arange(800) / 100, set()),
    ],
)
def test_a_cycle_is_kept_where_it_explains_the_targets(times, effect, expected):
    assert cycles_kept(times, effect) == expected


@pytest.mark.parametrize("shocks", [np.asarray, np.cumsum], ids=["of a day", "lasting"])
def test_shocks_that_all_tasks_share_are_no_cycle(shocks):
    effects = np.random.default_rng(0).normal(size=(20, len(DAILY)))
    assert sum(bool(cycles_kept(DAILY, shocks(effect))) for effect in effects) <= 2


def shops(days):
    """Sales rise by 0.1 a day, and are 3 higher on Saturdays."""
    rng = np.random.default_rng(days[0])
    who, day = (a.ravel() for a in np.meshgrid(range(20), days))
    X = pd.DataFrame({"who": who, "x": rng.normal(size=len(who)), "date": DAILY[day]})
    y = (
        X["x"]
        + who % 3
        + day / 10
        + 3 * (DAILY[day].day_of_week == 5)
        + rng.normal(size=len(who)) / 4
    )
    return X, y.to_numpy()


X, y = shops(range(35))
LATER, LATER_Y = shops(range(35, 49))


def regressor(max_iter=1, **params):
    meta = quick_regressor(max_iter=max_iter, family="gaussian")
    return GroupedRegressor(meta, **{"groups": "who", "holdout": 0, "random_state": 0} | params)


@cache
def fitted(order_by="date"):
    return regressor(max_iter=60, order_by=order_by).fit(X, y)


def names_of(model):
    return model.estimator_[0].get_feature_names_out().tolist()


@pytest.mark.parametrize("order_by", ["date", None])
def test_the_trend_and_the_weekday_go_on(order_by):
    model = pickle.loads(pickle.dumps(fitted(order_by)))
    assert names_of(model)[:3] == ["x", "date", "date_weekday_Mon"]
    assert model.estimator_[0].time_columns == (list(range(1, 9)) if order_by else [])
    assert np.std(model.predict(LATER) - LATER_Y) < 0.45
    assert abs(np.mean(model.predict(LATER) - LATER_Y)) < 0.35
    same(model.predict(pl.from_pandas(LATER)), model.predict(LATER))
    same(model.predict(LATER[25:26]), model.predict(LATER)[25:26])


def test_the_effect_of_a_date_is_its_trend():
    assert fitted(None).task_effects(range(20))["effect_date"].mean() == pytest.approx(0.1, rel=0.2)


def test_an_unknown_time_is_the_latest_on_an_average_day():
    encoded = fitted().estimator_[0].transform(LATER[["x"]])
    same(encoded[:, 1], as_numbers(X["date"].to_numpy(), "").max())
    same(encoded[:, 2:], 1 / 7)


def test_predicting_needs_no_time_but_learning_does():
    model, is_missing = fitted(), LATER.index % 2 == 0
    with_gaps = LATER.assign(date=LATER["date"].mask(is_missing))
    without = model.predict(LATER.drop(columns="date"))
    same(model.predict(with_gaps), np.where(is_missing, without, model.predict(LATER)))
    table = model._model.read(LATER.drop(columns="date"), with_times=False)
    assert table.time_column is None
    assert np.isnan(table.times).all()
    with pytest.raises(ValueError, match="lacks the column 'x'"):
        model.predict(LATER[["who"]])
    for method in (model.partial_fit, model.certify, regressor(order_by="date").fit):
        with pytest.raises(ValueError, match="Row 0 has no time in column 'date'"):
            method(with_gaps, LATER_Y)


def test_what_a_feature_says_is_not_given_twice():
    model = regressor(order_by="date")
    assert model.fit(X.assign(day=X["date"]), y).estimator_[0].time_columns == []
    names = names_of(model.fit(X.assign(turn=X.index // 20), y))
    assert "date" not in names
    assert "date_weekday_Sat" in names


@pytest.mark.parametrize("order_by", [None, "turn"])
def test_a_frozen_model_takes_no_other_column_for_its_time(order_by):
    table = X.drop(columns="date").assign(**{order_by: X.index} if order_by else {})
    model = GroupedRegressor(FrozenEstimator(fitted()), groups="who", order_by=order_by)
    stored = model.fit(table, y)._model.store.segments[0].rows
    same(stored.X[:, 1], fitted().estimator_[0].clock_.latest)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_saved_model_still_ignores_the_time():
    file = joblib.load(DATA / "format_2" / "grouped_regressor.joblib")
    model, table = file["saved"], pd.DataFrame(file["task"][0])
    same(model.predict(table.assign(day="day 1")), model.predict(table))
