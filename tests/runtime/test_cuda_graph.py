"""`GraphedStep`, on the simulated device."""

from contextlib import nullcontext

import pytest
import torch

from skmeta._runtime.cuda_graph import GraphedStep
from tests.simulated_gpu import DEVICE, pretend_gpu


class Counting:
    """A step that leaves a new tensor as its report, as the last-layer trainer's does."""

    def __init__(self, reads_back=False):
        self.count = torch.zeros((), device=DEVICE)
        self.reads_back = reads_back

    def __call__(self):
        self.count += 1
        self.report = 10 * self.count
        if self.reads_back:
            self.count.item()


@pytest.mark.parametrize("capture_fails", [False, True])
def test_every_call_takes_one_step_and_leaves_its_report(capture_fails):
    warns = pytest.warns(UserWarning, match="without a CUDA graph")
    with pretend_gpu() as gpu, warns if capture_fails else nullcontext():
        counting = Counting(reads_back=capture_fails)
        step = GraphedStep(counting, DEVICE, enabled=True)
        reports = []
        for _ in range(6):
            step()
            reports.append(counting.report.item())
    assert reports == [10, 20, 30, 40, 50, 60]
    assert gpu.launches["graph"] == (0 if capture_fails else 3)


def test_the_warm_ups_and_the_capture_share_one_stream():
    with pretend_gpu() as gpu:
        step = GraphedStep(Counting(), DEVICE, enabled=True)
        for _ in range(6):
            step()
    assert gpu.step_streams == [gpu.step_streams[0]] * 4
