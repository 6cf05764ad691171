"""Tables on which it is easy to go wrong: trends, rare labels, slips, and targets with a range."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.metrics import root_mean_squared_error as rmse

from benchmarks.simulated_tables import Size, simulate_linear
from skmeta import (
    GroupedClassifier,
    GroupedRegressor,
    PACBayesMetaClassifier,
    PACBayesMetaRegressor,
)

pytestmark = pytest.mark.filterwarnings("ignore:Too few tasks were held out")


def panel(n_tasks, n_rows, seed=0):
    """A table whose `t` numbers each task's rows, its signal, and the generator that drew them."""
    rng = np.random.default_rng(seed)
    who, t = np.divmod(np.arange(n_tasks * n_rows), n_rows)
    a, b = rng.normal(size=(2, len(who)))
    signal = 1.5 * a + rng.normal(0, 1.5, n_tasks)[who]
    return pd.DataFrame({"id": who, "t": t, "a": a, "b": b}), signal, rng


def random_walks(X, step, rng):
    return pd.Series(rng.normal(0, step, len(X))).groupby(X["id"]).cumsum().to_numpy()


def regressor(max_iter=40, **params):
    meta = PACBayesMetaRegressor(max_iter=max_iter)
    return GroupedRegressor(meta, **{"groups": "id", "random_state": 0} | params)


def classifier(max_iter=40, **params):
    meta = PACBayesMetaClassifier(max_iter=max_iter)
    return GroupedClassifier(meta, **{"groups": "id", "random_state": 0} | params)


def share_within(intervals, y):
    return np.mean((intervals[:, 0] <= y) & (y <= intervals[:, 1]))


@pytest.mark.parametrize(
    ("columns", "order_by"),
    [(["date"], None), (["date"], "date"), (["date", "day"], "day")],
    ids=["as a feature", "as order_by", "as both"],
)
def test_a_trend_in_a_date_goes_on(columns, order_by):
    X, signal, rng = panel(40, 60)
    t = X.pop("t").to_numpy()
    y = signal + 0.5 * t + rng.normal(size=len(t))
    X[columns] = pd.DataFrame(dict.fromkeys(columns, pd.date_range("2024-03-01", periods=60)[t]))
    model = regressor(order_by=order_by, family="gaussian").fit(X[t < 30], y[t < 30])
    is_added = (t >= 30) & (t < 50)
    model.partial_fit(X[is_added], y[is_added])
    assert rmse(y[t >= 50], model.predict(X[t >= 50])) <= 2
    assert share_within(model.predict_interval(X[t >= 50]), y[t >= 50]) >= 0.8


@pytest.mark.parametrize("seed", range(3))
def test_rare_positives_gain_half_as_much_as_by_logistic_regression(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(300 * 240, 6)), columns=list("abcdef"))
    y = rng.random(len(X)) < expit(X["a"] - 5.8)
    known, later = slice(300 * 40), slice(300 * 40, None)
    logistic = LogisticRegression().fit(X[known], y[known]).predict_proba(X[later])
    X["id"] = X.index % 300
    found = classifier().fit(X[known], y[known]).predict_proba(X[later])
    of_constant = log_loss(y[later], np.full(len(found), y[known].mean()))
    gain = of_constant - log_loss(y[later], found)
    assert gain >= (of_constant - log_loss(y[later], logistic)) / 2


@pytest.mark.filterwarnings("ignore:.*target.*")
def test_one_refund_does_not_cost_amounts_their_log_link():
    X, signal, rng = panel(60, 30)
    is_known = X.pop("t") < 20
    means = 20 * np.exp(signal / 2)
    y = rng.gamma(20, means / 20)
    model = regressor().fit(X[is_known], y[is_known])
    before = rmse(means[~is_known], model.predict(X[~is_known]))
    model.partial_fit(X[-1:], [-5.0]).refit()
    assert model.family_ != "gaussian"
    assert rmse(means[~is_known], model.predict(X[~is_known])) <= 1.5 * before


@pytest.mark.parametrize("n_tasks", [100, 110])
def test_a_random_walk_is_followed(n_tasks):
    X, signal, rng = panel(n_tasks, 201)
    y = signal + random_walks(X, 0.25, rng) + rng.normal(0, 0.5, len(X))
    is_known = X["t"] < 200
    model = regressor(order_by="t", family="gaussian").fit(X[is_known], y[is_known])
    assert rmse(y[~is_known], model.predict(X[~is_known])) <= 1


def test_intervals_hold_a_random_walk_far_ahead():
    X, signal, rng = panel(100, 54)
    y = signal + random_walks(X, 0.3, rng) + rng.normal(size=len(X))
    is_known = X["t"] < 30
    model = regressor(max_iter=100, order_by="t", family="gaussian").fit(X[is_known], y[is_known])
    assert share_within(model.predict_interval(X[~is_known]), y[~is_known]) >= 0.85


def test_three_large_tasks_get_their_own_slopes():
    rng = np.random.default_rng(0)
    who = np.tile(np.arange(3), 2500)
    X = pd.DataFrame(rng.normal(size=(len(who), 10))).add_prefix("x")
    slopes = rng.normal(size=10) + rng.normal(size=(3, 10))
    y = (X * slopes[who]).sum(axis=1) + rng.normal(0, 0.2, len(who))
    X["id"] = who
    model = regressor().fit(X[:6000], y[:6000])
    assert rmse(y[6000:], model.predict(X[6000:])) <= 0.24


def test_a_64th_column_in_the_unit_interval_does_not_make_a_table_an_image():
    rng = np.random.default_rng(0)
    amounts = rng.lognormal(0, 2, (60, 40, 4)) * (rng.random((60, 40, 4)) > 0.3)
    y = np.log1p(amounts).sum(axis=2) + rng.normal(size=(60, 1)) + rng.normal(0, 0.5, (60, 40))
    X = np.dstack([amounts / amounts.max(axis=(0, 1)), rng.integers(5, size=(60, 40, 60)) / 4])

    def error(X):
        tasks = list(zip(X[:, :30], y[:, :30], strict=True))
        models = regressor().estimator.set_params(random_state=0).fit(tasks).adapt_many(tasks)
        answers = [model.predict(rows) for model, rows in zip(models, X[:, 30:], strict=True)]
        return rmse(y[:, 30:].ravel(), np.ravel(answers))

    assert error(X) == pytest.approx(error(X[..., :-1]), rel=0.1)


def test_intervals_of_proportions_stay_from_0_to_1():
    X, signal, rng = panel(60, 30)
    is_known = X.pop("t") < 20
    y = expit(signal + rng.normal(size=len(X)))
    intervals = regressor().fit(X[is_known], y[is_known]).predict_interval(X[~is_known])
    assert intervals.min() >= 0
    assert intervals.max() <= 1
    assert share_within(intervals, y[~is_known]) >= 0.85


@pytest.mark.parametrize("order_by", [None, "t"])
@pytest.mark.parametrize("seed", range(4))
def test_a_counter_that_says_nothing_is_not_extrapolated(seed, order_by):
    X, signal, rng = panel(60, 80, seed)
    y = rng.poisson(np.exp(0.3 * signal))
    is_known = X["t"] < 20
    model = regressor(order_by=order_by).fit(X[is_known], y[is_known])
    later = X[~is_known]
    assert model.predict(later).sum() / y[~is_known].sum() == pytest.approx(1, abs=0.2)
    soon, late = (model.predict(later.assign(t=t)).sum() for t in (20, 79))
    assert late / soon == pytest.approx(1, abs=0.05)


def test_a_trend_that_bends_goes_on_with_its_latest_slope():
    X, signal, rng = panel(n_tasks=40, n_rows=14)
    y = signal + 0.2 * X["t"] ** 2 + rng.normal(0, 0.3, len(X))
    is_past = X["t"] < 11
    model = GroupedRegressor(groups="id", order_by="t", family="gaussian", random_state=0)
    errors = model.fit(X[is_past], y[is_past]).predict(X[~is_past]) - y[~is_past]
    # The slope is 4 at the end, and 2 on average. Going on with those is 0.9 and 4.9 too low.
    assert abs(errors.mean()) < 2


def test_sets_of_an_ordered_categorical_have_no_gap():
    X, signal, rng = panel(60, 30)
    is_known = X.pop("t") < 20
    edges = [-np.inf, -0.6, 0.6, np.inf]
    y = pd.cut(signal + rng.logistic(size=len(X)), edges, labels=["low", "mid", "high"])
    model = classifier().fit(X[is_known], y[is_known])
    assert model.classes_.tolist() == ["high", "low", "mid"]
    has_high, has_low, has_mid = model.predict_set(X[~is_known], 0.8).T
    assert np.mean(has_high & has_low) > 0  # or no set could have had a gap
    assert np.mean(has_high & has_low & ~has_mid) == 0


@pytest.mark.parametrize("seed", range(3))
def test_luck_on_a_few_left_out_rows_does_not_bring_in_an_overfitted_network(seed):
    simulation = simulate_linear(Size(tasks=60, rows=2, columns=6), "binary", seed)
    train, new = simulation.train, simulation.tests["new tasks"]
    model = GroupedClassifier(groups="task", random_state=seed)
    model.fit(train.drop(columns="label"), train["label"])
    assert log_loss(new["label"], model.predict_proba(new.drop(columns="label"))) < np.log(2)


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_a_size_column_does_not_explode_for_a_new_task_that_is_larger_than_all(seed):
    # A town's usual stock of houses tells its sales. Its ups and downs say nothing.
    rng = np.random.default_rng(seed)
    town = np.arange(40).repeat(20)
    size = np.exp(rng.normal(7, 0.9, 40))[town]
    X = pd.DataFrame({"id": town, "stock": size * rng.lognormal(0, 0.4, len(town))})
    luck = rng.lognormal(0, 0.2, 40)[town] * rng.lognormal(0, 0.2, len(town))
    model = regressor(family="poisson", holdout=0).fit(X, rng.poisson(0.05 * size * luck))
    city = pd.DataFrame({"id": [-1], "stock": [4 * size.max()]})
    assert 0.05 * size.max() < model.predict(city)[0] < 0.05 * city["stock"][0]
