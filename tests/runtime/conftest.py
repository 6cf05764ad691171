import pytest


@pytest.fixture
def quick_start(monkeypatch):
    """The last layer's trainer does less outside its steps, which is slow to simulate."""
    monkeypatch.setattr("skmeta._learners.last_layer.episodic._CHECKED_STEPS", 1)
    monkeypatch.setattr("skmeta._learners.last_layer.mixed_model._MOST_STEPS", 2)
