import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from skmeta import (
    GroupedClassifier,
    GroupedRegressor,
    PACBayesClassifier,
    PACBayesRegressor,
    TaskWise,
)
from tests.helpers import cap_steps, quick, quick_regressor


# The checks fit on plain tables, which the meta-learner rightly warns about.
@pytest.mark.filterwarnings("ignore:fit got a single task")
@pytest.mark.filterwarnings("ignore:Can't check dok sparse")
@parametrize_with_checks(
    [
        quick(max_iter=40, adapt_layers="last"),
        PACBayesClassifier(hidden_layer_sizes=(8,), max_iter=30),
        quick_regressor(max_iter=30, family="gaussian"),
        PACBayesRegressor(hidden_layer_sizes=(8,), max_iter=30, kl_weight=0.05, family="gaussian"),
        TaskWise(StandardScaler()),
    ]
)
def test_scikit_learn_contract(estimator, check, request, monkeypatch):
    needs_accuracy = check.func.__name__.endswith(("_train", "_classes", "_classifiers"))
    if needs_accuracy:
        cap_steps(monkeypatch, 100, 100)  # some ask for 1,000
    else:
        request.getfixturevalue("few_steps")
    check(estimator)


def blobs_with_ids(**arguments):
    """It takes both features to tell the blobs apart, so neither can serve as the id."""
    X, y = make_blobs(**arguments)
    return np.column_stack([np.arange(len(y)), X]), y


# The checks' first column serves as the id, so most tasks have one row.
@pytest.mark.filterwarnings("ignore:groups=0 has")
@parametrize_with_checks(
    [
        GroupedClassifier(quick(max_iter=2, adapt_layers="last", kl_weight=1), groups=0),
        GroupedRegressor(quick_regressor(max_iter=2, family="gaussian"), groups=0),
    ],
    expected_failed_checks=lambda _: {
        "check_estimators_pickle": "it puts NaN among the ids",
        "check_sample_weight_equivalence_on_dense_data": "the mean weight counts as one row",
    },
)
def test_the_grouped_estimators_keep_it_too(estimator, check, monkeypatch):
    if check.func.__name__ == "check_classifiers_train":
        monkeypatch.setattr("sklearn.utils.estimator_checks.make_blobs", blobs_with_ids)
    check(estimator)
