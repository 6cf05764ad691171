"""``shared_classes=False``: each task brings its own labels."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin, roc_auc_score
from sklearn.model_selection import GridSearchCV

from skmeta import PACBayesClassifier, plot
from skmeta._data.rows import Rows
from skmeta._families.categorical import OwnClasses
from skmeta._families.links import OneHot, few_shot_terms
from skmeta._learners.last_layer.few_shot import FewShotTrainer
from skmeta._learners.last_layer.newton import Problem
from skmeta._learners.last_layer.softmax_fit import _places_in_class, cross_validate_softmax
from skmeta._learners.last_layer.symmetric_head import SymmetricTrainer
from skmeta._learners.last_layer.unseen_classes import classes_across_tasks
from skmeta._runtime.device import CPU
from skmeta._runtime.workers import Runtime
from skmeta.datasets import make_episodes
from skmeta.metrics import make_task_scorer
from tests import helpers
from tests.helpers import words
from tests.saving.test_format_2 import private_names_in


def quick(**params):
    return helpers.quick(**{"adapt_layers": "auto"} | params)


def pool(seed):
    """60 classes that differ in 4 columns. 12 more columns are loud noise."""
    rng, y = np.random.default_rng(seed), np.repeat(np.arange(60), 30)
    signal = rng.normal(size=(60, 4))[y] + 0.2 * rng.normal(size=(len(y), 4))
    return np.hstack([signal, rng.normal(size=(len(y), 12))]), y + 100 * seed


TRAINING, NEW = (make_episodes(*pool(seed), 60, random_state=0) for seed in (0, 1))
X, y = NEW[0]


@pytest.fixture(scope="module")
def meta():
    return quick(shared_classes=False, max_iter=100).fit(TRAINING)


def test_it_learns_what_tells_unseen_classes_apart(meta):
    untrained = quick(shared_classes=False, max_iter=1).fit(TRAINING)
    before, after = (
        m.certify(NEW, method="holdout", split="ordered", n_support=5) for m in (untrained, meta)
    )
    assert after.empirical_error < after.value < 0.2 < 0.4 < before.empirical_error
    assert after.baseline == pytest.approx(0.8)
    assert "from the same pool of rows" in words(after)
    models = meta.adapt_many([(X[:5], y[:5]) for X, y in NEW])
    errors = [1 - m.score(X[5:], y[5:]) for m, (X, y) in zip(models, NEW, strict=True)]
    assert after.risks == pytest.approx(errors)


@pytest.mark.parametrize(
    "names", [["ka", "ki", "ku", "ke", "ko"], [9, 3, 1, 7, -2], [0.0, 4.0, 2.0, 1.0, 3.0]]
)
def test_what_the_classes_are_called_changes_nothing(meta, names):
    renamed = np.tile(names, 6)
    plain, model = meta.adapt(X, y), meta.adapt(X, renamed)
    assert model.classes_.tolist() == sorted(names)
    assert model.certificate_ == plain.certificate_
    columns = [
        np.searchsorted(m.classes_, labels[:5]) for m, labels in ((plain, y), (model, renamed))
    ]
    np.testing.assert_array_equal(
        plain.predict_proba(X)[:, columns[0]], model.predict_proba(X)[:, columns[1]]
    )
    np.testing.assert_array_equal(
        model.predict(X), model.classes_[model.predict_proba(X).argmax(1)]
    )
    assert np.mean(model.predict_randomized(X, 0) == renamed) > 0.8


def test_nor_does_it_change_training(meta):
    renamed = [(X, np.char.add("class ", (-y).astype(str))) for X, y in TRAINING]
    np.testing.assert_array_equal(clone(meta).fit(renamed).prior_.mean, meta.prior_.mean)


def test_tasks_may_have_any_number_of_classes(meta):
    tasks = [
        make_episodes(*pool(1), 1, n_classes=n, n_per_class=40 // n, random_state=n)[0]
        for n in (2, 3, 8, 20)
    ]
    tasks.append((X[:1], y[:1]))
    for (rows, labels), model in zip(tasks, meta.adapt_many(tasks), strict=True):
        alone = meta.adapt(rows, labels)
        assert model.predict_proba(X).shape == (30, len(set(labels)))
        assert model.score(rows, labels) > 0.8
        np.testing.assert_allclose(model.predict_proba(X), alone.predict_proba(X), atol=1e-6)
        assert model.certified_bound_ == pytest.approx(alone.certified_bound_)


def test_an_adapted_model_is_an_ordinary_classifier(meta):
    model = meta.adapt(X[:10], y[:10])
    again = pickle.loads(pickle.dumps(model))
    for same in (
        again,
        clone(model).fit(X[:10], y[:10]),
        PACBayesClassifier(meta.prior_).fit(X[:10], y[:10]),
    ):
        np.testing.assert_array_equal(same.predict_proba(X), model.predict_proba(X))
    assert again.fit(*NEW[1]).classes_.tolist() == sorted(set(NEW[1][1]))
    logits = model.to_module()(torch.tensor(X))
    np.testing.assert_allclose(logits.softmax(1).detach(), model.predict_proba(X), atol=1e-3)
    assert model.certify(X[10:], y[10:]).empirical_error == pytest.approx(
        1 - model.score(X[10:], y[10:])
    )
    assert model.certify(X[10:], y[10:], loss="balanced_error").baseline == pytest.approx(0.8)
    assert private_names_in((meta, model)) == set()
    assert plot.PriorSpreadDisplay.from_estimator(meta).spreads["last.weight"] > 0


def test_a_class_that_the_support_rows_lack_is_an_error(meta):
    c = meta.certify(NEW, method="holdout", split="ordered", n_support=3)
    assert min(c.risks) >= 12 / 27 - 1e-9


def test_no_bound_rests_on_the_rows_that_named_the_classes(meta):
    model = PACBayesClassifier(meta.prior_, prior_fraction=0.0).fit(X, y)
    assert "classes were read from the very rows" in model.certificate_.reason
    rng = np.random.default_rng(0)
    all_different = meta.adapt(rng.normal(size=(40, 16)), np.arange(40))
    assert all_different.certificate_.empirical_error == 1
    noise = [(rng.normal(size=(20, 16)), rng.integers(4, size=20)) for _ in range(100)]
    assert meta.certify(noise).value > 0.75


def test_episodes_that_share_whole_classes_are_no_copies(meta):
    episodes = make_episodes(*pool(1), 150, n_per_class=30, random_state=0)
    assert meta.certify(episodes, method="holdout", split="ordered", n_support=5).n_tasks == 150


@pytest.mark.usefixtures("few_steps")
def test_it_works_in_a_search():
    scorer = make_task_scorer("balanced_accuracy", n_support=15)
    search = GridSearchCV(quick(shared_classes=False), {"max_iter": [1, 60]}, scoring=scorer, cv=2)
    assert search.fit(TRAINING[:20]).best_params_ == {"max_iter": 60}


def test_what_has_no_meaning_without_shared_classes_is_refused(meta, tasks):
    assert meta.prior_.classes is None
    assert not hasattr(meta, "classes_")
    for call, message in [
        (lambda: meta.predict(X), "task that has no rows"),
        (lambda: meta.adapt([], []), "task that has no rows"),
        (lambda: meta.certify(NEW, method="holdout", n_support=0), "task that has no rows"),
        (lambda: meta.certify(NEW, method="holdout", loss="balanced_error"), "all tasks share"),
        (lambda: quick(shared_classes=False, adapt_layers="all").fit(TRAINING), "fixed set"),
        (
            lambda: quick(shared_classes=False, class_weight="balanced").fit(TRAINING),
            "class_weight",
        ),
        (lambda: quick(shared_classes=False).fit([(X[:5], y[:5])] * 2), "two rows of one"),
        (lambda: quick().fit(tasks).adapt(X[:, :5], y), "shared_classes=False"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_episodes_come_class_by_class_in_turn_without_repeats():
    for rows, labels in NEW[:5]:
        assert (labels.reshape(6, 5) == labels[:5]).all()
        assert len(set(labels)) == 5
        assert len(np.unique(rows, axis=0)) == 30
    with pytest.raises(ValueError, match="only 0 classes"):
        make_episodes(*pool(0), 1, n_per_class=31)


def test_with_one_row_of_each_class_the_answer_is_not_left_to_the_ridge():
    counts = torch.tensor([[1.0, 1, 0], [5, 5, 5], [200, 200, 1]])
    extra, gains = few_shot_terms(counts)
    assert extra[:, 0].tolist() == pytest.approx([1 / 0.09, 4.3**-2, 0], abs=1e-4)
    # A class of n equal rows is then predicted as 1, however large the ridge is.
    torch.testing.assert_close((gains * counts / (counts + extra))[counts > 0], torch.ones(8))


@pytest.mark.parametrize(("n_features", "is_computed"), [(16, True), (384, False)])
def test_wide_rows_do_not_pay_for_the_one_shot_loss(n_features, is_computed, monkeypatch):
    calls = []
    monkeypatch.setattr(SymmetricTrainer, "_one_shot_loss", lambda *_: calls.append(1) or 0)
    rows = np.random.default_rng(0).normal(size=(120, n_features))
    episodes = make_episodes(rows, np.arange(120) % 10, 6, random_state=0)
    quick(shared_classes=False, max_iter=1, holdout=0).fit(episodes)
    assert bool(calls) == is_computed


def test_rows_keep_their_weights_while_the_validation_classes_wait(monkeypatch):
    weights_of_batches = []
    draw = SymmetricTrainer._draw

    def spy(trainer):
        assert trainer._awaits_validation
        batch = draw(trainer)
        weights_of_batches.append(batch["weights"])
        return batch

    def with_weights(rows, **options):
        y, _ = for_training(rows, **options)
        return y, np.full(len(y), 0.25)

    for_training = OwnClasses(5).for_training
    monkeypatch.setattr(OwnClasses, "for_training", staticmethod(with_weights))
    monkeypatch.setattr(SymmetricTrainer, "_draw", spy)
    quick(shared_classes=False, max_iter=1, holdout=0).fit(TRAINING)
    assert np.unique(weights_of_batches).tolist() == [0, 0.25]


def test_classes_are_linked_by_their_labels_or_else_by_their_rows():
    X, numbers, sizes = np.array([[0, 1, 2, 0, 4, 5]]).T, np.tile([0, 1], 3), np.full(3, 2)
    for labels, expected in (
        ([7, 8, 8, 9, 9, 7], [0, 1, 1, 2, 2, 0]),
        (numbers, [0, 1, 2, 0, 3, 4]),
    ):
        rows = Rows(X, numbers, sizes, label=np.array(labels))
        assert classes_across_tasks(rows).tolist() == expected


@pytest.fixture(scope="module")
def from_seven_digits():
    X, y = load_digits(return_X_y=True)
    meta = quick(shared_classes=False, max_iter=20, holdout=0)
    return meta.fit(make_episodes(X[y < 7], y[y < 7], 60, random_state=0))


def test_a_class_of_two_rows_is_not_swallowed_by_classes_of_twenty(from_seven_digits):
    X, y = load_digits(return_X_y=True)
    results = []
    episodes = make_episodes(X, y, 20, n_classes=10, n_per_class=30, random_state=0)
    for rows, labels in episodes:
        is_small = labels == labels[0]
        is_support = np.arange(300) < np.where(is_small, 20, 200)
        support = rows[is_support], labels[is_support]
        centroids = [support[0][support[1] == digit].mean(axis=0) for digit in range(10)]
        answers = np.stack(
            [
                from_seven_digits.adapt(*support).predict(rows[200:]),
                pairwise_distances_argmin(rows[200:], centroids),
            ]
        )
        is_right = answers == labels[200:]
        results.append([is_right.mean(axis=1), is_right[:, is_small[200:]].mean(axis=1)])
    (accuracy, centroid_accuracy), (recall, centroid_recall) = np.mean(results, axis=0)
    assert accuracy > centroid_accuracy - 0.01
    assert recall > centroid_recall - 0.05


@pytest.mark.parametrize("n_features", [5, 60])  # the primal and the dual form
def test_the_softmax_fit_is_logistic_regression_and_hides_the_rows_it_leaves_out(n_features):
    rng, classes = np.random.default_rng(0), np.arange(30) % 3
    rows = rng.normal(size=(30, n_features)) / n_features**0.5
    labels = torch.tensor(np.eye(3)[classes].T[None])
    weights = torch.full((1, 30), 10.0, dtype=torch.float64)
    problem = Problem(OneHot(1.0), torch.tensor(rows[None]), 0 * labels, labels.argmax(1), weights)
    fit = cross_validate_softmax(problem, labels)

    def assert_parallel(ours, theirs):
        np.testing.assert_allclose(
            ours / np.linalg.norm(ours), theirs / np.linalg.norm(theirs), atol=0.01
        )

    rival = LogisticRegression(C=10, fit_intercept=False)
    assert_parallel(fit.shift[0].numpy(), rival.fit(rows, classes).coef_)
    places = (_places_in_class(problem.features, labels) * labels).sum(dim=1)[0].numpy()
    is_left_out = places % 5 == 0
    assert np.bincount(classes[is_left_out]).tolist() == [2, 2, 2]
    backwards = replace(problem, features=problem.features.flip(1))
    left_out_labels = cross_validate_softmax(backwards, labels.flip(2)).left_out_labels
    assert left_out_labels.flip(2).equal(fit.left_out_labels)
    rival.fit(rows[~is_left_out], classes[~is_left_out])
    left_out_latents = fit.left_out_latents[0].numpy().T[is_left_out]
    assert_parallel(left_out_latents, rival.decision_function(rows[is_left_out]))


def test_from_few_classes_it_stays_with_the_plain_solution_and_is_calibrated(from_seven_digits):
    X, y = load_digits(return_X_y=True)
    meta = from_seven_digits
    for n_shots in (1, 5):
        n = 3 * n_shots
        results = []
        new = make_episodes(X[y > 6], y[y > 6], 150, n_classes=3, n_per_class=12, random_state=0)
        for model, (rows, labels) in zip(
            meta.adapt_many([(A[:n], b[:n]) for A, b in new]), new, strict=True
        ):
            nearest = pairwise_distances_argmin(rows[n:], rows[:n].reshape(-1, 3, 64).mean(0))
            chances = model.predict_proba(rows[n:])
            answers = model.classes_[chances.argmax(1)], labels[nearest]
            results.append([chances.max(1).mean(), *(np.mean(a == labels[n:]) for a in answers)])
        confidence, accuracy, of_centroids = np.mean(results, 0)
        assert accuracy > of_centroids - 0.02
        assert confidence == pytest.approx(accuracy, abs=0.06)


def test_score_samples_is_low_for_a_row_of_no_class(meta):
    model = pickle.loads(pickle.dumps(meta.adapt(X[y != y[4]][:12], y[y != y[4]][:12])))
    assert roc_auc_score(y[15:] != y[4], model.score_samples(X[15:])) > 0.9
    assert not hasattr(PACBayesClassifier(), "score_samples")


def test_with_no_prior_and_many_features_it_is_as_good_as_a_linear_model():
    rng, labels = np.random.default_rng(0), np.tile(np.arange(20), 20)
    rows = rng.normal(size=(20, 80))[labels] + 3 * rng.normal(size=(400, 80))
    accuracy, linear_accuracy = (
        model.fit(rows[:160], labels[:160]).score(rows[160:], labels[160:])
        for model in (PACBayesClassifier(random_state=0), LogisticRegression())
    )
    assert accuracy > linear_accuracy - 0.03


def test_a_description_is_one_more_row_of_a_class_that_is_being_solved(meta):
    solver = meta.prior_._learner.solver(Runtime(CPU))
    descriptions = X[25:].copy()
    descriptions[1] = np.nan
    labels = np.array([0, 1, 0, 2, 3, 4])
    numbers = np.array([0, 1, 0, 2, 0, 1])
    rows = Rows(X[labels], numbers, np.array([4, 2]), label=labels, descriptions=descriptions)
    # The first three rows lack class 2, so its description must stay out.
    described = solver.fixed(solver.on_device(rows).first(np.array([3, 2]))).unstack()

    by_hand = [(X[[0, 1, 0, 25]], np.array([0, 1, 0, 0])), (X[[3, 4, 28, 29]], np.tile([0, 1], 2))]
    for posterior, task in zip(described, by_hand, strict=True):
        [expected] = solver.fixed(solver.on_device(Rows.of([task]))).unstack()
        np.testing.assert_allclose(posterior.shift, expected.shift, atol=1e-5)
        np.testing.assert_allclose(
            posterior.covariance_factor, expected.covariance_factor, atol=1e-5
        )


def test_behind_a_tuned_encoder_only_the_classes_new_to_it_choose_and_calibrate(monkeypatch):
    scored_labels = set()
    start, score = FewShotTrainer.__init__, FewShotTrainer._score

    def with_unseen_labels(trainer, build, tasks, settings, runtime):
        start(trainer, build, tasks, replace(settings, unseen_labels=np.arange(3, 9)), runtime)

    def spy(trainer, head, classes, **options):
        scored_labels.update(trainer.tasks.label[np.concatenate(classes)].tolist())
        return score(trainer, head, classes, **options)

    monkeypatch.setattr(FewShotTrainer, "__init__", with_unseen_labels)
    monkeypatch.setattr(FewShotTrainer, "_score", spy)
    quick(shared_classes=False, max_iter=1, holdout=0).fit(TRAINING)
    assert scored_labels == set(range(3, 9))
