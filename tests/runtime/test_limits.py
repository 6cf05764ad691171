"""Input past a limit is refused before the work starts."""

import sys

import numpy as np
import pytest
from scipy import sparse

from skmeta import PACBayesMetaClassifier
from skmeta._runtime import memory
from tests.helpers import quick
from tests.learners.test_scale import Meter


@pytest.mark.parametrize("make", [sparse.eye_array, np.eye], ids=["sparse", "dense"])
def test_too_many_columns(make, monkeypatch):
    monkeypatch.delattr("skmeta._data.scaling.Scaling.fit")  # the refusal comes before that work
    with pytest.raises(ValueError, match=r"100,000.*limit is 50,000.*TruncatedSVD"):
        PACBayesMetaClassifier().fit([(make(4, 100_000), np.arange(4) % 2)] * 2)


def test_too_many_classes(tasks):
    many = np.ones((20_000, 5)), np.arange(20_000) // 2
    own_classes = quick(shared_classes=False, adapt_layers="last", max_iter=10).fit(tasks)
    calls = [
        lambda: own_classes.adapt(many),
        lambda: own_classes.fit([many] * 2),
        lambda: quick().fit([many] * 2),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"10,000 classes, and the limit is 2,000\. Merge"):
            call()


def test_a_task_that_is_too_large_to_solve(tasks, monkeypatch):
    meta = quick(adapt_layers="last", max_iter=10).fit(tasks)
    monkeypatch.setattr("skmeta._runtime.memory._host_memory", lambda: 2**24)
    with pytest.raises(MemoryError, match=r"Adapting on 60,000 rows.*Use a sample"):
        meta.adapt(np.tile(tasks[0][0] + 1, (2000, 1)), np.tile(tasks[0][1], 2000))


def test_an_exported_last_layer_has_no_square_matrix():
    rng = np.random.default_rng(0)
    tasks = [(rng.normal(size=(10, 1000)), np.arange(10) % 2) for _ in range(5)]
    model = (
        quick(adapt_layers="last", max_iter=2, hidden_layer_sizes=4).fit(tasks[1:]).adapt(tasks[0])
    )
    with Meter() as meter:
        model.to_module()
    assert meter.largest < 100 * 1000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked")
def test_the_limit_of_the_process_counts():
    resource = pytest.importorskip("resource")
    size = memory._bytes_in("/proc/self/status", "VmSize:", 0)
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (size + 2**28, before[1]))
    try:
        assert 2**27 < memory._host_memory() < 2**29
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize(
    ("own_cgroups", "limit_file"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/step_0/memory.max"),
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("0::/", "memory.max"),
        ("5:cpu:/other\n4:memory:/slurm/job_7\n0::/", "memory/slurm/job_7/memory.limit_in_bytes"),
        ("4:memory:/docker/name:with:colons", "memory/memory.limit_in_bytes"),
    ],
    ids=["own", "parent", "container", "version 1", "container of version 1"],
)
def test_the_tightest_cgroup_around_the_process_counts(
    own_cgroups, limit_file, tmp_path, monkeypatch
):
    already_used = memory._bytes_in("/proc/self/status", "VmRSS:", 0)
    files = {
        "own_cgroups": own_cgroups,
        "slurm/memory.max": "max",
        "slurm/job_7/step_0/memory.max": 2**50,
        "slurm/job_8/memory.max": 1,
        "memory/other/memory.limit_in_bytes": 1,
        limit_file: already_used + 2**28,
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own_cgroups")
    monkeypatch.setattr(memory, "_CGROUP_MOUNT", tmp_path)
    assert 2**27 < memory._host_memory() < 2**29
