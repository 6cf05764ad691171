"""The learned prior, as users keep and share it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skmeta._learners.base import StoredLearner

# Saved files name this module's `_open`, and the classes that a StoredLearner holds.
# Moving them or changing their fields takes a new number and a migration here.
FORMAT_VERSION = 1


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False, repr=False)
class MetaPrior:
    """A Gaussian prior over a network's weights, with all that adapting it takes.

    Get one from ``PACBayesMetaClassifier.prior_``. It is immutable, belongs to no device,
    and holds no training rows and no task posteriors. Save it with `joblib.dump`, and give
    it to `PACBayesClassifier`.

    Attributes
    ----------
    format_version : int
        The layout of the saved object. Loading a newer one than this release knows is an error.

    Examples
    --------
    >>> from skmeta import PACBayesClassifier, PACBayesMetaClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> *tasks, new_task = make_linear_tasks(11, random_state=0)
    >>> prior = PACBayesMetaClassifier(max_iter=50, random_state=0).fit(tasks).prior_
    >>> prior
    MetaPrior(n_weights=1026, rank=1, classes=[0, 1])
    >>> PACBayesClassifier(prior).fit(*new_task).classes_
    array([0, 1])
    """

    _learner: StoredLearner
    _classes: np.ndarray
    _feature_names: np.ndarray | None
    format_version: int = FORMAT_VERSION

    @property
    def mean(self) -> np.ndarray:
        """The mean of the trainable weights, flattened in the order of ``parameters()``."""
        return _read_only(self._learner.mean)

    @property
    def std(self) -> np.ndarray:
        """The standard deviation of the part of each weight that varies on its own."""
        return _read_only(self._learner.std)

    @property
    def factors(self) -> np.ndarray:
        """Directions of shape (rank, n_weights) along which weights vary together.

        The covariance is ``diag(std**2) + factors.T @ factors``.
        """
        return _read_only(self._learner.factors)

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of the network's logits."""
        return _read_only(self._classes)

    @property
    def feature_names(self) -> np.ndarray | None:
        """The column names, if the prior was learned from DataFrames."""
        return None if self._feature_names is None else _read_only(self._feature_names)

    @property
    def kl_weight(self) -> float:
        """The weight of the KL when adapting."""
        return self._learner.recipe.kl_weight

    def __repr__(self) -> str:
        rank, n_weights = self.factors.shape
        return f"MetaPrior({n_weights=}, {rank=}, classes={self._classes.tolist()})"

    def __sklearn_clone__(self) -> "MetaPrior":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # `_open` runs before the state is read, so a newer format fails with its own
        # message, not on some class that this release lacks.
        return _open, (self.format_version,), vars(self)


def _open(format_version: int) -> MetaPrior:
    if format_version > FORMAT_VERSION:
        raise ValueError(
            f"This prior was saved in format {format_version}, but this release of skmeta "
            f"reads formats up to {FORMAT_VERSION}. Upgrade skmeta."
        )
    return object.__new__(MetaPrior)
