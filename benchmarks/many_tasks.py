"""GroupedClassifier on up to a million tasks of 10 rows and 6 columns.

python -m benchmarks.many_tasks [--tasks 1000 10000 100000 1000000]

Each size runs in a process of its own. The peak memory includes the table.
"""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd

from benchmarks.timing import seconds
from skmeta import GroupedClassifier, PACBayesMetaClassifier

N_ROWS, N_COLUMNS = 10, 6
N_CALLS = 101  # of which the median is taken


def make_table(n_tasks: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    ids = rng.permutation(n_tasks * N_ROWS) // N_ROWS
    X, scores = pd.DataFrame({"id": ids}), np.zeros(len(ids))
    for column in range(N_COLUMNS):
        X[f"x{column}"] = values = rng.normal(size=len(ids))
        scores += values * rng.normal(0.5, 0.5, n_tasks)[ids]
    return X, scores > 0


def measure(n_tasks: int) -> str:
    X, y = make_table(n_tasks)
    meta = PACBayesMetaClassifier(adapt_layers="last")  # the default at the larger sizes
    model = GroupedClassifier(meta, groups="id", random_state=0, verbose=1)
    fit = seconds(lambda: model.fit(X, y))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    predict = seconds(lambda: model.predict_proba(X))
    rows = iter([(X[row : row + 1], y[row : row + 1]) for row in range(N_CALLS)])
    add = seconds(lambda: add_and_predict(model, *next(rows)), N_CALLS)
    one = seconds(partial(model.predict_proba, X[:1]), N_CALLS)
    return (
        f"| {n_tasks:,} | {fit:.0f} s | {peak:.2f} GiB | {predict:.1f} s | {1e3 * one:.2f} ms "
        f"| {1e3 * add:.1f} ms |"
    )


def add_and_predict(model: GroupedClassifier, X: pd.DataFrame, y: np.ndarray) -> None:
    model.partial_fit(X, y).predict_proba(X)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", type=int, default=[10**3, 10**4, 10**5, 10**6])
    print("| tasks | fit | its peak memory | predict all rows | one row | add a row, and predict |")
    print("|" + "---|" * 6)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for line in pool.map(measure, parser.parse_args().tasks):
            print(line, flush=True)
