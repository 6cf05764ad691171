import copy
import random
import signal
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from skorch.callbacks import (
    Callback,
    EarlyStopping,
    GradientNormClipping,
    LRScheduler,
    PrintLog,
    ProgressBar,
)
from torch import nn

from skmeta import PACBayesClassifier, PACBayesMetaClassifier
from skmeta.bounds import Comparator, FastRateBound, KLBound, TwoStepBound
from skmeta.bounds._names import NAMED_BOUNDS
from skmeta.datasets import load_digits_tasks, make_linear_tasks
from skmeta.nn import MLP, ConvNet
from tests.helpers import long_table, quick
from tests.network.test_network import Recurrent


@cache
def plain_fit():
    """A default fit on the `tasks` fixture. Tests must not change it."""
    return quick().fit(make_linear_tasks(8, 30, random_state=0))


def test_the_main_job():
    meta = PACBayesMetaClassifier(max_iter=100, random_state=1).fit(
        load_digits_tasks(random_state=1)
    )
    new = load_digits_tasks(100, subset="new", random_state=1)
    models = meta.adapt_many([(X[:50], y[:50]) for X, y in new[:30]])
    errors = [1 - m.score(X[50:], y[50:]) for m, (X, y) in zip(models, new, strict=False)]
    scratch = [
        1 - LogisticRegression(max_iter=1000).fit(X[:50], y[:50]).score(X[50:], y[50:])
        for X, y in new[:5]
    ]
    assert np.mean(errors) <= 0.07 < np.mean(scratch) / 2
    assert meta.certify(new).value <= 0.20
    assert meta.certify(new, method="holdout").value <= 0.09


def test_every_bound_trains_adapts_and_certifies_on_ragged_tasks(bound):
    sizes = [1, 3, 50, 200, 20, 20]
    tasks = [make_linear_tasks(1, size, random_state=size)[0] for size in sizes]
    tasks[4] = tasks[4][0], np.zeros(20, dtype=int)
    meta = quick(bound, max_iter=60).fit(tasks)
    assert meta.history_[-1, "risk"] < meta.history_[0, "risk"]
    assert meta.adapt(tasks[3]).score(*tasks[3]) > 0.8
    assert meta.adapt(make_linear_tasks(1, 1, random_state=7)[0]).certificate_.sizes == (1,)
    certificate = meta.certify(make_linear_tasks(3, 10, random_state=0), bound=bound)
    assert certificate.reason is None
    assert certificate.sizes == (5, 5, 5)
    assert 0 < certificate.task_term < np.inf
    assert 0 < certificate.environment_term < np.inf
    # Even three flawless tasks leave a mean error of 1 - 0.05^(1/3) = 0.63 possible.
    assert certificate.value > 0.63


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("fast_rate", {"lam_env": 4, "lam_task": 4}),
        ("kl", {"pooled": False}),
        ("classic", {"tight": True}),
        ("power", {"k": 5}),
        ("pacoh", {"lam": 1.0, "beta": 1.0}),
        ("liu_lambda", {"lam": 0.3}),
        ("guan_lambda", {"lam": 0.3}),
        ("guan_classic", {"pooled": True}),
        ("guan_quadratic", {"pooled": True}),
    ],
)
@pytest.mark.usefixtures("few_steps")
def test_each_bound_parameter_changes_training(tasks, name, changes):
    usual = quick(name).fit(tasks).prior_.mean
    for parameter, value in changes.items():
        changed = quick(name).set_params(**{f"bound__{parameter}": value}).fit(tasks)
        assert np.abs(changed.prior_.mean - usual).max() > 1e-4, parameter


def test_bound_takes_none_a_name_or_an_instance(tasks):
    assert isinstance(plain_fit().bound_, KLBound)
    assert quick().set_params(bound__pooled=False).bound.pooled is False
    assert quick().set_params(bound="fast_rate", bound__lam_env=2).bound.lam_env == 2
    given = FastRateBound(lam_env=2)
    fitted = quick(given).fit(tasks).bound_
    assert fitted is not given
    assert fitted.get_params() == given.get_params()
    with pytest.raises(ValueError, match=", ".join(map(repr, NAMED_BOUNDS))):
        quick("tight").fit(tasks)


def test_a_comparator_without_a_gradient_is_refused(tasks):
    class Clipped(Comparator):
        def log_moment(self, n):
            return 0 * n

        def invert(self, risk, budget, n):
            return (risk + budget).clamp(max=1)

    with pytest.raises(ValueError, match="surrogate"):
        quick(TwoStepBound(Clipped(), Clipped())).fit(tasks)


def test_a_larger_kl_weight_keeps_posteriors_closer(tasks):
    loose, tight = (quick(kl_weight=weight).fit(tasks) for weight in (0.05, 2))
    assert loose.history_[-1, "kl"] > 5 * tight.history_[-1, "kl"]
    assert (loose.prior_.kl_weight, tight.prior_.kl_weight) == (0.05, 2)


def test_auto_adapts_boldly_only_when_tasks_differ():
    alike, unrelated = (
        quick(max_iter=200).fit(make_linear_tasks(19, 60, spread=spread, noise=0.1, random_state=0))
        for spread in (0, 1)
    )
    assert alike.prior_.kl_weight > unrelated.prior_.kl_weight


def test_the_hyper_widths_act(tasks):
    free, held = (quick(hyper_prior_std=std).fit(tasks) for std in (10, 0.01))
    start = quick(max_iter=1, learning_rate=1e-9).fit(tasks).prior_.mean
    assert np.abs(held.prior_.mean - start).mean() < np.abs(free.prior_.mean - start).mean() / 3
    noisy = quick(max_iter=1, learning_rate=1e-9, hyper_posterior_std=0.5).fit(tasks)
    assert np.std(noisy.prior_.mean - start) == pytest.approx(0.5, rel=0.3)


@pytest.mark.parametrize(
    ("holdout", "n_tasks", "expected"),
    [("auto", 19, 0), ("auto", 23, 5), (3, 8, 3), (0.5, 8, 4), (0.0, 8, 0)],
)
def test_holdout(holdout, n_tasks, expected):
    meta = quick(holdout=holdout, max_iter=1).fit(make_linear_tasks(n_tasks, 6, random_state=0))
    assert meta.n_tasks_ == n_tasks
    assert getattr(meta.holdout_certificate_, "n_tasks", 0) == expected
    assert meta.certified_bound_ == meta.certificate_.value


def test_a_long_table_is_the_same_as_its_task_list(tasks, fresh):
    from_list, from_table = plain_fit(), quick().fit(*long_table(tasks))
    np.testing.assert_array_equal(from_list.prior_.mean, from_table.prior_.mean)
    X, y, groups = long_table(fresh)
    assert from_list.score(fresh) == from_table.score(X, y, groups=groups)
    assert from_list.score(X, y) == np.mean(from_list.predict(X) == y)


def test_score_takes_weights(meta, fresh):
    X, y, groups = long_table(fresh)
    first_only = meta.score(fresh[:1])
    assert meta.score(fresh, sample_weight=np.arange(12) == 0) == pytest.approx(first_only)
    assert meta.score(X, y, 1.0 * (groups == 0), groups) == pytest.approx(first_only)
    table = pd.DataFrame(X).assign(who=groups, ok=y)
    assert meta.score(table, "ok", 1.0 * (groups == 0), "who") == pytest.approx(first_only)
    assert meta.score(table, "ok", groups="who") == meta.score(fresh)


def global_random_state():
    legacy = np.random.get_state()  # noqa: NPY002
    return joblib.hash([random.getstate(), legacy, torch.get_rng_state().numpy()])


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.usefixtures("few_steps")
def test_seeds_and_global_random_state(tasks, fresh, seed):
    before, results = global_random_state(), []
    for _ in range(2):
        meta = quick(holdout=2, random_state=seed).fit(tasks)
        model = meta.adapt(fresh[0])
        drawn = model.predict_randomized(fresh[1][0], seed)
        results.append(
            joblib.hash([meta.prior_.mean, meta.certificate_, model.certificate_, drawn])
        )
    assert (results[0] == results[1]) == (seed is not None)
    assert global_random_state() == before


def test_torchs_global_modes_do_not_get_in_the_way(tasks, fresh):
    expected = plain_fit().adapt(fresh[0]).certificate_
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with mode:
            assert quick().fit(tasks).adapt(fresh[0]).certificate_ == expected
    torch.set_default_dtype(torch.float64)
    try:
        assert quick().fit(tasks).adapt(fresh[0]).score(*fresh[0]) > 0.7
    finally:
        torch.set_default_dtype(torch.float32)


def test_adapting_leaves_no_trace(meta, fresh):
    before, alone = joblib.hash(meta), meta.adapt(fresh[1])
    meta.adapt(fresh[0])
    again = meta.adapt(*fresh[1])
    assert isinstance(again, PACBayesClassifier)
    np.testing.assert_array_equal(
        again.predict_proba(fresh[2][0]), alone.predict_proba(fresh[2][0])
    )
    assert joblib.hash(meta) == before


@pytest.mark.parametrize(
    ("module", "steps"),
    [(None, "auto"), (nn.Sequential(nn.Linear(5, 4), nn.LayerNorm(4), nn.Linear(4, 2)), 20)],
)
def test_adapt_many_matches_adapt(tasks, module, steps):
    meta = quick(module=module, prior_rank=1, adapt_max_iter=steps).fit(tasks)
    new = [make_linear_tasks(1, size, random_state=size)[0] for size in (20, 1, 90, 7, 1100)]
    for task, model in zip(new, meta.adapt_many(new), strict=True):
        alone = meta.adapt(task)
        np.testing.assert_allclose(
            model.predict_proba(new[0][0]), alone.predict_proba(new[0][0]), atol=1e-3
        )
        assert model.certified_bound_ == pytest.approx(alone.certified_bound_, abs=1e-3)
    assert meta.adapt_many([]) == []


def test_a_module_is_copied_run_in_eval_mode_and_kept_frozen(tasks, fresh):
    module = nn.Sequential(
        nn.Linear(5, 6), nn.BatchNorm1d(6), nn.Linear(6, 6), nn.Dropout(), nn.Linear(6, 2)
    ).double()
    module[2].requires_grad_(False)
    before = copy.deepcopy(module.state_dict())
    meta = quick(module=module).fit(tasks)
    exported = meta.adapt(fresh[0]).to_module().module
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training
    assert len(meta.prior_.mean) == 36 + 12 + 14
    torch.testing.assert_close(exported[2].weight, module[2].weight.float(), rtol=0, atol=0)
    assert not exported[1].running_mean.any()
    assert not torch.allclose(exported[0].weight, module[0].weight.float())


def test_a_modules_weights_start_the_prior(tasks):
    module = nn.Linear(5, 2)
    meta = quick(module=module, max_iter=1, learning_rate=1e-9, holdout=2).fit(tasks)
    expected = nn.utils.parameters_to_vector(module.parameters()).detach()
    np.testing.assert_allclose(meta.prior_.mean, expected, atol=1e-6)


def test_a_module_class_takes_prefixed_parameters(tasks):
    meta = quick(module=MLP, module__n_features=5, module__n_classes=2)
    meta = clone(meta).set_params(module__hidden_layer_sizes=(3,))
    assert len(clone(meta).fit(tasks).prior_.mean) == 18 + 8
    with pytest.raises(ValueError, match="no parameter 'modul__x'"):
        quick(modul__x=1).fit(tasks)


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (ConvNet(2, (1, 16, 16)), (1, 16, 16)),
        (ConvNet(2, (1, 16, 16)), (256,)),
        (None, (3, 4, 4)),
        (Recurrent(2), (5, 2)),
        (nn.Sequential(nn.LazyLinear(2)), (7,)),
    ],
    ids=["images", "flat images", "mlp on images", "recurrent", "lazy"],
)
def test_modules_learn_from_rows_of_any_shape(module, shape):
    rng, y = np.random.default_rng(0), np.arange(16) % 2
    tasks = [
        (rng.normal(size=(16, *shape)) + 2 * y.reshape(-1, *[1] * len(shape)), y) for _ in range(4)
    ]
    model = quick(module=module, kl_weight=0.5, adapt_max_iter=10).fit(tasks[:3]).adapt(tasks[3])
    assert model.score(*tasks[0]) > 0.9
    assert np.mean(model.predict_randomized(tasks[0][0], 0) == y) > 0.9


def test_history_and_progress(tasks, capsys):
    quick(max_iter=1).fit(tasks)
    assert capsys.readouterr() == ("", "")
    meta = quick(max_iter=45, verbose=1).fit(tasks)
    assert "45/45" in capsys.readouterr().err
    assert meta.history_[:, "step"] == [20, 40, 45]
    assert meta.n_iter_ == 45
    for row in meta.history_:
        assert 0 < row["risk"] < row["train_loss"] < row["bound"]
        assert min(row["kl"], row["hyper_kl"]) > 0


def test_skorch_callbacks_work(tasks, capsys):
    plain = quick(max_iter=60).fit(tasks).prior_.mean
    for callback in (GradientNormClipping(1e-12), LRScheduler("StepLR", step_size=1, gamma=0.1)):
        assert not np.allclose(
            quick(max_iter=60, callbacks=[callback]).fit(tasks).prior_.mean, plain
        )
    quick(callbacks=[("log", PrintLog()), ProgressBar()], verbose=1).fit(tasks)
    assert "hyper_kl" in capsys.readouterr().out
    stop = EarlyStopping("train_loss", patience=2, threshold=0.9, load_best=True)
    assert quick(max_iter=1000, callbacks=[stop]).fit(tasks).n_iter_ <= 80


class CtrlC(Callback):
    def on_epoch_end(self, net, **kwargs):
        signal.raise_signal(signal.SIGINT)


@pytest.fixture
def notebooks_handler():
    def interrupt(number, frame):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, interrupt)
    yield
    assert signal.signal(signal.SIGINT, before) is interrupt


@pytest.mark.usefixtures("notebooks_handler")
@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"callbacks": [CtrlC(), EarlyStopping("train_loss")]}, KeyboardInterrupt, None),
        ({"learning_rate": 1e6}, ValueError, "Lower learning_rate"),
        ({"learning_rate": 30.0}, ValueError, "Lower learning_rate"),
    ],
)
def test_a_failed_fit_leaves_everything_as_it_was(tasks, params, error, message):
    torch.manual_seed(0)
    module, strategy = MLP(5, 2, (8,)), FastRateBound()

    def users_objects():
        return joblib.hash([tasks, strategy, [p.numpy(force=True) for p in module.parameters()]])

    before, meta = users_objects(), quick(strategy, module=module, **params)
    with pytest.raises(error, match=message):
        meta.fit(tasks)
    with pytest.raises(NotFittedError):
        meta.adapt(tasks[0])
    assert users_objects() == before

    meta = copy.deepcopy(plain_fit())
    prior = meta.prior_
    with pytest.raises(error, match=message):
        meta.set_params(**params).fit([(X[:, :3], y) for X, y in tasks])
    assert (meta.prior_, meta.n_features_in_) == (prior, 5)
