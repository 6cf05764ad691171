"""`certify_gain`: its limit, what it measures, and the rules that it shares with certificates."""

import copy
import pickle
from functools import cache

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import binom
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skmeta
from skmeta import GroupedClassifier, GroupedRegressor
from skmeta._certificates.gain import best_constant
from skmeta._families.gaussian import Gaussian
from skmeta.bounds._betting_limits import gain_limit
from tests.helpers import DATA, quick, quick_regressor, words

pytestmark = pytest.mark.filterwarnings("ignore:.*(count against|Left out)")


def table(n_tasks, days, seed):
    """Rows by day. A task's level follows from its id."""
    rng = np.random.default_rng(seed)
    who, day = (grid.ravel() for grid in np.meshgrid(np.arange(n_tasks), days))
    X = pd.DataFrame({"who": who, "day": day, "x": rng.normal(size=len(who))})
    return X, np.where(2 * X["x"] + 2 * np.sin(who) + rng.logistic(size=len(who)) > 1, "yes", "no")


TRAINING, LATER = table(60, range(5), seed=0), table(80, [5, 6], seed=1)


def classifier(**params):
    meta = quick(adapt_layers="last", max_iter=20)
    return GroupedClassifier(meta, **{"groups": "who", "order_by": "day", "holdout": 30} | params)


@cache
def fitted():
    return classifier().fit(*TRAINING)


@cache
def held_out_ids():
    model, X = fitted()._model, TRAINING[0]
    return X["who"][~model.encoder.has_trained_on(model.read(X).keys)].unique()


def brier(X, y, chances):
    return pd.Series((chances - (y == "yes")) ** 2).groupby(X["who"].to_numpy()).mean()


def test_the_limit_is_where_the_mean_wealth_reaches_one_over_delta():
    gains, stakes = np.random.default_rng(0).uniform(-0.3, 0.6, 50), [0.95, 0.7, 0.35, 0.15, 0.05]
    limit = gain_limit(gains, 0.05)
    wealth = np.mean([np.prod(1 - s + s * (gains + 1) / (limit + 1)) for s in stakes])
    assert wealth == pytest.approx(20)
    assert gain_limit(gains, 0.05, suspects=gains > 0.5) < limit
    assert gain_limit(gains, 0.05, suspects=True) == gain_limit(-np.ones(9), 0.05) == -1


def test_rare_confident_mistakes_are_covered_and_a_floor_is_caught():
    """Of 200 tasks most gain 0.05, and each loses 1 with the chance 0.06."""
    counts, truth = np.arange(30), 0.94 * 0.05 - 0.06

    def failure_rate(floor):
        limits = [gain_limit(np.where(np.arange(200) < k, floor, 0.05), 0.1) for k in counts]
        return binom.pmf(counts, 200, 0.06) @ (np.array(limits) > truth)

    assert failure_rate(floor=-1) <= 0.1 < 0.9 < failure_rate(floor=-0.1)


def test_held_out_tasks_are_measured_as_in_service_against_the_training_tasks_constant():
    X, y = TRAINING
    is_held_out = X["who"].isin(held_out_ids()).to_numpy()
    gain, constant = fitted().certify_gain(), np.mean(y[~is_held_out] == "yes")
    assert gain.constant == pytest.approx((1 - constant, constant))

    X, y = X[is_held_out], y[is_held_out]
    served = copy.copy(fitted()).forget(held_out_ids())
    assert served.certify_gain() == gain
    shared, in_turn = served.predict_proba(X)[:, 1], []
    for day in range(5):
        is_today = (X["day"] == day).to_numpy()
        in_turn += served.predict_proba(X[is_today])[:, 1].tolist()
        served.partial_fit(X[is_today], y[is_today])
    for name, chances in (("constant", constant), ("shared", shared)):
        gains = brier(X, y, chances) - brier(X, y, np.array(in_turn))
        value = fitted().certify_gain(baseline=name).value
        assert value == pytest.approx(gain_limit(gains.to_numpy(), 0.05), abs=1e-5)
    assert pickle.loads(pickle.dumps(fitted())).certify_gain() == gain
    assert pickle.loads(pickle.dumps(gain)) == gain
    assert "it would take about" in words(gain)
    assert "later rows" in words(gain)


def test_a_mixed_table_is_measured_by_task_and_in_any_order():
    X, y = LATER
    old = TRAINING[0][:9], TRAINING[1][:9]  # too early to count
    order = np.random.default_rng(0).permutation(len(y) + 9)
    X_mixed, y_mixed = pd.concat([X, old[0]]).iloc[order], np.append(y, old[1])[order]
    model, ours = fitted(), brier(X, y, fitted().predict_proba(X)[:, 1])

    def other(X):
        return 1 / (1 + np.exp(X["x"].to_numpy()))

    by_name = pl.DataFrame({"yes": other(X_mixed), "no": 1 - other(X_mixed)})
    for baseline, chances in (
        ("constant", model.certify_gain().constant[1]),
        ("shared", model.predict_proba(X.assign(who=-1))[:, 1]),
        (by_name, other(X)),
        (by_name.to_numpy()[:, ::-1].tolist(), other(X)),
    ):
        gain = model.certify_gain(X_mixed, y_mixed, baseline=baseline, delta=0.1)
        expected = gain_limit((brier(X, y, chances) - ours).to_numpy(), 0.1)
        assert (gain.value, gain.n_tasks) == (pytest.approx(expected, abs=1e-5), 80)
    assert "below that of the other model" in words(gain)
    assert "no rows of 20 of the 80 tasks" in words(gain)
    fresh = X.assign(who=X["who"] + 100)
    assert "partial_fit" in model.certify_gain(fresh, y, baseline="shared").reason


def test_an_unknown_label_counts_against_the_model():
    gain = fitted().certify_gain(LATER[0], np.full(160, "maybe"))
    assert gain.baseline_loss < gain.model_loss == 1
    assert "did no better" in words(gain)


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        (LATER[1], "Labels will not do"),
        (np.full(160, 0.3), "column_stack"),
        (np.full((160, 2), 0.3), "add up to 1"),
        (np.full((160, 2), np.nan), "finite"),
        (np.full((9, 2), 0.5), "has 9 rows"),
        ("mean", "must be"),
        (make_pipeline(quick()), "predictions for X"),
    ],
)
def test_a_baseline_that_could_be_misread_is_refused(baseline, message):
    with pytest.raises(ValueError, match=message):
        fitted().certify_gain(*LATER, baseline=baseline)


def test_a_task_that_is_passed_again_adds_nothing():
    X, y = table(3, range(5, 25), seed=2)
    again = pd.concat([X.assign(who=X["who"] + 100 * k) for k in range(1, 41)])
    gain = fitted().certify_gain(again, np.tile(y, 40))
    assert (gain.n_suspects, gain.beats_baseline) == (117, False)


def test_known_tasks_whose_one_later_row_is_equal_by_chance_are_no_repeats():
    X, y = table(60, [5], seed=2)
    X["x"] = np.sign(X["x"]) * (X["who"] % 10)
    assert X.drop(columns="who").assign(y=y).duplicated().sum() > 20
    assert fitted().certify_gain(X, y).n_suspects == 0


def test_a_cap_of_ones_own_applies_to_both_losses_and_to_the_choice_of_the_constant():
    X = TRAINING[0]
    y, is_first = np.where(X["x"] > 1, 50.0, 0.0) + X["x"], X["day"] < 3
    model = GroupedRegressor(quick_regressor(max_iter=10), groups="who")
    model.fit(X[is_first], y[is_first])
    gain = model.certify_gain(X[~is_first], y[~is_first], cap=1000)
    assert (gain.cap, gain.constant) == (1000, pytest.approx(y[is_first].mean()))
    misses = [y[~is_first] - answers for answers in (gain.constant, model.predict(X[~is_first]))]
    expected = [np.mean(np.square(each / 1000)) for each in misses]
    assert [gain.baseline_loss, gain.model_loss] == pytest.approx(expected)
    with pytest.raises(ValueError, match="pass later rows"):
        model.certify_gain(cap=1000)
    with pytest.raises(ValueError, match="has no cap"):
        fitted().certify_gain(*LATER, cap=1)


def test_copies_in_held_out_tasks_count_against():
    X, y = TRAINING[0].drop(columns="day"), TRAINING[1]
    gain = classifier(order_by=None).fit(pd.concat([X] * 3), np.tile(y, 3)).certify_gain()
    assert gain.model_loss > 2 / 3


def test_the_constant_is_per_unit_of_exposure_and_no_outlier_spoils_it():
    rng = np.random.default_rng(0)
    X = TRAINING[0].assign(open=rng.choice([1.0, 9.0], 300))
    y, is_first = rng.poisson(3 * X["open"]), X["day"] < 3
    model = GroupedRegressor(quick_regressor(max_iter=10), groups="who", exposure="open")
    model.set_params(family="poisson").fit(X[is_first], y[is_first])
    X, y = X[~is_first], y[~is_first]
    gain = model.certify_gain(X, y)
    assert gain.constant == pytest.approx(3, abs=0.3)
    losses = [
        np.minimum(np.abs(y - p), gain.cap) for p in (gain.constant * X["open"], model.predict(X))
    ]
    expected = [np.mean(np.square(each / gain.cap)) for each in losses]
    assert [gain.baseline_loss, gain.model_loss] == pytest.approx(expected)
    as_given = model.certify_gain(X, y, baseline=gain.constant * X["open"])
    assert as_given.value == pytest.approx(gain.value)
    held_out = model.certify_gain()
    assert held_out.baseline_loss == pytest.approx(held_out.model_loss, rel=0.3)

    y = np.append(np.linspace(0, 2, 99), 1e9)
    assert best_constant(Gaussian(cap=5), y, None, tasks=np.arange(100)) == pytest.approx(1)


def test_a_search_shares_delta_and_what_voids_the_certificate_voids_the_gain():
    rows = np.arange(300)
    search = GridSearchCV(classifier(), {"verbose": [0, False]}, cv=[(rows, rows)]).fit(*TRAINING)
    paid = search.best_estimator_.certify_gain()
    assert paid.value == pytest.approx(fitted().certify_gain(delta=0.025).value)
    assert "2 candidates" in words(paid)

    pipeline = make_pipeline(StandardScaler(), clone(fitted()).set_params(groups=0, order_by=1))
    gain = pipeline.fit(*TRAINING)[-1].certify_gain()
    assert gain.is_vacuous
    assert "was fitted on the same data" in words(gain)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["grouped_with_sets", "grouped_poisson"])
def test_a_model_of_an_older_format_needs_later_rows(name):
    file = joblib.load(DATA / "format_3" / f"{name}.joblib")
    (columns, y), model = file["task"], file["saved"]
    assert "certify_gain(X, y) on later rows" in model.certify_gain().reason
    gain = model.certify_gain(pd.DataFrame(columns), y)
    assert -1 < gain.value < gain.measured_gain


def test_a_certificate_that_loses_to_a_constant_points_to_the_gain_if_the_model_has_one():
    X, y = LATER[0][:6], LATER[1][:6]
    assert "certify_gain" in words(fitted().certify(X, y))
    wrapped = skmeta.certify(make_pipeline(fitted()), X, y)
    assert "does not beat that" in words(wrapped)
    assert "certify_gain" not in words(wrapped)
