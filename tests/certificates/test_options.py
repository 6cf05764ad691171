"""`loss`, `split`, `quantile` and `n_support=0`, on the estimators."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import balanced_accuracy_score, log_loss, recall_score
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skmeta import PACBayesClassifier, TaskWise, adapt, certify, plot
from skmeta._certificates import limits
from skmeta._data.rows import Rows
from skmeta._runtime.device import CPU
from skmeta._runtime.workers import Runtime
from skmeta.bounds import BettingBound
from skmeta.datasets import make_linear_tasks
from skmeta.losses import FalseNegativeRate, Loss
from skmeta.metrics import make_bound_scorer, make_task_scorer
from tests.helpers import frames, quick, words


class Cost(Loss):
    name, largest = "mean cost", 5

    def __call__(self, y_true, y_pred):
        return 5 * (y_pred < y_true) + (y_pred > y_true)


def rare_positives(n_tasks, n_rows, seed):
    """About 8% are "mine", and X only hints at which."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_tasks, n_rows, 3))
    return list(
        zip(
            X,
            np.where(X[..., 0] + 1.5 * rng.normal(size=X.shape[:2]) > 2.5, "mine", "clutter"),
            strict=True,
        )
    )


[(X, y)] = make_linear_tasks(1, 400, noise=0.1, random_state=9)


@pytest.fixture(scope="module")
def model(meta):
    return meta.adapt(X[:100], y[:100])


def test_rates_on_test_rows_are_exact_limits_within_each_class(model):
    truth, answers = y[100:], model.predict(X[100:])

    def limit(label, delta):
        return limits.clopper_pearson(
            (answers[truth == label] != label).sum(), (truth == label).sum(), delta
        )

    for loss, measured, value in [
        ("false_negative_rate", 1 - recall_score(truth, answers), limit(1, 0.05)),
        ("false_positive_rate", 1 - recall_score(truth, answers, pos_label=0), limit(0, 0.05)),
        (FalseNegativeRate(0), 1 - recall_score(truth, answers, pos_label=0), limit(0, 0.05)),
        (
            "balanced_error",
            1 - balanced_accuracy_score(truth, answers),
            (limit(0, 0.025) + limit(1, 0.025)) / 2,
        ),
    ]:
        c = model.certify(X[100:], truth, loss=loss)
        assert (c.empirical_error, c.value) == pytest.approx((measured, float(value)))
    assert c.baseline == 0.5


def test_a_users_loss_is_certified_in_its_own_units(meta, model, fresh):
    c = model.certify(X[100:], y[100:], loss=Cost())
    costs = Cost()(y[100:], model.predict(X[100:]))
    assert c.empirical_error == pytest.approx(costs.mean())
    assert c.value == pytest.approx(5 * limits.betting_limit(costs / 5, 0.05))
    assert c.baseline == pytest.approx(np.mean(y[100:] == 0))
    assert f"mean cost is at most {np.ceil(100 * c.value) / 100:.2f}," in words(c)
    for method in ("bound", "holdout"):
        c = meta.certify(fresh, method=method, loss=Cost())
        terms = c.empirical_error, c.monte_carlo_term, c.task_term, c.environment_term
        assert 1 < c.value == pytest.approx(sum(terms))
        assert not c.is_vacuous
    c = meta.certify(fresh, bound="kl", loss=Cost())
    [again] = plot.BoundComparisonDisplay.from_certificate(c, bounds=["kl"]).certificates.values()
    assert again.value == pytest.approx(c.value)
    assert meta.certify(fresh[:1], loss=Cost()).value == 5


@pytest.mark.parametrize("cost", [6, -1, np.nan])
def test_a_loss_that_leaves_its_range_is_refused(model, cost):
    class OutOfRange(Cost):
        def __call__(self, y_true, y_pred):
            return np.where(y_pred < y_true, cost, 0)

    with pytest.raises(
        ValueError, match=r"prediction 0 when the target is 1, but .* between 0 and largest=5"
    ):
        model.certify(X[100:], y[100:], loss=OutOfRange())


def test_a_model_that_finds_nothing_is_shown_up_and_class_weight_mends_it():
    tasks, fresh = rare_positives(20, 100, 0), rare_positives(100, 100, 1)
    plain, balanced = (
        quick(holdout=0, class_weight=w, max_iter=60).fit(tasks) for w in (None, "balanced")
    )
    c = plain.certify(fresh, method="holdout")
    assert c.baseline == pytest.approx(0.08, abs=0.01)
    assert "always answering 'clutter' gave" in words(c)
    assert "does not beat that" in words(c)
    missed = [
        m.certify(fresh, method="holdout", loss="false_negative_rate") for m in (plain, balanced)
    ]
    assert missed[0].value > 0.95
    assert missed[1].empirical_error < 0.5 < missed[1].value < 0.8
    assert "rows labelled 'mine' that are predicted as another" in words(missed[1])
    assert balanced.certify(fresh, method="holdout", loss="balanced_error").empirical_error < 0.38


def test_rates_across_tasks_count_the_tasks_without_positives(meta, fresh):
    fresh[:4] = [(X, 0 * y) for X, y in fresh[:4]]
    c = meta.certify(
        fresh, method="holdout", split="ordered", n_support=10, loss="false_positive_rate"
    )
    models = meta.adapt_many([(X[:10], y[:10]) for X, y in fresh])
    answers = np.concatenate([m.predict(X[10:]) for m, (X, _) in zip(models, fresh, strict=True)])
    truth = np.concatenate([y[10:] for _, y in fresh])
    assert (c.n_tasks, c.empirical_error) == (12, pytest.approx(answers[truth == 0].mean()))
    none = meta.certify(fresh[:4], method="holdout", loss="false_negative_rate")
    assert "the measured rows lack a class" in none.reason


@pytest.mark.parametrize("weights", ["balanced", {"mine": 12}])
def test_class_weight_reaches_a_single_task_with_or_without_a_prior(weights):
    (X, y), (X_test, y_test) = rare_positives(2, 1000, 2)
    prior = quick(holdout=0).fit(rare_positives(10, 100, 0)).prior_
    for model in (
        PACBayesClassifier(prior),
        PACBayesClassifier(hidden_layer_sizes=(), random_state=0),
    ):
        recalls = []
        for class_weight in (None, weights):
            model.set_params(class_weight=class_weight).fit(X, y)
            answers = model.predict(X_test), model.predict_randomized(X_test, 0)
            recalls.append([recall_score(y_test, each, pos_label="mine") for each in answers])
        assert max(recalls[0]) < 0.25 < 0.5 < min(recalls[1])


def test_balancing_never_reads_the_rows_or_tasks_that_certify(tasks):
    meta = quick(class_weight="balanced", holdout=0, standardize=False)
    meta.set_params(hyper_prior_std=0.1, hyper_posterior_std=0.1)
    assert (
        "balanced using the tasks"
        in meta.fit(make_linear_tasks(60, random_state=0)).certificate_.reason
    )
    solver = (
        PACBayesClassifier(class_weight="balanced", max_iter=1, random_state=0)
        .fit(X, y)
        ._learner.solver(Runtime(CPU))
    )
    rows = solver.on_device(Rows.of([(X[:6], np.array([0, 0, 1, 1, 1, 1]))]))
    torch.testing.assert_close(rows.weights, torch.tensor([1.5, 1.5, 0.75, 0.75, 0.75, 0.75]))
    torch.testing.assert_close(
        rows.first(np.array([3])).weights[:3], torch.tensor([0.75, 0.75, 1.5])
    )


@pytest.mark.parametrize(("weights", "message"), [({2: 1}, "names 2"), ({1: -1}, "not negative")])
def test_bad_class_weights_are_named(tasks, weights, message):
    with pytest.raises(ValueError, match=message):
        quick(class_weight=weights).fit(tasks)


def test_under_drift_only_the_ordered_split_tells_the_truth(meta):
    drifting = [
        (X, np.where(np.arange(40) < 30, y, 1 - y))
        for X, y in make_linear_tasks(60, random_state=0)
    ]
    later = np.mean(
        [1 - meta.adapt(X[:30], y[:30]).score(X[30:], y[30:]) for X, y in drifting[:20]]
    )
    ordered, random = (
        meta.certify(drifting, method="holdout", n_support=30, split=s)
        for s in ("ordered", "random")
    )
    assert np.mean(ordered.risks[:20]) == pytest.approx(later)
    assert random.value < later < ordered.value
    assert "later rows, after adapting on its first 30 rows" in words(ordered)
    assert "their rows need not be" in words(ordered)


def test_a_quantile_shows_the_tasks_that_are_badly_served(meta):
    tasks = make_linear_tasks(80, 100, random_state=0) + make_linear_tasks(
        20, 100, noise=0.5, random_state=1
    )
    mean, most, half = (meta.certify(tasks, method="holdout", quantile=q) for q in (None, 0.9, 0.5))
    assert max(mean.value, half.value) < 0.25 < 0.5 < most.value
    assert f"at most {np.ceil(most.value * 1000) / 10}% on 90% of new tasks" in words(most)
    assert (
        "takes 36 measured tasks" in meta.certify(tasks[:35], method="holdout", quantile=0.9).reason
    )
    assert 0 < meta.certify(tasks, method="holdout", quantile=0.5, loss=Cost()).value < 1.5


def test_with_no_rows_adapt_gives_the_priors_own_predictions(meta, tasks, fresh):
    mixed = meta.adapt_many([(X[:0], y[:0]), fresh[0], ([], [])])
    for model in (
        meta.adapt(X[:0], y[:0]),
        mixed[0],
        mixed[2],
        PACBayesClassifier(meta.prior_).fit([], []),
    ):
        np.testing.assert_array_equal(model.predict_proba(X), meta.predict_proba(X))
        assert "no rows" in model.certificate_.reason
    assert mixed[1].certificate_ == meta.adapt(fresh[0]).certificate_
    assert np.mean(model.predict_randomized(X, 0) == model.predict(X)) > 0.6
    assert model.certify(X, y).empirical_error == pytest.approx(1 - meta.score(X, y))
    logits = model.to_module()(torch.tensor(X))
    np.testing.assert_allclose(logits.softmax(1).detach(), meta.predict_proba(X), atol=1e-5)

    pipe = make_pipeline(TaskWise(StandardScaler()), quick()).fit(frames(tasks))
    table, labels = frames(fresh)[0]
    np.testing.assert_array_equal(
        adapt(pipe, table[:0], labels[:0]).predict_proba(table), pipe.predict_proba(table)
    )


def test_no_support_rows_certify_the_priors_own_predictions(meta, fresh):
    c = meta.certify(fresh, method="holdout", n_support=0)
    assert c.risks == pytest.approx([1 - meta.score(*task) for task in fresh])
    assert "with no rows to adapt on" in words(c)
    assert make_task_scorer(n_support=0)(meta, fresh) == pytest.approx(1 - c.empirical_error)


def test_a_prior_that_tells_its_tasks_apart_is_not_overconfident_about_new_ones():
    def people(count, seed):
        rng = np.random.default_rng(seed)
        profiles, tastes = rng.normal(size=(count, 1, 20)), rng.beta(1, 0.6, (count, 1))
        return list(
            zip(
                profiles + 0.01 * rng.normal(size=(count, 12, 20)),
                rng.random((count, 12)) < tastes,
                strict=True,
            )
        )

    meta = quick(hidden_layer_sizes=(32,), max_iter=200, holdout=0).fit(people(100, 0))
    X, y = map(np.concatenate, zip(*people(500, 1), strict=True))
    constant = log_loss(y, np.full(len(y), y.mean()))
    assert log_loss(y, meta.predict_proba(X)) < constant + 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "balanced_error"}, "balanced error cannot be certified"),
        ({"split": "ordered"}, "independent draws"),
        ({"quantile": 0.9}, "only the average"),
        ({"n_support": 0}, "n_support=0 cannot be certified"),
        (
            {"method": "holdout", "quantile": 0.9, "split": "ordered"},
            "cannot be certified with split",
        ),
        ({"method": "holdout", "quantile": 0.9, "loss": "false_negative_rate"}, "lacks a class"),
        ({"loss": "f1"}, "'loss' parameter"),
    ],
)
def test_a_combination_without_a_proof_is_refused(meta, fresh, options, message):
    for call in (
        meta.certify,
        lambda tasks, **o: certify(meta, tasks, **o),
        lambda tasks, **o: make_bound_scorer(**o)(meta, tasks),
    ):
        with pytest.raises(ValueError, match=message):
            call(fresh, **options)


def test_with_three_classes_a_rate_needs_its_positive_class():
    model = PACBayesClassifier(max_iter=20, random_state=0).fit(X[:100], X[:100, :3].argmax(1))
    test = X[100:], X[100:, :3].argmax(1)
    with pytest.raises(ValueError, match=r"FalseNegativeRate\(pos_label"):
        model.certify(test, loss="false_negative_rate")
    assert model.certify(test, loss=FalseNegativeRate(2)).sizes == ((test[1] == 2).sum(),)
    with pytest.raises(ValueError, match="not defined"):
        model.certify(X[100:], X[100:, :4].argmax(1), loss="balanced_error")


def test_the_scorer_takes_them_all(meta, fresh):
    options = {"method": "holdout", "loss": "balanced_error", "split": "ordered", "n_support": 5}
    assert make_bound_scorer(**options)(meta, fresh) == -meta.certify(fresh, **options).value


def test_the_betting_bound_trains_and_certifies_unseen_tasks_only(tasks):
    fresh, meta = make_linear_tasks(40, 200, random_state=1), quick("betting", holdout=0).fit(tasks)
    assert "only for tasks that the prior has not seen" in meta.certificate_.reason
    c = meta.certify(fresh)
    assert c.empirical_error < c.value < meta.certify(fresh, bound="kl").value
    first_form = meta.certify(fresh, bound=BettingBound(0.5))
    assert first_form.monte_carlo_term > 0
    assert first_form.value > BettingBound(0.5).evaluate(c.risks, c.kls, c.sizes)
    other = quick(BettingBound(c=0.1)).fit(tasks)
    assert np.abs(other.prior_.mean - meta.prior_.mean).max() > 1e-4


WRAPPERS = {
    "fixed threshold": lambda m: FixedThresholdClassifier(FrozenEstimator(m), threshold=0.1),
    "tuned threshold": lambda m: TunedThresholdClassifierCV(m, cv="prefit", refit=False),
    "tuned and refitted": lambda m: TunedThresholdClassifierCV(m, cv=2),
    "calibrated": lambda m: CalibratedClassifierCV(FrozenEstimator(m), method="isotonic"),
    "calibrated ensemble": lambda m: CalibratedClassifierCV(m, cv=2),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_pipeline_is_certified_as_a_whole_on_rows_that_no_part_saw(tasks, wrapper):
    pipe = make_pipeline(TaskWise(StandardScaler()), quick()).fit(frames(tasks))
    table, labels = pd.DataFrame(X).add_prefix("x"), pd.Series(y)
    inner = adapt(pipe, table[:100], labels[:100])
    wrapped = WRAPPERS[wrapper](inner).fit(table[100:200], labels[100:200])
    c = certify(wrapped, table[200:], labels[200:], loss="false_negative_rate")
    assert c.empirical_error == pytest.approx(
        1 - recall_score(y[200:], wrapped.predict(table[200:]))
    )
    assert ("was not tuned on these rows" in words(c)) == (wrapper != "fixed threshold")
    seen = (
        slice(100, 200) if wrapper in ("tuned and refitted", "calibrated ensemble") else slice(100)
    )
    with pytest.raises(ValueError, match="rows were seen"):
        certify(wrapped, (table[seen], labels[seen]))


def test_the_function_on_an_adapted_model_is_its_method(model, fresh):
    assert certify(model, X[100:], y[100:], delta=0.1) == model.certify(X[100:], y[100:], delta=0.1)
    with pytest.raises(ValueError, match="is for a meta-learner"):
        certify(model, X[100:], y[100:], method="holdout", quantile=0.9)
    with pytest.raises(ValueError, match="Pass test rows as X and y"):
        certify(model, fresh)


def test_every_kind_prints_a_baseline_and_no_jargon(meta, model):
    test = model.certify(X[100:], y[100:])
    for c in (meta.certificate_, meta.holdout_certificate_, model.certificate_, test):
        assert 0.3 < c.baseline < 0.55
        assert "always answering" in words(c)
        assert not any(term in words(c) for term in ("betting", "environment", "nats", " term"))
        assert ('method="holdout"' in words(c)) == (c.kind == "bound" and not c.beats_baseline)
        [marks] = plot.CertificateDisplay.from_certificate(c).ax_.lines
        assert marks.get_xdata() == [c.baseline]
    assert "for measuring only 6 tasks" in words(meta.holdout_certificate_)


def test_an_ordinary_certificate_has_five_short_parts(meta):
    text = str(meta.certify(make_linear_tasks(60, 30, random_state=5)))
    starts = [part.split()[0] for part in re.split(r"\n  (?=\S)", text)]
    assert starts == ["With", "For", "Covers:", "From:", "Assumes:"]
    assert len(text) < 800
