"""The standardisation that a prior carries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_SAMPLE_NUMBERS = 2**23
_LIMIT = 8.0


@dataclass(frozen=True, eq=False)
class Scaling:
    """``clip((X - center) / scale, -limit, limit)``, worked out in float64."""

    center: np.ndarray
    scale: np.ndarray
    limit: float

    @classmethod
    def none(cls) -> "Scaling":
        return cls(np.zeros(1), np.ones(1), np.inf)

    @classmethod
    def fit(cls, blocks: Sequence[np.ndarray]) -> "Scaling":
        """One centre and scale per column of a table, or per channel of an image."""
        # Blocks are shuffled, so the first rows of each are a fair sample of it.
        share = _SAMPLE_NUMBERS / sum(block.size for block in blocks)
        X = np.concatenate([b[: int(np.ceil(share * len(b)))] for b in blocks], dtype=np.float64)
        if X.ndim > 2:
            axes = (0, *range(2 if X.ndim > 3 else 1, X.ndim))
            center, scale = X.mean(axes, keepdims=True)[0], X.std(axes, keepdims=True)[0]
        else:
            # A column that seldom leaves its usual value has a tiny deviation, and dividing
            # by it would blow up rare categories and border pixels. Cap how large a typical
            # departure gets.
            departures = X - np.median(X, axis=0)
            counts = np.count_nonzero(departures, axis=0)
            typical = np.sqrt(np.square(departures).sum(0) / np.maximum(counts, 1))
            center, scale = X.mean(0), np.where(counts, np.maximum(X.std(0), typical / 2), 0)
        usual = np.median(scale[scale > 0]) if scale.any() else 1.0
        return cls(center, np.where(scale > 0, scale, usual), _LIMIT)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        scaled = ((X - self.center) / self.scale).clip(-self.limit, self.limit)
        if np.abs(scaled).max() > np.finfo(np.float32).max:
            raise ValueError("X has values too large for float32. Use standardize=True.")
        return scaled.astype(np.float32, order="C")
