"""`required_tasks` and `required_rows` agree with `evaluate`."""

import pytest

from skmeta.bounds import KLBound, required_rows, required_tasks


def value(bound, n_tasks, n_rows):
    return bound.evaluate([0.05] * n_tasks, [2.0] * n_tasks, [n_rows] * n_tasks, hyper_kl=1.0)


def test_the_number_of_tasks_is_the_smallest_that_is_enough(bound):
    n = required_tasks(bound, 0.45, n_rows=2000, risk=0.05, kl=2.0, hyper_kl=1.0)
    assert value(bound, n, 2000) <= 0.45 < value(bound, n - 1, 2000)


def test_the_number_of_rows_is_the_smallest_that_is_enough(bound):
    n = required_rows(bound, 0.4, n_tasks=1000, risk=0.05, kl=2.0, hyper_kl=1.0)
    assert value(bound, 1000, n) <= 0.4 < value(bound, 1000, n - 1)


def test_five_tasks_cannot_certify_much():
    with pytest.raises(ValueError, match=r"the best is 0\.6.*more tasks"):
        required_rows(KLBound(), 0.3, n_tasks=5)


def test_no_number_of_tasks_gets_below_the_risk():
    with pytest.raises(ValueError, match="No number of tasks"):
        required_tasks("kl", 0.1, n_rows=100, risk=0.2)
