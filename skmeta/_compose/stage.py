"""The record of fitted transformers that a prior carries in front of its network.

A prior has a `Stage` for its meta-learner's `preprocessor`. `extract_prior` adds a stage for the
steps of a pipeline, so that the prior takes the same raw rows as the pipeline did.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Stage:
    """Fitted transformers, with the columns that they take. Priors save these fields by name."""

    steps: tuple[tuple[str, Any], ...]  # (name, transformer), in the order that rows pass them
    feature_names: np.ndarray | None  # of the columns that go in, if they had names
    n_features: int | None  # the number of those columns, if it is known
    obstacle: str | None = None  # why no certificate holds behind these transformers, if none does
