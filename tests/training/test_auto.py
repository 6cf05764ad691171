"""``adapt_layers="auto"`` picks the learner by a rule, or else lets validation tasks choose."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from skorch.callbacks import Callback
from torch import nn

from skmeta._learners.all_layers.hyper_posterior import HyperPosterior
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from skmeta._learners.base import diverged
from skmeta._learners.last_layer.hyper_posterior import LastLayerHyperPosterior
from skmeta._learners.trainer import Trainer
from skmeta._training import candidates
from skmeta.datasets import load_digits_tasks, make_linear_tasks
from tests.certificates.test_soundness import flip
from tests.helpers import lines, quick, quick_regressor


def auto(**params):
    return quick(**{"adapt_layers": "auto", "adapt_max_iter": "auto"} | params)


@pytest.fixture
def no_rules(monkeypatch):
    """Every trainer runs, however few and small the tasks are."""
    monkeypatch.setattr(candidates, "shortlist", lambda trainers, *args, **kwargs: trainers)


@pytest.mark.usefixtures("no_rules")
def test_on_linear_tasks_it_is_the_last_layer_learner_exactly():
    tasks = make_linear_tasks(60, 20, random_state=0)
    chosen, named = (
        auto(adapt_layers=layers, max_iter=40, adapt_max_iter=10).fit(tasks)
        for layers in ("auto", "last")
    )
    assert chosen.adapt_layers_ == "last"
    np.testing.assert_array_equal(chosen.prior_.mean, named.prior_.mean)
    assert chosen.holdout_certificate_ == named.holdout_certificate_


def test_where_the_first_layer_must_move_it_is_the_papers_learner_exactly():
    # One hidden unit can follow each task's plane only by moving its own weights.
    module = nn.Sequential(nn.Linear(5, 1), nn.Linear(1, 2))
    tasks = make_linear_tasks(28, 100, spread=1, random_state=0)
    chosen, named = (
        auto(adapt_layers=name, module=module, max_iter=60).fit(tasks) for name in ("auto", "all")
    )
    assert chosen.adapt_layers_ == "all"
    np.testing.assert_array_equal(chosen.prior_.mean, named.prior_.mean)


def test_permuted_labels_get_the_class_symmetric_head():
    meta = auto(adapt_layers="last", max_iter=60).fit(load_digits_tasks(10, 100, random_state=0))
    X, y = load_digits_tasks(1, 300, subset="new", random_state=0)[0]
    assert meta.adapt(X[:100], y[:100]).score(X[100:], y[100:]) > 0.85
    assert meta.predict_proba(X).max() < 0.2
    few = meta.adapt(X[:3], y[:3])
    assert few.classes_.tolist() == list(range(10))
    assert few.predict_proba(X).min() > 0


@pytest.mark.parametrize(
    "params",
    [{"module": nn.Sequential(nn.Linear(5, 2), nn.Tanh())}, {"kl_weight": 1}],
    ids=["tanh", "no validation"],
)
def test_with_nothing_to_choose_it_is_the_papers_learner(tasks, params):
    assert auto(**params).fit(tasks).adapt_layers_ == "all"


@pytest.mark.usefixtures("few_steps", "no_rules")
def test_callbacks_see_one_run_and_change_no_choice(tasks):
    class Count(Callback):
        runs = 0

        def on_train_begin(self, net, **kwargs):
            Count.runs += 1

    watched = auto(callbacks=[Count()]).fit(tasks)
    assert Count.runs == 1
    np.testing.assert_array_equal(watched.prior_.mean, auto().fit(tasks).prior_.mean)


@pytest.mark.filterwarnings("ignore:.*where they are clipped")
@pytest.mark.usefixtures("few_steps", "no_rules")
def test_held_out_tasks_play_no_part_in_the_choice(tasks):
    first = auto(holdout=3, adapt_max_iter=10).fit(tasks).prior_.mean
    others = ([flip(t) if i == index else t for i, t in enumerate(tasks)] for index in range(8))
    priors = [auto(holdout=3, adapt_max_iter=10).fit(other).prior_.mean for other in others]
    assert sum(np.array_equal(first, prior) for prior in priors) == 3


def test_with_no_task_held_out_the_choice_is_paid_for(tasks, monkeypatch):
    draw = HyperPosterior.draw
    monkeypatch.setattr(
        HyperPosterior, "draw", lambda self, seed: (draw(self, seed)[0], -np.log(6))
    )
    monkeypatch.setattr(LastLayerHyperPosterior, "draw", lambda self, seed: 0.0)
    assert auto(holdout=0).fit(tasks).certificate_.hyper_kl == pytest.approx(np.log(2))


def runs_of(monkeypatch):
    """A dict that fits will fill with the name of each trainer that ran, and its last step."""
    runs = {}
    take_round = Trainer.round

    def recorded_round(self, n_steps):
        runs[type(self).__name__] = self.n_steps + n_steps
        return take_round(self, n_steps)

    monkeypatch.setattr(Trainer, "round", recorded_round)
    return runs


def digits_with_true_labels(n_tasks, size):
    X, y = load_digits(return_X_y=True)
    rows = np.random.default_rng(0).integers(len(y), size=(n_tasks, size))
    return list(zip(X[rows], y[rows], strict=True))


def with_binary_columns(tasks):
    return [(X > 0, y) for X, y in tasks]


@pytest.mark.parametrize(
    ("tasks", "standardize", "expected"),
    [
        (load_digits_tasks(10, 100, random_state=0), True, "SymmetricTrainer"),
        (digits_with_true_labels(30, 40), True, "EpisodicTrainer"),
        (make_linear_tasks(8, 80, random_state=0), True, "EpisodicTrainer"),
        (with_binary_columns(make_linear_tasks(30, 80, random_state=0)), False, "EpisodicTrainer"),
        (make_linear_tasks(8, 30, random_state=0), False, "AllLayersTrainer"),
    ],
    ids=["permuted labels", "many small tasks", "a table", "few distinct rows", "few tasks"],
)
def test_the_shape_of_the_data_rules_learners_out(tasks, standardize, expected, monkeypatch):
    runs = runs_of(monkeypatch)
    auto(holdout=1, max_iter=10, adapt_max_iter=2, standardize=standardize).fit(tasks)
    assert list(runs) == [expected]


def test_larger_tasks_that_are_no_table_leave_the_choice_to_validation(monkeypatch):
    runs = runs_of(monkeypatch)
    meta = auto(holdout=1, max_iter=10, adapt_max_iter=2, standardize=False)
    meta.fit(make_linear_tasks(30, 80, random_state=0))
    assert runs == {"EpisodicTrainer": 10, "AllLayersTrainer": 10}


def test_few_tasks_of_numbers_are_not_left_to_all_layers():
    meta = quick_regressor(adapt_layers="auto", max_iter=10).fit(lines(8, 30, 0))
    assert meta.adapt_layers_ == "last"


@pytest.mark.usefixtures("few_steps", "no_rules")
def test_a_later_learner_that_diverges_loses(tasks, monkeypatch):
    def diverge(self, n_steps):
        raise diverged()

    monkeypatch.setattr(AllLayersTrainer, "round", diverge)
    assert auto().fit(tasks).adapt_layers_ == "last"


def test_a_module_with_no_last_layer_trains_whatever_the_shape():
    module = nn.Sequential(nn.Linear(64, 10), nn.Tanh())
    meta = auto(module=module, max_iter=10).fit(load_digits_tasks(6, 100, random_state=0))
    assert meta.adapt_layers_ == "all"
