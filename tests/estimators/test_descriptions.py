"""Classes that are described in words, and `fit` on one labelled pool."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skmeta import (
    PACBayesClassifier,
    PACBayesMetaClassifier,
    PACBayesMetaRegressor,
    TaskWise,
    VacuousCertificateWarning,
    certify,
    extract_prior,
)
from skmeta._prior.training import _Certifier
from skmeta.datasets import make_episodes

CENTRES = np.random.default_rng(0).normal(size=(60, 12))


def embed(texts):
    """The text "topic 7" lies at its class's centre, and "topic 7 row 3" near it."""
    vectors = []
    for text in texts:
        _, topic, *rest = text.split()
        noise = np.random.default_rng([int(topic), int(rest[1])]).normal(size=12) if rest else 0
        vectors.append(CENTRES[int(topic)] + noise)
    return np.array(vectors)


def pool(topics, n_rows, first=0):
    rows = [(topic, row) for row in range(first, first + n_rows) for topic in topics]
    texts = [f"topic {topic} row {row}" for topic, row in rows]
    return texts, np.array([f"topic_{topic}" for topic, _ in rows])


def learner(**params):
    defaults = {"preprocessor": FunctionTransformer(embed), "max_iter": 10, "random_state": 0}
    return PACBayesMetaClassifier(shared_classes=False, **defaults | params)


@cache
def fitted(class_descriptions=None):
    return learner(class_descriptions=class_descriptions).fit(*pool(range(40), 10))


def words(certificate):
    return " ".join(str(certificate).split())


NEW = range(40, 50)
ONE_SHOT, TEST = pool(NEW, 1), pool(NEW, 30, first=100)


def test_a_name_is_worth_several_rows_through_every_way_to_adapt():
    plain = fitted().adapt(*ONE_SHOT).score(*TEST)
    named = fitted("labels")
    expected = named.adapt(*ONE_SHOT).predict_proba(TEST[0])
    assert named.adapt(*ONE_SHOT).score(*TEST) > plain + 0.1
    prior = pickle.loads(pickle.dumps(extract_prior(named)))
    mapping = {f"topic_{topic}": f"topic {topic}" for topic in NEW}
    for model in (
        prior.adapt(*ONE_SHOT),
        named.adapt_many([pool(range(50, 53), 1), ONE_SHOT])[1],
        PACBayesClassifier(prior).fit(*ONE_SHOT),
        named.adapt(*ONE_SHOT, class_descriptions=mapping),
    ):
        np.testing.assert_allclose(model.predict_proba(TEST[0]), expected, atol=1e-6)
    assert fitted().adapt(*ONE_SHOT, class_descriptions="labels").score(*TEST) > plain + 0.1
    assert named.adapt(*ONE_SHOT, class_descriptions={}).score(*TEST) == pytest.approx(
        plain, abs=0.05
    )


def test_enough_rows_win_over_a_wrong_description():
    wrong = {f"topic_{topic}": f"topic {40 + (topic + 1) % 10}" for topic in NEW}
    rows = pool(NEW, 30)
    misled = fitted().adapt(*rows, class_descriptions=wrong)
    assert misled.score(*TEST) > fitted().adapt(*rows).score(*TEST) - 0.02


@pytest.mark.parametrize("n_with_rows", [0, 4])
def test_a_class_in_the_mapping_needs_no_rows(n_with_rows):
    mapping = {f"topic_{topic}": f"topic {topic}" for topic in NEW}
    model = fitted().adapt(*pool(NEW[:n_with_rows], 2), class_descriptions=mapping)
    model = pickle.loads(pickle.dumps(model))
    assert model.classes_.tolist() == list(mapping)
    assert model.score(*pool(NEW[4:], 30)) > 0.65
    assert model.certify(*TEST).value < 0.35
    assert model.certificate_.n_support == (2 * n_with_rows,) * 2
    assert model.certificate_.is_vacuous or n_with_rows


def test_no_certificate_counts_a_description_as_a_row():
    rows = pool(NEW[:3], 20)
    plain, named = (fitted(each).adapt(*rows).certificate_ for each in (None, "labels"))
    assert (named.n_support, named.sizes) == (plain.n_support, plain.sizes)


def test_a_description_is_no_help_for_a_class_that_only_the_scored_rows_have():
    # Each task's last rows are of a class that its first ones lack. Its name would give it away.
    tasks = [pool(np.random.default_rng(seed).choice(NEW, 3, False), 1, seed) for seed in range(40)]
    options = {"method": "holdout", "split": "ordered", "n_support": 2}
    assert fitted("labels").certify(tasks, **options).empirical_error == 1


def test_a_priors_certificate_names_its_setting_and_covers_no_other():
    named = fitted("labels")
    episodes = make_episodes(*pool(NEW, 20), 60, random_state=0)
    options = {"method": "holdout", "split": "ordered", "n_support": 5}
    with_names = certify(extract_prior(named), episodes, **options)
    without = fitted().certify(episodes, **options)
    assert with_names.value < without.value
    for certificate in (named.certificate_, with_names):
        assert 'measured with class_descriptions="labels"' in words(certificate)
    for certificate in (fitted().certificate_, without):
        assert "does not cover adapting with class_descriptions" in words(certificate)
    assert not named.adapt(*ONE_SHOT, class_descriptions="labels").prior_.certificate_.is_vacuous
    assert named.adapt(*ONE_SHOT, class_descriptions={}).prior_.certificate_.is_vacuous


def test_descriptions_that_cannot_be_used_are_refused():
    X, y = pool(range(12), 4)
    tasks = make_episodes(embed(X), y, 8, n_per_class=3, random_state=0)
    with pytest.raises(ValueError, match="shared_classes=False"):
        PACBayesMetaClassifier(class_descriptions="labels").fit(tasks)
    with pytest.raises(ValueError, match="rows like those of X"):
        learner(class_descriptions="labels", preprocessor=None).fit(tasks)
    with pytest.raises(ValueError, match="preprocessor="):
        make_pipeline(TaskWise(FunctionTransformer()), learner(class_descriptions="labels")).fit(
            tasks
        )
    with pytest.raises(ValueError, match="but 0 is not a string"):
        fitted("labels").adapt(X[:2], [0, 1])
    with pytest.raises(ValueError, match="strings for both"):
        fitted().adapt(X[:2], [0, 1], class_descriptions={"topic_2": "topic 2"})
    with pytest.raises(ValueError, match="must be"):
        fitted().adapt(*ONE_SHOT, class_descriptions=["topic 40"])
    assert "class_descriptions" not in PACBayesMetaRegressor().get_params()


# One pool.


class Spy(TransformerMixin, BaseEstimator):
    """It stands in for an encoder with `tune_layers`, and notes what it was tuned on."""

    def __init__(self, tune_layers=1):
        self.tune_layers = tune_layers

    def fit(self, X, y, descriptions=None, validation=((), ())):
        self.tuned_on_, self.validated_on_ = set(y), set(validation[1])
        self.descriptions_ = descriptions
        return self

    def transform(self, X):
        return embed(X)


def test_a_pools_classes_tune_validate_or_certify_and_never_two_of_those(monkeypatch):
    measured, of_pool = [], _Certifier.of_pool
    monkeypatch.setattr(_Certifier, "of_pool", lambda *a: measured.append(a[1]) or of_pool(*a))
    spy = (
        learner(preprocessor=Spy(), class_descriptions="labels")
        .fit(*pool(range(40), 10))
        .preprocessor_
    )
    [cut] = measured
    certifying = {label for i in np.flatnonzero(cut.is_held_out) for label in cut.tasks[i][1]}
    parts = spy.tuned_on_, spy.validated_on_, certifying
    assert list(map(len, parts)) == [26, 6, 8]
    assert len(set.union(*parts)) == 40
    assert set(spy.descriptions_) == spy.tuned_on_


def test_tuning_needs_labels_that_name_a_class_in_every_task():
    episodes = make_episodes(*pool(range(20), 6), 8, random_state=0)
    numbered = [(X, np.unique(y, return_inverse=True)[1]) for X, y in episodes]
    with pytest.raises(ValueError, match="numbers its own classes"):
        learner(preprocessor=Spy()).fit(numbered)


def test_a_pools_certificate_is_about_episodes_of_its_held_out_classes():
    certificate = fitted().certificate_
    first_sentence = words(certificate).split(". ")[0]
    assert "episodes of 5 classes, drawn from these 80 rows of these 8 held-out" in first_sentence
    assert "nothing for other classes" in words(certificate)
    assert "period" not in words(certificate)
    assert certificate.empirical_error < certificate.value < certificate.empirical_error + 0.03
    assert words(extract_prior(fitted()).certificate_).startswith(first_sentence)
    assert fitted().training_bound_certificate_.is_vacuous


def test_a_pool_with_random_labels_certifies_no_better_than_guessing():
    X, y = pool(range(40), 10)
    meta = learner(max_iter=60).fit(X, np.random.default_rng(0).permutation(y))
    assert meta.certified_bound_ > 0.72  # guessing has 0.8, and 80 fixed rows may be a little lucky


def test_a_pool_of_too_few_classes_says_so_and_still_adapts():
    with pytest.warns(VacuousCertificateWarning, match="too few classes"):
        meta = learner().fit(*pool(range(6), 10))
    assert meta.adapt(*pool(NEW, 5)).score(*TEST) > 0.6
    with pytest.raises(ValueError, match="counts classes"):
        learner(holdout=5).fit(*pool(range(6), 10))
    with pytest.raises(ValueError, match="two classes with two or more rows"):
        learner().fit(*pool(range(6), 1))


def test_a_pool_gives_one_result_in_any_container_and_under_any_names():
    X, y = pool(range(12), 6)
    meta = learner(preprocessor=None)
    expected = clone(meta).fit(embed(X), y).certified_bound_
    numbers = np.array([100 - int(label.split("_")[1]) for label in y])
    assert clone(meta).fit(pd.DataFrame(embed(X)), pd.Series(numbers)).certified_bound_ == expected
    assert learner().fit(pd.Series(X, index=numbers), list(y)).certified_bound_ == expected
