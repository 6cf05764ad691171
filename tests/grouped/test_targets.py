"""Classes with an order, numbers with a range, and tables that have next to nothing."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

from skmeta import GroupedRegressor
from tests.grouped.test_hard_tables import classifier, panel, regressor, share_within
from tests.helpers import words

pytestmark = pytest.mark.filterwarnings("ignore:Too few tasks were held out")

X, SIGNAL, _ = panel(48, 16)
IS_KNOWN = (X.pop("t") < 12).to_numpy()
KNOWN, LATER = X[IS_KNOWN], X[~IS_KNOWN]
NOISE = np.random.default_rng(1).normal(size=len(X))
ORDER = ["low", "mid", "high"]
GRADES = np.array(ORDER)[np.digitize(SIGNAL + 2 * NOISE, [-0.5, 0.5])][IS_KNOWN]


# Classes with an order.


def n_sets_with_a_gap(model):
    sets = np.vstack([model.predict_set(LATER, level) for level in (0.6, 0.7, 0.8)])
    has_high, has_low, has_mid = sets.T
    return np.sum(has_high & has_low & ~has_mid)


@pytest.mark.usefixtures("few_steps")
@pytest.mark.parametrize(
    ("y", "ordinal"),
    [
        (pd.Series(pd.Categorical(GRADES, ORDER, ordered=True)), "auto"),
        (pl.Series(GRADES, dtype=pl.Enum(ORDER)), True),
        (GRADES, ORDER),
    ],
    ids=["pandas", "polars", "list"],
)
def test_a_declared_order_outlives_saving_and_refit(y, ordinal):
    model = pickle.loads(pickle.dumps(classifier(ordinal=ordinal).fit(KNOWN, y)))
    assert n_sets_with_a_gap(model) == 0
    model.partial_fit(LATER[:1], ["mid"]).refit()
    assert model.ordinal_
    assert model.classes_.tolist() == sorted(ORDER)
    assert n_sets_with_a_gap(model) == 0


@pytest.mark.usefixtures("few_steps")
@pytest.mark.parametrize(
    ("y", "ordinal"),
    [
        (pd.Categorical(GRADES, ORDER, ordered=True), False),
        (pd.Categorical(GRADES, ORDER), "auto"),
        (pl.Series(GRADES, dtype=pl.Categorical), "auto"),
    ],
    ids=["turned off", "pandas", "polars"],
)
def test_other_classes_have_no_order(y, ordinal):
    model = classifier(ordinal=ordinal).fit(KNOWN, y)
    assert not model.ordinal_
    assert n_sets_with_a_gap(model) > 0


@pytest.mark.parametrize(
    ("ordinal", "message"), [(True, "cannot tell the order"), (ORDER[:2], "lacks the label 'high'")]
)
def test_an_order_must_place_every_label(ordinal, message):
    with pytest.raises(ValueError, match=message):
        classifier(ordinal=ordinal).fit(KNOWN, GRADES)


@pytest.mark.usefixtures("few_steps")
def test_an_ordered_label_that_only_held_out_tasks_have_counts_as_an_error():
    has_own_label = KNOWN["a"] > 0
    y = np.where(has_own_label, 1 + KNOWN["id"], 0)
    model = classifier(ordinal=True).fit(KNOWN, y)
    assert model.ordinal_
    assert model.certificate_.empirical_error >= has_own_label.mean() - 0.1
    assert "only from the measured rows" in words(model.certificate_)
    assert model.certify_coverage(0.7).is_vacuous


# Numbers with a range.


def test_beta_takes_proportions_with_both_ends():
    y = np.random.default_rng(0).binomial(10, expit(SIGNAL)) / 10
    model = regressor(family="beta").fit(KNOWN, y[IS_KNOWN])
    assert model.family_ == "beta"
    assert np.abs(model.predict(LATER) - expit(SIGNAL[~IS_KNOWN])).mean() < 0.06
    assert share_within(model.predict_interval(LATER), y[~IS_KNOWN]) >= 0.85
    with pytest.raises(ValueError, match=r"1\.5"):
        model.partial_fit(LATER[:1], [1.5])
    with pytest.raises(ValueError, match="exposure needs a log link"):
        regressor(family="beta", exposure="b").fit(KNOWN, y[IS_KNOWN])


def test_tweedie_takes_amounts_that_are_often_zero_with_exposures():
    rng = np.random.default_rng(0)
    table = X.assign(years=rng.uniform(0.2, 3, len(X)))
    n_claims = table["years"] * np.exp(SIGNAL / 3)
    y = rng.gamma(4 * rng.poisson(n_claims), 25)
    model = regressor(family="tweedie", exposure="years").fit(table[IS_KNOWN], y[IS_KNOWN])
    later = table[~IS_KNOWN]
    answers = model.predict(later)
    assert np.abs(np.log(answers / (100 * n_claims[~IS_KNOWN]))).mean() < 0.3
    np.testing.assert_allclose(model.predict(later.assign(years=2 * later["years"])), 2 * answers)
    assert share_within(model.predict_interval(later), y[~IS_KNOWN]) >= 0.85


@pytest.mark.parametrize(
    ("y", "floor", "ceiling"),
    [
        ((3 + (SIGNAL + NOISE) / 2).round().clip(1, 5), 1, 5),
        (expit(SIGNAL + NOISE), 0, 1),
        (np.random.default_rng(0).poisson(np.exp(SIGNAL / 3)), 0, np.inf),
    ],
    ids=["ratings", "proportions", "counts"],
)
def test_no_answer_leaves_the_range_of_the_targets(y, floor, ceiling):
    model = regressor(max_iter=20).fit(KNOWN, y[IS_KNOWN])
    asked = pd.concat([LATER, LATER.assign(a=3 * LATER["a"]), LATER.assign(id=-1)])
    for answers in (model.predict(asked), *(model.predict_interval(asked, p) for p in (0.8, 0.99))):
        assert floor <= answers.min() < answers.max() <= ceiling


@pytest.mark.parametrize("slope", [1, -1])
def test_a_trend_goes_past_the_training_targets(slope):
    table, signal, _ = panel(24, 40)
    y = (100 + slope * table["t"] + signal).round()
    is_known = table["t"] < 20
    model = regressor(order_by="t").fit(table[is_known], y[is_known])
    assert np.abs(model.predict(table[~is_known]) - y[~is_known]).mean() < 2


def test_certified_intervals_hold_the_targets_on_an_end_of_the_range():
    """Those targets all have the same score, so rounding must not put them outside."""
    table, signal, rng = panel(600, 4)
    y = (0.4 + signal / 10 + rng.normal(0, 0.3, len(table))).clip(0.1, 0.7)
    is_known = table["id"] < 400
    model = regressor(max_iter=20, holdout=300).fit(table[is_known], y[is_known])
    low, _ = model.predict_interval(table[~is_known], 0.8, delta=0.05).T
    reaches_the_floor = np.isclose(low, 0.1)
    assert reaches_the_floor.mean() > 0.3
    assert (low[reaches_the_floor] == 0.1).all()


# Tables that have next to nothing.


def small_table(kind):
    n_tasks, n_rows = {"1 task": (1, 12), "2 tasks": (2, 6), "3 tasks": (3, 3)}.get(kind, (12, 6))
    table, y, _ = panel(*((30, 1) if kind == "tasks of one row" else (n_tasks, n_rows)))
    if kind == "no feature":
        table = table[["id", "t"]]
    if kind == "equal times":
        table["t"] = 7
    return table, np.full(len(y), 2.5) if kind == "constant" else y


@pytest.mark.usefixtures("few_steps")
@pytest.mark.filterwarnings("ignore:groups='id' has")
@pytest.mark.parametrize("order_by", [None, "t"])
@pytest.mark.parametrize(
    "kind",
    ["1 task", "2 tasks", "3 tasks", "tasks of one row", "no feature", "constant", "equal times"],
)
def test_a_tiny_or_odd_table_is_served(kind, order_by):
    table, y = small_table(kind)
    table = table if order_by else table.drop(columns="t")
    asked = pd.concat([table, table.assign(id=-1)])
    model = regressor(order_by=order_by).fit(table, y)
    assert np.abs(model.predict(table) - y).mean() <= y.std() + 1e-3
    low, high = model.partial_fit(table[:1].assign(id=-2), y[:1]).predict_interval(asked).T
    assert (np.isfinite(high - low) & (low <= high)).all()
    if kind != "constant":
        labels = y > np.median(y)
        model = classifier(order_by=order_by).fit(table, labels)
        assert model.score(table, labels) >= 0.5
        np.testing.assert_allclose(model.predict_proba(asked).sum(axis=1), 1)


def test_an_interval_for_a_positive_amount_does_not_stretch_to_zero():
    rng = np.random.default_rng(0)
    who = np.arange(48).repeat(20)
    levels = rng.normal(size=48)[who]
    y, y_later = np.exp(levels + 0.5 * rng.standard_t(3, (2, len(who))).clip(-6, 3))
    X = np.column_stack([who, rng.normal(size=len(who))])
    model = GroupedRegressor(groups=0, family="gamma", random_state=0).fit(X, y)
    low, high = model.predict_interval(X, confidence_level=0.9).T
    assert (low > 0.001 * high).all()
    assert np.mean((low <= y_later) & (y_later <= high)) == pytest.approx(0.93, abs=0.04)
