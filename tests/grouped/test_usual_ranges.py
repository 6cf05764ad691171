"""The warning for a large call that lies far outside the range of training.

Any other warning is an error in these tests, so a plain call asserts silence.
"""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.frozen import FrozenEstimator

from skmeta import GroupedClassifier
from tests.helpers import quick


def table(first_week, n_weeks):
    rng = np.random.default_rng(first_week)
    week, who = np.divmod(first_week * 40 + np.arange(40 * n_weeks), 40)
    columns = {
        "who": who,
        "price": np.where(rng.random(len(who)) < 0.05, 999999, rng.lognormal(2, 0.7, len(who))),
        "celsius": rng.normal(15, 7, len(who)),
        "discount": rng.uniform(5, 30, len(who)) * (rng.random(len(who)) < 0.3),
        "size": np.where(who == 3, 5000, 10 + who % 7),
        "week": week,
        "year": 2000 + week // 6,
        "date": pd.to_datetime(7 * week, unit="D"),
        "index": 100 * 1.1**week + rng.normal(0, 10, len(who)),
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=0)


X, LATER = table(0, 12), table(60, 5)


@cache
def fitted():
    model = GroupedClassifier(quick(adapt_layers="last", max_iter=1), groups="who", holdout=0)
    return pickle.loads(pickle.dumps(model.fit(X, X["celsius"] > 15)))


@pytest.mark.parametrize(
    ("column", "factor", "shift"),
    [("price", 100, 0), ("price", 0.001, 0), ("celsius", 1.8, 32), ("discount", 0.01, 0)],
)
def test_a_new_unit_gets_one_warning_that_names_its_column_alone(column, factor, shift):
    model = fitted()
    changed = LATER.assign(**{column: LATER[column] * factor + shift})
    for rows in (changed, pl.from_pandas(changed), changed.astype({column: str})):
        with pytest.warns(UserWarning, match=f"in the column '{column}' ") as caught:
            model.predict_proba(rows)
        assert len(caught) == 1
    fitted().predict(changed[:20])
    fitted().predict(pd.concat([changed[:60], LATER]))


def test_time_codes_and_unusual_tasks_get_none():
    fitted().predict(LATER)
    fitted().predict(LATER.assign(price=999999, discount=0, celsius=np.nan))
    fitted().predict(LATER.assign(who=-1, size=8000))
    with pytest.warns(UserWarning, match="'size'"):
        fitted().predict(LATER.assign(size=8000))  # all tasks at once


def test_a_frozen_model_keeps_the_ranges_of_its_training():
    few = X[X["who"] == 0]
    model = GroupedClassifier(FrozenEstimator(fitted()), groups="who").fit(few, few["celsius"] > 15)
    model.predict(LATER)
    with pytest.warns(UserWarning, match="'price'"):
        model.predict(LATER.assign(price=LATER["price"] * 100))
