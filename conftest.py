"""Settings for the tests and the doctests."""

import os
import sys
from collections.abc import Iterator

import pytest
import torch

os.environ["MPLBACKEND"] = "agg"
torch.set_num_threads(1)  # the tests are many and small, and run in parallel


@pytest.fixture(autouse=True)
def _leave_nothing_behind() -> Iterator[None]:
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
