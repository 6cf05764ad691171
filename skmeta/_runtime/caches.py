"""Two caches for what is costly to compute. Neither is stored on an object, so neither is saved.

A learner is plain numpy data, and `cached_per_device` caches the torch objects that it builds
to run on a device, for as long as the learner lives. `caching_embeddings` caches the output
of pretrained encoders during one call, such as a `fit`, which may embed the same rows many times.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch

Built = TypeVar("Built")


def cached_per_device(
    build: Callable[[Any, torch.device], Built],
) -> Callable[[Any, torch.device], Built]:
    """Decorate a method that takes a device, so that it runs once for each object and device.

    Each thread has its own cache. A built value may hold a torch module, and running that module on
    other weights swaps its parameters for a moment, which another thread must not see.

    The cache holds the instance weakly, and the built value strongly. So the value must not refer
    to its instance, or neither is ever freed. The instance must be hashable, and must not change.
    """
    this_thread = threading.local()

    @wraps(build)
    def cached_build(instance: Any, device: torch.device) -> Built:
        if not hasattr(this_thread, "by_instance"):
            this_thread.by_instance = WeakKeyDictionary()
        by_device = this_thread.by_instance.setdefault(instance, {})
        if device not in by_device:
            # Tensors that are made in inference mode could not take part in gradients later.
            with torch.inference_mode(False):
                by_device[device] = build(instance, device)
        return by_device[device]

    return cached_build


_EMBEDDINGS: ContextVar[dict | None] = ContextVar("embeddings", default=None)


def embedding_cache() -> dict:
    """Return the cache of embeddings, which `PretrainedEncoder.transform` reads and fills.

    Its form is ``{encoder: {row: embedding}}``. `encoder` identifies the weights, tuned ones
    included, and how texts are read. `row` is a text or the key of an image, and `embedding` has
    the shape (n_features,).
    A grouped model's column of texts keeps what it has made of each text here too, under itself.

    Outside `caching_embeddings`, each call returns a new and empty dict.
    """
    cache = _EMBEDDINGS.get()
    return {} if cache is None else cache


@contextmanager
def caching_embeddings() -> Iterator[None]:
    """Cache embeddings until the block ends. Nested blocks share the cache of the outermost."""
    token = _EMBEDDINGS.set(embedding_cache())
    try:
        yield
    finally:
        _EMBEDDINGS.reset(token)
