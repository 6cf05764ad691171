"""The time of `explain`, and the warning for calls that lie far outside the range of training.

python -m benchmarks.explanations time [--rows 1000000]
python -m benchmarks.explanations warning PANELS_FOLDER LARGE_FOLDER

The folders are those of `panels` and `large_tables`.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from time import process_time
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import large_tables, panels
from benchmarks.grouped_runs import fit_default, print_headings, print_row
from benchmarks.scoring import Parts, features, read_table, split
from skmeta import GroupedRegressor

N_COLUMNS = 50
ROWS_OF_A_TASK = 25
N_FITTED_ROWS = 5000  # the other rows arrive by `partial_fit`, which is quicker


def least_ms(call: Callable[[], Any], n_runs: int = 9) -> float:
    seconds = []
    for _ in range(n_runs):
        start = process_time()
        call()
        seconds.append(process_time() - start)
    return 1e3 * min(seconds)


def simulated(n_rows: int, *, n_categorical: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    task = np.arange(n_rows) // ROWS_OF_A_TASK
    X = pd.DataFrame(rng.normal(size=(n_rows, N_COLUMNS))).add_prefix("x")
    y = X["x0"] + X["x1"] * X["x2"] + np.sin(task) + rng.normal(size=n_rows)
    for name in X.columns[N_COLUMNS - n_categorical :]:
        X[name] = rng.choice(list("abcdefgh"), n_rows)
    return X.assign(task=task), y.to_numpy()


def time_explanations(n_rows: int) -> None:
    print_headings(
        *("stored rows", "categorical columns", "first row, ms", "one row, ms", "100 rows, ms"),
        *(f"range check, share of predicting {size:,} rows" for size in (100, 1000, 5000)),
    )
    for n_stored, n_categorical in [(N_FITTED_ROWS, 0), (N_FITTED_ROWS, 20), (n_rows, 0)]:
        X, y = simulated(n_stored, n_categorical=n_categorical)
        model = GroupedRegressor(groups="task", random_state=0)
        model.fit(X[:N_FITTED_ROWS], y[:N_FITTED_ROWS])
        if n_stored > N_FITTED_ROWS:
            model.partial_fit(X[N_FITTED_ROWS:], y[N_FITTED_ROWS:])
        times = [
            least_ms(partial(model.explain, X[:1]), n_runs=1),  # it makes the background
            least_ms(partial(model.explain, X[:1])),
            least_ms(partial(model.explain, X[:100]), n_runs=1),
        ]
        shares = [share_of_check(model, X[:size]) for size in (100, 1000, 5000)]
        cells = [f"{ms:.0f}" for ms in times] + [f"{share:.1%}" for share in shares]
        print_row(f"{n_stored:,}", n_categorical, *cells)


def share_of_check(model: Any, X: pd.DataFrame) -> float:
    snapshot = model._model
    table = snapshot.read(X)
    check = partial(snapshot.usual_ranges.warn_if_far, table)
    return least_ms(check) / least_ms(partial(model.predict, X))


def warns(model: Any, X: pd.DataFrame) -> bool:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model._model.read_to_predict(X)  # the predictions themselves are not needed
    return any("far outside" in str(each.message) for each in caught)


def check_warning(name: str, model: Any, parts: Parts, categories: list[str]) -> None:
    later, new = features(parts.test), features(parts.new)
    # Each new task alone, with its rows repeated to make a large call.
    of_tasks = [rows.iloc[np.arange(200) % len(rows)] for _, rows in new.groupby("task")][:300]
    numbers = later.drop(columns=["task", "time", *categories], errors="ignore")
    columns = [column for column in numbers.select_dtypes("number") if later[column].nunique() > 2]
    missed = {
        factor: [c for c in columns if not warns(model, later.assign(**{c: later[c] * factor}))]
        for factor in (100, 0.01)
    }
    print_row(
        name,
        warns(model, later) + warns(model, new),
        f"{sum(warns(model, rows) for rows in of_tasks)} of {len(of_tasks)}",
        *(f"{len(columns) - len(each)} of {len(columns)}" for each in missed.values()),
        ", ".join(dict.fromkeys(missed[100] + missed[0.01])),
    )


def check_warnings(panels_folder: str, large_folder: str) -> None:
    print_headings(
        *("table", "warnings on later rows and new tasks", "on one new task at a time"),
        *("columns caught times 100", "caught over 100", "missed"),
    )
    for name, panel in panels.TABLES.items():
        parts = panels.load(panels_folder, name)
        check_warning(name, fit_default(parts.train, panel.kind, seed=0), parts, panel.categories)
    for name, source in large_tables.TABLES.items():
        parts = split(read_table(large_folder, name))
        model = large_tables.fit_skmeta(name, parts.train, seed=0)
        check_warning(name, model, parts, source.categories)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("time").add_argument("--rows", type=int, default=1_000_000)
    commands.add_parser("warning").add_argument("folders", nargs=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    if options.command == "time":
        time_explanations(options.rows)
    else:
        check_warnings(*options.folders)


if __name__ == "__main__":
    main()
