"""The time of every public call, through pandas, polars and arrays. It needs no data.

python -m benchmarks.calls [--only large-polars]

Times are CPU seconds on one thread. A quick call is repeated, and its median is shown. An
interrupted run resumes.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
import polars as pl
import torch
from threadpoolctl import threadpool_limits

from benchmarks.results import remember
from skmeta import GroupedClassifier, GroupedRegressor, Monitor, PACBayesMetaClassifier

# A call's name, the call, and how often it may be repeated.
Call = tuple[str, Callable[[], object], int]


class Size(NamedTuple):
    n_tasks: int
    n_rows: int  # of each task
    n_columns: int


SIZES = {"small": Size(250, 8, 6), "large": Size(2000, 25, 20)}
LIBRARIES = ("pandas", "polars", "arrays")
ONCE = 1  # for a call that is slow, or that remembers its answer
OFTEN = 25
ENOUGH_SECONDS = 0.2  # no call is repeated after it has taken this long in all
# A meta-learner gets each task as a table of its own, which few users have many thousands of.
MOST_LISTED_TASKS = 1000


class Simulated(NamedTuple):
    """Rows in which each task has its own level, and its own slope on the first column."""

    ids: np.ndarray
    features: np.ndarray
    numbers: np.ndarray

    @classmethod
    def of(cls, size: Size, *, first_id: int, seed: int) -> "Simulated":
        """Tables with the same `first_id` have the same tasks."""
        levels, slopes = np.random.default_rng(first_id).normal(size=(2, size.n_tasks))
        rng = np.random.default_rng(seed)
        task = np.arange(size.n_tasks).repeat(size.n_rows)
        X = rng.normal(size=(len(task), size.n_columns))
        means = levels[task] + (1 + slopes[task] / 2) * X[:, 0] + X[:, 1] + np.abs(X[:, 2]) - 1
        return cls(first_id + task, X, means + rng.normal(0, 0.5, len(task)))

    @property
    def labels(self) -> np.ndarray:
        return (self.numbers > 0).astype(int)

    def table(self, library: str, rows: slice = slice(None), *, with_ids: bool = True) -> Any:
        """These rows as a user would hold them. The ids are the first column."""
        columns = {"id": self.ids[rows]} if with_ids else {}
        columns |= {f"x{index}": column for index, column in enumerate(self.features[rows].T)}
        if library == "arrays":
            return np.stack(list(columns.values()), axis=1)
        return pd.DataFrame(columns) if library == "pandas" else pl.DataFrame(columns)

    def tasks(self, library: str, size: Size) -> list[tuple[Any, np.ndarray]]:
        starts = size.n_rows * np.arange(min(size.n_tasks, MOST_LISTED_TASKS))
        parts = [slice(start, start + size.n_rows) for start in starts]
        labels = self.labels
        return [(self.table(library, rows, with_ids=False), labels[rows]) for rows in parts]


class Tables(NamedTuple):
    training: Simulated
    later: Simulated  # more rows of the training tasks
    fresh: Simulated  # other tasks

    @classmethod
    def of(cls, size: Size) -> "Tables":
        return cls(
            training=Simulated.of(size, first_id=0, seed=1),
            later=Simulated.of(size, first_id=0, seed=2),
            fresh=Simulated.of(size, first_id=size.n_tasks, seed=3),
        )


def saving_calls(name: str, model: Any) -> Iterator[Call]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.joblib"
        yield f"{name}, saving", lambda: joblib.dump(model, path), OFTEN
        yield f"{name}, loading", lambda: joblib.load(path), OFTEN


def classifier_calls(size: Size, library: str) -> Iterator[Call]:
    training, later, fresh = Tables.of(size)
    X, X_later, X_fresh = (part.table(library) for part in (training, later, fresh))
    y, y_later, y_fresh = (part.labels for part in (training, later, fresh))
    one_row = later.table(library, slice(1))
    model = GroupedClassifier(groups=0, random_state=0)

    yield "classifier, `fit`", lambda: model.fit(X, y), ONCE
    for method in (model.predict, model.predict_proba, model.predict_set):
        name = f"classifier, `{method.__name__}`"
        yield f"{name}, one row", lambda method=method: method(one_row), OFTEN
        yield f"{name}, all rows", lambda method=method: method(X_later), OFTEN
    yield "classifier, `summary`", model.summary, OFTEN
    yield "classifier, `task_effects`, 100 tasks", lambda: model.task_effects(range(100)), OFTEN

    certificates = {
        "`certify`, later rows": lambda: model.certify(X_later, y_later),
        "`certify`, by hold-out": lambda: model.certify(X_fresh, y_fresh, method="holdout"),
        "`certify`, by a bound": lambda: model.certify(X_fresh, y_fresh, method="bound"),
        "`certify_coverage`": lambda: model.certify_coverage(0.8),
        "`certify_gain`": model.certify_gain,
        "`certify_gain`, later rows": lambda: model.certify_gain(X_later, y_later),
        "`certify_threshold`": lambda: model.certify_threshold(precision=0.7),
        "`certify_threshold`, later rows": lambda: model.certify_threshold(
            X_later, y_later, precision=0.7
        ),
    }
    for name, call in certificates.items():
        yield f"classifier, {name}", call, ONCE
    yield from saving_calls("classifier", model)

    monitor, predicted = Monitor(level=0.3), model.predict(X_later)
    yield "`Monitor.update`, one row", lambda: monitor.update(y_later[:1], predicted[:1]), OFTEN
    yield "`Monitor.update`, all rows", lambda: monitor.update(y_later, predicted), OFTEN

    yield "classifier, `refit`", model.refit, ONCE
    yield "classifier, `partial_fit`, one row", lambda: model.partial_fit(one_row, y[:1]), OFTEN
    yield "classifier, `partial_fit`, all rows", lambda: model.partial_fit(X_later, y_later), ONCE
    ids = itertools.count()
    yield "classifier, `forget`, one task", lambda: model.forget([next(ids)]), OFTEN


def regressor_calls(size: Size, library: str) -> Iterator[Call]:
    training, later, _ = Tables.of(size)
    X, X_later = training.table(library), later.table(library)
    one_row = later.table(library, slice(1))
    model = GroupedRegressor(groups=0, random_state=0)

    yield "regressor, `fit`", lambda: model.fit(X, training.numbers), ONCE
    for method in (model.predict, model.predict_interval):
        name = f"regressor, `{method.__name__}`"
        yield f"{name}, one row", lambda method=method: method(one_row), OFTEN
        yield f"{name}, all rows", lambda method=method: method(X_later), OFTEN


def meta_learner_calls(size: Size, library: str) -> Iterator[Call]:
    training, _, fresh = Tables.of(size)
    tasks, fresh_tasks = training.tasks(library, size), fresh.tasks(library, size)
    meta = PACBayesMetaClassifier(random_state=0)

    yield "meta-learner, `fit`", lambda: meta.fit(tasks), ONCE
    calls = {
        "`adapt`": lambda: meta.adapt(fresh_tasks[0]),
        "`adapt` and `certificate_`": lambda: meta.adapt(fresh_tasks[0]).certificate_,
        "`adapt_many`": lambda: meta.adapt_many(fresh_tasks),
        "`certify`, by a bound": lambda: meta.certify(fresh_tasks),
        "`certify`, by hold-out": lambda: meta.certify(fresh_tasks, method="holdout"),
    }
    for name, call in calls.items():
        yield f"meta-learner, {name}", call, OFTEN
    yield from saving_calls("prior", meta.prior_)

    model = meta.adapt(fresh_tasks[0])
    X, y = fresh_tasks[1]
    for method in (model.predict, model.predict_randomized):
        yield f"adapted model, `{method.__name__}`", lambda method=method: method(X), OFTEN
    yield "adapted model, `certify`", lambda: model.certify(X, y), OFTEN


def median_seconds(call: Callable[[], object], most_repeats: int) -> float:
    times: list[float] = []
    while len(times) < most_repeats and sum(times) < ENOUGH_SECONDS:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return statistics.median(times)


def time_calls(calls: Iterator[Call]) -> dict[str, float]:
    """Each call is made before the next is drawn, so that it may rest on the earlier ones."""
    return {name: median_seconds(call, most_repeats) for name, call, most_repeats in calls}


def time_imports() -> dict[str, float]:
    """In a new process. skmeta cannot be imported sooner than the libraries that it is built on."""
    script = (
        "import time, sklearn.base, torch; before = time.process_time(); "
        "import skmeta; print(before, time.process_time())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    libraries, total = map(float, printed.split())
    return {"`import skmeta`": total, "of which torch and scikit-learn": libraries}


def as_text(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def main() -> None:
    cases = {f"{size}-{library}": (size, library) for size in SIZES for library in LIBRARIES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    chosen = parser.parse_args().only
    warnings.simplefilter("ignore")  # the small table holds out too few tasks for some levels
    torch.set_num_threads(1)
    threadpool_limits(1)

    imports = remember("calls/import", time_imports)
    columns = {case: dict(imports) for case in chosen}
    for case, times in columns.items():
        size, library = cases[case]
        for calls in (classifier_calls, regressor_calls, meta_learner_calls):
            name = f"calls/{case}-{calls.__name__}"
            times.update(remember(name, time_calls, calls(SIZES[size], library)))

    for name, size in SIZES.items():
        print(f"{name}: {size.n_tasks:,} tasks of {size.n_rows} rows, {size.n_columns} columns.")
    print(f"The meta-learner gets at most {MOST_LISTED_TASKS:,} tasks.\n")
    print("| call |", " | ".join(", ".join(cases[case]) for case in chosen), "|")
    print("|---" * (1 + len(chosen)) + "|")
    for call in columns[chosen[0]]:
        print(f"| {call} |", " | ".join(as_text(times[call]) for times in columns.values()), "|")


if __name__ == "__main__":
    main()
