"""Each task is a small vector, which does not depend on how its rows were batched."""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from skmeta import (
    GroupedClassifier,
    GroupedRegressor,
    PACBayesMetaClassifier,
    PACBayesMetaRegressor,
)
from skmeta._grouped.by_key import ByKey
from skmeta._grouped.recent import RecentPredictors
from skmeta._learners.last_layer.solver import LastLayerSolver
from skmeta._learners.states import TaskStates
from skmeta._runtime.device import CPU

pytestmark = pytest.mark.filterwarnings("ignore:.*(held out|lies far|model already holds)")

CASES = [(kind, drifts) for kind in ("classes", "numbers") for drifts in (False, True)]


def table(kind, drifts, n_tasks, n_rows, *, rows_a_day=1, seed=0):
    rng = np.random.default_rng(seed)
    who, place = np.divmod(np.arange(n_tasks * n_rows), n_rows)
    a, b = rng.normal(size=(2, len(who)))
    latent = rng.normal(1, 0.5, n_tasks)[who] * a + rng.normal(0, 0.5, n_tasks)[who]
    if drifts:
        latent += 2 * np.sin(place / 4 + rng.uniform(0, 7, n_tasks)[who])
    noise = rng.normal(0, 0.5, len(who))
    y = rng.random(len(who)) < expit(latent) if kind == "classes" else latent + noise
    return pd.DataFrame({"id": who, "day": place // rows_a_day, "a": a, "b": b}), y


@cache
def fitted(kind, drifts):
    if kind == "classes":
        model = GroupedClassifier(PACBayesMetaClassifier(max_iter=20), groups="id")
    else:
        model = GroupedRegressor(PACBayesMetaRegressor(max_iter=20, family="gaussian"), groups="id")
    model.set_params(order_by="day", holdout=0, random_state=0).fit(*table(kind, drifts, 40, 30))
    assert model._model.prior.learner.drifts == drifts
    return model


def long_task(kind, drifts, **options):
    X, y = table(kind, drifts, 1, 300 if drifts else 9000, seed=1, **options)
    return X.assign(id=-1), y


def told(model, X, y, cuts=()):
    model = copy.copy(model)
    for rows in np.split(np.arange(len(y)), cuts):
        model.partial_fit(X.iloc[rows], y[rows])
    return model


def outputs(model, X):
    """The predictive outputs after the task's last row, with the width of the noise."""
    return model._outputs(model._model, X[-20:].drop(columns="day")).numpy()


def from_all_rows(model):
    """The same model, adapting on the stored rows of each task that is asked about."""
    model = copy.copy(model)
    model._snapshot = copy.copy(model._snapshot)
    vars(model._snapshot)["states"] = RecentPredictors()
    return model


@pytest.mark.parametrize(("kind", "drifts"), CASES)
@pytest.mark.parametrize("rows_a_day", [1, 7, 100])
def test_a_long_task_gets_the_learners_answer_however_it_is_batched(kind, drifts, rows_a_day):
    X, y = long_task(kind, drifts, rows_a_day=rows_a_day)
    at_once = told(fitted(kind, drifts), X, y)
    batched = told(fitted(kind, drifts), X, y, cuts=len(y) - np.array([170, 101, 44, 43, 9, 2, 1]))
    assert batched._model.states.checkpoints.layers
    np.testing.assert_allclose(outputs(batched, X), outputs(at_once, X), atol=1e-7)
    tolerance = 2e-4 if (kind, drifts) == ("classes", False) else 1e-6
    exact = outputs(from_all_rows(at_once), X)
    np.testing.assert_allclose(outputs(at_once, X), exact, atol=tolerance)


@pytest.mark.parametrize(("kind", "drifts"), CASES)
def test_rows_that_come_late_take_their_place_in_time(kind, drifts):
    X, y = long_task(kind, drifts)
    late_first = np.roll(np.arange(len(y)), -5)
    late = told(fitted(kind, drifts), X.iloc[late_first], y[late_first], cuts=[len(y) - 5])
    in_order = told(fitted(kind, drifts), X, y)
    np.testing.assert_allclose(outputs(late, X), outputs(in_order, X), atol=1e-7)


@pytest.mark.parametrize(("kind", "drifts"), CASES)
def test_a_new_row_takes_only_the_latest_ones_and_predicting_none(kind, drifts, monkeypatch):
    X, y = long_task(kind, drifts)
    model = pickle.loads(pickle.dumps(told(fitted(kind, drifts), X[:-1], y[:-1])))
    sizes, solve = [], LastLayerSolver.solve

    def counted(solver, problem):
        sizes.append(problem.y.shape[1])
        return solve(solver, problem)

    monkeypatch.setattr(LastLayerSolver, "solve", counted)
    outputs(model, X)
    assert not sizes
    model.partial_fit(X[-1:], y[-1:])
    assert 0 < sum(sizes) <= 64


def test_a_burst_after_a_checkpoint_is_weighed_against_all_rows():
    # A Gaussian remembers thousands of zeros poorly, and a few ones would carry it away.
    X, _ = long_task("classes", drifts=False)
    y = np.arange(len(X)) >= len(X) - 7
    model = told(fitted("classes", False), X, y, cuts=[len(y) - 7])
    np.testing.assert_allclose(outputs(model, X), outputs(from_all_rows(model), X), atol=1e-6)


@pytest.mark.parametrize("drifts", [False, True])
def test_a_far_target_counts_once_it_recurs_even_from_before_a_checkpoint(drifts):
    X, y = long_task("numbers", drifts)
    y[[len(y) - 100, len(y) - 99, -1]] = 1000
    model = told(fitted("numbers", drifts), X, y, cuts=[len(y) - 101, len(y) - 1])
    np.testing.assert_allclose(outputs(model, X), outputs(from_all_rows(model), X), atol=1e-5)


def test_forgetting_erases_a_tasks_states_and_checkpoints():
    X, y = long_task("numbers", drifts=True)
    model = told(fitted("numbers", True), X, y, cuts=[200, 299]).forget([-1])
    states = model._model.states
    assert not states.checkpoints.layers
    assert sum(len(layer.keys) for layer in states.states.layers) == model.n_tasks_


def test_the_newest_entry_of_a_key_wins_through_any_merges():
    rng = np.random.default_rng(0)
    stored, expected = ByKey(), {}
    for step in range(60):
        keys = np.unique(rng.integers(50, size=rng.integers(1, 20 if step % 9 == 0 else 3)))
        if step % 7 == 6:
            stored = stored.without(keys)
            expected = {key: value for key, value in expected.items() if key not in keys}
        else:
            stored = stored.plus(keys, TaskStates(*[np.full(len(keys), step)] * 4))
            expected |= dict.fromkeys(keys.tolist(), step)
        found, entries = stored.get(np.arange(52))
        assert dict(zip(found.tolist(), entries.times.tolist(), strict=True)) == expected


@pytest.mark.parametrize(("n_directions", "widths"), [(2, [8]), (24, [32, 64])])
def test_a_task_keeps_as_many_directions_as_tasks_differ_in(n_directions, widths):
    rng = np.random.default_rng(0)
    who = np.arange(100).repeat(40)
    X = rng.normal(size=(len(who), n_directions))
    slopes = rng.normal(0, 0.3, (100, n_directions))[who]
    y = (X * slopes).sum(axis=1) + rng.normal(size=len(who))
    model = GroupedRegressor(PACBayesMetaRegressor(family="gaussian"), groups=0, random_state=0)
    model.fit(np.column_stack([who, X]), y)
    assert model._model.prior.learner.n_coordinates in widths


@pytest.mark.parametrize("target", ["gaussian", "poisson", "beta", "two", "ordered", "unordered"])
def test_numpy_on_a_few_rows_gives_what_torch_gives_on_many(target):
    X, latent = table("numbers", drifts=True, n_tasks=20, n_rows=20)
    X["size"] = np.exp(1.5 * X.pop("b"))
    latent = latent + np.log(X["size"].to_numpy())
    if target in ("gaussian", "poisson", "beta"):
        y = {"gaussian": latent, "poisson": np.exp(latent / 2).round(), "beta": expit(latent)}[
            target
        ]
        model = GroupedRegressor(PACBayesMetaRegressor(max_iter=10, family=target), groups="id")
    else:
        y = np.digitize(latent, [0] if target == "two" else [-1, 1])
        meta = PACBayesMetaClassifier(max_iter=10, ordinal=target == "ordered")
        model = GroupedClassifier(meta, groups="id")
    model.set_params(order_by="day", holdout=0).fit(X, y)
    assert model._model.prior.learner._for_few_rows(CPU).array(y) is y

    later = X.assign(day=X["day"] + 20, id=X["id"] + 10)  # half of these tasks are new
    many = model._outputs(model._model, later)
    few = model._outputs(model._model, later[::10])
    np.testing.assert_allclose(few, many[..., ::10], atol=1e-12)
