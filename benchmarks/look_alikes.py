"""Environments for the coverage benchmark in which rows, tasks or times look alike.

They take a seed, and give claims as in `environments`. A refusal counts as a vacuous certificate.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    KFold,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from benchmarks.environments import DELTA, Claims, Learner
from benchmarks.table_baselines import Task
from skmeta import GroupedClassifier, PACBayesClassifier
from skmeta.datasets import make_linear_tasks

Table = tuple[pd.DataFrame, np.ndarray]
QuickLearner = partial(Learner, adapt_layers="last")


def _grouped(seed: int, estimator: Any = None, **params: Any) -> GroupedClassifier:
    return GroupedClassifier(estimator or QuickLearner(), groups="who", random_state=seed, **params)


def _unless_refused(certify: Callable, *args: Any) -> Any:
    try:
        return certify(*args)
    except ValueError:
        return 1.0


def _later_answers(model: GroupedClassifier, table: Table, is_first: Any) -> tuple[np.ndarray, ...]:
    """The labels of new tasks' later rows, and the answers after learning their first ones."""
    (X, y), served = table, _grouped(0, FrozenEstimator(model.estimator_), holdout=0)
    features = X.drop(columns=model.order_by or [])
    return y[~is_first], served.fit(features[is_first], y[is_first]).predict(features[~is_first])


def in_service(model: Any, table: Table, ask: Callable = lambda m, rows: m.predict(rows)) -> Any:
    """Each row's answer from its task's earlier rows. Without times, in the table's order."""
    (X, y), model, found = table, copy.copy(model), []
    times = (X[model.order_by] if model.order_by else X.groupby("who").cumcount()).to_numpy()
    for time in np.unique(times):
        found.append(ask(model, X[times == time]))
        model.partial_fit(X[times == time], y[times == time])
    return np.concatenate(found)[times.argsort(kind="stable").argsort()]


def _error(labels: np.ndarray, answers: np.ndarray) -> float:
    return np.mean(labels != answers)


def _all_missing(seed: int) -> Claims:
    """4% of customers have every feature missing, and hold many of the positives."""
    rng = np.random.default_rng(seed)

    def draw(n_tasks: int, first_id: int) -> Table:
        who = np.arange(10 * n_tasks) // 10
        X, is_empty = rng.normal(size=(len(who), 2)), (rng.random(n_tasks) < 0.04)[who]
        y = np.where(is_empty, rng.random(len(who)) < 0.5, X[:, 0] > 1.3)
        X = pd.DataFrame(np.where(is_empty[:, None], np.nan, X), columns=["a", "b"])
        return X.assign(who=who + first_id), y

    model = _grouped(seed, holdout=0).fit(*draw(200, 0))
    certify = partial(model.certify, *draw(1000, 200), method="holdout")
    y, answers = _later_answers(model, draw(10_000, 0), np.arange(100_000) % 2 == 0)
    return {
        "hold-out": (certify(), _error(y, answers)),
        "hold-out, false negatives": (certify(loss="false_negative_rate"), 1 - answers[y].mean()),
    }


def _one_sheet(seed: int) -> Claims:
    """A survey in which 30% give one and the same answers, which no plane fits."""
    rng = np.random.default_rng(seed)
    X, hard = rng.normal(size=(20, 3)), rng.integers(2, size=20)

    def draw(n_tasks: int) -> list[Task]:
        easy = X @ rng.normal(1, 0.7, (n_tasks, 3, 1)) > 0.5 * rng.normal(size=(n_tasks, 20, 1))
        return [(X, hard if rng.random() < 0.3 else 1 * y[:, 0]) for y in easy]

    known, fresh = draw(200), draw(300)
    meta = QuickLearner(hidden_layer_sizes=(), holdout=0, random_state=seed).fit(known)
    unseen = [(y, rng.permutation(20)) for _, y in draw(3000)]
    models = meta.adapt_many([(X[rows[:10]], y[rows[:10]]) for y, rows in unseen])
    pairs = zip(models, unseen, strict=True)
    truth = np.mean([model.predict(X[rows[10:]]) != y[rows[10:]] for model, (y, rows) in pairs])
    return {
        "hold-out": (meta.certify(fresh, method="holdout"), truth),
        "hold-out, with training tasks": (meta.certify(fresh + known, method="holdout"), truth),
    }


def _id_columns(seed: int) -> Claims:
    """Eight columns of ids, which the encoder makes alike, and 94% of one class."""
    rng = np.random.default_rng(seed)

    def draw() -> Table:
        X = pd.DataFrame(rng.integers(10**6, size=(1600, 8))).map("c{}".format).add_prefix("id")
        return X.assign(who=np.arange(1600) % 80), rng.random(1600) < 0.06

    model, (X, y) = _grouped(seed).fit(*draw()), draw()
    answers = in_service(model, (X.assign(who=X["who"] + 80), y))
    return {
        "prequential": (model.certificate_, 0.06 + 0.88 * answers.mean()),
        "test rows": (model.certify(X, y), 0.06 + 0.88 * model.predict(X).mean()),
    }


def _dated(seed: int) -> Claims:
    """Customers whose level wanders from day to day."""
    rng, (day, who) = np.random.default_rng(seed), np.divmod(np.arange(100 * 16), 100)
    levels = rng.normal(0, 0.6, (16, 100)).cumsum(0).ravel()

    def draw(rows: np.ndarray) -> Table:
        X = pd.DataFrame({"who": who, "day": day + 0.5, "x": rng.normal(size=len(who))})
        return X[rows], (levels + X["x"] + rng.normal(size=len(who)) > 0).to_numpy()[rows]

    def truth(model: GroupedClassifier, rows: np.ndarray) -> float:
        shares = 1 / np.bincount(who[rows])[who[rows]]  # each task counts once
        scores = [model.score(*draw(rows), shares) for _ in range(20_000 // rows.sum() // 8)]
        return 1 - np.mean(scores)

    X, y = draw(day >= 0)
    stored, later = day < 12, day >= 12
    model = _grouped(seed, order_by="day").fit(X[stored], y[stored]).partial_fit(X[later], y[later])
    again = partial(_unless_refused, model.certify)
    train, test = train_test_split(np.arange(len(y)), random_state=seed)
    split = _grouped(seed, order_by="day").fit(X.iloc[train], y[train])
    is_last = day > pd.Series(day[train]).groupby(who[train]).max().to_numpy()[who]
    risk = truth(model, later)
    return {
        "stored rows, cut to days": (again(X[later].assign(day=day[later]), y[later]), risk),
        "stored rows, an hour on": (again(X[later].assign(day=day[later] + 0.54), y[later]), risk),
        "rows split at random": (split.certify(X.iloc[test], y[test]), truth(split, is_last)),
    }


def _visits(seed: int) -> Claims:
    """The ten rows of a visit share a mood, and all tasks share a shock each week."""
    rng = np.random.default_rng(seed)
    shocks = rng.normal(0, 0.5, 4)

    def draw(n_tasks: int, weeks: list[int]) -> Table:
        who, week = (each.ravel().repeat(10) for each in np.meshgrid(range(n_tasks), weeks))
        x, moods = rng.normal(size=len(who)), rng.normal(0, 3, len(who) // 10).repeat(10)
        return pd.DataFrame({"who": who, "week": week, "x": x}), x + moods + shocks[week] > 0

    X, y = draw(200, [0, 1, 2])
    model, unseen = _grouped(seed, order_by="week").fit(X, y), draw(2000, [0, 1, 2])
    of_new = _error(unseen[1], in_service(model, (unseen[0].eval("who = who + 200"), unseen[1])))
    of_known = 1 - model.score(*draw(200, [3] * 20))
    once, (first, answers) = _grouped(seed, order_by="week").fit(*draw(40, [0])), draw(2000, [0])
    return {
        "prequential, in its period": (model.certificate_, of_new),
        "prequential, one visit each": (
            once.certificate_,
            1 - once.score(first.assign(who=-1), answers),
        ),
        "a later visit": (model.certify(*draw(200, [3])), of_known),
    }


def _frozen(seed: int) -> Claims:
    """A target-encoded address gives a customer away, and the customers come back."""
    rng = np.random.default_rng(seed)
    levels = rng.normal(0, 2, 3000)

    def draw(people: range) -> Table:
        who = np.repeat(people, 4)
        x = rng.normal(size=len(who))
        X = pd.DataFrame({"who": who, "address": who.astype(str), "x": x})
        return X, levels[who] + x + rng.normal(size=len(who)) > 0

    encoder = make_column_transformer(
        (TargetEncoder(cv=KFold(5, shuffle=True, random_state=0)), ["address"]),
        remainder="passthrough",
    )
    first = _grouped(seed, make_pipeline(encoder, QuickLearner())).fit(*draw(range(400)))
    second = _grouped(seed, FrozenEstimator(first), holdout=0.5).fit(*draw(range(600)))
    truth = _error((fresh := draw(range(600, 3000)))[1], in_service(first, fresh))
    return {"prequential, two thirds known": (second.certificate_, truth)}


def _copies_and_searches(seed: int) -> Claims:
    """Coin flips: tasks of 2 rows that are copied 100 times, and a search around a wrapper."""
    draw = partial(make_linear_tasks, noise=0.5, random_state=np.random.RandomState(seed))
    meta = QuickLearner(holdout=0, random_state=seed).fit(draw(20, 20))
    copied = [(np.tile(X, (100, 1)), np.tile(y, 100)) for X, y in draw(100, 2)]
    model = PACBayesClassifier(hidden_layer_sizes=(4,), max_iter=10, delta=DELTA)
    search = GridSearchCV(
        FixedThresholdClassifier(model), {"estimator__random_state": [0, 1, 2]}, cv=2
    ).fit(*draw(1, 200)[0])
    return {
        "hold-out, 20% of tasks, no rows": (
            meta.certify(copied, method="holdout", quantile=0.2, n_support=0),
            0.5,
        ),
        "one task, best of 3": (search.best_estimator_.estimator_.certificate_, 0.5),
    }


LOOK_ALIKES: dict[str, Callable[[int], Claims]] = {
    "all-missing": _all_missing,
    "one-sheet": _one_sheet,
    "id-columns": _id_columns,
    "dated": _dated,
    "visits": _visits,
    "frozen": _frozen,
    "copies": _copies_and_searches,
}
