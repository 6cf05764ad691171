"""Each row is predicted from its task's earlier rows, as in service."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest

from skmeta import GroupedClassifier, GroupedRegressor, plot
from skmeta._certificates.prequential import predict_in_turn
from skmeta._data.rows import Rows
from skmeta._runtime.device import CPU
from skmeta._runtime.workers import Runtime
from tests.helpers import quick, quick_regressor, words


def visits(n_tasks, seed, first_id=0):
    """One to six visits of two rows, which share a mood. Some tasks have one row."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 2, 7, 12], n_tasks)
    who, day = np.arange(n_tasks).repeat(sizes), np.concatenate([np.arange(n) // 2 for n in sizes])
    x = rng.normal(size=len(who))
    y = x + rng.normal(0, 2, n_tasks)[who] + rng.normal(size=(n_tasks, 6))[who, day]
    order = rng.permutation(len(y))
    return pd.DataFrame({"who": who + first_id, "day": day, "x": x}).iloc[order], y[order]


@cache
def fitted(layers):
    X, y = visits(60, 0)
    return GroupedClassifier(quick(adapt_layers=layers), groups="who", order_by="day").fit(X, y > 0)


def served(model, X, y):
    model, answers = copy.copy(model), np.empty_like(y)
    for day in sorted(set(X["day"])):
        rows = (X["day"] == day).to_numpy()
        answers[rows] = model.predict(X[rows])
        model.partial_fit(X[rows], y[rows])
    return answers


@pytest.mark.parametrize("layers", ["last", "all"])
def test_it_measures_what_predict_and_partial_fit_would_do(layers):
    X, y = visits(40, 1, 100)
    c = fitted(layers).certify(X, y > 0, method="holdout", split="prequential")
    wrong = pd.Series(served(fitted(layers), X, y > 0) != (y > 0), X.index)
    assert c.risks == pytest.approx(wrong.groupby(X["who"], sort=False).mean().tolist())
    is_first = X["day"] == 0
    cold = wrong[is_first].groupby(X["who"]).mean().mean()
    assert c.by_rows_known[0] == (0, pytest.approx(cold))
    assert f"with nothing to adapt on, the measured error was {cold:.1%}" in words(c)
    assert "though their rows need not be" in words(c)


def test_the_false_discovery_rate_is_among_the_rows_that_are_called_positive():
    X, y = visits(40, 1, 100)
    model, options = fitted("last"), {"method": "holdout", "loss": "false_discovery_rate"}
    called = served(model, X, y > 0)
    weights = called / X.groupby("who")["x"].transform("size").to_numpy()
    c = model.certify(X, y > 0, split="prequential", **options)
    assert c.empirical_error == pytest.approx(np.average(y <= 0, weights=weights))
    test = model.certify(X, y > 0, loss="false_discovery_rate")
    shares = 1 / X.groupby("who")["x"].transform("size").to_numpy()
    weights = model.predict(X) * shares
    assert test.empirical_error == pytest.approx(np.average(y <= 0, weights=weights))
    assert test.baseline == pytest.approx(np.average(y <= 0, weights=shares))
    assert test.empirical_error < test.value < 1


def test_it_is_a_new_fits_certificate_and_leaves_no_task_out():
    X, y = visits(80, 2)
    model = GroupedRegressor(quick_regressor(family="gaussian"), groups="who", holdout=40).fit(X, y)
    c = model.certificate_
    assert (c.split, c.n_tasks, min(c.sizes), c.conditions) == ("prequential", 40, 1, ())
    assert "the order of their rows does not matter" in words(c)
    ax = plot.ColdStartDisplay.from_estimator(model).ax_
    assert list(ax.lines[0].get_ydata()) == [loss for _, loss in c.by_rows_known]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1", "2-3", "4-7", "8-11"]


def test_a_list_keeps_its_order_and_other_certificates_are_refused(meta, fresh):
    c = meta.certify(fresh[:3], method="holdout", split="prequential")
    X, y = fresh[0]
    first = [meta.predict(X[:1])[0] != y[0]]
    later = [
        m.predict(X[[n]])[0] != y[n]
        for n, m in enumerate(meta.adapt_many([(X[:n], y[:n]) for n in range(1, 16)]), 1)
    ]
    assert 0 <= 30 * c.risks[0] - sum(first + later) <= 14
    for options in ({"method": "bound"}, {"quantile": 0.9}, {"n_support": 3}):
        with pytest.raises(ValueError, match=r"prequential|split"):
            meta.certify(fresh, **{"method": "holdout", "split": "prequential"} | options)
    with pytest.raises(ValueError, match="prequential"):
        plot.ColdStartDisplay(meta.certificate_).plot()


def test_the_drawn_rows_of_a_long_task_stand_for_all_without_bias():
    """Five rows follow those that are scored in full. Quarters of them would be 2, 1, 1 and 1."""
    learner, sizes = fitted("last")._model.prior.learner, np.full(1500, 6)
    rows = Rows(np.zeros((9000, 1)), np.zeros(9000, dtype=int), sizes)
    runtime = Runtime(CPU)
    turns = predict_in_turn(
        learner, rows, runtime, np.random.default_rng(0), is_shuffled=False, in_full=1
    )
    assert np.bincount(turns.n_known, turns.shares) / 1500 == pytest.approx([1 / 6] * 6, abs=0.008)
