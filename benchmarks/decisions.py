"""Environments for the coverage benchmark that serve tasks row by row, and act on the answers.

They take a seed, and give claims as in `environments`. The truth comes from `predict` and
`partial_fit` on fresh tasks. Claims that begin with "planted" have a mistake, and should fail.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.environments import DELTA, Claims
from benchmarks.look_alikes import QuickLearner, Table, in_service
from skmeta import Certificate, GroupedClassifier, GroupedRegressor, PACBayesMetaRegressor
from skmeta._certificates import limits, prequential

N_FRESH = 2000


def _classifier(seed: int, holdout: int) -> GroupedClassifier:
    options = {"groups": "who", "order_by": "day", "holdout": holdout, "random_state": seed}
    return GroupedClassifier(QuickLearner(), **options)


def _by_task(X: pd.DataFrame, values: Any, rows: Any = slice(None)) -> float:
    return pd.Series(values[rows]).groupby(X["who"].to_numpy()[rows]).mean().mean()


def _n_known(X: pd.DataFrame) -> np.ndarray:
    return X.groupby("who")["day"].rank(method="min").to_numpy() - 1


def _worst_bin(X: pd.DataFrame, is_missed: np.ndarray, certificate: Certificate) -> float:
    edges = [
        0,
        *map(int, re.findall(r"(\d+) (?:to \d+|or more)", " ".join(certificate._statement))),
    ]
    bins = np.searchsorted(edges, _n_known(X), side="right")
    return max(_by_task(X, is_missed, bins == each) for each in np.unique(bins))


def _error_rate(c: Certificate, measure: str, units: Any, chances: Any, y: Any, cap: Any) -> float:
    """One minus the true precision or recall, with no unit counting for more than `cap` rows."""
    if c.threshold is None:
        return 0.0
    among = chances >= c.threshold if measure == "precision" else y
    totals, hits = (np.bincount(units, each) for each in (among, (chances >= c.threshold) & y))
    return 1 - (hits / np.maximum(totals, cap)).sum() / (totals / np.maximum(totals, cap)).sum()


def threshold_on_new_tasks(
    c: Certificate, measure: str, X: Any, chances: Any, y: Any
) -> tuple[Any, float]:
    """The rows and the cap are read from the certificate's first sentence."""
    if c.threshold is None:
        return c, 0.0
    most, cap = map(int, re.findall(r"(?:the first|more than) (\d+)", c._statement[0]))
    rows, units = _n_known(X) < most, X["who"].to_numpy() - X["who"].min()
    return c, _error_rate(c, measure, units[rows], chances[rows], y[rows], cap)


def _as_measured(
    errors: Any, totals: Any, suspects: Any, level: float, *_: Any, **__: Any
) -> float:
    return level * np.sum(totals * np.ones_like(errors)) - np.sum(errors) - 1e-9


def _tied(seed: int) -> Claims:
    """Up to four visits of three rows, which share a mood. Some tasks have one row."""
    rng = np.random.default_rng(seed)

    def draw(n_tasks: int, first_id: int) -> Table:
        sizes = rng.choice([1, 6, 12], n_tasks)
        who = np.arange(n_tasks).repeat(sizes)
        day, x = np.concatenate([np.arange(n) // 3 for n in sizes]), rng.normal(size=len(who))
        y = x + rng.normal(0, 2, n_tasks)[who] + rng.normal(0, 2, (n_tasks, 4))[who, day] > 0
        return pd.DataFrame({"who": who + first_id, "day": day, "x": x}), y

    table, (X, y) = draw(400, 0), draw(N_FRESH, 400)
    model, in_turn = _classifier(seed, 300).fit(*table), prequential.predict_in_turn
    with patch.object(
        prequential,
        "predict_in_turn",
        lambda learner, rows, *args, **kwargs: in_turn(
            learner, replace(rows, time=None), *args, **kwargs
        ),
    ):
        untied = _classifier(seed, 300).fit(*table)
    with patch("skmeta._grouped.certifying.bins_for", lambda *_: np.array([0])):
        unbinned = _classifier(seed, 300).fit(*table)

    def missed(each: GroupedClassifier) -> np.ndarray:
        sets = in_service(each, (X, y), lambda m, rows: m.predict_set(rows, 0.8, DELTA))
        return ~sets[np.arange(len(y)), 1 * y]

    error, sets = _by_task(X, in_service(model, (X, y)) != y), model.certify_coverage(0.8)
    return {
        "prequential": (model.certificate_, error),
        "planted: ties ignored": (untied.certificate_, error),
        "80% sets, worst bin": (sets, _worst_bin(X, missed(model), sets)),
        "planted: one bin for all": (sets, _worst_bin(X, missed(unbinned), sets)),
    }


def _unequal_and_rare(seed: int) -> Claims:
    """A twentieth of the tasks have eight times the rows, and are noisier. 8% are positives."""
    rng = np.random.default_rng(seed)

    def rows_of(levels: np.ndarray, sizes: np.ndarray, first_id: int, first_day: int = 0) -> Table:
        who, day = np.arange(len(sizes)).repeat(sizes), np.concatenate([*map(np.arange, sizes)])
        x, noise = rng.normal(size=(2, len(who)))
        y = x + levels[who] + np.where(sizes[who] > 9, 0.6, 0.25) * noise > 1.6
        return pd.DataFrame({"who": who + first_id, "day": day + first_day, "x": x}), y

    known, fresh, others = (
        (rng.normal(0, 0.3, n), rng.choice([4, 32], n, p=[0.95, 0.05]))
        for n in (1200, 3 * N_FRESH, 600)
    )
    model, (X, y) = _classifier(seed, 1000).fit(*rows_of(*known, 0)), rows_of(*fresh, 1200)
    chances = in_service(model, (X, y), lambda m, rows: m.predict_proba(rows)[:, 1])
    later, many = rows_of(*known, 0, 40), [rows_of(*known, 0, 40) for _ in range(10)]
    later_X, later_y = pd.concat([X for X, _ in many]), np.concatenate([y for _, y in many])
    # Each task's rows share one weight, as they do under a cap of its own size.
    sizes = np.tile(known[1], len(many))
    on_later = partial(_error_rate, units=np.arange(len(sizes)).repeat(sizes), y=later_y, cap=sizes)
    on_later = partial(on_later, chances=model.predict_proba(later_X)[:, 1])
    claims = {"prequential": (model.certificate_, _by_task(X, (chances > 0.5) != y))}

    def thresholds(prefix: str) -> None:
        for measure, target in (("precision", 0.7), ("recall", 0.8)):
            name, c = (
                f"{prefix}a {measure} of {target}",
                model.certify_threshold(**{measure: target}),
            )
            claims[name] = threshold_on_new_tasks(c, measure, X, chances, y)
            c = model.certify_threshold(*later, **{measure: target})
            claims[f"{name}, later rows"] = c, on_later(c, measure)

    thresholds("")
    with patch.object(limits, "margin", _as_measured):
        thresholds("planted: the measured threshold for ")
    options = {"method": "holdout", "split": "prequential", "loss": "false_discovery_rate"}
    c = model.certify(*rows_of(*others, 1200), **options)
    truth = _by_task(X, (chances > 0.5) & ~y) / _by_task(X, chances > 0.5)
    return claims | {
        "false discoveries": (c, truth),
        "planted: the measured false discoveries": (c.empirical_error, truth),
    }


def _skewed_noise(seed: int, family: str = "auto") -> Claims:
    """Numbers with log-normal noise, whose size differs between tasks."""
    rng = np.random.default_rng(seed)

    def draw(n_tasks: int, first_id: int) -> Table:
        day, who = np.divmod(np.arange(8 * n_tasks), n_tasks)
        x, noise = rng.normal(size=len(who)), rng.lognormal(size=len(who))
        y = x + rng.normal(0, 2, n_tasks)[who] + rng.lognormal(0, 0.5, n_tasks)[who] * noise
        if family == "gamma":
            y = np.exp(np.arcsinh(y))
        return pd.DataFrame({"who": who + first_id, "day": day, "x": x}), y

    meta = PACBayesMetaRegressor(family=family, **QuickLearner.keywords)
    model = GroupedRegressor(meta, groups="who", order_by="day", holdout=300, random_state=seed)
    model, (X, y) = model.fit(*draw(400, 0)), draw(N_FRESH, 400)

    def worst(delta: float | None) -> float:
        low, high = in_service(
            model, (X, y), lambda m, rows: m.predict_interval(rows, 0.9, delta)
        ).T
        return _worst_bin(X, (y < low) | (y > high), intervals)

    intervals, c = model.certify_coverage(), model.certificate_
    return {
        "prequential": (c, _by_task(X, np.abs(in_service(model, (X, y)) - y).clip(max=c.largest))),
        "90% intervals, worst bin": (intervals, worst(DELTA)),
        "planted: calibrated on average": (intervals, worst(None)),
    }


def _thousand_tasks(seed: int) -> Claims:
    """How much the guarantees give away, with 1,000 held-out tasks of 12 rows."""
    rng = np.random.default_rng(seed)

    def draw(n_tasks: int, first_id: int) -> Table:
        day, who = np.divmod(np.arange(12 * n_tasks), n_tasks)
        x = rng.normal(size=len(who))
        y = 2 * x + rng.normal(0, 1.5, n_tasks)[who] + rng.logistic(size=len(who)) > 0
        return pd.DataFrame({"who": who + first_id, "day": day, "x": x}), y

    model, (X, y) = _classifier(seed, 1000).fit(*draw(1300, 0)), draw(N_FRESH, 1300)
    chances = in_service(model, (X, y), lambda m, rows: m.predict_proba(rows)[:, 1])
    cut = model.certify_threshold(precision=0.9)
    return {
        "prequential": (model.certificate_, _by_task(X, (chances > 0.5) != y)),
        "a precision of 0.9": threshold_on_new_tasks(cut, "precision", X, chances, y),
    }


DECISIONS: dict[str, Callable[[int], Claims]] = {
    "tied-times": _tied,
    "unequal-and-rare": _unequal_and_rare,
    "skewed-noise": _skewed_noise,
    "positive-amounts": partial(_skewed_noise, family="gamma"),
    "1000-tasks": _thousand_tasks,
}
