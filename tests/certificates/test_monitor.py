import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

from skmeta import Monitor
from skmeta.losses import AbsoluteError, Loss
from skmeta.plot import MonitorDisplay
from tests.helpers import words

RISING = np.random.default_rng(0).random(9000) < np.repeat([0.15, 0.37], [8000, 1000])


def fed(errors, monitor=None, groups=None):
    return (monitor or Monitor(0.2)).update(np.zeros_like(errors), errors, groups)


def test_the_evidence_follows_the_recursion_in_the_units_of_the_loss():
    misses = np.random.default_rng(0).exponential(2, 60)
    stakes, wealths, first = np.array([0.02, 0.05, 0.15, 0.5, 1.5, 5, 20]), 0, None
    for t, miss in enumerate(misses.clip(max=5), 1):
        wealths = (wealths + 1 / (t * (t + 1))) * (1 + stakes * miss / 5) / (1 + stakes * 0.8 / 5)
        first = first or (t if wealths.mean() >= 10 else None)
    monitor = fed(misses, Monitor(0.8, loss=AbsoluteError(cap=5), delta=0.1))
    assert monitor.evidence_ == pytest.approx(wealths.mean())
    assert (monitor.alarm_at_, monitor.alarm_) == (first, True)
    assert monitor.mean_loss_ == pytest.approx(misses.clip(max=5).mean())


def test_batching_and_saving_change_nothing():
    monitor = Monitor(0.2)
    for batch in np.split(RISING, [0, 1, 2, 1024, 1025, 5000, 8100]):
        monitor = pickle.loads(pickle.dumps(fed(batch, monitor)))
    np.testing.assert_equal(
        monitor.__getstate__()["_wealth"], fed(RISING).__getstate__()["_wealth"]
    )
    assert 8000 < monitor.alarm_at_ < 8400
    assert f"Alarm, since unit {monitor.alarm_at_:,}" in words(monitor)


def test_an_alarm_stays_on_and_the_evidence_survives_any_stream():
    monitor = fed(np.repeat([True, False], [50, 50_000]))
    assert monitor.alarm_
    assert 0 < monitor.evidence_ < 1e-7
    assert 1e299 < fed(np.ones(5000, dtype=bool), monitor).evidence_ < np.inf
    assert len(pickle.dumps(monitor)) < 10_000

    display = MonitorDisplay.from_monitor(monitor, ax=Figure().subplots())
    display.figure_.draw_without_rendering()
    assert (display.units[-1], display.evidence[-1]) == (55_050, monitor.evidence_)
    assert display.evidence[0] == fed(np.arange(display.units[0]) < 50).evidence_


@pytest.mark.parametrize("container", [list, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_the_rows_of_one_id_are_one_unit(container):
    ids, y_true, y_pred = (container([*letters]) for letters in ("babcb", "yyyny", "nynny"))
    monitor = Monitor(0.2).update(y_true, y_pred, groups=ids)
    expected = fed(np.array([2 / 3, 0, 0]), Monitor(0.2, loss=AbsoluteError(cap=1)))
    assert (monitor.n_units_, monitor.evidence_) == (3, pytest.approx(expected.evidence_))


class TooCostly(Loss):
    def __call__(self, y_true, y_pred):
        return 2 * (y_true != y_pred)


@pytest.mark.parametrize(
    ("loss", "arguments", "message"),
    [
        ("error", ([0, 1], [0.2, 0.9]), "In y_pred: .*continuous"),
        ("error", ([0, 1], np.eye(2)), "predict_proba"),
        ("error", ([0, 1], ["0", "1"]), "one type"),
        ("error", ([0, None], [0, 1]), "In y_true: .* row 1"),
        ("error", ([0, 1], [0]), "has 2 rows"),
        ("error", ([0, 1], [0, 1], ["a", None]), "Row 1 has no task id"),
        (TooCostly(), ([0, 1], [0, 0]), "between 0 and largest"),
    ],
)
def test_a_failed_call_changes_nothing(loss, arguments, message):
    monitor = Monitor(0.2, loss=loss).update(1, 1)
    before = pickle.dumps(monitor)
    with pytest.raises(ValueError, match=message):
        monitor.update(*arguments)
    assert pickle.dumps(monitor) == before


@pytest.mark.parametrize(
    ("level", "loss", "message"),
    [(20, "error", "never sound"), (0.2, "balanced_error", "single"), (1, AbsoluteError(), "cap")],
)
def test_a_monitor_with_no_guarantee_is_refused(level, loss, message):
    with pytest.raises(ValueError, match=message):
        Monitor(level, loss=loss)


def test_threads_lose_no_unit():
    monitor = Monitor(0.2)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda batch: fed(batch, monitor), [RISING] * 8))
    assert monitor.n_units_ == 8 * len(RISING)
