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
from torch import Tensor, nn

from skmeta._pretrained.windows import Window, cut_into_windows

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
# More than a tokenizer adds to a text, such as [CLS] and [SEP].
_SPECIAL_TOKENS = 8
_DOCUMENT_PROMPT_NAMES = ("document", "passage", "corpus")  # as in sentence-transformers


class Model(NamedTuple):
    """A loaded model, which all encoders in the process share."""

    takes_images: bool
    network: nn.Module
    # From a list of texts or PIL images, and a prompt or None, to (n_rows, n_features).
    embed: Callable[..., np.ndarray]
    # The same in two steps, which can take gradients. `prepare` gives the network's inputs, and
    # `forward` takes the network, or one like it, and those inputs.
    prepare: Callable[[list[Any], str | None], dict[str, Any]]
    forward: Callable[[Any, dict[str, Any]], Tensor]
    # Hold this while calling `embed`, `prepare` or `windows`, as a tokenizer takes one thread.
    lock: Any
    # From a text and a prompt to the text's windows. None if there is no limit to a row's length.
    windows: Callable[[str, str | None], list[Window]] | None = None
    # The prefix that texts need, beyond any that the model adds by itself.
    needed_prompt: str | None = None


class _FileState(NamedTuple):
    """What shows, without reading a file, that it has changed."""

    name: str  # the path within the folder, written with slashes
    size: int
    change_time: int


def _require_libraries() -> None:
    if not all(map(find_spec, ("sentence_transformers", "transformers", "PIL"))):
        raise ImportError(
            "PretrainedEncoder needs an extra that is not installed. Run: pip install "
            '"skmeta[pretrained]"'
        )


def fingerprint(name: str, revision: str | None) -> str:
    """Return a folder's checksum, or for a model on the hub, the commit of the revision."""
    _require_libraries()
    folder = Path(name)
    if folder.is_dir():
        if revision is not None:
            raise ValueError(
                "revision would have no effect, as name is a folder. Leave revision out."
            )
        return _checksum(_file_digests(folder), order=PurePosixPath)

    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        path = hf_hub_download(name, "config.json", revision=revision)
    except EntryNotFoundError:  # a model of static embeddings may have only its list of modules
        path = hf_hub_download(name, "modules.json", revision=revision)
    # The hub's cache keeps each file in a folder that is named after its commit.
    return Path(path).parent.name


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


def load(name: str, weights: str, device: torch.device, in_float32: bool = False) -> Model:
    """Return the model whose `fingerprint` is `weights`. It is loaded once for all who use it.

    It has the precision of its files, unless `in_float32`. Half precision is too coarse to tune in.
    """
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
            f"({weights}). Restore those weights, or fit again."
        )
    # Weights that were loaded in inference mode could not take part in tuning.
    with _LOADING_LOCK, torch.inference_mode(False):
        model = _load(name, weights, device, False)
        if in_float32 and next(model.network.parameters()).dtype != torch.float32:
            return _load(name, weights, device, True)
        return model


@lru_cache(maxsize=4)
def _load(name: str, weights: str, device: torch.device, in_float32: bool) -> Model:
    commit = None if weights.startswith(_CHECKSUM_PREFIX) else weights
    # Every call that reads the model gets these, so none takes other weights or runs their code.
    source: dict[str, Any] = {"revision": commit, "trust_remote_code": False}
    config = _image_config(name, source)
    # Layers that the files lack, such as an unused pooler, are drawn from the global generator.
    with torch.random.fork_rng(devices=[]):
        if config is None:
            model = _load_text_model(name, source, device)
        else:
            model = _load_image_model(name, source, device, config.model_type)
    model.network.eval()
    if in_float32:
        model.network.float()
    return model


def _image_config(name: str, source: dict[str, Any]) -> Any:
    """Return the model's configuration if it reads images, and otherwise None."""
    from transformers import AutoConfig

    try:
        config = AutoConfig.from_pretrained(name, **source)
    except ValueError:
        # transformers does not know static embeddings. sentence-transformers loads those, and
        # says what is wrong with any other model.
        return None
    return config if any(config.to_dict().get(key) for key in _IMAGE_CONFIG_KEYS) else None


def _load_text_model(name: str, source: dict[str, Any], device: torch.device) -> Model:
    from sentence_transformers import SentenceTransformer
    from transformers import PreTrainedTokenizerBase

    network = SentenceTransformer(name, device=str(device), **source)
    has_limit = isinstance(getattr(network, "tokenizer", None), PreTrainedTokenizerBase)
    return Model(
        takes_images=False,
        network=network,
        embed=partial(_embed_texts, network),
        prepare=partial(_prepare_texts, network),
        forward=_forward_texts,
        lock=Lock(),
        windows=partial(_windows, network) if has_limit and network.max_seq_length else None,
        needed_prompt=needed_prompt(name, network.prompts, network.default_prompt_name),
    )


def _embed_texts(network: Any, texts: list[str], prompt: str | None) -> np.ndarray:
    return network.encode(texts, prompt=prompt, batch_size=len(texts), show_progress_bar=False)


def _prompt_in_effect(network: Any, prompt: str | None) -> str:
    """Return what `encode` puts before each text when it is given this prompt."""
    return network.prompts.get(network.default_prompt_name, "") if prompt is None else prompt


def _prepare_texts(network: Any, texts: list[str], prompt: str | None) -> dict[str, Any]:
    from sentence_transformers.util import batch_to_device

    prefix = _prompt_in_effect(network, prompt)
    if hasattr(network, "preprocess"):
        inputs = network.preprocess(texts, prompt=prefix)
    else:  # early releases of sentence-transformers 5
        inputs = network.tokenize([prefix + text for text in texts])
    return batch_to_device(dict(inputs), network.device)


def _forward_texts(network: Any, inputs: dict[str, Any]) -> Tensor:
    # Its modules write their results into the dict that they get.
    return network(dict(inputs))["sentence_embedding"][:, : network.truncate_dim]


def _windows(network: Any, text: str, prompt: str | None) -> list[Window]:
    def count_tokens(part: str) -> int:
        return len(network.tokenizer(part, truncation=False, verbose=False)["input_ids"])

    prefix = _prompt_in_effect(network, prompt)
    # Most texts are too short to need counting: an ASCII character makes at most one token.
    if (prefix + text).isascii() and len(prefix + text) + _SPECIAL_TOKENS <= network.max_seq_length:
        return [Window(text, n_tokens=len(text))]
    n_fixed = count_tokens(prefix)  # with the special tokens that every window gets
    if n_fixed >= network.max_seq_length:
        raise ValueError(
            f"The prompt fills all {network.max_seq_length} tokens that this model reads at once. "
            "Use a shorter prompt."
        )
    return cut_into_windows(
        text,
        count_tokens=lambda part: max(count_tokens(prefix + part) - n_fixed, 0),
        room=network.max_seq_length - n_fixed,
    )


def _load_image_model(
    name: str, source: dict[str, Any], device: torch.device, model_type: str
) -> Model:
    from transformers import pipeline

    # Even in eval mode, a masked autoencoder would hide most of an image's patches at random.
    overrides = {"mask_ratio": 0.0} if model_type == _MASKED_AUTOENCODER else {}
    extractor = pipeline(
        "image-feature-extraction", name, model_kwargs=overrides, device=str(device), **source
    )
    return Model(
        takes_images=True,
        network=extractor.model,
        embed=partial(_embed_images, extractor),
        prepare=partial(_prepare_images, extractor),
        forward=_forward_images,
        lock=Lock(),
    )


def _embed_images(extractor: Any, images: list[Any], prompt: None) -> np.ndarray:
    """Run the model of a transformers pipeline on PIL images, as one batch."""
    inputs = _prepare_images(extractor, images, prompt)
    return _forward_images(extractor.model, inputs).numpy(force=True)


def _prepare_images(extractor: Any, images: list[Any], prompt: str | None) -> dict[str, Any]:
    network = extractor.model
    batch = extractor.image_processor(images, return_tensors="pt")
    inputs = dict(batch.to(extractor.device).to(network.dtype))
    if network.config.model_type == _MASKED_AUTOENCODER:
        # It sorts the patches by this noise, which it would draw from torch's global generator.
        n_patches = network.embeddings.patch_embeddings.num_patches
        patch_order = torch.arange(n_patches, dtype=torch.float32, device=extractor.device)
        inputs["noise"] = patch_order.expand(len(images), -1)
    return inputs


def _forward_images(network: Any, inputs: dict[str, Any]) -> Tensor:
    outputs = network(**inputs)
    # Prefer a class token itself, as the pooler behind it may be untrained.
    if any("cls_token" in name for name, _ in network.named_parameters()):
        features = outputs.last_hidden_state[:, 0]
    elif getattr(outputs, "pooler_output", None) is not None:
        features = outputs.pooler_output
    else:
        # The mean over (n_rows, channels, height, width), or over (n_rows, patches, channels).
        states = outputs.last_hidden_state
        features = states.mean(dim=(2, 3) if states.ndim == 4 else 1)
    return features.flatten(1).float()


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
