"""One task's certificate waits until it is asked for, and nothing may show that it did."""

import copy
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sklearn.preprocessing import StandardScaler

from skmeta._certificates import single_task
from tests.helpers import quick


@pytest.fixture(scope="module")
def scaled_meta():
    rng = np.random.default_rng(0)
    tables = rng.normal(size=(12, 30, 3))
    meta = quick(adapt_layers="last", preprocessor=StandardScaler())
    return meta.fit([(X, X[:, 0] > 0) for X in tables]), tables[0]


@pytest.mark.filterwarnings("ignore:.*seen")
@pytest.mark.parametrize("is_training_task", [False, True])
def test_it_is_the_certificate_of_the_moment_of_adapting(
    scaled_meta, is_training_task, monkeypatch
):
    meta, seen = copy.deepcopy(scaled_meta)
    X = seen if is_training_task else np.random.default_rng(1).normal(size=(30, 3))
    y = X[:, 0] > 0
    with monkeypatch.context() as patch:
        patch.setattr(single_task, "_MOST_WAITING_BYTES", 0)
        eager = meta.adapt(X, y)
    assert (eager.certificate_.reason is not None) == is_training_task

    X_passed, y_passed = X.copy(), y.copy()
    with torch.inference_mode():
        models = [meta.adapt(X_passed, y_passed) for _ in range(3)]
    assert all(callable(model._guarantee._source) for model in models)
    X_passed[:], y_passed[:] = 0, True
    for estimator in (meta, *models):
        estimator.set_params(delta=0.3, kl_weight=9.0, random_state=5)

    shared, saved, copied = models
    with ThreadPoolExecutor(3) as threads:
        assert (
            list(threads.map(lambda _: shared.certificate_, range(3))) == [eager.certificate_] * 3
        )
    for model in (shared, pickle.loads(pickle.dumps(saved)), copy.copy(copied)):
        assert model.certificate_ == eager.certificate_
        assert (model.predict_proba(X) == eager.predict_proba(X)).all()
        assert (model.predict_randomized(X, 0) == eager.predict_randomized(X, 0)).all()
        with pytest.raises(ValueError, match=r"seen|adapted"):
            model.certify(X, y)


def test_saving_writes_no_row_and_lets_go_of_them(scaled_meta):
    meta, _ = scaled_meta
    X = np.random.default_rng(1).normal(size=(30, 3))
    model = meta.adapt(X, X[:, 0] > 0)
    holds_rows = weakref.ref(model._guarantee._source)
    saved = pickle.dumps(model)
    assert holds_rows() is None
    for cell in (X[0, 0], meta.preprocessor_.transform(X)[0, 0]):
        assert cell.tobytes() not in saved
