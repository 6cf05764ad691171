"""What `summary` reports: effects with intervals, the shares of the variance, and the drift."""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from sklearn.preprocessing import StandardScaler

from skmeta import (
    GroupedClassifier,
    GroupedRegressor,
    PACBayesMetaClassifier,
    PACBayesMetaRegressor,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*held out")

TRUTH = pd.Series({"dose": 1.0, "cents": -0.005, "plan_b": 0.5, "age": 0.4})


def table(n_tasks=150, n_rows=10, seed=0):
    """The table, each row's latent, and the generator. Only the effect of dose differs by task."""
    rng = np.random.default_rng(seed)
    who = np.arange(n_tasks).repeat(n_rows)
    dose, cents = rng.normal([0, 500], [1, 100], (len(who), 2)).T
    is_b, age = rng.random(len(who)) < 0.5, rng.normal(size=n_tasks)[who]
    levels, slopes = rng.normal(0, [1, 0.5], (n_tasks, 2))[who].T
    latent = np.column_stack([dose, cents - 500, is_b, age]) @ TRUTH + levels + slopes * dose
    columns = {"dose": dose, "cents": cents, "plan": np.where(is_b, "b", "a"), "age": age}
    return pd.DataFrame({"id": who} | columns), latent, rng


def regressor(family="gaussian", max_iter=20, **params):
    meta = PACBayesMetaRegressor(family=family, max_iter=max_iter)
    return GroupedRegressor(meta, groups="id", holdout=0, random_state=0).set_params(**params)


def classifier(max_iter=20, **params):
    meta = PACBayesMetaClassifier(max_iter=max_iter, **params)
    return GroupedClassifier(meta, groups="id", holdout=0, random_state=0)


@cache
def fitted():
    X, latent, rng = table()
    y = 3 * (latent + rng.normal(size=len(latent)))
    return regressor(max_iter="auto").fit(X, y), X, y


def effects_of(model):
    return model.summary().effects.set_index("column")


def assert_holds_the_truth(effects, truth=TRUTH):
    assert effects.index.tolist() == truth.index.tolist()
    half_widths = (effects["high"] - effects["low"]) / 2
    assert ((effects["effect"] - truth).abs() < 1.5 * half_widths).all()
    assert (half_widths < 0.8 * truth.abs()).all()


def test_numbers_have_effects_in_their_own_units_and_the_true_variances():
    model, _, _ = fitted()
    summary = model.summary()
    effects = effects_of(model)
    assert_holds_the_truth(effects, 3 * TRUTH)
    assert effects.loc["dose", "task_std"] == pytest.approx(1.5, rel=0.3)
    assert 100 * effects.loc["cents", "task_std"] < 0.6
    assert effects.loc["age", "task_std"] == 0
    true_variances = {"columns": 1.47, "tasks": 1.25, "drift": 0, "noise": 1}
    shares = {name: part / 3.72 for name, part in true_variances.items()}
    assert summary.variance == pytest.approx(shares, abs=0.06)
    assert summary.half_life is None
    assert "associations" in str(summary)
    assert str(pickle.loads(pickle.dumps(summary))) == str(summary)


def test_intervals_go_by_the_tasks_and_not_by_the_rows():
    widths = effects_of(fitted()[0]).eval("high - low") / (2 * 1.96 * 3)
    # Each task gives one estimate, whose variance is the tasks' own plus that of its ten rows.
    assert widths["age"] == pytest.approx(((1 + 0.12) / 150) ** 0.5, rel=0.2)
    assert widths["dose"] == pytest.approx(((0.25 + 0.12) / 150) ** 0.5, rel=0.2)


def test_the_effects_of_two_classes_are_not_pulled_towards_0():
    X, latent, rng = table(n_tasks=2000, n_rows=6)
    model = classifier(max_iter=140).fit(X, np.where(rng.random(len(X)) < expit(latent), "y", "n"))
    # At the posterior's mode, they would be 0.85 of the truth.
    assert (effects_of(model)["effect"] / TRUTH).mean() == pytest.approx(1, abs=0.1)
    assert "log-odds of 'y'" in " ".join(str(model.summary()).split())


def test_counts_have_effects_per_unit_of_exposure():
    X, latent, rng = table()
    days = np.exp(X["dose"] / 2).to_numpy()
    model = regressor("poisson", exposure="days")
    model.fit(X.assign(days=days), rng.poisson(days * np.exp(latent)))
    assert_holds_the_truth(effects_of(model))


def test_ordered_classes_have_one_effect_and_others_one_for_each_class():
    X, latent, rng = table(n_tasks=300)
    grades = np.digitize(latent + rng.logistic(size=len(X)), [-1, 1])
    assert_holds_the_truth(effects_of(classifier(ordinal=True).fit(X, grades)))

    shared = np.column_stack([X["dose"], X["cents"] - 500, X["plan"] == "b", X["age"]]) @ TRUTH
    tastes = rng.normal(0, 0.7, (300, 3))[X["id"]]
    utilities = np.outer(shared, [-1, 0, 1]) + tastes + rng.gumbel(size=(len(X), 3))
    brands = np.array(["a", "b", "c"])[utilities.argmax(axis=1)]
    effects = effects_of(classifier(max_iter=60, adapt_layers="last").fit(X, brands))
    assert_holds_the_truth(effects[effects["label"] == "a"], -TRUTH)
    assert effects.loc["dose", "effect"].sum() == pytest.approx(0, abs=1e-6)


def test_a_drift_has_its_share_and_its_half_life_in_the_unit_of_time():
    X, latent, rng = table(n_tasks=60, n_rows=40)
    drift = rng.normal(size=(60, 40))
    for step in range(1, 40):  # its half-life is 3 steps
        drift[:, step] = 0.794 * drift[:, step - 1] + 0.608 * drift[:, step]
    X["week"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * (X.index % 40), unit="D")
    y = latent + drift.ravel() + rng.normal(0, 0.5, len(X)) + 0.004 * 7 * (X.index % 40)
    summary = regressor(max_iter="auto", order_by="week").fit(X, y).summary()
    assert summary.half_life == pytest.approx(21, rel=0.4)
    assert summary.variance["drift"] == pytest.approx(0.9 / 4.07, abs=0.07)
    assert " days." in str(summary)
    with_trend = pd.concat([TRUTH.drop("age"), pd.Series({"week": 0.004})])  # a day
    assert_holds_the_truth(summary.effects.set_index("column").drop("age"), with_trend)


def test_a_column_that_others_determine_has_no_effect_of_its_own():
    _, X, y = fitted()
    X = X.assign(fee=np.where(X["plan"] == "b", 20, 5), euros=X["cents"] / 100)
    X = X[["id", "fee", "dose", "cents", "plan", "age", "euros"]]
    effects = effects_of(regressor().fit(X, y))
    assert effects.loc[["fee", "euros"], ["effect", "low", "high"]].isna().all(axis=None)
    assert_holds_the_truth(effects.drop(["fee", "euros"]), 3 * TRUTH)


def test_it_rests_on_the_rows_that_the_model_holds_or_on_a_sample(monkeypatch):
    model = copy.copy(fitted()[0]).forget(range(50))
    assert (model.summary().n_tasks, model.summary().n_rows) == (100, 1000)
    X, latent, rng = table(n_tasks=20, n_rows=100, seed=1)
    model.partial_fit(X.assign(id=-1 - X["id"]), 3 * (latent + rng.normal(size=len(X))))
    monkeypatch.setattr("skmeta._grouped.average_effects._MOST_ROWS", 1600)
    summary = model.summary()
    assert summary.n_tasks == 120
    assert 1400 < summary.n_rows <= 1600
    assert "a sample of" in " ".join(str(summary).split())
    assert_holds_the_truth(effects_of(model), 3 * TRUTH)


def test_the_effects_come_in_the_kind_of_table_that_fit_got_through_any_transformer():
    _, X, y = fitted()
    X = X.drop(columns="plan")
    expected = regressor().fit(X, y).summary().effects
    of_polars = regressor().fit(pl.DataFrame(X.to_dict("list")), y).summary().effects
    assert isinstance(of_polars, pl.DataFrame)
    np.testing.assert_allclose(of_polars["low"], expected["low"])
    of_array = regressor(groups=0).fit(X.to_numpy(), y).summary().effects
    assert of_array["column"].tolist() == ["1", "2", "3"]
    np.testing.assert_allclose(of_array["low"], expected["low"])
    scaled = regressor(estimator__preprocessor=StandardScaler()).fit(X, y).summary().effects
    np.testing.assert_allclose(scaled["low"], expected["low"], rtol=0.05)


def test_a_table_of_ids_alone_has_variances_and_no_effects():
    _, X, y = fitted()
    summary = regressor().fit(X[["id"]], y).summary()
    assert len(summary.effects) == 0
    assert summary.variance["tasks"] == pytest.approx(1.16 / 3.72, abs=0.1)
    assert "is noise" in " ".join(str(summary).split())
    assert "task_std" not in str(summary)


def test_the_columns_share_of_the_variance_is_not_shrunk_as_a_classifiers_weights_are():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": np.arange(300).repeat(12), "dose": rng.normal(size=3600)})
    latents = 1.5 * X["dose"] + 1.5 * rng.normal(size=300).repeat(12)
    y = latents + rng.logistic(size=3600) > 0
    variance = classifier(max_iter="auto").fit(X, y).summary().variance
    true_noise = 1 / np.mean(expit(latents) * expit(-latents))
    assert variance["columns"] / variance["noise"] == pytest.approx(1.5**2 / true_noise, rel=0.1)


def test_users_text_stays_text():
    _, X, y = fitted()
    X = X.rename(columns={"dose": "<b>{0}</b>"}).replace({"b": "<i>"})
    page = classifier(max_iter=1).fit(X, np.where(y > 0, "<u>{x}", "<a>")).summary()._repr_html_()
    assert all(f"<{tag}>" not in page for tag in "biu")
    assert "&lt;b&gt;{0}" in page
    assert "&lt;u&gt;{x}" in page


def test_what_it_cannot_read_is_refused(monkeypatch):
    model, X, y = fitted()
    with pytest.raises(ValueError, match='adapt_layers="last"'):
        regressor(max_iter=1, estimator__adapt_layers="all").fit(X, y).summary()
    with pytest.raises(ValueError, match="holds rows"):
        copy.copy(model).forget(range(150)).summary()
    monkeypatch.setattr("skmeta._grouped.average_effects.MOST_COEFFICIENTS", 3)
    with pytest.raises(ValueError, match="at most 3 coefficients"):
        model.summary()


@pytest.mark.filterwarnings("ignore:groups='id' has")
@pytest.mark.parametrize("ids", [0, range(1500)], ids=["one task", "one row a task"])
def test_a_table_without_groups_is_read_as_a_plain_regression(ids):
    _, X, y = fitted()
    effects = effects_of(regressor().fit(X.assign(id=ids), y))
    np.testing.assert_allclose(effects["effect"], 3 * TRUTH, rtol=0.35)


def test_a_classifiers_task_effects_are_not_flattened_by_its_doubt():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": np.arange(200).repeat(10), "price": rng.normal(size=2000)})
    slopes = rng.normal(3, 2, 200).repeat(10)
    model = classifier(max_iter="auto").fit(X, slopes * X["price"] + rng.logistic(size=2000) > 0)
    assert model.task_effects()["effect_price"].mean() == pytest.approx(3, rel=0.3)
