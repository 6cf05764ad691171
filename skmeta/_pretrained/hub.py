"""Finding and loading a model. The hub's own libraries do the work."""

import hashlib
from collections.abc import Callable
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch

_LOADING = Lock()


class Model(NamedTuple):
    takes_images: bool
    embed: Callable[[list[Any]], np.ndarray]
    lock: Any  # a tokenizer takes one thread at a time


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
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    shown = (path for path in paths if not any(part.startswith(".") for part in path.parts))
    states = ((path, (folder / path).stat()) for path in shown)
    return _checksum(folder.resolve(), tuple((p, s.st_size, s.st_ctime_ns) for p, s in states))


@lru_cache(8)
def _checksum(folder: Path, files: tuple) -> str:
    whole = hashlib.sha256()
    for path, *_ in files:
        with (folder / path).open("rb") as file:
            whole.update(path.as_posix().encode() + hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{whole.hexdigest()}"


def load(name: str, weights: str, device: torch.device) -> Model:
    """The model whose `fingerprint` is `weights`. It is loaded once for all who use it."""
    require_libraries()
    is_folder = weights.startswith("sha256:")
    if is_folder != Path(name).is_dir() or (is_folder and fingerprint(name, None) != weights):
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

        return Model(False, partial(_of_texts, SentenceTransformer(name, **safely)), Lock())
    extractor = pipeline("image-feature-extraction", name, **safely)
    return Model(True, partial(_of_images, extractor), Lock())


def _of_texts(model: Any, texts: list[str]) -> np.ndarray:
    return model.encode(texts, batch_size=len(texts), show_progress_bar=False)


def _of_images(extractor: Any, images: list[Any]) -> np.ndarray:
    inputs = extractor.image_processor(images, return_tensors="pt").to(extractor.device)
    outputs = extractor.model(**inputs.to(extractor.dtype))
    # The pooler behind a class token may be untrained.
    has_token = any("cls_token" in name for name, _ in extractor.model.named_parameters())
    features = outputs.last_hidden_state[:, 0] if has_token else outputs.pooler_output
    return features.flatten(1).float().numpy(force=True)
