"""Past one machine: send one fitted prior to the partitions of a dask DataFrame.

It starts a local cluster of two processes, and needs dask[dataframe,distributed].
"""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client
from sklearn.frozen import FrozenEstimator

from skmeta import GroupedClassifier, PACBayesMetaClassifier, VacuousCertificateWarning
from skmeta.datasets import make_linear_tasks

# The cluster listens to no other machine.
ON_THIS_MACHINE = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": None,
}


def answer(part: pd.DataFrame, prior: FrozenEstimator) -> pd.Series:
    """Each partition holds whole customers. Rows without a label are the ones to answer."""
    X, y = part.drop(columns="accepted"), part["accepted"]
    known, live = y.notna(), X[y.isna()]
    if live.empty:
        return pd.Series(index=live.index, dtype=float)
    model = prior  # with no labels at all, every customer is new
    if known.any():
        model = GroupedClassifier(prior, groups="customer", holdout=0)
        # A partition only answers, so it needs no certificate of its own.
        with warnings.catch_warnings(action="ignore", category=VacuousCertificateWarning):
            model.fit(X[known], y[known])
    return pd.Series(model.predict_proba(live)[:, 1], live.index)


def customers(n_customers: int) -> pd.DataFrame:
    """Each customer has 10 rows with a label, and 2 without."""
    tasks = make_linear_tasks(n_customers, 12, random_state=0)
    table = pd.DataFrame(np.concatenate([X for X, _ in tasks])).add_prefix("x")
    table["customer"] = table.index // 12
    table["accepted"] = np.concatenate([[*y[:10], np.nan, np.nan] for _, y in tasks])
    return table


def main() -> None:
    table = customers(300)
    X, y = table.drop(columns="accepted"), table["accepted"]
    sample = y.notna() & (table["customer"] < 100)  # the prior needs only some whole customers
    meta = PACBayesMetaClassifier(adapt_layers="last", max_iter=100)
    model = GroupedClassifier(meta, groups="customer", random_state=0).fit(X[sample], y[sample])

    with Client(n_workers=2, threads_per_worker=1, **ON_THIS_MACHINE):
        partitions = dd.from_pandas(table, npartitions=4).shuffle("customer")
        prior = FrozenEstimator(model.estimator_)  # it holds no rows
        there = partitions.map_partitions(answer, prior, meta=(None, float)).compute().sort_index()

    rest = y.notna() & ~sample
    here = model.partial_fit(X[rest], y[rest]).predict_proba(X[y.isna()])[:, 1]
    print(f"The cluster's {len(there)} answers equal this machine's: {np.allclose(there, here)}")


if __name__ == "__main__":
    main()
