import io
import os
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skmeta import PACBayesClassifier, TaskWise, adapt
from skmeta.datasets import make_linear_tasks
from tests.helpers import quick
from tests.network.test_network import MODULES

LOADER = """
import sys, joblib, skmeta
for mode in (None, "r"):
    prior, meta, model, search, (X, y), expected = joblib.load(sys.argv[1], mmap_mode=mode)
    models = [
        skmeta.PACBayesClassifier(prior).fit(X, y), meta, meta.adapt(X, y), model,
        skmeta.adapt(search, X, y),
    ]
    got = [m.predict_proba(X) for m in models] + [model.predict_randomized(X, 0)]
    assert all((a == b).all() for a, b in zip(got, expected, strict=True))
    assert models[0].certificate_ == model.certificate_
"""


def test_everything_loads_in_a_fresh_process(meta, tasks, fresh, tmp_path):
    X, y = fresh[0]
    search = GridSearchCV(make_pipeline(TaskWise(StandardScaler()), quick()), {}, cv=2).fit(tasks)
    model = meta.adapt(X, y)
    expected = [m.predict_proba(X) for m in (model, meta, model, model, adapt(search, X, y))]
    expected.append(model.predict_randomized(X, 0))
    joblib.dump((meta.prior_, meta, model, search, (X, y), expected), tmp_path / "all.joblib")
    command = [sys.executable, "-W", "error", "-c", LOADER, tmp_path / "all.joblib"]
    subprocess.run(command, check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})


class NoTensors(pickle.Pickler):
    def reducer_override(self, obj):
        assert not isinstance(obj, torch.Tensor | torch.device | torch.Generator)
        return NotImplemented


@pytest.mark.parametrize("name", MODULES)
def test_any_module_is_saved_whole_and_without_tensors(name, tmp_path):
    make, shape = MODULES[name]
    rng = np.random.default_rng(0)
    tasks = [(rng.normal(size=(6, *shape)), np.arange(6) % 3) for _ in range(2)]
    meta = quick(module=make(), max_iter=2, adapt_max_iter=2, kl_weight=1).fit(tasks)
    model = meta.adapt(tasks[0])
    NoTensors(io.BytesIO()).dump(model)
    joblib.dump(model.prior, tmp_path / "prior.joblib")
    again = PACBayesClassifier(joblib.load(tmp_path / "prior.joblib")).fit(*tasks[0])
    np.testing.assert_array_equal(
        again.predict_proba(tasks[1][0]), model.predict_proba(tasks[1][0])
    )


def test_a_fitted_meta_learner_holds_no_tensor(meta):
    NoTensors(io.BytesIO()).dump(meta)


def test_a_prior_grows_by_5_bits_a_row_and_holds_no_row():
    few, many = (make_linear_tasks(n, n, random_state=0) for n in (4, 60))
    small, large = (
        pickle.dumps(quick(prior_rank=1, kl_weight=1, holdout=0).fit(tasks).prior_)
        for tasks in (few, many)
    )
    assert len(large) - len(small) < 5 / 8 * 60 * 60 + 50
    for dtype in (np.float64, np.float32):
        assert not any(row[:2].astype(dtype).tobytes() in large for X, _ in many for row in X)


def test_a_prior_is_immutable(meta):
    for prior in (meta.prior_, pickle.loads(pickle.dumps(meta.prior_))):
        with pytest.raises(ValueError, match="read-only"):
            prior.mean[0] = 0
        with pytest.raises(AttributeError):
            prior.format_version = 3
