"""The estimators on one table."""

import copy
import datetime
import pickle
import uuid
from functools import cache

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    TunedThresholdClassifierCV,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder

import skmeta
from skmeta import GroupedClassifier, GroupedRegressor, TaskWise, plot
from skmeta.bounds import FastRateBound
from skmeta.datasets import make_linear_tasks
from tests.helpers import long_table, quick, quick_regressor, words


def offers(n_people, n_rows, seed, first_id=0):
    """The price's effect is shared, and the weather's is each person's own."""
    rng = np.random.default_rng(seed)
    who = rng.permutation(n_people * n_rows) % n_people + first_id
    X = pd.DataFrame(
        {
            "price": rng.normal(size=len(who)),
            "who": who,
            "weather": rng.choice(["rain", "sun"], len(who)),
            "member": rng.random(len(who)) < 0.5,
            "age": np.where(who % 7 == 0, np.nan, 20 + who % 31),
        }
    )
    scores = np.where(who % 2, 1, -1) * np.where(X["weather"] == "sun", 2, -2) - X["price"]
    return X, np.where(scores > 0, "yes", "no"), scores.to_numpy()


def learner(**params):
    return quick(**{"adapt_layers": "last", "max_iter": 40} | params)


def grouped(estimator=None, **params):
    return GroupedClassifier(
        estimator or learner(), **{"groups": "who", "random_state": 0} | params
    )


X, y, SCORES = offers(60, 10, 0)
LATER, LATER_Y, LATER_SCORES = offers(60, 5, 1)
FRESH, FRESH_Y, _ = offers(40, 10, 2, first_id=100)
LIVE = pd.concat([LATER[:40], FRESH[:10]]).sample(frac=1, random_state=0)


@cache
def fitted_with(layers):
    return grouped(learner(adapt_layers=layers)).fit(X, y)


def fitted():
    return fitted_with("last")


@cache
def fitted_on_polars():
    return grouped().fit(pl.from_pandas(X), pl.Series(y))


@cache
def fitted_on_an_array():
    return grouped(groups=1).fit(X.to_numpy(), y == "yes")


def same(a, b):
    np.testing.assert_allclose(a, b, atol=1e-9)


@pytest.mark.parametrize("layers", ["last", "all"])
def test_each_row_is_answered_by_its_own_tasks_model(layers):
    model, features = fitted_with(layers), X.drop(columns="who")
    tasks = {who: (features[X["who"] == who], y[X["who"] == who]) for who in LIVE["who"]}
    models = skmeta.adapt_many(model.estimator_, tasks)
    expected = [models[who].predict_proba(LIVE[i : i + 1])[0] for i, who in enumerate(LIVE["who"])]
    np.testing.assert_allclose(model.predict_proba(LIVE), expected, atol=1e-4)
    assert model.predict(LIVE).tolist() == model.classes_[np.argmax(expected, 1)].tolist()


def test_answers_depend_neither_on_other_rows_nor_on_the_blocks(monkeypatch):
    expected = fitted().predict_proba(LIVE)
    same(fitted().predict_proba(LIVE[::-1])[::-1], expected)
    same(fitted().predict_proba(LIVE[3:4]), expected[3:4])
    monkeypatch.setattr("skmeta._grouped.row_encoder._NUMBERS_AT_ONCE", 200)
    same(fitted().predict_proba(LIVE), expected)
    assert fitted().score(LATER, LATER_Y) > 0.9


IDS = {
    "floats": lambda who: who * 1.0,
    "fractions": lambda who: who / 7,
    "text": lambda who: "c" + who.astype(str),
    "categories": lambda who: who.astype("category"),
    "huge": lambda who: who + 2**62,
    "dates": lambda who: pd.to_datetime(who, unit="D"),
    "uuids": lambda who: who.map(lambda i: uuid.UUID(int=i)),
    "mixed": lambda who: who.map(lambda i: i if i % 2 else str(i)),
}


@cache
def fitted_with_ids(kind):
    return grouped().fit(X.assign(who=IDS[kind](X["who"])), y)


@pytest.mark.parametrize("kind", IDS)
def test_ids_of_any_type_give_the_same_model(kind):
    model = fitted_with_ids(kind)
    same(model.predict_proba(LIVE.assign(who=IDS[kind](LIVE["who"]))), fitted().predict_proba(LIVE))
    assert model.certified_bound_ == fitted().certified_bound_


def test_ids_in_two_columns():
    def split(table):
        return table.assign(site=table["who"] // 10, who=table["who"] % 10)

    model = grouped(groups=["site", "who"]).fit(split(X), y)
    assert model.n_tasks_ == 60
    assert model.score(split(LATER), LATER_Y) > 0.9
    assert "whose larger groups" in words(model.certificate_)


def test_other_spellings_of_a_table_give_the_same_answers():
    expected = fitted().predict_proba(LIVE)
    for table in (
        LIVE.astype({"who": "f4"}),
        LIVE.astype(object),
        LIVE.convert_dtypes(),
        LIVE.astype({"weather": "category", "member": int}),
        LIVE[LIVE.columns[::-1]].assign(note="unused"),
        pl.from_pandas(LIVE),
    ):
        same(fitted().predict_proba(table), expected)
    same(fitted_on_polars().predict_proba(LIVE), expected)
    same(fitted_on_an_array().predict_proba(LIVE.to_numpy().tolist()), expected)


def test_a_date_is_one_id_in_any_container():
    model = fitted_with_ids("dates")
    days = [datetime.date(1970, 1, 1) + datetime.timedelta(int(who)) for who in LIVE["who"]]
    for table in (LIVE.assign(who=days), pl.from_pandas(LIVE).with_columns(who=pl.Series(days))):
        same(model.predict_proba(table), fitted().predict_proba(LIVE))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X.assign(who=X["who"].mask(X.index == 70)), "Row 70 has no task id in column 'who'"),
        (X.assign(who=X["who"].astype(object).mask(X.index == 70, None)), "Row 70 has no task id"),
        (X.assign(who=X["who"] * 1e17), "too large for float64"),
        (X.assign(price=X["price"].mask(X.index == 3, np.inf)), "'price' has an infinite"),
        (X.drop(columns="who"), "column 'who'"),
    ],
)
def test_bad_tables_are_refused_and_change_nothing(table, message):
    model = copy.copy(fitted())
    for call in (model.fit, model.partial_fit, lambda X, y: model.predict(X)):
        with pytest.raises(ValueError, match=message):
            call(table, y)
    with pytest.raises(ValueError, match="'maybe' is not among"):
        model.partial_fit(X[:2], ["yes", "maybe"])
    same(model.predict_proba(LIVE), fitted().predict_proba(LIVE))


def test_new_categories_and_empty_cells_are_answered():
    odd = LIVE[:2].assign(weather=["snow", None], price=None, member=pd.NA)
    assert np.isfinite(fitted().predict_proba(odd)).all()


def test_partial_fit_in_pieces_or_at_once():
    new, labels = (
        pd.concat([LATER[LATER["who"] < 5], FRESH[:30]]),
        np.append(LATER_Y[LATER["who"] < 5], FRESH_Y[:30]),
    )
    at_once, pieces = copy.copy(fitted()).partial_fit(new, labels), copy.copy(fitted())
    for row in np.random.default_rng(0).permutation(len(new)):
        pieces.partial_fit(new[row : row + 1], labels[row : row + 1])
    before, after = fitted().predict_proba(LIVE), at_once.predict_proba(LIVE)
    same(pieces.predict_proba(LIVE), after)
    np.testing.assert_array_equal(
        np.abs(after - before).max(1) > 1e-9, LIVE["who"].isin(new["who"])
    )
    assert pieces.n_tasks_ == at_once.n_tasks_ == 60 + FRESH[:30]["who"].nunique()
    assert len(pieces._model.store.segments) < 8
    first_call = grouped(learner(max_iter=1)).partial_fit(X, y, classes=["maybe"])
    assert first_call.classes_.tolist() == ["maybe", "no", "yes"]


def test_a_class_that_only_one_held_out_task_has():
    labels = np.where(np.arange(len(y)) == 0, "odd", y)
    assert grouped(learner(max_iter=1), holdout=0.95).fit(X, labels).classes_.tolist() == [
        "no",
        "odd",
        "yes",
    ]


def test_saving(tmp_path):
    joblib.dump(copy.copy(fitted()).partial_fit(LATER, LATER_Y), tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r").partial_fit(FRESH, FRESH_Y)
    kept = copy.copy(fitted()).partial_fit(pd.concat([LATER, FRESH]), np.append(LATER_Y, FRESH_Y))
    same(loaded.predict_proba(LIVE), kept.predict_proba(LIVE))
    assert pickle.loads(pickle.dumps(grouped())).groups == "who"


def test_a_frozen_prior_serves_any_part_of_the_table():
    part = X["who"] < 3
    model = grouped(FrozenEstimator(fitted().estimator_)).fit(X[part], y[part])
    same(model.predict_proba(X[part]), fitted().predict_proba(X[part]))
    assert "no task was held out" in model.certificate_.reason


def test_only_a_sample_of_very_many_tasks_trains_but_all_are_served(monkeypatch):
    monkeypatch.setattr("skmeta._grouped.training._MOST_ROWS", 300)
    monkeypatch.setattr("skmeta._grouped.training._MOST_HELD_OUT", 8)
    model = grouped().fit(X, y)
    assert (model.estimator_[-1].n_tasks_, model.certificate_.n_tasks) == (30, 8)
    assert model.score(LATER, LATER_Y) > 0.9


@pytest.mark.parametrize("wrap", [lambda step: step, TaskWise])
@pytest.mark.filterwarnings("ignore:.*where they are clipped")
def test_preprocessing_never_sees_the_held_out_tasks(wrap):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"who": np.arange(2400) % 80, "code": rng.integers(5000, size=2400)})
    flips = rng.integers(2, size=2400)
    model = grouped(make_pipeline(wrap(TargetEncoder(cv=KFold(5))), learner())).fit(table, flips)
    assert model.certificate_.n_tasks >= 19
    assert 0.5 < model.certified_bound_ < 0.75
    with pytest.raises(ValueError, match="seen in training"):
        model.certify(table.assign(who=table["who"] + 100), flips, method="holdout")


def test_a_transformer_in_front_voids_the_certificate():
    scaler = make_column_transformer((StandardScaler(), ["price"]), remainder="passthrough")
    pipe = make_pipeline(scaler, grouped(groups=1)).fit(X, y)
    assert "Move that step into the grouped model" in pipe[-1].certificate_.reason


def test_time_order():
    """Everybody's answers flip after their fifth row, which only a split in time order shows."""
    turn, prior = X.groupby("who").cumcount(), grouped().fit(FRESH, FRESH_Y == "yes").estimator_
    table, labels = (
        X.assign(day=pd.to_datetime(turn, unit="D"))[::-1],
        ((y == "yes") ^ (turn >= 5))[::-1],
    )
    model = grouped(FrozenEstimator(prior), order_by="day", holdout=0.5).fit(table, labels)
    curve = dict(model.certificate_.by_rows_known)
    assert curve[2] < 0.3 < 0.6 < curve[4]
    unfitted = grouped(FrozenEstimator(prior), order_by="day", holdout=0).fit(table[:1], labels[:1])
    halves = unfitted.certify(table[1:].assign(who=X["who"] + 500), labels[1:], method="holdout")
    assert (halves.split, halves.empirical_error) == ("ordered", pytest.approx(0.9, abs=0.1))
    assert model.predict(LIVE).shape == (50,)
    with pytest.raises(ValueError, match="'day' must hold numbers, or dates"):
        model.fit(table.assign(day=table["day"].dt.strftime("%d/%m/%Y")), labels)
    for days in (table["day"].astype(str), table["day"].dt.to_period("D")):
        assert model.certificate_ == clone(model).fit(table.assign(day=days), labels).certificate_


def test_later_rows_of_known_tasks():
    c = fitted().certify(LATER, LATER_Y)
    assert c.empirical_error == pytest.approx(1 - fitted().score(LATER, LATER_Y))
    assert c.value == pytest.approx(
        skmeta._certificates.limits.chernoff(c.empirical_error, 300, 0.05)
    )
    assert "new rows of the same 60 tasks" in words(c)
    assert skmeta.certify(fitted(), LATER, LATER_Y) == c
    with pytest.raises(ValueError, match="300 of the 300 rows"):
        copy.copy(fitted()).partial_fit(LATER, LATER_Y).certify(LATER, LATER_Y)
    with pytest.warns(UserWarning, match="50 of the 350 rows"):
        assert (
            fitted().certify(pd.concat([X[:50], LATER]), np.append(y[:50], LATER_Y)).value
            >= c.value
        )
    assert fitted().certify(pd.concat([LATER] * 3), np.tile(LATER_Y, 3)).value >= c.value


def test_later_rows_that_recur_by_nature_still_certify():
    def draw(seed):
        table = offers(60, 12, seed)[0][["who", "weather"]]
        return table, (table["who"] % 2 == 0) == (table["weather"] == "sun")

    model = grouped().fit(*draw(0))
    later, labels = draw(1)
    assert model.certify(later[:200], labels[:200]).value < 0.1


def test_fresh_tasks():
    c = fitted().certify(FRESH, FRESH_Y, method="holdout", n_support=5)
    assert (c.kind, c.n_tasks, c.value < 0.3) == ("holdout", 40, True)
    with pytest.raises(ValueError, match="60 of the 60 tasks"):
        fitted().certify(LATER, LATER_Y, method="holdout")
    with pytest.raises(ValueError, match="n_support is for fresh tasks"):
        fitted().certify(LATER, LATER_Y, n_support=5)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.usefixtures("few_steps")
def test_searches_need_no_metadata(routing):
    grid = {"estimator__bound__lam_task": [0.6, 20]}
    search = GridSearchCV(grouped(learner(bound=FastRateBound())), grid, scoring="roc_auc", cv=2)
    with config_context(enable_metadata_routing=routing):
        search.fit(X, y)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_.certificate_.n_candidates == 2
    assert (
        GroupedClassifier(groups=0)
        .set_params(estimator__bound__pooled=False)
        .estimator.bound.pooled
        is False
    )


def test_other_tools_of_scikit_learn():
    assert np.mean(cross_val_predict(grouped(), X, y, cv=KFold(2)) == y) > 0.8
    importances = permutation_importance(fitted(), LATER, LATER_Y, n_repeats=2, random_state=0)
    assert set(LATER.columns[importances.importances_mean > 0.2]) == {"who", "weather"}
    tuned = TunedThresholdClassifierCV(FrozenEstimator(fitted()), cv="prefit", refit=False)
    tuned.fit(LATER[:150], LATER_Y[:150])
    assert skmeta.certify(tuned, LATER[150:], LATER_Y[150:]).value < 0.2
    assert "was not tuned on these rows" in words(skmeta.certify(tuned, LATER[:150], LATER_Y[:150]))
    assert not hasattr(clone(fitted()), "classes_")


def test_the_regressor_and_its_picture():
    model = GroupedRegressor(quick_regressor(), groups="who", random_state=0).fit(X, SCORES)
    assert model.score(LATER, LATER_SCORES) > 0.95
    known, new = (np.diff(model.predict_interval(table)).mean() for table in (LATER, FRESH))
    assert known < new / 2
    assert model.certify(LATER, LATER_SCORES).empirical_error == pytest.approx(
        np.abs(model.predict(LATER) - LATER_SCORES).mean(), rel=0.05
    )
    # The price decides only 2% of the labels in y, so here it counts twice.
    classifier = grouped().fit(X, SCORES - X["price"] > 0)
    for each, table in ((model, X), (classifier, pl.from_pandas(X))):
        display = plot.TaskEffectsDisplay.from_estimator(each, table)
        assert display.differing["weather_sun"] > 3 * display.differing["price"]
        assert display.shared["price"] < -0.4
        assert display.ax_.get_yticklabels()[0].get_text() == "level"
        assert len(plot.TaskEffectsDisplay.from_estimator(each, table[:1]).by_task["price"]) == 1
        assert plot.CertificateDisplay.from_estimator(each).certificates == {
            "hold-out": each.certificate_
        }
        assert plot.HistoryDisplay.from_estimator(each).ax_.has_data()
    with pytest.raises(ValueError, match="must be a PACBayesMetaRegressor"):
        model.set_params(estimator=learner()).fit(X, SCORES)


def test_dicts_of_tasks(tasks, fresh):
    named = dict(zip("abc", fresh, strict=False))
    pipe = make_pipeline(TaskWise(StandardScaler()), learner()).fit(dict(enumerate(tasks)))
    models = skmeta.adapt_many(pipe, named)
    same(
        models["b"].predict_proba(fresh[0][0]),
        skmeta.adapt(pipe, named["b"]).predict_proba(fresh[0][0]),
    )
    assert (
        list(models)
        == list(skmeta.extract_prior(pipe).adapt_many(named))
        == list(pipe[0].transform(named))
        == list("abc")
    )
    assert (skmeta.adapt_many(pipe, {}), len(skmeta.adapt_many(pipe, fresh[:2]))) == ({}, 2)
    with pytest.raises(ValueError, match="In task 'b'"):
        skmeta.adapt_many(pipe, named | {"b": (fresh[0][0][:, :2], fresh[0][1])})


def test_slips_of_a_new_user_are_named():
    with pytest.raises(ValueError, match=r"X.drop\(columns='ok'\), X\['ok'\]"):
        grouped().fit(X.assign(ok=y), "ok")
    with pytest.raises(ValueError, match="Column 'tags' has cells that hold several"):
        grouped().fit(X.assign(tags=[[1, 2]] * len(X)), y)
    for table, message in ((X[:2].to_dict("records"), "in a dict"), (pl.LazyFrame(), "collect")):
        with pytest.raises(ValueError, match=message):
            fitted().predict(table)
    for ids, what in ((7, "the same"), (range(60), "a different")):
        with pytest.warns(UserWarning, match=f"groups='who' has {what} id in every row"):
            grouped(learner(max_iter=1)).fit(X[:60].assign(who=ids), y[:60])
    in_cents = X[:20].assign(who=-1, price=1000 + 100 * X["price"][:20])
    with pytest.warns(UserWarning, match=r"columns \['price'\], where they are clipped"):
        copy.copy(fitted()).partial_fit(in_cents, y[:20])


@pytest.mark.parametrize("layers", ["last", "all"])
def test_a_numeric_table_and_its_list_of_tasks_give_the_same_prior(layers):
    X, y, who = long_table(make_linear_tasks(28, 12, random_state=0))
    order = np.random.default_rng(0).permutation(len(y))
    X, y, who = X[order], y[order], who[order]
    meta = quick(adapt_layers=layers)
    model = GroupedClassifier(meta, groups=0).fit(np.column_stack([who, X]), y)
    ours, theirs = model.estimator_[-1].prior_, meta.fit(X, y, groups=who).prior_
    # A grouped model keeps only the main directions of the last layer's covariance.
    for part in ("mean", "std", "factors") if layers == "all" else ("mean",):
        np.testing.assert_array_equal(getattr(ours, part), getattr(theirs, part))
    assert model.certificate_.n_tasks == meta.holdout_certificate_.n_tasks


def test_the_meta_learner_inside_certifies_nothing_on_its_training_tasks():
    X, y, who = long_table(make_linear_tasks(200, 12, random_state=0))
    meta = quick(adapt_layers="last", standardize=False, preprocessor=FunctionTransformer())
    model = GroupedClassifier(meta, groups=0).fit(np.column_stack([who, X]), y)
    inner = model.estimator_[-1].certificate_
    assert inner.is_vacuous
    assert "part of a grouped model" in inner.reason


def test_an_array_has_the_columns_of_the_latest_fit_and_not_those_of_a_frozen_model():
    reordered = FRESH[FRESH.columns[::-1]]
    model = GroupedClassifier(FrozenEstimator(fitted()), groups="who").fit(reordered, FRESH_Y)
    same(model.predict_proba(reordered.to_numpy()), model.predict_proba(reordered))
