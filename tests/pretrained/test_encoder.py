"""`PretrainedEncoder`, with real models."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from torch import nn

import skmeta
from skmeta import GroupedClassifier, PretrainedEncoder, TaskWise
from skmeta._pretrained import hub
from skmeta.datasets import make_episodes
from skmeta.metrics import make_task_scorer
from tests.helpers import IMAGE_MODEL, TEXT_MODEL, downloaded, quick

THINGS = ["dog", "piano", "volcano", "pizza", "tax", "ship", "snow", "chess"]
FRAMES = ["a {}", "tell me about the {}", "{} facts", "I like that {}", "my {}", "what a {}!"]
TEXTS, LABELS = [f.format(t) for f in FRAMES for t in THINGS], np.tile(THINGS, len(FRAMES))


@cache
def text_encoder():
    return PretrainedEncoder(downloaded(TEXT_MODEL)).fit()


def learner(**params):
    return quick(**{"adapt_layers": "last", "shared_classes": False, "max_iter": 10} | params)


def episodes(first, n_tasks=24):
    is_chosen = np.isin(LABELS, THINGS[first : first + 4])
    texts = np.array(TEXTS)[is_chosen].tolist()
    return make_episodes(
        texts, LABELS[is_chosen], n_tasks, n_classes=3, n_per_class=3, random_state=0
    )


@pytest.fixture
def batches(monkeypatch):
    """The batches that reach any model during the test."""
    recorded = []
    load = hub.load

    def spy(*arguments):
        model = load(*arguments)

        def embed(rows, **options):
            recorded.append(rows)
            return model.embed(rows, **options)

        return model._replace(embed=embed)

    monkeypatch.setattr(hub, "load", spy)
    return recorded


def test_texts_in_any_container_get_the_librarys_own_embeddings():
    encoder, texts = text_encoder(), [TEXTS[9], "", TEXTS[0], TEXTS[9]]
    from sentence_transformers import SentenceTransformer

    expected = SentenceTransformer(TEXT_MODEL, device="cpu").encode(texts)
    with_gap = [texts[0], None, *texts[2:]]
    for X in (texts, np.array(texts), pd.Series(with_gap), pl.DataFrame({"a": with_gap})):
        np.testing.assert_allclose(encoder.transform(X), expected, atol=1e-5)
    assert len(encoder.get_feature_names_out()) == 384
    for X, message in (
        ("a dog", r"pass \[X\]"),
        ([1.5], "row 0 is a float"),
        (np.eye(2), "2 columns"),
    ):
        with pytest.raises(ValueError, match=message):
            encoder.transform(X)


def test_raw_texts_go_everywhere_and_each_is_encoded_once(batches):
    text_encoder().transform(["a dog"])  # other tests may have pushed the model out of the cache
    batches.clear()
    n_loads = hub._load.cache_info().misses
    meta = learner(preprocessor=text_encoder()).fit(episodes(0))
    assert list(map(len, batches)) == [24]
    assert meta.holdout_certificate_.reason is None
    content, fresh = pickle.dumps(meta.prior_), episodes(4)
    assert len(content) < 10**6
    texts, labels = fresh[0]
    assert pickle.loads(content).adapt(texts[:3], labels[:3]).score(texts[3:], labels[3:]) == 1
    for call in (meta.adapt_many, meta.certify, lambda tasks: make_task_scorer()(meta, tasks)):
        batches.clear()
        call(fresh)
        assert list(map(len, batches)) == [24]
    assert hub._load.cache_info().misses == n_loads
    with pytest.raises(ValueError, match="PretrainedEncoder"):
        learner().fit(fresh)


def test_in_a_pipeline_and_as_a_column_of_a_table_certificates_stand():
    pipe = make_pipeline(TaskWise(text_encoder()), learner()).fit(episodes(0))
    assert pipe[-1].holdout_certificate_.reason is None
    assert skmeta.adapt(pipe, episodes(4)[0]).score(*episodes(4)[0]) == 1
    X = pd.DataFrame(
        {"who": np.arange(240) // 8, "note": np.resize(TEXTS, 240), "x": np.arange(240)}
    )
    columns = make_column_transformer((text_encoder(), "note"), remainder="passthrough")
    model = GroupedClassifier(learner(shared_classes=True, preprocessor=columns), groups="who")
    assert model.fit(X, X["note"].str.contains("dog|snow")).certified_bound_ < 0.5


def test_a_saved_encoder_takes_only_the_weights_that_it_was_fitted_with(tmp_path):
    assert len(text_encoder().weights_) == 40
    hub.load(TEXT_MODEL, text_encoder().weights_, hub.torch.device("cpu")).embed.args[0].save(
        str(tmp_path)
    )
    encoder = pickle.loads(pickle.dumps(PretrainedEncoder(tmp_path).fit()))
    np.testing.assert_allclose(
        encoder.transform(TEXTS[:2]), text_encoder().transform(TEXTS[:2]), atol=1e-5
    )
    with (tmp_path / "model.safetensors").open("r+b") as file:
        file.seek(-4, 2)
        file.write(b"1234")
    with pytest.raises(ValueError, match="does not hold the weights"):
        encoder.transform(TEXTS[:2])


def test_a_folders_own_code_is_never_run(tmp_path):
    downloaded(TEXT_MODEL)
    (tmp_path / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.C"}}'
    )
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ValueError, match="custom code"):
        PretrainedEncoder(tmp_path).transform(["a"])
    assert not (tmp_path / "ran").exists()


def test_without_the_extra_it_names_the_command(monkeypatch):
    monkeypatch.setattr(hub, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"pip install .skmeta\[pretrained\]"):
        PretrainedEncoder("any").fit()


def test_images_of_any_kind_and_size(tmp_path):
    encoder, rng = PretrainedEncoder(downloaded(IMAGE_MODEL)).fit(), np.random.default_rng(0)
    from PIL import Image

    colours = np.tile(np.eye(3, dtype=np.uint8)[:2] * 200, (3, 1))
    pixels = [
        c + rng.integers(9, size=(20 + i, 30, 3), dtype=np.uint8) for i, c in enumerate(colours)
    ]
    Image.fromarray(pixels[0]).save(tmp_path / "a.png")
    same = [Image.fromarray(pixels[0]), pixels[0].transpose(2, 0, 1) / 255, tmp_path / "a.png"]
    assert np.ptp(encoder.transform(same), axis=0).max() < 1e-3
    images = [Image.fromarray(array) for array in pixels]
    tasks = make_episodes(images[:4], ["red", "green"] * 2, 3, n_classes=2, n_per_class=2)
    model = learner(preprocessor=encoder).fit(tasks).adapt(images[:2], ["red", "green"])
    assert model.predict(pixels[4:]).tolist() == ["red", "green"]
    with pytest.raises(ValueError, match="row 0 is not an image"):
        encoder.transform([-pixels[0].astype(int)])


def test_a_hub_model_inside_a_module_points_to_the_encoder(tasks):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
    module = nn.Sequential(
        transformers.BertModel(transformers.BertConfig(**sizes)), nn.Linear(4, 2)
    )
    with pytest.raises(ValueError, match="PretrainedEncoder"):
        quick(module=module).fit([(np.abs(X).round(), y) for X, y in tasks])
