"""The optimiser takes torch's AdamW steps, without importing torch's compiler."""

import subprocess
import sys

import torch

from skmeta._learners.optimizer import Adam
from tests.helpers import ROOT

ONE_STEP = """
import runpy, sys, torch

weight = torch.ones(2)
weight.grad = torch.ones(2)
runpy.run_path(sys.argv[1])["Adam"]([weight], 0.1).step()
assert weight.max() < 1
assert "torch._dynamo" not in sys.modules
"""


def test_the_steps_are_those_of_torchs_adamw():
    options = {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2}
    weight, expected, without_gradient = (torch.ones(3) for _ in range(3))
    optimizer = Adam([weight, without_gradient], **options)
    reference = torch.optim.AdamW([expected], fused=True, **options)
    for gradient in torch.randn(5, 3, generator=torch.Generator().manual_seed(0)):
        weight.grad = expected.grad = gradient
        optimizer.step()
        reference.step()
    assert torch.equal(weight, expected)
    assert torch.equal(without_gradient, torch.ones(3))


def test_a_step_does_not_import_the_compiler():
    # The file is run alone, which saves the time of importing the package.
    path = ROOT / "skmeta" / "_learners" / "optimizer.py"
    subprocess.run([sys.executable, "-c", ONE_STEP, path], check=True)
