"""What the tests and the doctests share."""

import gc
from collections.abc import Iterator

import pytest
from matplotlib import pyplot


def pytest_collection_finish() -> None:
    gc.freeze()  # or every collection walks all of torch's objects


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A class that refers to another would run that one's doctest again."""
    items[:] = [item for item in items if not item.name.endswith("_class") or "." not in item.name]


@pytest.fixture(autouse=True)
def close_figures() -> Iterator[None]:
    yield
    pyplot.close("all")
