import os
import subprocess
import sys

import joblib
import numpy as np
import pytest
import torch
from torch import nn

from skmeta import PACBayesClassifier, PACBayesMetaClassifier
from skmeta.datasets import load_digits_tasks
from tests.helpers import quick

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def convolutional():
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 8, 3), nn.ELU(), nn.Flatten(), nn.Linear(288, 10)
    )


@pytest.mark.parametrize("make_module", [lambda: None, convolutional], ids=["dense", "vmap"])
@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("layers", ["all", "last"])
def test_the_gpu_agrees_with_the_cpu(make_module, layers, graph):
    tasks, new = (load_digits_tasks(20, subset=part, random_state=0) for part in ("train", "new"))
    module = make_module()
    cpu, gpu = (
        PACBayesMetaClassifier(
            module=module, adapt_layers=layers, device=device, cuda_graph=graph, random_state=0
        ).fit(tasks)
        for device in ("cpu", "cuda")
    )
    # The devices draw different noise, so only the statistics agree.
    assert gpu.score(new) == pytest.approx(cpu.score(new), abs=0.02)
    assert gpu.certify(new).value == pytest.approx(cpu.certify(new).value, abs=0.04)
    model = gpu.adapt(new[0])
    on_gpu = model.predict_proba(new[1][0])
    np.testing.assert_allclose(
        model.set_params(device="cpu").predict_proba(new[1][0]), on_gpu, atol=1e-4
    )


class Branching(nn.Linear):
    def forward(self, X):
        return super().forward(X if X.isfinite().all() else -X)  # reads a value back


def test_a_module_that_cannot_be_captured_still_trains(tasks):
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        meta = quick(module=Branching(5, 2), device="cuda", cuda_graph=True).fit(tasks)
    assert meta.n_iter_ == 30
    assert torch.randn(2, device="cuda").isfinite().all()  # the default generator has recovered


def test_a_model_fitted_on_the_gpu_loads_with_the_gpu_hidden(tasks, fresh, tmp_path):
    meta = quick(device="auto").fit(tasks)
    joblib.dump((meta, fresh[0]), tmp_path / "meta.joblib")
    script = "import joblib, sys; m, t = joblib.load(sys.argv[1]); print(m.adapt(t).score(*t))"
    command = [sys.executable, "-c", script, tmp_path / "meta.joblib"]
    printed = subprocess.check_output(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert float(printed) == PACBayesClassifier(meta.prior_, device="cpu").fit(*fresh[0]).score(
        *fresh[0]
    )
