"""Embedding texts that are longer than a model can read at once.

Such a text is cut into *windows* that each fit. Its embedding is the mean of theirs, so that every
part of it counts. A text that fits is one window, and keeps the model's own embedding.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    """A part of a text."""

    text: str
    n_tokens: int


def cut_into_windows(text: str, count_tokens: Callable[[str], int], room: int) -> list[Window]:
    """Halve a text until no part has more than `room` tokens.

    Each part is counted anew, as the tokens of a part need not be a part of the text's tokens.
    """
    n_tokens = count_tokens(text)
    if n_tokens <= room or len(text) <= 1:
        return [Window(text, n_tokens)]
    # Cut between words if there is a space soon after the middle. Some scripts have none.
    middle = len(text) // 2
    space = re.compile(r"\s").search(text, middle, middle + len(text) // 4)
    cut = space.start() if space else middle
    halves = text[:cut], text[cut:]
    return [window for half in halves for window in cut_into_windows(half, count_tokens, room)]


def embed_in_windows(
    windows_of_text: list[list[Window]], embed: Callable[[list[str]], np.ndarray], batch_size: int
) -> np.ndarray:
    """Return one embedding for each text. `embed` gets at most `batch_size` windows at once."""
    parts = [window.text for windows in windows_of_text for window in windows]
    batches = (parts[start : start + batch_size] for start in range(0, len(parts), batch_size))
    embeddings = np.concatenate([embed(batch) for batch in batches])
    ends = np.cumsum([len(windows) for windows in windows_of_text])
    return np.stack(list(map(_pooled, np.split(embeddings, ends[:-1]), windows_of_text)))


def _pooled(embeddings: np.ndarray, windows: list[Window]) -> np.ndarray:
    """Average one text's embeddings, of shape (n_windows, n_features), by their tokens."""
    if len(windows) == 1:
        return embeddings[0]
    weights = [window.n_tokens for window in windows]
    mean = np.average(embeddings, axis=0, weights=weights)
    # A mean of vectors is shorter than they are, which would set long texts apart from short ones.
    length = np.average(np.linalg.norm(embeddings, axis=1), weights=weights)
    return mean * length / max(np.linalg.norm(mean), np.finfo(np.float32).tiny)
