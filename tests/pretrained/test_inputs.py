"""Images in every form, long texts, and models of unusual kinds."""

import pickle

import joblib
import numpy as np
import pytest
import torch
from sklearn.preprocessing import normalize

from skmeta import PretrainedEncoder
from skmeta._pretrained import hub
from skmeta._pretrained.inputs import as_image, image_key
from skmeta._pretrained.windows import cut_into_windows
from skmeta._runtime.caches import caching_embeddings
from skmeta._runtime.device import CPU
from tests.helpers import DATA
from tests.pretrained.tiny import MAX_TOKENS, TOPICS, write_model

pytest.importorskip("sentence_transformers")
Image = pytest.importorskip("PIL.Image")

GREY = np.arange(0, 240, 8, dtype=np.uint8).reshape(5, 6)
ORIENTATION_TAG = 0x0112


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("bert"), "bert")


def assert_all_read_as(grey, items):
    for item in items:
        np.testing.assert_array_equal(as_image(item, 0), np.dstack([grey] * 3))


def saved(image, path, **options):
    """The image's file, and the image that PIL opens from it."""
    image.save(path, **options)
    with Image.open(path) as opened:
        opened.load()
    return path, opened


def test_an_image_of_any_depth_is_its_8_bit_version(tmp_path):
    deep = GREY.astype(np.uint16) * 257
    arrays = [deep, deep.astype(">u2"), GREY.astype(np.uint16), GREY.astype(np.float32) / 255]
    images = [Image.fromarray(array) for array in (*arrays, deep.astype(np.int32))]
    files = [*saved(images[0], tmp_path / "a.png"), *saved(images[0], tmp_path / "a.tiff")]
    assert_all_read_as(GREY, [*arrays, *images, *files, np.stack([deep] * 3)])
    with pytest.raises(ValueError, match="row 7 is not an image"):
        as_image(Image.fromarray(deep.astype(np.int32) * 257), 7)


def test_a_transparent_drawing_is_on_a_ground_that_shows_it(tmp_path):
    black_ink = np.dstack([0 * GREY] * 3 + [GREY])
    image = Image.fromarray(black_ink)
    arrays = [black_ink, black_ink / 255, black_ink.transpose(2, 0, 1), black_ink[..., 2:]]
    modes = [image.convert("LA"), image.convert("RGBa"), image.convert("LA").convert("La")]
    assert_all_read_as(255 - GREY, [*arrays, *modes, *saved(image, tmp_path / "a.png")])
    assert_all_read_as(GREY, [np.dstack([0 * GREY + 255] * 3 + [GREY])])  # white ink

    # In these files one colour stands for the ground.
    for image in (Image.fromarray(GREY).convert("P"), Image.fromarray(GREY.astype("u2") * 257)):
        files = saved(image, tmp_path / "b.png", transparency=0)
        assert_all_read_as(np.where(GREY == 0, 255, GREY), files)


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_a_photo_is_turned_upright_once(tmp_path, suffix):
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 6
    path, opened = saved(Image.fromarray(GREY).convert("RGB"), tmp_path / f"a.{suffix}", exif=exif)
    assert_all_read_as(np.rot90(GREY, -1), [path, opened, opened])
    assert image_key(opened, 0) == image_key(np.rot90(GREY, -1), 0)


def test_different_pictures_have_different_keys():
    deep = [Image.fromarray((GREY.astype(np.uint16) + k) * 257) for k in (1, 2)]
    drawings = [Image.fromarray(np.dstack([0 * GREY] * 3 + [ink])) for ink in (GREY, GREY[::-1])]
    assert len({image_key(image, 0) for image in (*deep, *drawings)}) == 4


@pytest.mark.parametrize(
    "text", ["some words here " * 40, "一二三" * 99, "a" + " " * 99 + "b" * 30]
)
def test_windows_hold_the_whole_text_and_each_fits(text):
    windows = cut_into_windows(text, count_tokens=len, room=20)
    assert "".join(window.text for window in windows) == text
    assert max(len(window.text) for window in windows) <= 20


@pytest.mark.parametrize("prompt", [None, "filler0 filler1 "])
def test_every_word_of_a_long_text_counts(bert, prompt):
    words = TOPICS[: 2 * MAX_TOKENS]
    changed = [[*words[:i], "filler5", *words[i + 1 :]] for i in range(len(words))]
    texts = [" ".join(each) for each in (words, *changed)]
    encoder = PretrainedEncoder(bert, prompt=prompt, batch_size=40)
    whole, *others = encoder.transform(texts)
    assert np.abs(others - whole).max(axis=1).min() > 1e-3
    # A text that is one window twice over has that window's embedding.
    window = " " + " ".join(words[:7])
    np.testing.assert_allclose(*encoder.transform([window, window * 2]), atol=1e-5)


def test_an_encoder_from_an_earlier_release_keeps_cutting(bert):
    encoder = PretrainedEncoder(bert).fit()
    old = joblib.load(DATA / "format_3" / "pretrained_encoder.joblib")["saved"]
    old.name, old.weights_ = bert, encoder.weights_
    texts = [" ".join(TOPICS), " ".join(TOPICS[: MAX_TOKENS - 2])]
    with caching_embeddings():
        assert np.ptp(encoder.transform(texts), axis=0).max() > 0.01
        np.testing.assert_allclose(*old.transform(texts), atol=1e-5)


def test_a_saved_encoder_that_needed_no_fit_does_without_its_gpu(bert):
    encoder = pickle.loads(pickle.dumps(PretrainedEncoder(bert, device=torch.device("cuda:99"))))
    with pytest.warns(UserWarning, match="using the CPU"):
        embeddings = encoder.transform(TOPICS)
    np.testing.assert_array_equal(
        embeddings, PretrainedEncoder(bert, device="cpu").transform(TOPICS)
    )


def test_static_embeddings(bert, tmp_path):
    from sentence_transformers import SentenceTransformer
    from tokenizers import Tokenizer

    modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
    tokenizer = Tokenizer.from_file(str(bert / "tokenizer.json"))
    static = modules.StaticEmbedding(tokenizer, np.eye(tokenizer.get_vocab_size(), dtype="f4"))
    SentenceTransformer(modules=[static]).save(str(tmp_path), create_model_card=False)
    encoder = PretrainedEncoder(tmp_path).fit()
    embeddings = encoder.transform(["topic0", "topic0 topic1", None])
    np.testing.assert_allclose(embeddings[:, 5:7], [[1, 0], [0.5, 0.5], [0, 0]])
    assert len(encoder.get_feature_names_out()) == embeddings.shape[1]
    with pytest.raises(ValueError, match="type 'StaticEmbedding'"):
        encoder.set_params(tune_layers=1).fit(TOPICS, TOPICS)


def test_a_hub_model_with_no_configuration_has_the_commit_of_its_modules(monkeypatch):
    from huggingface_hub.errors import EntryNotFoundError

    def download(name, file_name, revision):
        if file_name == "config.json":
            raise EntryNotFoundError(file_name)
        return f"snapshots/abc123/{file_name}"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert hub.fingerprint("someone/static", None) == "abc123"


def test_an_image_model_with_no_pooler_or_class_token_gives_its_mean_features(tmp_path):
    encoder = PretrainedEncoder(write_model(tmp_path, "segformer"), device="cpu").fit()
    images = np.random.default_rng(0).integers(256, size=(2, 3, 16, 16))
    outputs = encoder._model(CPU).network(torch.tensor(images / 127.5 - 1).float())
    expected = outputs.last_hidden_state.mean(dim=(2, 3)).detach()
    np.testing.assert_allclose(normalize(encoder.transform(images)), normalize(expected), atol=1e-4)
