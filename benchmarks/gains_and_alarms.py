"""Environments for the coverage benchmark: certified gains, and the monitor.

They take a seed, and give claims as in `environments`, where a value below the truth is a failure.
So a gain, which is a lower limit, is negated along with its truth. A claim that something does not
happen, such as a false alarm, has the truth 1, and the value 0 if it happens all the same.
Claims that begin with "planted" have a mistake, and should fail.
"""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.environments import DELTA
from benchmarks.look_alikes import QuickLearner, Table, in_service
from skmeta import GainCertificate, GroupedClassifier, Monitor
from skmeta._certificates import gain
from skmeta.bounds._betting_limits import gain_limit

Claims = dict[str, tuple[float, float]]


def _lower_limit(certificate: GainCertificate, true_gain: float) -> tuple[float, float]:
    return -certificate.value, -true_gain


def _never(has_happened: Any) -> tuple[float, float]:
    return float(not has_happened), 1.0


def _true_gain(X: pd.DataFrame, chances: np.ndarray, model: Any, baseline: Any) -> float:
    """The mean over tasks, from each row's true chance and two models' answers for class 1."""
    # The expected Brier score is the squared distance from the true chance, plus what both share.
    gains = np.square(baseline - chances) - np.square(model - chances)
    return pd.Series(gains).groupby(X["who"].to_numpy()).mean().mean()


def _chance_of_one(model: GroupedClassifier, X: pd.DataFrame) -> np.ndarray:
    return model.predict_proba(X)[:, 1]


def _own_levels(seed: int, signal: float) -> Claims:
    """Tasks of 1 to 8 rows, with levels of their own. With no `signal`, labels are coin flips."""
    rng = np.random.default_rng(seed)

    def rows_of(levels: np.ndarray, first_id: int, first_day: int = 0) -> tuple[Table, np.ndarray]:
        sizes = rng.choice([1, 4, 8], len(levels))
        who, day = np.arange(len(sizes)).repeat(sizes), np.concatenate([*map(np.arange, sizes)])
        x = rng.normal(size=len(who))
        chances = 1 / (1 + np.exp(-signal * (x + levels[who])))
        X = pd.DataFrame({"who": who + first_id, "day": day + first_day, "x": x})
        return (X, rng.random(len(who)) < chances), chances

    known, fresh = rng.normal(0, 1.5, 600), rng.normal(0, 1.5, 3000)
    options = {"groups": "who", "order_by": "day", "holdout": 500, "random_state": seed}
    model = GroupedClassifier(QuickLearner(), **options).fit(*rows_of(known, 0)[0])
    (X, y), chances = rows_of(fresh, 600)
    in_turn = in_service(model, (X, y), _chance_of_one)
    over_constant, over_shared = model.certify_gain(), model.certify_gain(baseline="shared")
    constant = over_constant.constant[1]
    claims = {
        "minus the gain over a constant": _lower_limit(
            over_constant, _true_gain(X, chances, in_turn, constant)
        ),
        "minus the gain over the shared model": _lower_limit(
            over_shared, _true_gain(X, chances, in_turn, _chance_of_one(model, X))
        ),
    }

    # Later rows of the known tasks, in one table with the rows of 200 fresh ones.
    mixed = np.append(known, fresh[:200])
    on_later_rows = model.certify_gain(*rows_of(mixed, 0, first_day=8)[0])
    repeats = [rows_of(mixed, 0, first_day=8) for _ in range(5)]
    truth = np.mean([_true_gain(X, p, _chance_of_one(model, X), constant) for (X, _), p in repeats])
    claims["minus the gain on later rows"] = _lower_limit(on_later_rows, truth)
    if not signal:
        claims["no positive gain, held-out tasks"] = _never(over_constant.beats_baseline)
        claims["no positive gain, later rows"] = _never(on_later_rows.beats_baseline)
    return claims


def _overconfident(seed: int) -> Claims:
    """5% are positives. A column marked them without fail in training, and later seldom does."""
    rng = np.random.default_rng(seed)
    n_tasks, share = 2000, 0.05

    def draw(n_days: int, first_day: int, precision: float) -> tuple[Table, np.ndarray]:
        day, who = np.divmod(np.arange(n_days * n_tasks), n_tasks)
        is_marked = rng.random(len(who)) < share
        chances = np.where(is_marked, precision, share * (1 - precision) / (1 - share))
        x = is_marked + rng.normal(0, 0.01, len(who))
        X = pd.DataFrame({"who": who, "day": day + first_day, "x": x})
        return (X, rng.random(len(who)) < chances), chances

    options = {"groups": "who", "order_by": "day", "holdout": 0, "random_state": seed}
    model = GroupedClassifier(QuickLearner(), **options).fit(*draw(2, 0, precision=1)[0])
    later, _ = draw(1, 2, precision=0.35)
    certificate = model.certify_gain(*later)
    with patch.object(gain, "gain_limit", lambda gains, *rest: gain_limit(gains.clip(-0.1), *rest)):
        floored = model.certify_gain(*later)
    (X, _), chances = draw(25, 2, precision=0.35)
    X["day"] = 2
    truth = _true_gain(X, chances, _chance_of_one(model, X), certificate.constant[1])
    return {
        "minus the gain on later rows": _lower_limit(certificate, truth),
        "no positive gain": _never(certificate.beats_baseline),
        "planted: a floor under each task's gain": _lower_limit(floored, truth),
    }


def _at_the_level(seed: int) -> Claims:
    """20,000 rows whose error is exactly the level: independent, or alike within customers."""
    rng = np.random.default_rng(seed)
    level, n_customers, n_rows = 0.2, 1000, 20

    def alarm(errors: np.ndarray, groups: np.ndarray | None = None) -> bool:
        return Monitor(level, delta=DELTA).update(np.zeros_like(errors), errors, groups).alarm_

    independent = rng.random(n_customers * n_rows) < level
    who = np.arange(n_customers).repeat(n_rows)
    alike = rng.random(len(who)) < rng.beta(level, 1 - level, n_customers)[who]
    return {
        "no alarm": _never(alarm(independent)),
        "no alarm, each customer a unit": _never(alarm(alike, who)),
        "planted: a customer's rows as units": _never(alarm(alike)),
        "planted: a new monitor for every 200 rows": _never(
            any(map(alarm, independent.reshape(-1, 200)))
        ),
    }


GAINS_AND_ALARMS: dict[str, Callable[[int], Any]] = {
    "gains": lambda seed: _own_levels(seed, signal=1),
    "gains-on-coin-flips": lambda seed: _own_levels(seed, signal=0),
    "overconfident": _overconfident,
    "monitor": _at_the_level,
}
