"""Finding and loading a model. The hub's own libraries do the work."""

import hashlib
from collections.abc import Callable
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch

from skmeta._pretrained.prompts import needed_prompt

_LOADING = Lock()
_MASKED_AUTOENCODER = "vit_mae"


class Model(NamedTuple):
    takes_images: bool
    embed: Callable[..., np.ndarray]  # of a list of rows; a model of texts also takes `prompt`
    lock: Any  # a tokenizer takes one thread at a time
    needed_prompt: str | None = None  # beyond any that the model adds by itself


def require_libraries() -> None:
    if not all(map(find_spec, ("sentence_transformers", "transformers", "PIL"))):
        raise ImportError('PretrainedEncoder needs an extra. Run: pip install "skmeta[pretrained]"')


def fingerprint(name: str, revision: str | None) -> str:
    """The commit that the revision stands for, or a folder's checksum."""
    require_libraries()
    if not (folder := Path(name)).is_dir():
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    if revision is not None:
        raise ValueError("revision would have no effect, as name is a folder. Leave it out.")
    return _checksum(_file_digests(folder), order=PurePosixPath)


def _file_digests(folder: Path) -> dict[str, bytes]:
    """Of the files that are not hidden, by their paths in the folder, written with slashes."""
    file_states = []
    for path in folder.rglob("*"):
        inside = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in inside.parts)
        if path.is_file() and not is_hidden:
            status = path.stat()
            file_states.append((inside.as_posix(), status.st_size, status.st_ctime_ns))
    return _read_digests(folder.resolve(), frozenset(file_states))


@lru_cache(8)
def _read_digests(folder: Path, file_states: frozenset[tuple[str, int, int]]) -> dict[str, bytes]:
    """The files are read again only if a size or a time has changed."""
    digests = {}
    for name, _, _ in file_states:
        with (folder / name).open("rb") as file:
            digests[name] = hashlib.file_digest(file, "sha256").digest()
    return digests


def _checksum(digests: dict[str, bytes], order: type[PurePath]) -> str:
    """`order` is named, because `Path` sorts by the system's rule, and Windows ignores case."""
    whole = hashlib.sha256()
    for name in sorted(digests, key=order):
        whole.update(name.encode() + digests[name])
    return f"sha256:{whole.hexdigest()}"


def _has_checksum(folder: Path, checksum: str) -> bool:
    # Some encoders that were saved on Windows hold a checksum in that system's order.
    digests = _file_digests(folder)
    return any(_checksum(digests, order) == checksum for order in (PurePosixPath, PureWindowsPath))


def load(name: str, weights: str, device: torch.device) -> Model:
    """The model whose `fingerprint` is `weights`. It is loaded once for all who use it."""
    require_libraries()
    is_folder = weights.startswith("sha256:")
    if is_folder != Path(name).is_dir() or (is_folder and not _has_checksum(Path(name), weights)):
        raise ValueError(
            f"{name!r} does not hold the weights that this PretrainedEncoder was fitted with "
            f"({weights}). Restore them, or fit again."
        )
    with _LOADING:
        return _load(name, weights, device)


@lru_cache(4)
def _load(name: str, weights: str, device: torch.device) -> Model:
    from transformers import AutoConfig, pipeline

    safely: dict[str, Any] = {"trust_remote_code": False, "device": str(device)}
    safely["revision"] = None if weights.startswith("sha256:") else weights
    config = AutoConfig.from_pretrained(name, revision=safely["revision"], trust_remote_code=False)
    if not any(map(config.to_dict().get, ("num_channels", "pretrained_cfg"))):
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(name, **safely)
        prompt = needed_prompt(name, model.prompts, model.default_prompt_name)
        return Model(False, partial(_of_texts, model), Lock(), prompt)
    # Even in eval mode, a masked autoencoder would hide most of an image's patches at random.
    overrides = {"mask_ratio": 0.0} if config.model_type == _MASKED_AUTOENCODER else {}
    extractor = pipeline("image-feature-extraction", name, model_kwargs=overrides, **safely)
    return Model(True, partial(_of_images, extractor), Lock())


def _of_texts(model: Any, texts: list[str], prompt: str | None = None) -> np.ndarray:
    return model.encode(texts, prompt=prompt, batch_size=len(texts), show_progress_bar=False)


def _of_images(extractor: Any, images: list[Any]) -> np.ndarray:
    inputs = extractor.image_processor(images, return_tensors="pt").to(extractor.device)
    inputs = dict(inputs.to(extractor.dtype))
    if extractor.model.config.model_type == _MASKED_AUTOENCODER:
        # It sorts the patches by this noise, which it would draw from torch's global generator.
        n_patches = extractor.model.embeddings.patch_embeddings.num_patches
        in_order = torch.arange(n_patches, dtype=torch.float32, device=extractor.device)
        inputs["noise"] = in_order.expand(len(images), -1)
    outputs = extractor.model(**inputs)
    # The pooler behind a class token may be untrained.
    has_token = any("cls_token" in name for name, _ in extractor.model.named_parameters())
    features = outputs.last_hidden_state[:, 0] if has_token else outputs.pooler_output
    return features.flatten(1).float().numpy(force=True)
