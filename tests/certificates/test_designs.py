"""Rows that every task repeats in the same way are a design, and no copies."""

import pickle

import numpy as np
import pandas as pd
import pytest

from skmeta import GroupedClassifier, split_tasks
from tests.helpers import quick, words

N_ITEMS = 12


def questionnaire(seed, n_people=100, n_rounds=2):
    """A tenth of the later answers differ from the first, so many people never change theirs."""
    rng = np.random.default_rng(seed)
    who, round_, item = np.indices((n_people, n_rounds, N_ITEMS)).reshape(3, -1)
    opinions = rng.random((n_people, N_ITEMS)) < 0.5
    y = opinions[who, item] ^ ((rng.random(len(who)) < 0.1) & (round_ > 0))
    age = rng.normal(size=n_people)[who]
    return pd.DataFrame({"who": who, "round": round_, "item": item, "age": age}), y


def tasks_of(X, y, columns=("item", "age")):
    return split_tasks(X[list(columns)], y, X["who"])


def grouped(**params):
    return GroupedClassifier(quick(adapt_layers="last"), groups="who", **params)


@pytest.mark.parametrize("columns", [["item"], ["item", "age"]])
def test_people_who_answer_alike_both_times_are_not_accused(columns):
    X, y = questionnaire(0)
    assert "oversampling" not in words(grouped().fit(X[["who", *columns]], y).certificate_)
    meta = quick(adapt_layers="last").fit(tasks_of(X, y, columns))
    assert meta.certificate_.notes == meta.holdout_certificate_.notes == ()

    X_new, y_new = tasks_of(*questionnaire(1), columns)[0]
    alike = np.tile(y_new[:N_ITEMS], 2)
    prior = pickle.loads(pickle.dumps(meta.prior_))
    assert "oversampling" not in words(prior.adapt(X_new, alike).certificate_)
    pasted = pd.concat([X_new, X_new]), np.tile(alike, 2)
    assert "oversampling" in words(prior.adapt(pasted).certificate_)


@pytest.mark.parametrize("n_rounds", [1, 2])
def test_a_table_that_was_pasted_in_twice_is_no_design(n_rounds):
    X, y = questionnaire(0, n_rounds=n_rounds)
    twice = pd.concat([X, X]).drop(columns="round"), np.tile(y, 2)
    assert "oversampling" in words(grouped().fit(*twice).certificate_)


@pytest.mark.parametrize(("order_by", "n_stored"), [("round", 1), ("round", 2), (None, 1)])
def test_another_round_of_answers_is_new_but_a_stored_one_is_not(order_by, n_stored):
    X, y = questionnaire(0, n_rounds=n_stored + 1)
    is_stored = X["round"] < n_stored
    X = X if order_by else X.drop(columns="round")
    model = grouped(order_by=order_by).fit(X[is_stored], y[is_stored])
    assert "may have been seen" not in words(model.certify(X[~is_stored], y[~is_stored]))
    with pytest.raises(ValueError, match="were seen in training"):
        model.certify(X[is_stored].assign(round=5), y[is_stored])
    if not order_by:
        with pytest.raises(ValueError, match="were seen in training"):
            model.certify(X, y)


@pytest.mark.parametrize("n_corrected", [1, 4])
def test_a_few_corrected_labels_make_no_design(n_corrected):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(360, 4))).add_prefix("x").assign(who=np.arange(360) % 30)
    y = rng.random(360) < 0.5
    corrected = y ^ (np.arange(360) < n_corrected)
    with pytest.raises(ValueError, match="were seen in training"):
        grouped().fit(X, y).certify(X, corrected)
    oversampled = pd.concat([X, X, X]), np.concatenate([y, y, corrected])
    assert "oversampling" in words(grouped().fit(*oversampled).certificate_)
