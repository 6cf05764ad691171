"""Threads, forgetting, refitting, and each task's effects."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, TargetEncoder
from skorch.callbacks import Callback

from skmeta import GroupedRegressor, certify
from skmeta._grouped import recent, variants
from skmeta._learners.last_layer.solver import LastLayerSolver
from tests.grouped.test_grouped import (
    FRESH,
    FRESH_Y,
    LATER,
    LATER_Y,
    LIVE,
    X,
    fitted,
    fitted_on_an_array,
    fitted_on_polars,
    grouped,
    learner,
    same,
    y,
)
from tests.helpers import quick_regressor

BOTH = pd.concat([X, FRESH]), np.append(y, FRESH_Y)


def test_no_row_is_lost_between_threads():
    model = copy.copy(fitted())

    def work(row):
        model.partial_fit(FRESH[row : row + 1], FRESH_Y[row : row + 1])
        return pickle.dumps(model) if row % 20 == 0 else model.predict_proba(LIVE[:1])

    with ThreadPoolExecutor(4) as pool:
        saved = list(pool.map(work, range(200)))[::20]
    expected = copy.copy(fitted()).partial_fit(FRESH[:200], FRESH_Y[:200])
    same(model.predict_proba(FRESH), expected.predict_proba(FRESH))
    assert model.n_tasks_ == expected.n_tasks_
    for each in map(pickle.loads, saved):
        for segment in each._model.store.segments:
            assert len(segment.raw.y) == len(segment.rows.y)


class Pause(Callback):
    """Calls `then` as training begins."""

    def __init__(self, then):
        self.then = then

    def on_train_begin(self, net, **_):
        self.then()


def test_the_old_model_serves_during_a_refit_and_what_it_is_told_is_in_the_result():
    model, has_begun, may_end = copy.deepcopy(fitted()), Event(), Event()
    model.set_params(estimator__callbacks=[Pause(lambda: has_begun.set() or may_end.wait(60))])
    model.set_params(estimator__max_iter=20)
    with ThreadPoolExecutor(1) as pool:
        refit = pool.submit(model.refit)
        assert has_begun.wait(60)
        same(model.predict_proba(LIVE), fitted().predict_proba(LIVE))
        batch = FRESH.copy()
        model.partial_fit(batch, FRESH_Y).forget([3, 100])
        batch["who"] = 0
        may_end.set()
        refit.result()
    expected = grouped(learner(max_iter=20)).fit(X, y).partial_fit(FRESH, FRESH_Y).forget([3, 100])
    same(model.predict_proba(BOTH[0]), expected.predict_proba(BOTH[0]))
    assert model.n_tasks_ == 98


@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_a_refit_that_fails_leaves_the_old_model_whole(failure):
    def fail():
        raise failure

    model = copy.deepcopy(fitted()).set_params(estimator__callbacks=[Pause(fail)])
    with pytest.raises(failure):
        model.refit()
    same(model.predict_proba(LIVE), fitted().predict_proba(LIVE))
    assert model.partial_fit(FRESH, FRESH_Y).n_tasks_ == 100


def test_copies_go_their_own_ways():
    for other in (
        copy.copy(fitted()),
        copy.deepcopy(fitted()),
        pickle.loads(pickle.dumps(fitted())),
    ):
        assert (other.forget([0]).n_tasks_, fitted().n_tasks_) == (59, 60)
    assert not hasattr(clone(fitted()), "n_tasks_")


def test_a_forgotten_task_is_new_is_not_saved_and_changes_no_other():
    def named(table):
        return table.assign(who="person-" + table["who"].astype(str) + "!")

    model = grouped().fit(named(X), y).partial_fit(named(LATER), LATER_Y)
    rows, gone = named(LATER), (LATER["who"] == 7).to_numpy()
    before, key = model.predict_proba(rows), model._model.read(rows[gone]).keys[:1]
    model.predict(rows[gone])
    traces = b"person-7!", key.tobytes(), X["price"][X["who"] == 7].to_numpy()[:1].tobytes()
    assert all(trace in pickle.dumps(model) for trace in traces)
    with pytest.raises(ValueError, match="no task with the id 'nobody'"):
        model.forget(["person-7!", "nobody"])
    with pytest.raises(ValueError, match="must be a list"):
        model.forget("person-7!")
    assert model.n_tasks_ == 60
    after = model.forget(["person-7!"]).predict_proba(rows)
    same(after[~gone], before[~gone])
    same(after[gone], model.predict_proba(rows[gone].assign(who="stranger")))
    assert not any(trace in pickle.dumps(model) for trace in traces)
    # As many rows as it had, so that an old solution would be taken for the new one.
    again = pd.concat([named(X)[X["who"] == 7], rows[gone]])
    same(
        model.partial_fit(again, ["no"] * 15).predict_proba(rows[gone]),
        model.predict_proba(rows)[gone],
    )


def test_ids_of_several_columns_are_forgotten_as_tuples():
    table = X.assign(site=X["who"] // 10)
    model = grouped(learner(max_iter=1), groups=["site", "who"]).fit(table, y)
    assert model.forget([(1, 12), ("0", 3.0)]).n_tasks_ == 58
    with pytest.raises(ValueError, match="tuple"):
        model.forget([5])


@pytest.mark.parametrize("kind", ["pandas", "polars", "numpy"])
@pytest.mark.usefixtures("few_steps")
def test_refit_equals_a_fit_on_the_rows_that_are_held(kind):
    table = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "numpy": pd.DataFrame.to_numpy}[kind]
    rows, labels = pd.concat([X, FRESH.assign(weather="snow")]), BOTH[1]
    weights, kept = 1 + np.arange(1000) % 2, (rows["who"] != 5).to_numpy()
    model = grouped(groups=1).fit(table(rows[:600]), y, weights[:600])
    with pytest.warns(UserWarning, match=r"'snow' in 399 rows.*refit\(\)"):
        model.partial_fit(table(rows[600:-1]), labels[600:-1], sample_weight=weights[600:-1])
    model.partial_fit(table(rows[-1:]), labels[-1:], sample_weight=weights[-1:])
    model = pickle.loads(pickle.dumps(model.forget([5]))).refit()
    expected = grouped(groups=1).fit(table(rows[kept]), labels[kept], weights[kept])
    same(model.predict_proba(table(rows)), expected.predict_proba(table(rows)))
    assert model.certificate_ == expected.certificate_


def test_a_new_class_is_announced_and_then_learned():
    model, labels = copy.copy(fitted()), np.where(FRESH["price"] > 1, "maybe", FRESH_Y)
    with pytest.raises(ValueError, match="classes="):
        model.partial_fit(FRESH, labels)
    assert model.n_tasks_ == 60
    model.partial_fit(FRESH, labels, classes=["maybe"])
    assert set(model.predict(FRESH)) == {"no", "yes"}
    assert model.refit().classes_.tolist() == ["maybe", "no", "yes"]
    assert "maybe" in model.predict(FRESH)


@pytest.mark.usefixtures("few_steps")
def test_refit_still_allows_for_a_search_and_for_a_pipeline():
    search = GridSearchCV(grouped(), {"estimator__max_iter": [1, 2]}, cv=2).fit(X, y)
    assert search.best_estimator_.refit().certificate_.n_candidates == 2
    pipe = make_pipeline(OrdinalEncoder(), grouped(groups=1)).fit(X, y)
    assert "ordinalencoder" in pickle.loads(pickle.dumps(pipe[-1])).refit().certificate_.reason


@pytest.mark.filterwarnings("ignore:.*where they are clipped", "ignore:Most of these rows lie")
def test_rows_that_a_pipeline_has_seen_are_still_known_after_the_classes_change():
    encoder = make_column_transformer((TargetEncoder(), ["price"]), remainder="passthrough")
    pipe = make_pipeline(encoder, grouped(groups=1)).fit(X, y)
    pipe[-1].partial_fit(pipe[0].transform(X[:1]), ["a"], classes=["a"]).refit()
    with pytest.raises(ValueError, match="were seen"):
        certify(pipe, X, y)


def test_a_batch_that_is_sent_twice_gets_a_warning():
    model = (
        grouped(order_by="day").fit(X.assign(day=0), y).partial_fit(LATER.assign(day=1), LATER_Y)
    )
    model.partial_fit(LATER.assign(day=2), LATER_Y)
    for rows in (slice(None), slice(1)):
        with pytest.warns(UserWarning, match="equal a row that the model already holds"):
            model.partial_fit(LATER.assign(day=1)[rows], LATER_Y[rows])


def test_a_task_that_is_too_large_to_keep_is_solved_again_only_when_it_has_changed(monkeypatch):
    monkeypatch.setattr("skmeta._learners.last_layer.learner._MAX_COORDINATES", 0)
    wide = grouped(learner(max_iter=10)).fit(X, y)
    solves, solve = [], LastLayerSolver.solve
    monkeypatch.setattr(LastLayerSolver, "solve", lambda *a: solves.append(1) or solve(*a))
    cold = copy.deepcopy(wide).predict_proba(X[:1])
    assert len(solves) == 1

    model = copy.deepcopy(wide)
    together = model.predict_proba(X)
    solves.clear()
    same(np.vstack([model.predict_proba(X[row : row + 1]) for row in range(10)]), together[:10])
    of_another_task = X[X["who"] != X["who"][0]][:1]
    same(model.partial_fit(of_another_task, ["no"]).predict_proba(X[:1]), cold)
    assert not solves

    assert model.partial_fit(X[:1], ["no"]).predict_proba(X[:1])[0, 0] > cold[0, 0]
    assert len(solves) == 1


@pytest.mark.parametrize("layers", ["last", "all"])
def test_levels_and_signed_effects_are_in_the_columns_own_units(layers):
    rng, who = np.random.default_rng(0), np.arange(1200) % 60
    levels, slopes = rng.normal(0, 2, 60), rng.normal(-0.03, 0.01, 60)
    table = pd.DataFrame(
        {"who": who, "cents": rng.normal(500, 100, 1200), "kind": rng.choice(["a", "b"], 1200)}
    )
    target = levels[who] + slopes[who] * (table["cents"] - 500) + 2 * (table["kind"] == "b")
    meta = quick_regressor(adapt_layers=layers, max_iter=200, adapt_max_iter="auto")
    model = GroupedRegressor(meta, groups="who").fit(table, target + rng.normal(0, 0.5, 1200))
    found = model.task_effects([*range(60), -1])
    assert list(found) == ["who", "n_rows", "level", "level_std", "effect_cents", "effect_kind_b"]
    assert found["n_rows"].tolist() == [20] * 60 + [0]
    known, new = found[:60], found.iloc[60]
    assert np.std(known["level"] - levels) < 0.35
    assert np.abs(known["effect_cents"] - slopes).mean() < 0.004
    assert known["effect_kind_b"].mean() == pytest.approx(2, abs=0.3)
    assert new["level"] == pytest.approx(0, abs=1e-6)
    ends = model.predict(pd.DataFrame({"who": -1, "cents": [400, 600], "kind": "a"}))
    assert new["effect_cents"] == pytest.approx(np.diff(ends)[0] / 200, rel=0.1)
    assert 0.03 < known["level_std"].mean() < 0.5 < new["level_std"] < 4


def test_a_tasks_effects_do_not_depend_on_the_tasks_that_are_asked_about_with_it(monkeypatch):
    rng, shop = np.random.default_rng(0), np.arange(480) % 24
    table = pd.DataFrame({"region": shop % 3, "shop": shop, "is_large": shop < 12})
    table = table.assign(price=rng.normal(size=480), item=rng.choice(list("abcdefghijklmn"), 480))
    target = table["price"] + table["region"] + 2 * table["is_large"] + table["item"].map(ord)
    meta = quick_regressor(max_iter=5)
    model = GroupedRegressor(meta, groups=["region", "shop"], holdout=0).fit(table, target)
    ids = [(shop % 3, shop) for shop in (0, 3, 6, 9, 12, 1, 99)]
    together = model.task_effects(ids)
    monkeypatch.setattr(variants, "_NUMBERS_AT_ONCE", 3000)  # a few variants at a time
    same(pd.concat([model.task_effects([each]) for each in ids]).to_numpy(), together.to_numpy())


def test_no_ids_means_every_task_in_the_order_in_which_they_came():
    model = copy.copy(fitted()).forget([1])
    ids = [each for each in X["who"].unique() if each != 1]
    pd.testing.assert_frame_equal(model.task_effects(), model.task_effects(ids))


def test_the_effects_come_in_the_kind_of_table_that_fit_got():
    expected = fitted().task_effects([1, 2])
    assert expected["effect_weather_sun"][0] > 0 > expected["effect_weather_sun"][1]
    assert (expected["effect_price"] < 0).all()
    found = fitted_on_polars().task_effects([1, 2])
    assert isinstance(found, pl.DataFrame)
    same(found.to_numpy(), expected.to_numpy())
    same(fitted_on_an_array().task_effects([1, 2])["level"], expected["level"])


def test_the_kept_predictors_stay_within_their_budget(monkeypatch):
    monkeypatch.setattr(recent, "_MOST_BYTES", 30_000)
    kept = recent.RecentPredictors()
    for key in range(10):
        kept.put(key, 1, SimpleNamespace(weights=np.zeros(1000)))
    assert [key for key in range(10) if kept.get(key, 1)] == [7, 8, 9]
    assert kept.get(9, 2) is None
