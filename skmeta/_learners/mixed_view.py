"""`MixedView`: what a learner must tell, to be reported on like a mixed model.

`Learner.mixed_view` gives one if the learner has it. A grouped model's `summary` reads it. All is
in units of the latents.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from skmeta._data.rows import Rows
from skmeta._runtime.workers import Runtime


class Regression(NamedTuple):
    """The terms of a generalised least-squares regression of working targets z on columns D.

    V is the covariance of z. Each latent has a coefficient for each column.
    """

    columns: np.ndarray  # D: (rows, columns). The first is all ones, and the others are scaled
    weighted_columns: np.ndarray  # inv(V) D: (rows, latents, latents * columns)
    weighted_targets: np.ndarray  # inv(V) z: (rows, latents)
    precisions: np.ndarray  # (rows,): of each row's own noise
    piece_starts: np.ndarray  # V takes runs of rows to be independent. These are their first rows


class MixedView(ABC):
    @property
    @abstractmethod
    def n_latents(self) -> int:
        """One, or one for each of three or more classes that have no order."""

    @abstractmethod
    def regression(self, rows: Rows, runtime: Runtime) -> Regression:
        """The terms for these rows, which are in time order. No task may be empty."""

    @abstractmethod
    def task_stds(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """How much tasks differ in the mean difference between two sets of rows: (contrasts,).

        Both have the shape (contrasts, rows, ...).
        """

    @abstractmethod
    def shared_latents(self, X: np.ndarray) -> np.ndarray:
        """The latents of the prior's mean: (rows, latents)."""

    @abstractmethod
    def variances_of_tasks(self, X: np.ndarray, gaps: np.ndarray) -> tuple[float, float]:
        """How much tasks differ on rows like X, and how much a task drifts.

        `gaps` are times between random rows of one task.
        """

    @abstractmethod
    def half_life(self, span: float) -> float | None:
        """The time in which a task changes half as much as in `span`, or None with no drift.

        Change is measured by the variance.
        """
