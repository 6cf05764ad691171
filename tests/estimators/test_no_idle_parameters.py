"""A value other than the default takes effect, or is refused."""

import numpy as np
import pytest
from torch import nn

from skmeta import GroupedClassifier, PACBayesClassifier, PACBayesMetaClassifier
from skmeta._learners.last_layer import few_shot
from skmeta.bounds import KLComparator, TwoStepBound
from skmeta.datasets import make_linear_tasks
from tests.helpers import long_table, quick

TASKS = make_linear_tasks(20, 16, random_state=0)
OTHER_VALUES = {
    "bound": "mlap",
    "certificate_bound": "mlap",
    "hidden_layer_sizes": (3,),
    "delta": 0.2,
    "holdout": 2,
    "kl_weight": 3,
    "prior_fraction": 0.25,
    "prior_rank": 0,
    "hyper_prior_std": 0.01,
    "hyper_posterior_std": 0.3,
    "standardize": False,
    "class_weight": {1: 5},
    "max_iter": 3,
    "adapt_max_iter": 1,
    "learning_rate": 0.5,
    "batch_size": 4,
    "task_batch_size": 2,
    "random_state": 1,
}
# These choose the learner or where it runs, or have tests of their own.
OTHERS = (
    "adapt_layers shared_classes class_descriptions plain_prior ordinal module preprocessor "
    "callbacks verbose"
)
HARDWARE = "device cuda_graph n_jobs"
LEARNERS = {
    "all": {},
    "last": {"adapt_layers": "last"},
    "own classes": {"adapt_layers": "last", "shared_classes": False},
}


def test_no_parameter_is_missing_here():
    assert {*OTHER_VALUES, *OTHERS.split(), *HARDWARE.split()} == {*quick().get_params()}


@pytest.mark.usefixtures("few_steps")
@pytest.mark.parametrize("learner", LEARNERS)
def test_each_changes_the_certificate_or_is_refused(learner, monkeypatch):
    # Or own classes would go back to the plain solution, which no setting of training changes.
    monkeypatch.setattr(few_shot, "_STANDARD_ERRORS_TO_WIN", -np.inf)

    def result(**params):
        settings = {"max_iter": 5, "adapt_max_iter": 3, "certificate_bound": "kl"}
        return quick(**settings | LEARNERS[learner] | params).fit(TASKS).certificate_

    usual, idle, refused = result(), [], []
    for name, value in OTHER_VALUES.items():
        try:
            idle += [name] if result(**{name: value}) == usual else []
        except ValueError as error:
            refused += [name] if name in str(error) else [error]
    # A cap on the steps is met by a head that is solved in one.
    assert idle == (["adapt_max_iter"] if learner == "own classes" else [])
    expected = ["hyper_posterior_std", "class_weight"]
    assert refused == {"all": [], "last": expected[:1], "own classes": expected}[learner]


def test_the_last_layer_takes_hyper_posterior_std_where_its_prior_is_drawn():
    fits = [quick(adapt_layers="last", holdout=0, hyper_posterior_std=s) for s in (0.001, 0.1)]
    assert not np.allclose(*(meta.fit(TASKS).prior_.mean for meta in fits), atol=0.01)


@pytest.mark.parametrize("kind", [PACBayesMetaClassifier, PACBayesClassifier])
def test_hidden_layer_sizes_beside_a_module(kind):
    with pytest.raises(ValueError, match="hidden_layer_sizes would have no effect"):
        kind(module=nn.Linear(5, 2), hidden_layer_sizes=np.array([4, 4])).fit(*TASKS[0])


@pytest.mark.parametrize(
    "params",
    [
        {"standardize": False},
        {"module__width": 3},
        {"hidden_layer_sizes": 3},
        {"module": nn.ReLU()},
    ],
)
def test_a_network_beside_a_prior(meta, params):
    with pytest.raises(ValueError, match=f"{next(iter(params))} would have no effect"):
        PACBayesClassifier(meta.prior_, **params).fit(*TASKS[0])


def test_the_lam_of_a_comparator_that_has_none():
    with pytest.raises(ValueError, match="lam has no effect"):
        quick(TwoStepBound(KLComparator(), KLComparator(lam=0.5))).fit(TASKS)


def test_a_grouped_estimators_inner_holdout_and_delta():
    X, y, groups = long_table(TASKS)
    table = np.c_[X, groups]
    with pytest.raises(ValueError, match="holdout would have no effect"):
        GroupedClassifier(quick(holdout=0.5), groups=5).fit(table, y)
    model = GroupedClassifier(quick(), groups=5).fit(table[::2], y[::2])
    assert model.set_params(estimator__delta=0.01).certify(table[1::2], y[1::2]).delta == 0.01
