import numpy as np
import pytest

from skmeta.datasets import make_linear_tasks
from tests.helpers import quick


@pytest.mark.parametrize("method", ["bound", "holdout"])
def test_training_tasks_are_refused_in_any_row_order_and_dtype(tasks, method):
    meta = quick(holdout=2).fit(tasks)
    disguised = [(X[::-1].astype(np.float32), y[::-1].astype(float)) for X, y in tasks]
    with pytest.raises(ValueError, match="6 of the 8 tasks were seen in training"):
        meta.certify(disguised, method=method)


def test_a_minority_of_training_tasks_warns(tasks, fresh):
    with pytest.warns(UserWarning, match="4 of the 16 tasks"):
        quick().fit(tasks).certify(tasks[:4] + fresh)


def test_two_people_may_give_the_same_answers(tasks, fresh):
    assert quick().fit(tasks).certify([tasks[0], *fresh]).n_tasks == 13


def test_a_short_survey_on_which_most_people_coincide_is_accepted():
    questions, rng = np.eye(3), np.random.default_rng(0)
    people = [(questions, rng.integers(2, size=3)) for _ in range(80)]
    assert quick(holdout=0).fit(people[:40]).certify(people[40:]).n_tasks == 40


def test_an_adapted_model_refuses_its_own_rows_as_test_rows(meta):
    X, y = make_linear_tasks(1, 100, random_state=0)[0]
    model = meta.adapt(X[:20], y[:20])
    with pytest.raises(ValueError, match="20 of the 20 rows"):
        model.certify(X[:20], y[:20])
    with pytest.warns(UserWarning, match="20 of the 100 rows"):
        model.certify(X, y)
    c = model.certify((X[20:], y[20:]), delta=0.01)
    assert c.empirical_error == pytest.approx(1 - model.score(X[20:], y[20:]))
    assert (c.predictor, c.delta, c.sizes) == ("predict", 0.01, (80,))
