"""Identifying a pretrained model's weights, and loading them.

`PretrainedEncoder.fit` takes a model's `fingerprint`, which it saves in place of the weights.
`load` later gives the `Model` with exactly that fingerprint, or refuses. The hub's own libraries
download and run it: sentence-transformers for texts, and transformers for images.

Some models of texts were trained with a *prompt* before every text. `needed_prompt` finds it as the
model loads, and ``PretrainedEncoder(prompt="auto")`` uses the answer.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch

# A folder's fingerprint starts with this. That of a model on the hub is a commit, which does not.
_CHECKSUM_PREFIX = "sha256:"
# The `model_type` of ViT-MAE, which is random unless it is told not to be.
_MASKED_AUTOENCODER = "vit_mae"
# Entries that only an image model's configuration has: in transformers' own, and in timm's.
_IMAGE_CONFIG_KEYS = ("num_channels", "pretrained_cfg")
# Without it, two threads could both miss the cache and load the same model.
_LOADING_LOCK = Lock()
# The e5 models declare no prompt in their files. Their model card says to use "query: " for
# "embeddings as features". The "instruct" ones, which take a text without a prefix, do not match.
_E5_NAME = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)
_E5_PROMPT = "query: "
_DOCUMENT_PROMPT_NAMES = ("document", "passage", "corpus")  # as in sentence-transformers


class Model(NamedTuple):
    """A loaded model, which all encoders in the process share."""

    takes_images: bool
    # From a list of texts or PIL images to (n_rows, n_features). For texts it also takes `prompt`.
    embed: Callable[..., np.ndarray]
    # Hold this while calling `embed`, as a tokenizer takes one thread at a time.
    lock: Any
    # The prefix that texts need, beyond any that the model adds by itself.
    needed_prompt: str | None = None


class _FileState(NamedTuple):
    """What shows, without reading a file, that it has changed."""

    name: str  # the path within the folder, written with slashes
    size: int
    change_time: int


def _require_libraries() -> None:
    if not all(map(find_spec, ("sentence_transformers", "transformers", "PIL"))):
        raise ImportError('PretrainedEncoder needs an extra. Run: pip install "skmeta[pretrained]"')


def fingerprint(name: str, revision: str | None) -> str:
    """Return a folder's checksum, or for a model on the hub, the commit of the revision."""
    _require_libraries()
    folder = Path(name)
    if folder.is_dir():
        if revision is not None:
            raise ValueError("revision would have no effect, as name is a folder. Leave it out.")
        return _checksum(_file_digests(folder), order=PurePosixPath)

    from huggingface_hub import hf_hub_download

    # The hub's cache keeps each file in a folder that is named after its commit.
    config_path = Path(hf_hub_download(name, "config.json", revision=revision))
    return config_path.parent.name


def _file_digests(folder: Path) -> dict[str, bytes]:
    """Return the SHA-256 digest of each file that is not hidden, by its path in the folder."""
    file_states = []
    for path in folder.rglob("*"):
        relative_path = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in relative_path.parts)
        if path.is_file() and not is_hidden:
            status = path.stat()
            state = _FileState(relative_path.as_posix(), status.st_size, status.st_ctime_ns)
            file_states.append(state)
    return _read_digests(folder.resolve(), frozenset(file_states))


@lru_cache(maxsize=8)
def _read_digests(folder: Path, file_states: frozenset[_FileState]) -> dict[str, bytes]:
    """Read and hash the files. Their states are the cache's key, so a change reads them again."""
    digests = {}
    for state in file_states:
        with (folder / state.name).open("rb") as file:
            digests[state.name] = hashlib.file_digest(file, "sha256").digest()
    return digests


def _checksum(digests: dict[str, bytes], order: type[PurePath]) -> str:
    """Hash the files' names and digests together, sorted as paths of the type `order` sort.

    A plain `Path` sorts by the system's rule, and Windows ignores case.
    """
    combined = hashlib.sha256()
    for name in sorted(digests, key=order):
        combined.update(name.encode() + digests[name])
    return _CHECKSUM_PREFIX + combined.hexdigest()


def _has_checksum(folder: Path, checksum: str) -> bool:
    # Some encoders that were saved on Windows hold a checksum in that system's order.
    digests = _file_digests(folder)
    return any(_checksum(digests, order) == checksum for order in (PurePosixPath, PureWindowsPath))


def load(name: str, weights: str, device: torch.device) -> Model:
    """Return the model whose `fingerprint` is `weights`. It is loaded once for all who use it."""
    _require_libraries()
    folder = Path(name)
    if weights.startswith(_CHECKSUM_PREFIX):
        has_the_weights = folder.is_dir() and _has_checksum(folder, weights)
    else:
        # The libraries would take a folder of that name, and ignore the commit.
        has_the_weights = not folder.is_dir()
    if not has_the_weights:
        raise ValueError(
            f"{name!r} does not hold the weights that this PretrainedEncoder was fitted with "
            f"({weights}). Restore them, or fit again."
        )
    with _LOADING_LOCK:
        return _load(name, weights, device)


@lru_cache(maxsize=4)
def _load(name: str, weights: str, device: torch.device) -> Model:
    from transformers import AutoConfig

    commit = None if weights.startswith(_CHECKSUM_PREFIX) else weights
    # Every call that reads the model gets these, so none takes other weights or runs their code.
    source: dict[str, Any] = {"revision": commit, "trust_remote_code": False}
    config = AutoConfig.from_pretrained(name, **source)
    takes_images = any(config.to_dict().get(key) for key in _IMAGE_CONFIG_KEYS)

    if takes_images:
        from transformers import pipeline

        # Even in eval mode, a masked autoencoder would hide most of an image's patches at random.
        overrides = {"mask_ratio": 0.0} if config.model_type == _MASKED_AUTOENCODER else {}
        extractor = pipeline(
            "image-feature-extraction", name, model_kwargs=overrides, device=str(device), **source
        )
        return Model(takes_images=True, embed=partial(_embed_images, extractor), lock=Lock())

    from sentence_transformers import SentenceTransformer

    text_model = SentenceTransformer(name, device=str(device), **source)
    return Model(
        takes_images=False,
        embed=partial(_embed_texts, text_model),
        lock=Lock(),
        needed_prompt=needed_prompt(name, text_model.prompts, text_model.default_prompt_name),
    )


def _embed_texts(model: Any, texts: list[str], prompt: str | None = None) -> np.ndarray:
    return model.encode(texts, prompt=prompt, batch_size=len(texts), show_progress_bar=False)


def _embed_images(extractor: Any, images: list[Any]) -> np.ndarray:
    """Run the model of a transformers pipeline on PIL images, as one batch."""
    model = extractor.model
    batch = extractor.image_processor(images, return_tensors="pt")
    inputs = dict(batch.to(extractor.device).to(extractor.dtype))
    if model.config.model_type == _MASKED_AUTOENCODER:
        # It sorts the patches by this noise, which it would draw from torch's global generator.
        n_patches = model.embeddings.patch_embeddings.num_patches
        patch_order = torch.arange(n_patches, dtype=torch.float32, device=extractor.device)
        inputs["noise"] = patch_order.expand(len(images), -1)
    outputs = model(**inputs)
    # Prefer a class token itself, as the pooler behind it may be untrained.
    has_class_token = any("cls_token" in name for name, _ in model.named_parameters())
    features = outputs.last_hidden_state[:, 0] if has_class_token else outputs.pooler_output
    return features.flatten(1).float().numpy(force=True)


def needed_prompt(name: str, declared: Mapping[str, str], default_name: str | None) -> str | None:
    """Return the prompt to put before each text, or None to leave the texts to the model.

    `declared` has the model's own prompts by name, and `default_name` names the one that
    sentence-transformers adds by itself.
    """
    if default_name is not None:
        return None
    prompts = {key.lower(): prompt for key, prompt in declared.items() if prompt}
    if "classification" in prompts:
        return prompts["classification"]
    # A model with prompts for both queries and documents was trained on no bare text. One with
    # a prompt for queries alone reads other texts bare, and its prompt asks for a search.
    if "query" in prompts and any(key in prompts for key in _DOCUMENT_PROMPT_NAMES):
        return prompts["query"]
    if _E5_NAME.fullmatch(Path(name).name):
        return _E5_PROMPT
    return None
