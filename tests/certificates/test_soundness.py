"""The conditions under which a number is a certificate, checked on the estimators."""

import numpy as np
import pytest
import torch
from torch import nn

from skmeta import PACBayesClassifier
from skmeta._certificates import by_bound, limits
from skmeta._learners.all_layers.hyper_posterior import HyperPosterior
from skmeta._learners.all_layers.learner import AllLayersSolver
from skmeta._learners.all_layers.predictors import GaussianStack
from skmeta._learners.settings import AdaptSettings
from skmeta._runtime.seeds import Stream, derive
from skmeta.bounds import KLBound, MLAPBound
from skmeta.bounds._base import Terms
from skmeta.datasets import make_linear_tasks
from tests.helpers import quick, words


def flip(task):
    return 100 * task[0] + 5, 1 - task[1]


@pytest.mark.filterwarnings("ignore:.*where they are clipped")
@pytest.mark.usefixtures("few_steps")
def test_the_prior_and_its_scaling_never_see_the_held_out_tasks(tasks):
    first = quick(holdout=3).fit(tasks)
    unchanged = []
    for index in range(len(tasks)):
        other = quick(holdout=3).fit([flip(t) if i == index else t for i, t in enumerate(tasks)])
        same = np.array_equal(other.predict_proba(tasks[0][0]), first.predict_proba(tasks[0][0]))
        if same:
            assert other.prior_._learner.temperatures == first.prior_._learner.temperatures
            assert other.certificate_.risks != first.certificate_.risks
        unchanged.append(same)
    assert sum(unchanged) == first.certificate_.n_tasks == 3


@pytest.mark.parametrize("from_scratch", [False, True])
def test_the_second_prior_sees_only_the_rows_outside_the_bound(meta, from_scratch, monkeypatch):
    priors, descend = [], AllLayersSolver._descend

    def spy(self, prior, *args):
        priors.append(prior)
        return descend(self, prior, *args)

    monkeypatch.setattr(AllLayersSolver, "_descend", spy)
    # Other rows would be shuffled otherwise, so fix the shuffle.
    monkeypatch.setattr(
        AdaptSettings, "row_order", lambda self, tasks: np.arange(len(tasks.y))[::-1]
    )
    X, y = make_linear_tasks(1, 10, random_state=3)[0]
    model = PACBayesClassifier(None if from_scratch else meta.prior_, max_iter=10, random_state=0)

    def second_prior(X):
        model.fit(X, y)
        moved = [prior for prior in priors if prior.mean.ndim == 2][-1]
        return torch.cat([moved.mean, moved.std])

    before = second_prior(X)
    unseen = [torch.equal(second_prior(X + 3 * np.eye(10)[:, [i]]), before) for i in range(10)]
    assert sum(unseen) == model.certificate_.sizes[0] == 5


@pytest.mark.parametrize("fraction", [0.0, 0.5])
def test_certify_measures_the_learner_that_adapt_runs(tasks, fresh, fraction):
    meta = quick(prior_fraction=fraction, prior_rank=2).fit(tasks)
    own = [model.certificate_.kls[0] for model in meta.adapt_many(fresh)]
    np.testing.assert_allclose(meta.certify(fresh).kls, own, rtol=1e-4)

    errors = [1 - meta.adapt(X[:8], y[:8]).score(X[8:], y[8:]) for X, y in fresh]
    certificate = meta.certify(fresh, method="holdout", n_support=8, split="ordered")
    np.testing.assert_allclose(certificate.risks, errors)


def test_the_kl_is_that_of_the_predictor_and_is_paid_in_full(tasks, fresh):
    meta = quick(prior_fraction=0.0, prior_rank=0, kl_weight=0.01).fit(tasks)
    model, normal = meta.adapt(fresh[0]), torch.distributions.Normal
    q, p = (
        normal(torch.tensor(g.mean).double(), torch.tensor(g.std).double())
        for g in (model._gibbs, meta.prior_)
    )
    kl = torch.distributions.kl_divergence(q, p).sum().item()
    assert model.certificate_.kls[0] == pytest.approx(kl, rel=1e-4)


@pytest.mark.parametrize("rank", [0, 2])
def test_the_measured_error_is_that_of_predict_randomized(tasks, rank):
    X, y = make_linear_tasks(1, 300, noise=0.1, random_state=5)[0]
    model = quick(prior_fraction=0.0, prior_rank=rank).fit(tasks).adapt(X, y)
    wrong = model.predict_randomized(np.tile(X, (50, 1)), random_state=0) != np.tile(y, 50)
    assert model.certificate_.empirical_error == pytest.approx(wrong.mean(), abs=0.015)


@pytest.mark.parametrize("strategy", [KLBound(), KLBound(pooled=False), MLAPBound()], ids=repr)
def test_the_value_follows_from_the_record(meta, fresh, strategy):
    c = meta.certify(fresh, bound=strategy, delta=0.1)
    if repr(strategy) != "KLBound(pooled=False)":
        safe = [limits.chernoff(np.mean(c.risks), 12 * min(c.n_draws), 0.01)] * 12
    else:
        safe = limits.chernoff(c.risks, c.n_draws, 0.01 / 12)
    expected = strategy.evaluate(safe, c.kls, c.sizes, delta=0.09)
    if isinstance(strategy, KLBound):  # the prior is fixed, so the last step is Chernoff's
        shares = dict(c.delta_shares)
        terms = Terms.of(safe, c.kls, c.sizes, 0, 2 * shares["task level"])
        observed = strategy._levels(terms).observed.item()
        expected = float(limits.chernoff(observed, 12, shares["environment level"]))
    assert min(expected, 1) <= c.value <= expected + 1e-9
    parts = c.empirical_error, c.monte_carlo_term, c.task_term, c.environment_term
    assert min(parts) > 0
    assert sum(parts) == pytest.approx(expected)
    assert c.sizes == (15,) * 12
    assert c.n_support == (30, 30)


@pytest.mark.usefixtures("few_steps")
def test_every_share_of_delta_is_accounted_for(meta, fresh, bound):
    model = meta.adapt(fresh[0])
    for c in (
        meta.certify(fresh[:3], bound=bound),
        meta.holdout_certificate_,
        model.certificate_,
        model.certify(*fresh[1]),
    ):
        assert sum(share for _, share in c.delta_shares) == pytest.approx(0.05)


def test_pooled_tasks_never_share_a_draw(meta, monkeypatch):
    monkeypatch.setattr("skmeta._learners.all_layers.learner._MOST_TASKS_AT_ONCE", 2)
    calls, original = [], GaussianStack.draw_outputs

    def spy(self, tasks, X, generator, share_draws):
        calls.append((generator.initial_seed(), share_draws))
        return original(self, tasks, X, generator, share_draws)

    monkeypatch.setattr(GaussianStack, "draw_outputs", spy)
    meta.certify(make_linear_tasks(6, 4, random_state=0))
    assert len({seed for seed, _ in calls}) == 3
    assert not any(shared for _, shared in calls)


def test_each_use_of_randomness_has_its_own_seed():
    assert len({derive(0, stream) for stream in Stream}) == len(Stream.__members__)


def test_without_held_out_tasks_the_hyper_kl_is_paid(tasks, monkeypatch):
    monkeypatch.setattr(by_bound, "_measure_stack", None)  # hopeless and large: nothing is measured
    monkeypatch.setattr("skmeta._prior.training._MOST_IDLE_ROWS", 100)
    meta = quick(holdout=0).fit(tasks)
    n_hyper_parameters = 2 * len(meta.prior_.mean)
    assert meta.certificate_.hyper_kl > 8 * n_hyper_parameters  # about ln(10 / 0.001) - 1/2 each
    assert meta.certified_bound_ == 1
    assert meta.certificate_.is_vacuous
    assert meta.holdout_certificate_ is None
    assert "Set holdout" in words(meta.certificate_)
    assert "examples/no_holdout.py" in str(meta.certificate_)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_narrow_hyper_prior_certifies_on_the_training_tasks(standardize):
    module = nn.Linear(5, 2)
    module.load_state_dict({"weight": torch.tensor([[-1.0] * 5, [1] * 5]), "bias": torch.zeros(2)})
    widths = {"hyper_prior_std": 0.1, "hyper_posterior_std": 0.1}
    meta = quick(module=module, holdout=0, prior_rank=0, standardize=standardize, **widths)
    c = meta.fit(make_linear_tasks(60, 40, random_state=0)).certificate_
    if standardize:
        assert "scaled" in c.reason
    else:
        assert c.empirical_error < c.value < 0.8
        assert not c._prior_is_fixed


@pytest.mark.parametrize(("kl_weight", "n_candidates"), [("auto", 6), (0.5, 1)])
def test_choosing_on_validation_tasks_is_paid_for(tasks, kl_weight, n_candidates, monkeypatch):
    draw = HyperPosterior.draw
    monkeypatch.setattr(HyperPosterior, "draw", lambda self, seed: (draw(self, seed)[0], 5.0))
    c = quick(holdout=0, kl_weight=kl_weight).fit(tasks).certificate_
    assert c.hyper_kl == pytest.approx(5 + np.log(n_candidates))


def test_from_scratch_a_scaling_that_saw_every_row_voids_the_certificate():
    X, y = make_linear_tasks(1, 300, random_state=0)[0]
    params = {"prior_fraction": 0.0, "hidden_layer_sizes": (), "kl_weight": 1, "random_state": 0}
    assert "scaled" in PACBayesClassifier(**params).fit(X, y).certificate_.reason
    assert PACBayesClassifier(standardize=False, **params).fit(X, y).certified_bound_ < 0.5


def test_one_task_gives_no_transfer_certificate(meta, fresh):
    with pytest.warns(UserWarning, match="single task"):
        single = quick().fit(fresh[:1])
    by_method = (meta.certify(fresh[:1], method=method) for method in ("bound", "holdout"))
    for c in (single.certificate_, *by_method):
        assert c.is_vacuous
        assert "one task" in c.reason


def test_certificates_hold_on_tasks_whose_labels_are_noise(meta):
    noise = make_linear_tasks(150, 12, noise=0.5, random_state=0)
    bold = PACBayesClassifier(meta.prior_, kl_weight=1e-4, prior_fraction=0.0, max_iter=200)
    assert bold.fit(*noise[0]).certified_bound_ > 0.5
    assert 0.5 < meta.certify(noise, method="holdout").value < 0.62
    assert 0.5 < meta.certify(noise, bound="kl").value < 0.8
    assert 0.5 < meta.certify(noise).value < 0.85


def test_callers_precision_settings_do_not_reach_a_prediction(meta, fresh):
    model = meta.adapt(fresh[0])
    X = np.tile(fresh[1][0], (50, 1))
    expected = model.predict_randomized(X, 0)
    torch.backends.cuda.matmul.fp32_precision, before = (
        "tf32",
        torch.backends.cuda.matmul.fp32_precision,
    )
    try:
        with torch.autocast("cpu", torch.bfloat16):
            np.testing.assert_array_equal(model.predict_randomized(X, 0), expected)
            assert meta.adapt(fresh[0]).certificate_ == model.certificate_
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
