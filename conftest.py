"""Settings for the tests and the doctests."""

from collections.abc import Iterator

import matplotlib
import pytest
import torch
from matplotlib import pyplot

matplotlib.use("agg")
torch.set_num_threads(1)  # the tests are many and small, and run in parallel


@pytest.fixture(autouse=True)
def _close_figures() -> Iterator[None]:
    yield
    pyplot.close("all")
