"""Workers of every kind give exactly the results of one process."""

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV

from skmeta.bounds import KLComparator, TwoStepBound
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_task_scorer
from tests.helpers import HalfSquared, quick

TASKS, NEW = make_linear_tasks(8, 20, random_state=0), make_linear_tasks(300, 8, random_state=1)


def everything(n_jobs):
    grid = {"bound": ["kl", TwoStepBound(KLComparator(), HalfSquared())]}
    search = GridSearchCV(quick(), grid, scoring=make_task_scorer(), cv=2, n_jobs=n_jobs).fit(TASKS)
    meta = search.best_estimator_.set_params(n_jobs=n_jobs)
    models = meta.adapt_many(NEW)
    return (
        search.cv_results_["mean_test_score"].tolist(),
        [model.certificate_ for model in models],
        np.array([model.predict_proba(NEW[0][0]) for model in models[::50]]).tolist(),
        [meta.certify(NEW, method=method) for method in ("bound", "holdout")],
    )


@pytest.fixture(scope="module")
def serial():
    return everything(None)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_local_workers_give_the_serial_results(serial, backend):
    with joblib.parallel_config(backend=backend):
        assert everything(2) == serial


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning:distributed")
def test_a_dask_cluster_gives_the_serial_results(serial):
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": None,
    }
    with (
        LocalCluster(n_workers=2, processes=False, protocol="tcp://", **loopback) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask", scatter=[TASKS]),
    ):
        assert everything(2) == serial
        # 4 fits, then at least 2 stacks in each of 3 calls, unless joblib batched some.
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 4
