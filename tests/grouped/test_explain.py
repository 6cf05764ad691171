"""`explain`, and its display."""

from copy import copy
from functools import cache
from itertools import product

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from torch import nn

from skmeta import GroupedClassifier, GroupedRegressor, plot
from skmeta._grouped import explaining
from tests.helpers import DATA, drifting_table, learner_for, quick, quick_regressor, targets_for

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "who": np.arange(300) % 30,
        "$price$": RNG.lognormal(0, 0.5, 300),
        "(task)": RNG.normal(size=300),  # noise, under a name of ours
        "fixed": 1.0,
        "sky": RNG.choice(["rain", "sun"], 300, p=[0.3, 0.7]),
    }
)
SCORES = 2 * X["$price$"] + (X["sky"] == "sun") + np.sin(X["who"]) + RNG.normal(0, 0.1, 300)
ASKED = X[7:11].assign(who=[7, 8, 9, -1], fixed=5.0)


def regressor(estimator=None, **params):
    estimator = estimator or quick_regressor(family="gaussian", max_iter=5)
    return GroupedRegressor(estimator, **{"groups": "who", "holdout": 0} | params)


@cache
def fitted():
    return regressor(random_state=0).fit(X, SCORES)


def test_rows_sum_to_the_prediction_and_unused_columns_get_nothing():
    model = fitted()
    parts = model.explain(ASKED)
    assert parts.columns.tolist() == ["(baseline)", *X.columns[1:], "(task)_2"]
    assert parts.index.equals(ASKED.index)
    assert_allclose(parts.sum(axis=1), model.predict(ASKED), atol=1e-5)
    added = model.predict(ASKED) - model.predict(ASKED.assign(who=-1))
    assert_allclose(parts["(task)_2"], added, atol=1e-5)
    assert parts["(task)_2"].iloc[-1] == 0
    assert (parts["fixed"] == 0).all()
    assert parts["(task)"].abs().max() < 0.1
    assert_allclose(parts["$price$"], 2 * (ASKED["$price$"] - X["$price$"].mean()), atol=0.15)


def test_a_row_is_explained_alike_alone_in_pieces_and_from_polars(monkeypatch):
    together = fitted().explain(ASKED)
    monkeypatch.setattr(explaining, "_ROWS_AT_ONCE", 7)
    assert_allclose(fitted().explain(pl.from_pandas(ASKED[2:3])), together[2:3], atol=1e-5)


def test_a_frozen_prior_explains_columns_in_another_order():
    backwards = pl.from_pandas(X[X.columns[::-1]])
    model = regressor(FrozenEstimator(fitted().estimator_)).fit(backwards, SCORES)
    parts, expected = model.explain(backwards[:3]), fitted().explain(X[:3])
    assert_allclose(parts.select(list(expected.columns)).to_numpy(), expected, atol=1e-4)


@pytest.mark.parametrize("has_transformers", [False, True])
def test_a_linear_model_gives_coefficient_times_distance_from_the_mean(has_transformers):
    module = nn.Linear(4 - has_transformers, 1)
    estimator = quick_regressor(module=module, family="gaussian", max_iter=5)
    if has_transformers:
        columns = (StandardScaler(), ["$price$"]), (OneHotEncoder(), ["sky"])
        estimator = make_pipeline(make_column_transformer(*columns), estimator)
    model = regressor(estimator).fit(X, SCORES)
    new = ASKED.assign(who=-1)
    slopes = model.predict(new.assign(**{"$price$": new["$price$"] + 1})) - model.predict(new)
    parts = model.explain(ASKED)
    distances = ASKED["$price$"] - X["$price$"].mean()
    assert_allclose(parts["$price$"] / slopes, distances, atol=0.01 if has_transformers else 1e-4)
    assert (parts["(task)"] == 0).all() == has_transformers  # they drop it
    assert_allclose(parts.sum(axis=1), model.predict(ASKED), atol=1e-5)


def test_a_pooled_models_interaction_is_split_between_its_columns():
    signs = np.random.default_rng(1).permutation(np.resize([*product([-1, 1], repeat=3)], (300, 3)))
    table = np.column_stack([X["who"], signs])
    model = regressor(groups=0, pooled_estimator=DecisionTreeRegressor(max_depth=4))
    model.fit(table, signs[:, 0] * signs[:, 1] + 0.1 * X["(task)"])
    [parts] = model.explain([[-1, 1, 1, 1]])
    assert_allclose([parts["1"], parts["2"], parts["3"]], [0.5, 0.5, 0], atol=0.1)
    assert_allclose(sum(parts.tolist()), model.predict([[-1, 1, 1, 1]]), atol=1e-5)


def test_the_time_the_exposure_and_the_region_get_their_due():
    table, _ = drifting_table("gaussian", n_tasks=24, n_rows=12)
    shops = pd.DataFrame({"shop": table[:, 0], "week": table[:, 1]})
    shops = shops.assign(region=shops["shop"] % 2, days=1 + np.arange(len(shops)) % 5)
    rates = np.exp(1 + shops["region"] + 0.1 * shops["week"])
    sales = np.random.default_rng(0).poisson(shops["days"] * rates)
    model = regressor(
        quick_regressor(family="poisson", max_iter=5),
        groups=["region", "shop"],
        order_by="week",
        exposure="days",
    ).fit(shops, sales)
    asked = pd.DataFrame({"shop": [1, 99], "week": 15.5, "region": 1, "days": 8})
    parts = model.explain(asked)
    assert_allclose(parts["days"], np.log(8) - np.log(shops["days"]).mean())
    assert_allclose(parts[["week", "region"]], [[1, 0.5]] * 2, atol=0.25)
    for rows in (asked, asked.drop(columns="week")):
        assert_allclose(model.explain(rows).sum(axis=1), np.log(model.predict(rows)), atol=1e-5)


@pytest.mark.parametrize("kind", ["binary", "ordered", "unordered"])
def test_classes_are_explained_on_the_links_scale(kind):
    y = targets_for(kind, SCORES.to_numpy() - SCORES.mean(), np.random.default_rng(0))
    estimator = learner_for(kind, max_iter=3)
    if kind == "binary":
        estimator = quick(adapt_layers="all", max_iter=3)
    model = GroupedClassifier(estimator, groups="who", holdout=0).fit(X, y)
    p = model.predict_proba(ASKED)
    label = None if kind == "ordered" else model.classes_[0]
    expected = {
        "binary": logit(p[:, 0]),
        "ordered": -logit(p.cumsum(axis=1)[:, :-1]).mean(axis=1),
        "unordered": np.log(p[:, 0]) - np.log(p).mean(axis=1),
    }
    assert_allclose(model.explain(ASKED, label=label).sum(axis=1), expected[kind], atol=1e-4)
    with pytest.raises(ValueError, match="label"):
        model.explain(ASKED, label=None if kind == "unordered" else "no such class")


def test_forgotten_tasks_leave_the_background():
    model = copy(fitted())
    before = model.explain(ASKED)
    model.partial_fit(X[:100].assign(who=77, **{"$price$": 3.0}), SCORES[:100])
    assert (model.explain(ASKED)["$price$"] < before["$price$"] - 0.3).all()
    assert_allclose(model.forget([77]).explain(ASKED), before, atol=1e-6)
    with pytest.raises(ValueError, match="model holds none"):
        model.forget(range(30)).explain(ASKED)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_older_files_are_explained_if_they_have_raw_rows():
    model = joblib.load(DATA / "format_3" / "grouped_poisson.joblib")["saved"]
    snapshot = model._model
    rows = snapshot.layout.table_of(snapshot.raw_rows("").columns)[:3]
    sums = pd.DataFrame(model.explain(rows)).sum(axis=1)
    assert_allclose(sums, np.log(model.predict(rows)), atol=1e-5)


def test_the_display_leads_from_the_baseline_to_the_prediction():
    display = plot.ExplanationDisplay.from_estimator(fitted(), ASKED[:1])
    labels = display.ax_.get_yticklabels()
    assert f"sky = {ASKED['sky'].iloc[0]}" in [label.get_text() for label in labels]
    assert not any(label.get_parse_math() for label in labels)
    last = display.ax_.patches[-1]
    assert_allclose(last.get_x() + last.get_width(), fitted().predict(ASKED[:1]), atol=1e-5)
    with pytest.raises(ValueError, match="4 rows"):
        plot.ExplanationDisplay.from_estimator(fitted(), ASKED)
