"""What is costly to compute, kept for as long as its owner or one call lasts, and never saved."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch

Built = TypeVar("Built")


def kept_per_device(
    build: Callable[[Any, torch.device], Built],
) -> Callable[[Any, torch.device], Built]:
    """Each thread gets its own, as running a module on other weights changes it for a moment."""
    local = threading.local()

    @wraps(build)
    def get(owner: Any, device: torch.device) -> Built:
        built = vars(local).setdefault("built", WeakKeyDictionary()).setdefault(owner, {})
        if device not in built:
            with torch.inference_mode(False):
                built[device] = build(owner, device)
        return built[device]

    return get


_EMBEDDINGS: ContextVar[dict | None] = ContextVar("embeddings", default=None)


def known_embeddings() -> dict:
    """By a model's weights and prompt, and then by row. Outside `keeping_embeddings` it is new."""
    return {} if (known := _EMBEDDINGS.get()) is None else known


@contextmanager
def keeping_embeddings() -> Iterator[None]:
    token = _EMBEDDINGS.set(known_embeddings())
    try:
        yield
    finally:
        _EMBEDDINGS.reset(token)
