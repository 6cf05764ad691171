"""The dask recipe on two local workers, beside one process. It needs dask, and no data.

python -m benchmarks.cluster

One prior is learned from some of the customers. Each partition then fits a grouped model on that
frozen prior, and answers its own rows. The exit status is 1 if the answers differ.
"""

import sys
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client
from sklearn.frozen import FrozenEstimator

from examples.dask_partitions import ON_THIS_MACHINE, answer, customers
from skmeta import GroupedClassifier

N_CUSTOMERS = 20_000
N_TRAINING_CUSTOMERS = 1000
N_WORKERS = 2
N_PARTITIONS = 8
# A task's answer does not depend on the other tasks, but for rounding, some of it in float32.
TOLERANCE = 1e-6


def main() -> int:
    table = customers(N_CUSTOMERS)
    X, y = table.drop(columns="accepted"), table["accepted"]
    is_sample = y.notna() & (table["customer"] < N_TRAINING_CUSTOMERS)
    model = GroupedClassifier(groups="customer", random_state=0).fit(X[is_sample], y[is_sample])
    prior = FrozenEstimator(model.estimator_)

    start = time.perf_counter()
    is_rest = y.notna() & ~is_sample
    model.partial_fit(X[is_rest], y[is_rest])
    here = pd.Series(model.predict_proba(X[y.isna()])[:, 1], index=y.index[y.isna()])
    seconds_here = time.perf_counter() - start

    with Client(n_workers=N_WORKERS, threads_per_worker=1, **ON_THIS_MACHINE) as client:
        partitions = dd.from_pandas(table, npartitions=N_PARTITIONS).shuffle("customer")
        client.run(answer, table.head(100), prior)  # the workers' imports are not timed
        start = time.perf_counter()
        there = partitions.map_partitions(answer, prior, meta=(None, float)).compute()
        seconds_there = time.perf_counter() - start

    # The subtraction goes by the index, so a missing answer gives NaN, and fails.
    difference = np.abs((there - here).to_numpy()).max()
    print(f"{len(table):,} rows of {N_CUSTOMERS:,} customers, in {N_PARTITIONS} partitions.\n")
    print("| where | answers | fitting and answering | largest difference |\n|---|---|---|---|")
    print(f"| one process | {len(here):,} | {seconds_here:.1f} s | |")
    print(f"| {N_WORKERS} workers | {len(there):,} | {seconds_there:.1f} s | {difference:.0e} |")
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
