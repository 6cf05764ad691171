"""Fitted transformers that a prior carries in front of its network."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Stage:
    """A meta-learner's `preprocessor`, or the steps of a pipeline that was around it."""

    steps: tuple[tuple[str, Any], ...]
    feature_names: np.ndarray | None
    n_features: int | None
    obstacle: str | None = None  # why no certificate holds through it
