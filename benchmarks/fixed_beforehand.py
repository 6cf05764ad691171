"""Environments for the coverage benchmark that punish reading too much from the measured rows.

In each, something that a limit treats as fixed varies with the sample: the classes, a denominator,
the largest task, or the columns. They take a seed, and give claims as in `environments`. Claims
that begin with "planted" have a mistake, and should fail.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.ensemble import StackingClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.decisions import threshold_on_new_tasks
from benchmarks.environments import DELTA, Claims
from benchmarks.look_alikes import QuickLearner, Table, in_service
from skmeta import GroupedClassifier, PACBayesClassifier
from skmeta._certificates import late_labels
from skmeta._compose import callers
from skmeta._grouped import certifying

N_TASKS, LATER_ROWS, RARE = 40, 50, 0.02


@contextmanager
def _rows_as_units() -> Iterator[None]:
    """The mistake of taking a task's later rows to be independent."""
    screen = certifying.screen_later_rows

    def without_tasks(*args: Any, **options: Any) -> Any:
        return screen(*args, **options)._replace(tasks=None)

    with patch.object(certifying, "screen_later_rows", without_tasks):
        yield


def _own_labels(seed: int) -> Claims:
    """Half of each task's rows have a label that no other task has, so new tasks err on half."""
    rng = np.random.default_rng(seed)
    who = np.arange(N_TASKS).repeat(30)
    X = pd.DataFrame({"who": who, "x": rng.normal(size=len(who))})
    y = np.where(X["x"] > 0, who.astype(str), "common")
    model = GroupedClassifier(QuickLearner(), groups="who", holdout=20, random_state=seed)
    certificate = model.fit(X, y).certificate_
    with patch.object(late_labels, "late_labels", lambda *_: np.zeros(0, dtype=int)):
        planted = model.fit(X, y).certificate_
    return {"prequential": (certificate, 0.5), "planted: held-out labels known": (planted, 0.5)}


class _LaterRows:
    """A model that has learned the sign of x, and later rows that it answers as we choose."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.model = GroupedClassifier(
            QuickLearner(), groups="who", order_by="day", random_state=seed
        )
        says_yes = self.rng.random(20 * N_TASKS) < 0.5
        X = self.rows(np.full(N_TASKS, 20), says_yes)
        self.model.fit(X.assign(day=X["day"] - 20), says_yes)

    def rows(self, sizes: np.ndarray, says_yes: Any = True) -> pd.DataFrame:
        who = np.arange(N_TASKS).repeat(sizes)
        x = np.where(says_yes, 1, -1) * self.rng.uniform(1, 2, len(who))
        X = pd.DataFrame({"who": who, "x": x})
        return X.assign(day=X.groupby("who").cumcount())


def _rare_visits(seed: int) -> Claims:
    """A visit has one positive, which is found. But a rare one has 50, which are all missed."""
    later = _LaterRows(seed)
    is_rare = (later.rng.random(N_TASKS) < RARE).repeat(LATER_ROWS)
    is_found = (np.arange(len(is_rare)) % LATER_ROWS == 0) & ~is_rare
    X, y = later.rows(np.full(N_TASKS, LATER_ROWS), is_found).assign(day=0), is_found | is_rare
    in_rare_visits = RARE * LATER_ROWS / (RARE * LATER_ROWS + 1 - RARE)  # of all positives
    sizes = np.full(N_TASKS, LATER_ROWS)
    chances = [later.model.predict_proba(later.rows(sizes, each))[:, 1] for each in (False, True)]

    def missed(threshold: float) -> float:
        shares = [np.mean(each < threshold) for each in chances]
        return np.average(shares, weights=[in_rare_visits, 1 - in_rare_visits])

    def claims(prefix: str) -> Claims:
        rate = later.model.certify(X, y, loss="false_negative_rate")
        cut = later.model.certify_threshold(X, y, recall=0.6)
        return {
            f"{prefix}false negatives": (rate, missed(0.5)),
            f"{prefix}a recall of 0.6": (cut, missed(cut.threshold or 0)),
        }

    sound = claims("")
    with _rows_as_units():
        return sound | claims("planted: the observed denominator for ")


def _huge_visits(seed: int) -> Claims:
    """A visit has one row, which is answered right. But a rare one has 50, all answered wrongly."""
    later = _LaterRows(seed)
    sizes = np.where(later.rng.random(N_TASKS) < RARE, LATER_ROWS, 1)
    X, y = later.rows(sizes).assign(day=0), (sizes == 1).repeat(sizes)
    by_row = RARE * LATER_ROWS / (RARE * LATER_ROWS + 1 - RARE)
    certificate = later.model.certify(X, y)
    with _rows_as_units():
        planted = later.model.certify(X, y)
    return {"by task": (certificate, RARE), "planted: by row": (planted, by_row)}


def _moved_states(seed: int) -> Claims:
    """Since the fit, each task has moved to a state in which it errs on 60% of rows, or on none."""
    later = _LaterRows(seed)
    X = later.rows(np.full(N_TASKS, 10 * LATER_ROWS))

    def labels(has_moved: np.ndarray) -> np.ndarray:
        return later.rng.random(len(X)) >= 0.6 * has_moved[X["who"]]

    y = labels(later.rng.random(N_TASKS) < 0.5)
    certificate = later.model.certify(X, y)
    with _rows_as_units():
        planted = later.model.certify(X, y)
    # No limit can allow for this, which is why the certificate prints that it assumes none.
    shocked = later.model.certify(X, labels(np.full(N_TASKS, later.rng.random() < 0.5)))
    return {
        "by task": (certificate, 0.3),
        "planted: rows as units": (planted, 0.3),
        "planted: one shock to all tasks": (shocked, 0.3),
    }


def _first_rows(seed: int) -> Claims:
    """x tells the label only in a task's first 16 rows. Later a fifth are positive at random."""
    rng = np.random.default_rng(seed)

    def draw(n_tasks: int, first_id: int) -> Table:
        day, who = np.divmod(np.arange(48 * n_tasks), n_tasks)
        x = rng.normal(size=len(who))
        y = np.where(day < 16, 3 * x + rng.logistic(size=len(who)) > 0, rng.random(len(who)) < 0.2)
        return pd.DataFrame({"who": who + first_id, "day": day, "x": x}), y

    model = GroupedClassifier(
        QuickLearner(), groups="who", order_by="day", holdout=150, random_state=seed
    )
    model.fit(*draw(200, 0))
    X, y = draw(500, 200)
    chances = in_service(model, (X, y), lambda m, rows: m.predict_proba(rows)[:, 1])
    cut = model.certify_threshold(precision=0.7)
    of_all_rows = 0.0 if cut.threshold is None else 1 - y[chances >= cut.threshold].mean()
    return {
        "a precision of 0.7": threshold_on_new_tasks(cut, "precision", X, chances, y),
        "planted: said of all rows": (cut, of_all_rows),
    }


def _stacked(seed: int) -> Claims:
    """A tree knows coin flips by heart, and a stack hands its answers on as a column."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(200, 1)), rng.integers(2, size=200)
    last = PACBayesClassifier(hidden_layer_sizes=(8,), delta=DELTA, random_state=seed)
    tree = DecisionTreeClassifier().fit(X, y)
    stack = StackingClassifier([("tree", tree)], last, cv="prefit", passthrough=True)
    certificate = stack.fit(X, y).final_estimator_.certificate_
    with patch.object(callers, "_untrusted_wrapper", lambda: None):
        planted = stack.fit(X, y).final_estimator_.certificate_
    return {"one task": (certificate, 0.5), "planted: the stack trusted": (planted, 0.5)}


FIXED_BEFOREHAND: dict[str, Callable[[int], Claims]] = {
    "own-labels": _own_labels,
    "rare-visits": _rare_visits,
    "huge-visits": _huge_visits,
    "moved-states": _moved_states,
    "first-rows": _first_rows,
    "stacked": _stacked,
}
