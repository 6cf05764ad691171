"""What is costly to build on a device, kept for as long as its owner lives and never saved."""

import threading
from collections.abc import Callable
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
