"""`PretrainedEncoder(tune_layers=...)`, on tiny models."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from skmeta import PretrainedEncoder, TaskWise
from skmeta._compose.steps import learns, learns_from_labels
from skmeta._pretrained import hub, tuning
from skmeta._pretrained.inputs import rows_of
from skmeta._pretrained.layers import SplitModel
from skmeta._runtime.caches import caching_embeddings
from skmeta._runtime.device import CPU
from skmeta.datasets import make_episodes
from tests.helpers import quick
from tests.pretrained.tiny import FILLERS, TOPICS, topic_texts, write_model
from tests.simulated_gpu import pretend_gpu

pytest.importorskip("sentence_transformers")

X, Y = topic_texts(TOPICS[:20])
UNSEEN = topic_texts(TOPICS[20:])


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("bert"), "bert")


def tunable(folder, **params):
    return PretrainedEncoder(folder, **{"tune_layers": 2, "random_state": 0} | params)


@pytest.fixture(scope="module")
def tuned(bert):
    return tunable(bert).fit(X, Y)


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(tuning, "_MAX_STEPS", 3)


@pytest.fixture
def lower_rows(monkeypatch):
    """How often each text has gone through the lower layers."""
    counts, states = Counter(), SplitModel.states
    monkeypatch.setattr(
        SplitModel, "states", lambda self, rows: counts.update(rows) or states(self, rows)
    )
    return counts


def precision(encoder, texts, labels):
    return tuning.average_precisions(normalize(encoder.transform(texts)), np.array(labels)).mean()


def test_tuning_helps_on_unseen_classes_and_is_saved_exactly(bert, tuned):
    assert tuned.is_tuned_
    assert precision(tuned, *UNSEEN) > precision(PretrainedEncoder(bert), *UNSEEN) + 0.05
    assert {name[0] for name in tuned.tuned_layers_} == {"0", "1"}
    loaded = pickle.loads(pickle.dumps(tuned))
    np.testing.assert_array_equal(loaded.transform(X), tuned.transform(X))
    assert learns(loaded.set_params(tune_layers=0))


def test_the_tuned_embedding_does_not_drown_a_pretrained_one_that_varies_little(
    bert, few_steps, monkeypatch
):
    before_and_after = iter([np.zeros(2), np.ones(2)])
    monkeypatch.setattr(tuning, "average_precisions", lambda *_: next(before_and_after))
    narrow, wide = np.array([[1, 0.1], [1, -0.1]]), np.array([[0.6, 0.8], [0.6, -0.8]])
    monkeypatch.setattr(
        SplitModel,
        "embed_both_ways",
        lambda self, rows, weights: [np.resize(each, (len(rows), 2)) for each in (narrow, wide)],
    )
    encoder = tunable(bert, batch_size=100).fit(X, Y)
    np.testing.assert_allclose(encoder.transform(X[:1]), normalize(narrow + wide / 8)[:1], 1e-4)


def test_others_keep_the_pretrained_answers(bert, tuned):
    from sentence_transformers import SentenceTransformer

    expected = SentenceTransformer(str(bert), device="cpu").encode(X[:4])
    with caching_embeddings():
        assert np.abs(tuned.transform(X[:4]) - normalize(expected)).max() > 0.01
        np.testing.assert_allclose(PretrainedEncoder(bert).transform(X[:4]), expected, atol=1e-5)
    shared = hub.load(str(bert), tuned.weights_, CPU).network
    assert all(parameter.grad is None for parameter in shared.parameters())


def test_the_seed_alone_decides_whatever_the_repeats_and_containers(bert, few_steps):
    state = torch.get_rng_state(), np.random.get_state()[1]  # noqa: NPY002
    gain = tunable(bert).fit(X, Y).tuning_gain_
    codes = pd.Series(Y * 3).astype("category").cat.codes
    with torch.inference_mode():
        assert tunable(bert).fit(pd.DataFrame({"a": X * 3}), codes).tuning_gain_ == gain
    assert tunable(bert, random_state=None).fit(X, Y).tuning_gain_ != gain
    assert torch.equal(torch.get_rng_state(), state[0])
    np.testing.assert_array_equal(np.random.get_state()[1], state[1])  # noqa: NPY002


def test_saving_memory_or_another_device_changes_no_result(bert, few_steps, monkeypatch):
    monkeypatch.setattr(tuning, "_MAX_STEPS", 1)
    monkeypatch.setattr(tuning, "_MIN_STANDARD_ERRORS", -np.inf)
    expected = tunable(bert).fit(X[:100], Y[:100]).transform(X[:2])
    with pretend_gpu():
        on_device = tunable(bert).fit(X[:100], Y[:100])
        np.testing.assert_allclose(on_device.transform(X[:2]), expected, atol=1e-4)
    monkeypatch.setattr(tuning, "_MAX_STEP_BYTES", 0)
    np.testing.assert_array_equal(tunable(bert).fit(X[:100], Y[:100]).transform(X[:2]), expected)


def test_tuning_that_harms_the_validation_classes_is_dropped(bert):
    # These classes go by the very words that training learns to ignore.
    texts = [f"{topic} {word} {word}" for topic in TOPICS[20:] for word in FILLERS]
    encoder = tunable(bert).fit(X[:100], Y[:100], validation=(texts, FILLERS * 10))
    assert encoder.tuning_gain_ < 0
    assert not encoder.is_tuned_
    np.testing.assert_array_equal(encoder.transform(X), PretrainedEncoder(bert).transform(X))


@pytest.mark.parametrize(("n_classes", "n_trained", "n_judged"), [(20, 16, 4), (2, 2, 2)])
def test_no_row_is_both_trained_and_judged_on(n_classes, n_trained, n_judged):
    texts, labels = topic_texts(TOPICS[:n_classes])
    classes = tuning.classes_of(rows_of(texts * 2, False), labels * 2, {})
    # Validation rows that training has are of no use, so it sets its own aside.
    training, judged = tuning._split(classes, classes, np.random.default_rng(0))
    assert (len(training), len(judged)) == (n_trained, n_judged)
    assert not {row for each in training for row in each.rows} & set().union(*judged)


def test_the_lower_layers_run_once_in_bounded_memory(bert, few_steps, lower_rows, monkeypatch):
    names = {topic: topic for topic in TOPICS}
    tunable(bert).fit(X * 2, Y * 2, descriptions=names, validation=UNSEEN)
    assert set(lower_rows.values()) == {1}
    assert 64 < len(lower_rows.keys() - UNSEEN[0]) < len(set(X))
    assert len(lower_rows.keys() & TOPICS[:20]) >= 16
    assert not lower_rows.keys() & TOPICS[20:]
    lower_rows.clear()
    monkeypatch.setattr(tuning, "_MAX_STATE_BYTES", 1)
    tunable(bert).fit(X, Y, validation=UNSEEN)
    assert len(lower_rows.keys() - UNSEEN[0]) == 64


@pytest.mark.parametrize(
    "model_type",
    [
        *["mpnet", "distilbert", "roberta", "xlm-roberta", "camembert"],
        *["vit", "vit_mae", "dinov2", "resnet"],
    ],
)
def test_an_architecture_in_two_parts_is_the_whole_model(model_type, tmp_path):
    encoder = PretrainedEncoder(write_model(tmp_path, model_type), device="cpu").fit()
    model = encoder._model(CPU)
    data = np.random.default_rng(0).random((3, 16, 16, 3)) if model.takes_images else X[:3]
    rows = [row.read() for row in rows_of(data, model.takes_images)]
    split = SplitModel(model, n_layers=2, prompt=None)
    moved = {name: values + 0.1 * values.roll(1) for name, values in split.pretrained.items()}
    pretrained, tuned = split.embed_both_ways(rows, moved)
    np.testing.assert_allclose(pretrained, normalize(encoder.transform(data)), atol=1e-5)
    assert np.abs(tuned - pretrained).max() > 1e-4


def test_images_are_tuned_also_from_files_in_half_precision(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    # The class shows in the green channel, and the red one distracts.
    colours = np.column_stack([rng.random(100), 0.4 + 0.2 * labels, np.zeros(100)])
    images = colours[:, None, None] * np.ones((8, 8, 1))
    folder = write_model(tmp_path, "vit", dtype=torch.bfloat16)
    encoder = tunable(folder).fit(images, labels)
    assert precision(encoder, images, labels) > 0.1 + precision(
        PretrainedEncoder(folder), images, labels
    )


def test_what_cannot_be_tuned_is_refused(bert, tmp_path):
    for arguments, message in (
        ({"y": None}, "class labels"),
        ({"y": Y[1:]}, "one class label for each"),
        ({"y": np.linspace(0, 1, len(X))}, "tune_layers=0"),
        ({"y": [None, *Y[1:]]}, "None in row 0"),
        ({"y": Y, "descriptions": "labels"}, "must map"),
        ({"y": Y, "descriptions": {"a": 1}}, r"descriptions\['a'\]"),
        ({"y": Y, "validation": X}, "a pair"),
    ):
        with pytest.raises(ValueError, match=message):
            tunable(bert).fit(X, **arguments)
    with pytest.raises(ValueError, match="has only 3"):
        tunable(bert, tune_layers=4).fit(X, Y)
    with pytest.raises(ValueError, match="type 'albert'"):
        tunable(write_model(tmp_path, "albert")).fit(X, Y)
    with pytest.raises(NotFittedError):
        tunable(bert).transform(X)
    with pytest.warns(UserWarning, match="too few rows"):
        assert not tunable(bert).fit(X[:20], Y[:20]).is_tuned_


def test_it_counts_as_a_step_that_learns(bert, few_steps):
    encoder = tunable(bert)
    for step in (encoder, TaskWise(encoder), make_column_transformer((encoder, "text"))):
        assert learns(step)
        assert learns_from_labels(step)
    assert not learns(clone(encoder).set_params(tune_layers=0))
    tasks = make_episodes(X, Y, 24, n_classes=3, n_per_class=3, random_state=0)
    meta = quick(adapt_layers="last", shared_classes=False, max_iter=1)
    pipe = make_pipeline(TaskWise(encoder), meta).fit(tasks)
    assert "fitted on the same data" in pipe[-1].holdout_certificate_.reason
