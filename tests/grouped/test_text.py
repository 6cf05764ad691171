"""Columns of texts in a grouped model: `text_features`."""

import pickle
import zlib
from collections import Counter
from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skmeta import GroupedClassifier, GroupedRegressor, PACBayesMetaClassifier, PretrainedEncoder
from skmeta._learners.all_layers.trainer import AllLayersTrainer
from tests.helpers import quick, quick_regressor

RNG = np.random.default_rng(0)
WHO = np.arange(480) % 24
TOPICS = RNG.integers(3, size=480)
WORDS = np.array(["refund", "card", "loan"])
X = pd.DataFrame(
    {
        "who": WHO,
        "note": [
            f"my {word} w{RNG.integers(40)} name{who}x"
            for word, who in zip(WORDS[TOPICS], WHO, strict=True)
        ],
        "a": RNG.normal(size=480),
    }
)
Y = 3 * TOPICS + 1.5 * X["a"].to_numpy() + WHO % 3 + 0.3 * RNG.normal(size=480)
EARLY, LATE = slice(360), slice(360, None)


@cache
def word_vector(word, width):
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=width)


def embed(texts, width=40):
    """Like a pretrained model, it rounds otherwise in a batch of another size."""
    sums = [sum((word_vector(w, width) for w in text.split()), np.zeros(width)) for text in texts]
    return np.array(sums) * (1 + 1e-6 * (len(texts) % 7))


def regressor(transformer, column="note", **params):
    params = {"groups": "who", "holdout": 0, "random_state": 0} | params
    estimator = quick_regressor(max_iter=20, family="gaussian")
    return GroupedRegressor(estimator, text_features={column: transformer}, **params)


@cache
def on_words():
    return regressor(TfidfVectorizer(), holdout=6).fit(X[EARLY], Y[EARLY])


def test_texts_and_other_columns_are_both_learned():
    model = on_words()
    assert model.score(X[LATE], Y[LATE]) > 0.95
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X[LATE]), model.predict(X[LATE]))
    blanks = X[:3].assign(note=[None, np.nan, ""], who=0, a=0.0)
    assert np.ptp(model.predict(blanks)) < 1e-5


def test_the_transformer_sees_only_training_tasks_and_each_text_once(monkeypatch):
    monkeypatch.setattr("skmeta._grouped.encoder.texts.why_void", lambda *_: None)
    fits, embedded = [], Counter()

    class Spy(TransformerMixin, BaseEstimator):
        def __init__(self, random_state=None):
            self.random_state = random_state

        def fit(self, texts, y=None):
            fits.append((texts, y, self.random_state))
            return self

        def transform(self, texts):
            embedded.update(texts)
            return embed(texts, width=8)

    regressor(Spy(), holdout=6, pooled_estimator=Ridge()).fit(X, Y)
    [(texts, y, seed)] = fits
    assert len({text.split()[-1] for text in texts}) == 24 - 6
    assert y is None
    assert seed is not None
    assert embedded == Counter(set(X["note"]))


def test_a_task_s_own_targets_never_reach_its_scores():
    unique_words = X.assign(note=[f"word{row}" for row in range(len(X))])
    noise = RNG.normal(size=len(X))
    model = regressor(TfidfVectorizer()).fit(unique_words, noise)._model
    scores = model.encoder.features(model.read(unique_words))[:, -1]
    assert np.corrcoef(scores, noise)[0, 1] < 0.1


def test_every_kind_of_table_gives_one_model():
    steps = make_pipeline(TfidfVectorizer(), TruncatedSVD(4))
    table = X.assign(note=X["note"].mask(X.index % 9 == 0))
    expected = regressor(steps).fit(table.astype({"note": "category"}), Y).predict(table)
    in_polars = pl.DataFrame(table.astype(object).where(table.notna(), None).to_dict("list"))
    assert_allclose(regressor(steps).fit(in_polars, Y).predict(in_polars), expected, atol=1e-4)
    array = table.to_numpy()
    assert_allclose(
        regressor(steps, -2, groups=0).fit(array, Y).predict(array), expected, atol=1e-4
    )


def test_only_the_transformer_holds_words_until_refit():
    model = copy(on_words()).partial_fit(X[LATE], Y[LATE]).forget(list(range(12)))
    shared = pickle.dumps(model.estimator_)
    assert not any(text.encode() in shared for text in X["note"])
    assert any(f"name{who}x".encode() in shared for who in range(12))
    saved = pickle.dumps(model.refit())
    assert not any(f"name{who}x".encode() in saved for who in range(12))


def test_frozen_models_bring_their_transformers():
    model = on_words()
    new = X.assign(who=X["who"] + 100)
    expected = copy(model).partial_fit(new[EARLY], Y[EARLY]).predict(new[LATE])
    for source in (model, model.estimator_):
        frozen = GroupedRegressor(FrozenEstimator(source), groups="who", holdout=0)
        frozen.fit(new[EARLY][["a", "note", "who"]], Y[EARLY])
        assert_allclose(frozen.predict(new[LATE]), expected, atol=1e-4)


def test_nested_ids_and_times():
    table = X.assign(region=WHO % 4, day=np.arange(len(X)) // 24)
    model = regressor(TfidfVectorizer(), groups=["region", "who"], order_by="day")
    model.fit(table[EARLY], Y[EARLY])
    assert model.score(table[LATE], Y[LATE]) > 0.95
    assert "pretrain" in str(model.certify(table[LATE], Y[LATE]))


@pytest.mark.parametrize("through", ["text_features", "preprocessor"])
def test_stored_rows_are_recognised_though_embeddings_round_otherwise(through):
    embedder = FunctionTransformer(embed)
    model = regressor(embedder)
    if through == "preprocessor":
        columns = make_column_transformer((embedder, "note"), remainder="passthrough")
        model.set_params(text_features=None, estimator__preprocessor=columns)
    model.fit(X[EARLY], Y[EARLY])
    rows = np.arange(320, 480)
    is_suspect = model._test_rows(X.iloc[rows], Y[rows]).is_suspect
    assert is_suspect.tolist() == (rows < 360).tolist()


def test_a_text_has_one_contribution_and_no_effects():
    model = on_words()
    parts = model.explain(X[LATE][:20])
    assert list(parts) == ["(baseline)", "note", "a", "(task)"]
    assert_allclose(parts.sum(axis=1), model.predict(X[LATE][:20]), atol=1e-4)
    assert np.corrcoef(parts["note"], TOPICS[LATE][:20])[0, 1] > 0.95
    assert [name for name in model.task_effects() if "effect" in name] == ["effect_a"]


def test_summary_takes_a_wide_embedding(monkeypatch):
    monkeypatch.setattr("skmeta._grouped.average_effects.MOST_COEFFICIENTS", 100)
    monkeypatch.setattr("skmeta._grouped.average_effects._MOST_NUMBERS", 2**15)  # two chunks
    embedder = FunctionTransformer(embed, kw_args={"width": 120})
    effects = regressor(embedder).fit(X, Y).summary().effects
    assert effects["column"].tolist() == ["a"]
    assert 1.3 < effects["low"][0] < 1.5 < effects["high"][0] < 1.7


def test_far_embeddings_bring_no_warning():
    lengths = FunctionTransformer(lambda texts: [len(text) for text in texts])
    model = regressor(lengths).fit(X, Y)
    long_texts = X.assign(note=X["note"] * 100)
    model.partial_fit(long_texts, Y).predict(long_texts)  # a warning would be an error


def test_classes_from_texts_alone():
    model = GroupedClassifier(
        quick(max_iter=20, adapt_layers="last"),
        groups="who",
        text_features={"note": FunctionTransformer(embed)},
        holdout=0,
    )
    table = X.drop(columns="a")
    assert model.fit(table[EARLY], WORDS[TOPICS][EARLY]).score(table, WORDS[TOPICS]) > 0.95
    assert not len(model.summary().effects)


def test_all_layers_do_not_compete_on_an_embedding(monkeypatch):
    monkeypatch.setattr(AllLayersTrainer, "__init__", None)  # making one would fail
    columns = make_column_transformer((FunctionTransformer(embed, kw_args={"width": 260}), "note"))
    meta = PACBayesMetaClassifier(preprocessor=columns, max_iter=20)
    model = GroupedClassifier(meta, groups="who", ordinal=False, holdout=0, random_state=0)
    assert model.fit(X[:120], TOPICS[:120]).score(X[LATE], TOPICS[LATE]) > 0.9


def test_searches_reach_a_transformer_s_parameters():
    shared = TfidfVectorizer()
    model = GroupedClassifier(groups="who", text_features={"note": shared, 3: shared})
    params = clone(model.set_params(text_features__note__min_df=2)).get_params()
    assert (params["text_features__note__min_df"], params["text_features__3__min_df"]) == (2, 1)
    with pytest.raises(ValueError, match="names no column of text_features"):
        model.set_params(text_features__notes__min_df=2)


WORD_COUNTS = {"note": TfidfVectorizer()}
CENTRED = FunctionTransformer(lambda texts: embed(texts) - embed(texts).mean(axis=0))


@pytest.mark.parametrize(
    ("text_features", "params", "message"),
    [
        ({"nte": TfidfVectorizer()}, {}, "text_features names the column 'nte'"),
        ({"who": TfidfVectorizer()}, {}, "both text_features and groups"),
        (WORD_COUNTS, {"categorical_features": ["note"]}, "and categorical_features"),
        ({"a": TfidfVectorizer()}, {"order_by": "a"}, "both text_features and order_by"),
        (WORD_COUNTS | {1: TfidfVectorizer()}, {}, "'note' twice"),
        ({"note": "tfidf"}, {}, "'note' to a transformer"),
        ({"note": TfidfVectorizer}, {}, "'note' to a transformer"),
        ({"note": make_pipeline(PretrainedEncoder("any", tune_layers=1))}, {}, "tune_layers=0"),
        ({"note": make_pipeline(TfidfVectorizer(), SelectKBest())}, {}, "needs labels"),
        ({"note": FunctionTransformer()}, {}, "must give numbers"),
        ({"note": CENTRED}, {}, "other values depending on which rows come with it"),
        (WORD_COUNTS, {"estimator": quick_regressor(preprocessor=CENTRED)}, "have no effect"),
    ],
)
def test_refusals(text_features, params, message):
    with pytest.raises(ValueError, match=message):
        GroupedRegressor(groups="who", text_features=text_features, **params).fit(X, Y)
