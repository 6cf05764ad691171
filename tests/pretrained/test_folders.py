"""`PretrainedEncoder` on tiny models in folders: checksums, prompts, and random models."""

import hashlib
import json
import pickle
from pathlib import Path, PureWindowsPath

import joblib
import numpy as np
import pytest
import torch
from sklearn.base import clone

from benchmarks.gpu_models import IMAGE_SIZE, write_image_model, write_text_model
from skmeta import PretrainedEncoder
from skmeta._pretrained import hub
from skmeta._pretrained.hub import needed_prompt
from skmeta._runtime.caches import caching_embeddings
from tests.helpers import DATA

pytest.importorskip("sentence_transformers")

WORDS = ["query", ":", "red", "dog", "cat"]
TEXTS = ["red dog", "cat"]
# Linux sorts a path part by part, with capitals first. Neither Windows nor plain text sorts so.
LINUX_ORDER = ["1_Pooling/config.json", "README.md", "a/b.txt", "a.txt", "config.json"]
WINDOWS_ORDER = ["1_Pooling/config.json", "a/b.txt", "a.txt", "config.json", "README.md"]


def checksum_in_order(names):
    """As saved encoders have it, for files that each hold their own name."""
    parts = [name.encode() + hashlib.sha256(name.encode()).digest() for name in names]
    return "sha256:" + hashlib.sha256(b"".join(parts)).hexdigest()


@pytest.fixture
def files(tmp_path):
    for name in [*LINUX_ORDER, ".cache/hidden"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path


@pytest.fixture(scope="module")
def e5(tmp_path_factory):
    return write_text_model(tmp_path_factory.mktemp("models") / "e5-small-v2", WORDS)


def test_a_folder_has_its_linux_checksum_where_paths_sort_as_on_windows(files, monkeypatch):
    assert hub.fingerprint(str(files), None) == checksum_in_order(LINUX_ORDER)
    monkeypatch.setattr(Path, "__lt__", lambda a, b: PureWindowsPath(a) < PureWindowsPath(b))
    assert hub.fingerprint(str(files), None) == checksum_in_order(LINUX_ORDER)


def test_a_checksum_that_was_saved_on_windows_is_accepted_until_a_file_changes(files):
    assert hub._has_checksum(files, checksum_in_order(WINDOWS_ORDER))
    (files / "a.txt").write_text("changed weights")
    assert not hub._has_checksum(files, checksum_in_order(WINDOWS_ORDER))


@pytest.mark.parametrize(
    ("name", "declared", "default_name", "expected"),
    [
        ("intfloat/e5-small-v2", {"query": "", "document": ""}, None, "query: "),
        ("intfloat/multilingual-e5-large", {}, None, "query: "),
        ("intfloat/multilingual-e5-large-instruct", {}, None, None),
        ("models/3e5-base", {}, None, None),
        ("any", {"query": "q: ", "passage": "p: "}, None, "q: "),
        ("any", {"query": "Search for: ", "document": ""}, None, None),
        ("any", {"query": "q: ", "document": "d: ", "Classification": "c: "}, None, "c: "),
        ("any", {"query": "q: ", "document": "d: "}, "document", None),
    ],
)
def test_the_prompt_that_a_model_needs(name, declared, default_name, expected):
    assert needed_prompt(name, declared, default_name) == expected


def test_the_prompt_goes_before_each_text(e5):
    bare, prompted = PretrainedEncoder(e5, prompt=None).fit(), PretrainedEncoder(e5).fit()
    assert prompted.prompt_ == "query: "
    expected = bare.transform([f"query: {text}" for text in TEXTS])
    with caching_embeddings():  # as in a fit, where two encoders may share a model
        assert np.abs(bare.transform(TEXTS) - expected).max() > 0.1
        for encoder in (prompted, pickle.loads(pickle.dumps(prompted)), PretrainedEncoder(e5)):
            np.testing.assert_allclose(encoder.transform(TEXTS), expected, atol=1e-5)


def test_a_models_own_prompts_are_read_from_its_files(e5, tmp_path):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(str(e5), device="cpu").save(str(tmp_path), create_model_card=False)
    path = tmp_path / "config_sentence_transformers.json"
    prompts = {"query": "red ", "document": "dog "}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"prompts": prompts}))
    assert PretrainedEncoder(tmp_path).fit().prompt_ == "red "


@pytest.mark.parametrize("was_fitted", [True, False])
def test_an_encoder_that_was_saved_without_a_prompt_gets_none(e5, was_fitted):
    bare = PretrainedEncoder(e5, prompt=None).fit()
    saved = joblib.load(DATA / "format_3" / "pretrained_encoder.joblib")["saved"]
    saved.name, saved.weights_ = e5, bare.weights_
    if not was_fitted:
        del saved.weights_
    for encoder in (saved, clone(saved).fit()):
        np.testing.assert_array_equal(encoder.transform(TEXTS), bare.transform(TEXTS))


def test_a_fitted_encoder_whose_device_is_absent_uses_the_cpu(e5):
    encoder = PretrainedEncoder(e5, device="cpu").fit()
    expected = encoder.transform(TEXTS)
    with pytest.warns(UserWarning, match="using the CPU"):
        on_the_cpu = encoder.set_params(device="cuda:99").transform(TEXTS)
    np.testing.assert_array_equal(on_the_cpu, expected)
    with pytest.raises(ValueError, match="not available"):
        clone(encoder).fit()


def test_a_masked_autoencoder_sees_the_whole_image_and_draws_nothing(tmp_path):
    from transformers import ViTMAEModel

    encoder = PretrainedEncoder(write_image_model(tmp_path), device="cpu").fit()
    images = np.random.default_rng(0).integers(256, size=(2, 3, IMAGE_SIZE, IMAGE_SIZE))
    random_state = torch.get_rng_state()
    embeddings = encoder.transform(images)
    assert torch.equal(torch.get_rng_state(), random_state)

    unmasked = ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0)
    outputs = unmasked(torch.tensor(images / 127.5 - 1).float())
    np.testing.assert_allclose(embeddings, outputs.last_hidden_state[:, 0].detach(), atol=1e-4)
    with pytest.raises(ValueError, match="prompt would have no effect"):
        encoder.set_params(prompt="query: ").fit()
