"""A grouped model whose tasks change over time."""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import root_mean_squared_error as rmse

import skmeta
from skmeta import GroupedRegressor
from tests.grouped.test_hard_tables import classifier, panel, random_walks, regressor
from tests.helpers import words

SECONDS_PER_DAY = 86_400
TIMES = {
    "days": lambda t: t,
    "seconds": lambda t: 1.7e9 + SECONDS_PER_DAY * t,
    "dates": lambda t: pd.Timestamp("2024-03-01") + pd.to_timedelta(t, unit="D"),
}


def walks(seed, first_id=0, step=0.5, noise=0.3):
    X, signal, rng = panel(48, 100, seed)
    y = signal + random_walks(X, step, rng) + rng.normal(0, noise, len(X))
    return X.assign(id=X["id"] + first_id), y


def days(table, start, stop):
    X, y = table
    is_chosen = X["t"].between(start, stop - 1).to_numpy()
    return X[is_chosen], y[is_chosen]


WALKS = walks(0)
KNOWN, NEXT = days(WALKS, 0, 24), days(WALKS, 24, 25)
FRESH = days(walks(1, first_id=100), 0, 24)


def in_unit(X, unit):
    return X.assign(t=TIMES[unit](X["t"]))


@cache
def fitted(unit="days"):
    X, y = KNOWN
    return regressor(max_iter=60, order_by="t", family="gaussian").fit(in_unit(X, unit), y)


@cache
def fitted_classifier():
    X, y = KNOWN
    return classifier(order_by="t").fit(X, y > 0)


def assert_same(first, second, atol=1e-5):
    np.testing.assert_allclose(first, second, atol=atol)


# Answers.


def test_intervals_widen_with_the_time_ahead():
    X, _ = NEXT
    widths = [np.ptp(fitted().predict_interval(X.assign(t=t)), axis=1) for t in (24, 27, 40)]
    assert (np.diff(widths, axis=0) > 0).all()
    assert widths[2].mean() > 2 * widths[0].mean()


@pytest.mark.parametrize("unit", TIMES)
def test_a_row_without_a_time_comes_just_after_its_tasks_last_row(unit):
    X, y = days(WALKS, 24, 30)
    is_ahead = (X["id"] < 5).to_numpy()
    model = copy.deepcopy(fitted(unit)).partial_fit(in_unit(X[is_ahead], unit), y[is_ahead])
    X = NEXT[0].assign(t=np.where(NEXT[0]["id"] < 5, 30, 24))
    X = in_unit(X, unit)
    expected = model.predict_interval(X)
    assert_same(model.predict_interval(X.drop(columns="t")), expected)
    assert_same(model.predict_interval(X.assign(t=X["t"].mask(X["id"] % 2 == 0))), expected)
    assert_same(model.predict_interval(X[:1].drop(columns="t")), expected[:1])


def test_a_new_task_without_a_time_comes_at_the_latest_time_of_training():
    X, _ = days(FRESH, 23, 24)
    expected = fitted().predict_interval(X)
    assert_same(fitted().predict_interval(X.drop(columns="t")), expected)
    assert_same(fitted().predict_interval(X[:1].assign(t=np.nan)), expected[:1])


@pytest.mark.parametrize("unit", ["seconds", "dates"])
def test_the_unit_of_time_does_not_matter(unit):
    X, _ = days(WALKS, 24, 34)
    assert_same(fitted(unit).predict(in_unit(X, unit)), fitted().predict(X), atol=0.02)


@pytest.mark.parametrize("kind", [*TIMES, "classes"])
def test_answers_do_not_depend_on_how_rows_came(kind):
    X, y = days(WALKS, 24, 90)  # so that a task has more rows than one block of the filter
    X, y = X[X["id"] < 3], y[X["id"] < 3]
    X = X.assign(t=X["t"] // 2 * 2)  # with ties
    asked, _ = days(WALKS, 90, 93)
    if kind == "classes":
        model, y, method = fitted_classifier(), y > 0, "predict_proba"
    else:
        model, method = fitted(kind), "predict_interval"
        X, asked = in_unit(X, kind), in_unit(asked, kind)
    expected = getattr(copy.deepcopy(model).partial_fit(X, y), method)(asked)

    in_pieces = copy.deepcopy(model)
    shuffled = np.random.default_rng(0).permutation(len(y))
    for rows in np.split(shuffled, [1, 2, 50, 120]):
        in_pieces.partial_fit(X.iloc[rows], y[rows]).predict(asked[:1])
    for each in (in_pieces, pickle.loads(pickle.dumps(in_pieces))):
        answer = getattr(each, method)
        assert_same(np.vstack([answer(asked[i : i + 1]) for i in range(4)]), expected[:4])
        assert_same(answer(asked[::-1]), expected[::-1])


def test_a_row_at_an_earlier_time_gets_a_sane_answer():
    X, y = days(WALKS, 21, 23)
    assert rmse(y, fitted().predict(X)) < 1
    long_ago = X.assign(t=-1000)
    assert rmse(y, fitted().predict(long_ago)) < 1.5 * y.std()
    widths = [np.ptp(fitted().predict_interval(rows), axis=1) for rows in (X, long_ago)]
    assert (widths[1] > widths[0]).all()


def test_a_frozen_model_follows_the_drift_if_it_has_times():
    X, y = days(FRESH, 0, 23)
    asked, truth = days(FRESH, 23, 24)
    frozen = FrozenEstimator(fitted())
    timed = GroupedRegressor(frozen, groups="id", order_by="t").fit(X, y)
    assert_same(timed.predict(asked), copy.deepcopy(fitted()).partial_fit(X, y).predict(asked))

    timeless = GroupedRegressor(frozen, groups="id").fit(X.drop(columns="t"), y)
    error = rmse(truth, timeless.predict(asked.drop(columns="t")))
    assert rmse(truth, timed.predict(asked)) < 0.7 * error
    assert error < 0.8 * rmse(truth, fitted().predict(asked))
    assert not timeless.certificate_.is_vacuous
    assert "with its time" not in words(timeless.certificate_)


def test_a_tasks_level_is_its_latest():
    effects = fitted().task_effects([*range(48), 999])
    X, y = days(WALKS, 23, 24)
    assert np.corrcoef(effects["level"][:48], y - 1.5 * X["a"])[0, 1] > 0.98
    assert_same(effects["effect_a"], 1.5, atol=0.3)
    assert effects["level"].iloc[-1] == 0
    assert effects["level_std"].iloc[-1] > 2 * effects["level_std"][:48].max()


# Certificates.


def test_a_model_from_the_shared_estimator_adapts_but_has_no_certificate_of_its_own():
    X, y = days(FRESH, 0, 12)
    X, y = X[X["id"] == 100].drop(columns="id"), y[X["id"] == 100]
    model = skmeta.adapt(fitted().estimator_, X, y)
    assert abs(np.mean(model.predict(X) - y)) < 0.3
    assert model[-1].certificate_.is_vacuous
    assert "drift over time" in words(model[-1].certificate_)


@pytest.mark.parametrize(
    "options",
    [{"method": "bound"}, {"method": "holdout", "quantile": 0.5, "split": "random"}],
    ids=str,
)
def test_proofs_that_need_independent_rows_are_vacuous(options):
    certificate = fitted().certify(*FRESH, **options)
    assert certificate.is_vacuous
    assert "drift over time" in words(certificate)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (FRESH, {"method": "holdout"}),
        (FRESH, {"method": "holdout", "split": "prequential"}),
        (NEXT, {}),
    ],
    ids=["ordered", "row by row", "later rows"],
)
def test_other_proofs_hold_and_say_that_predict_had_the_time(table, options):
    certificate = fitted().certify(*table, **options)
    assert not certificate.is_vacuous
    assert "predicted with its time" in words(certificate)


def test_the_ordered_certificate_measures_what_predict_answers():
    certificate = fitted().certify(*FRESH, method="holdout")
    X, y = days(FRESH, 12, 24)
    errors = np.abs(copy.deepcopy(fitted()).partial_fit(*days(FRESH, 0, 12)).predict(X) - y)
    assert certificate.empirical_error == pytest.approx(errors.clip(max=certificate.largest).mean())


def test_certificates_of_fit_say_that_predict_had_the_time():
    for certificate in (fitted().certificate_, fitted().certify_coverage(0.5)):
        assert "predicted with its time" in words(certificate)


def test_times_without_drift_keep_the_pac_bayes_certificate():
    model = classifier(order_by="t")
    X, y = days(walks(0, step=0), 0, 24)
    fresh_X, fresh_y = days(walks(1, first_id=100, step=0), 0, 24)
    assert model.fit(X, y > 0).certify(fresh_X, fresh_y > 0, method="bound").value < 0.5


def test_training_tasks_are_noticed_under_other_ids_and_times():
    X, y = KNOWN
    X = X.assign(id=X["id"] + 1000, t=X["t"] + 50)
    for model in (fitted(), pickle.loads(pickle.dumps(fitted()))):
        with pytest.raises(ValueError, match="were seen in training"):
            model.certify(X, y, method="holdout")
    frozen = GroupedRegressor(FrozenEstimator(fitted()), groups="id", order_by="t", random_state=1)
    assert "seen in training" in words(frozen.fit(X, y).certificate_)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_the_default_cap_allows_for_the_drift_if_there_is_no_other_noise(family):
    X, y = walks(0, noise=0)
    table = X, np.exp(y / 8) if family == "gamma" else y
    model = regressor(max_iter=100, order_by="t", family=family).fit(*days(table, 0, 24))
    X, y = days(table, 24, 25)
    assert 4.5 < model.certificate_.largest / rmse(y, model.predict(X)) < 9
