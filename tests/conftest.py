import gc

import pytest

from skmeta._learners.all_layers.choice import CANDIDATES
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from skmeta._learners.last_layer import unseen_classes
from skmeta.datasets import make_linear_tasks
from tests.helpers import ALL_BOUNDS, cap_steps, quick


def pytest_collection_finish():
    """Or the collector would walk through all of torch and pandas again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(params=ALL_BOUNDS)
def bound(request):
    return ALL_BOUNDS[request.param]


@pytest.fixture
def tasks():
    return make_linear_tasks(8, 30, random_state=0)


@pytest.fixture
def fresh():
    return make_linear_tasks(12, 30, random_state=1)


@pytest.fixture(scope="session")
def meta():
    """Fitted on 24 tasks, 6 of them held out. Tests must not change it."""
    return quick(max_iter=150, adapt_max_iter=50).fit(make_linear_tasks(24, 30, random_state=2))


@pytest.fixture
def few_steps(monkeypatch):
    """For tests that check no accuracy. They must not use a cached fit, which others share."""
    cap_steps(monkeypatch, 20, 5)
    monkeypatch.setattr(AllLayersTrainer, "_candidates", CANDIDATES[:2])
    monkeypatch.setattr("skmeta._certificates.holdout._MOST_SPLITS", 2)
    monkeypatch.setattr(unseen_classes, "_SUPPORT_ROWS_IN_ALL", 100)
