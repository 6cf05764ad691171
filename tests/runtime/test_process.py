"""What belongs to the whole process stays as it was."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from joblib import parallel_config
from torch import nn

from skmeta import GroupedClassifier, PACBayesMetaRegressor
from skmeta._runtime import precision
from skmeta._runtime.workers import Runtime
from tests.helpers import QUICK, long_table, quick

SWITCHES = """
import sys, types, torch

precision = types.ModuleType('precision')  # without importing the whole package
exec(open(sys.argv[1]).read(), vars(precision))
precision._load_linear_algebra = lambda device: None
b = torch.backends
leaves = {"cpu": precision._HOST_SWITCHES, "cuda": precision._CUDA_SWITCHES}

def state():
    found = []
    for above in ("ieee", "tf32", b.fp32_precision):  # which shows what is only inherited
        b.fp32_precision = above
        found += [s.fp32_precision for s in leaves["cpu"] + leaves["cuda"]]
    return found

def enter_cudnn_flags():
    with b.cudnn.flags(enabled=False):
        pass

# As torch starts. Its default for cuDNN cannot be written back, but TF32 must be on again.
with precision._EXACT_SWITCHES.held(torch.device("cuda")):
    enter_cudnn_flags()
    assert all(map(precision._is_exact, leaves["cuda"]))
assert b.cudnn.allow_tf32 and b.cudnn.conv.fp32_precision == "tf32"

for setting in [
    "",
    "b.fp32_precision = 'tf32'",
    "b.fp32_precision = 'none'; b.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "b.cudnn.allow_tf32 = False",
    "b.cudnn.conv.fp32_precision = 'tf32'",
    "b.cudnn.allow_tf32 = True",
]:
    exec(setting)
    for kind in leaves:
        before = state()
        with precision._EXACT_SWITCHES.held(torch.device(kind)):
            assert all(map(precision._is_exact, leaves[kind])), (setting, kind)
            if kind == "cuda":
                assert not b.cuda.matmul.allow_tf32, setting
                enter_cudnn_flags()
                assert all(map(precision._is_exact, leaves[kind])), setting
        assert state() == before, (setting, kind)
assert torch.get_float32_matmul_precision() == "medium"
"""


def test_precision_is_exact_inside_even_around_cudnn_flags_and_as_it_was_afterwards():
    subprocess.run([sys.executable, "-c", SWITCHES, precision.__file__], check=True)


def test_a_fit_on_the_cpu_sets_no_switch(tasks, monkeypatch):
    monkeypatch.setattr(
        precision._ExactSwitches, "_make_exact", lambda *_: pytest.fail("a switch was set")
    )
    quick().fit(tasks)


def test_workers_in_threads_get_the_very_filters_of_the_process():
    filters = warnings.filters
    with parallel_config(backend="threading"):
        in_workers = Runtime(torch.device("cpu"), 2).map(lambda _: warnings.filters, [()] * 4, 4)
    assert [worker_filters is filters for worker_filters in in_workers] == [True] * 4


@pytest.mark.parametrize("layers", ["all", "last"])
@pytest.mark.usefixtures("few_steps")
def test_torchs_default_device_is_not_ours(tasks, fresh, layers):
    def answers():
        module = nn.Sequential(nn.Linear(5, 2, device="cpu"))
        meta = quick(adapt_layers=layers, max_iter=10, module=None, holdout=3).fit(tasks)
        model, X = meta.adapt(fresh[0]), fresh[1][0]
        numbers = PACBayesMetaRegressor(**QUICK | {"adapt_layers": layers}, random_state=0)
        counts = numbers.set_params(family="poisson", max_iter=10).fit(tasks).adapt(fresh[0])
        assert next(model.to_module().parameters()).is_cpu
        assert quick(module=module, max_iter=10).fit(tasks).n_iter_ == 10
        rows, y, groups = long_table(tasks)
        table = np.column_stack([groups, rows])
        grouped = GroupedClassifier(meta.set_params(holdout="auto"), groups=0, random_state=0)
        found = [model.predict_proba(X), model.predict_randomized(X, 0), counts.predict(X)]
        return [*found, grouped.fit(table, y).predict_proba(table), meta.certify(fresh).value]

    expected = answers()
    with torch.device("meta"):
        found = answers()
    for pair in zip(found, expected, strict=True):
        np.testing.assert_array_equal(*pair)
