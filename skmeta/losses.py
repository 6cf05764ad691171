"""Bounded losses: what a certificate counts. Pass one as ``loss=`` to `certify`."""

from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from skmeta._runtime.sklearn_private import Interval
from skmeta._saving.versioned import VersionedEstimator

__all__ = [
    "AbsoluteError",
    "BalancedError",
    "ErrorRate",
    "FalseDiscoveryRate",
    "FalseNegativeRate",
    "FalsePositiveRate",
    "Loss",
    "OutsideTolerance",
]


class Loss(VersionedEstimator, ABC):
    """Base class for a cost of each prediction, between 0 and `largest`.

    A certificate bounds its mean, in the same units. Choose it before seeing the tasks
    that certify.

    Attributes
    ----------
    name : str
        What the printed certificate calls the mean, as in "the `name` is at most".
    largest : float
        No cost is above this. A label that the model lacks costs this much. If it is 1,
        costs are printed as percentages.

    Examples
    --------
    >>> import numpy as np
    >>> from skmeta import PACBayesClassifier
    >>> from skmeta.datasets import make_linear_tasks
    >>> from skmeta.losses import Loss
    >>> class Cost(Loss):
    ...     name = "mean cost"
    ...     largest = 5
    ...     def __call__(self, y_true, y_pred):
    ...         missed, false_alarm = y_pred < y_true, y_pred > y_true
    ...         return 5 * missed + 1 * false_alarm
    >>> X, y = make_linear_tasks(1, 600, random_state=0)[0]
    >>> model = PACBayesClassifier(random_state=0).fit(X[:300], y[:300])
    >>> model.certify(X[300:], y[300:], loss=Cost()).value < 0.5
    True
    """

    name = "mean loss"
    largest: float = 1.0
    _needs: ClassVar[str | None] = None  # "classes" or "numbers"
    _is_among_answers: ClassVar[bool] = False  # whether `_groups` go by the predicted class

    @abstractmethod
    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Return the cost of each entry. Both are vectors of your own targets."""

    def _check(self) -> None:
        """Refuse bad parameters."""

    @property
    def _proviso(self) -> str | None:
        """What a certificate adds to its number. With one, that is never a percentage."""
        return None

    def _groups(self, labels: np.ndarray) -> np.ndarray | None:
        """For a rate among some classes: (groups, classes), true where a class is in a group.

        The loss is then the mean over groups of the mean cost in each.
        """
        return None

    def _meaning(self, labels: np.ndarray) -> str | None:
        """A sentence that defines `name`, if it needs one."""
        return None


class ErrorRate(Loss):
    """The share of wrong labels: ``loss="error"``, and the default.

    Examples
    --------
    >>> import numpy as np
    >>> from skmeta.losses import ErrorRate
    >>> ErrorRate()(np.array(["a", "b"]), np.array(["a", "a"]))
    array([False,  True])
    """

    name, _needs = "error", "classes"

    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return y_true != y_pred


class BalancedError(ErrorRate):
    """The mean over classes of the error within each: ``loss="balanced_error"``.

    Examples
    --------
    >>> from skmeta.losses import BalancedError
    >>> BalancedError().name
    'balanced error'
    """

    name = "balanced error"

    def _groups(self, labels: np.ndarray) -> np.ndarray:
        return np.eye(len(labels), dtype=bool)

    def _meaning(self, labels: np.ndarray) -> str:
        return f"That is the error within each of the {len(labels)} classes, averaged."


class _OneAgainstTheRest(Loss):
    _needs = "classes"

    def __init__(self, pos_label: Any = None) -> None:
        self.pos_label = pos_label

    def _positive(self, labels: np.ndarray) -> Any:
        if self.pos_label is None and len(labels) == 2:
            return labels.tolist()[1]
        if self.pos_label not in labels.tolist():
            raise ValueError(
                f"The {self.name} needs a positive class among {labels.tolist()}. Pass "
                f"skmeta.losses.{type(self).__name__}(pos_label=...); got {self.pos_label!r}."
            )
        return self.pos_label

    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        positive = self._positive(np.union1d(y_true, y_pred))
        return (y_true == positive) != (y_pred == positive)


class FalseNegativeRate(_OneAgainstTheRest):
    """The share of positive rows that are missed: ``loss="false_negative_rate"``.

    Parameters
    ----------
    pos_label : label, default=None
        The positive class. None is the second of two `classes_`, as in scikit-learn.

    Examples
    --------
    >>> from skmeta.losses import FalseNegativeRate
    >>> FalseNegativeRate("mine")
    FalseNegativeRate(pos_label='mine')
    """

    name = "false-negative rate"

    def _groups(self, labels: np.ndarray) -> np.ndarray:
        return (labels == self._positive(labels))[None]

    def _meaning(self, labels: np.ndarray) -> str:
        return (
            f"That is the share of the rows labelled {self._positive(labels)!r} that are missed. "
            "Read it beside the false-positive rate."
        )


class FalsePositiveRate(_OneAgainstTheRest):
    """The share of the other rows that are called positive: ``loss="false_positive_rate"``.

    Parameters
    ----------
    pos_label : label, default=None
        The positive class. None is the second of two `classes_`, as in scikit-learn.

    Examples
    --------
    >>> from skmeta.losses import FalsePositiveRate
    >>> FalsePositiveRate("mine")
    FalsePositiveRate(pos_label='mine')
    """

    name = "false-positive rate"

    def _groups(self, labels: np.ndarray) -> np.ndarray:
        return (labels != self._positive(labels))[None]

    def _meaning(self, labels: np.ndarray) -> str:
        return (
            f"That is the share of the other rows that are called {self._positive(labels)!r}. "
            "Read it beside the false-negative rate."
        )


class FalseDiscoveryRate(_OneAgainstTheRest):
    """The share of rows called positive that are not, or 1 - precision: ``"false_discovery_rate"``.

    Parameters
    ----------
    pos_label : label, default=None
        The positive class. None is the second of two `classes_`, as in scikit-learn.

    Examples
    --------
    >>> from skmeta.losses import FalseDiscoveryRate
    >>> FalseDiscoveryRate("mine")
    FalseDiscoveryRate(pos_label='mine')
    """

    name, _is_among_answers = "false-discovery rate", True

    def _groups(self, labels: np.ndarray) -> np.ndarray:
        return (labels == self._positive(labels))[None]

    def _meaning(self, labels: np.ndarray) -> str:
        return (
            f"That is the share of the rows called {self._positive(labels)!r} that are not. "
            "Read it beside the false-negative rate."
        )


class AbsoluteError(Loss):
    """The distance from the target, counting no miss as more than `cap`. The regressors' default.

    No guarantee is possible without a cap, as one unseen target could be as large as it likes.

    Parameters
    ----------
    cap : float > 0, default=None
        In the target's units. None is the one that `fit` took from its training tasks.

    Examples
    --------
    >>> import numpy as np
    >>> from skmeta.losses import AbsoluteError
    >>> AbsoluteError(cap=5)(np.array([1.0, 50.0]), np.array([3.0, 3.0]))
    array([2., 5.])
    """

    name, _needs = "mean error", "numbers"
    _parameter_constraints: ClassVar[dict] = {"cap": [Interval(Real, 0, None, closed="neither")]}

    def __init__(self, cap: float | None = None) -> None:
        self.cap = cap

    @property
    def largest(self) -> Any:  # type: ignore[override]
        """The cap."""
        return self.cap

    def _check(self) -> None:
        self._validate_params()

    @property
    def _proviso(self) -> str:
        return f"counting no miss as more than {self.cap:,.15g}"

    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return np.fmin(np.abs(np.subtract(y_true, y_pred, dtype=np.float64)), self.largest)


class OutsideTolerance(Loss):
    """The share of predictions that miss their target by more than `tolerance`.

    Parameters
    ----------
    tolerance : float >= 0
        In the target's units.

    Examples
    --------
    >>> import numpy as np
    >>> from skmeta.losses import OutsideTolerance
    >>> OutsideTolerance(2)(np.array([1.0, 50.0]), np.array([3.0, 3.0]))
    array([False,  True])
    """

    _needs = "numbers"
    _parameter_constraints: ClassVar[dict] = {"tolerance": [Interval(Real, 0, None, closed="left")]}

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance

    @property
    def name(self) -> str:  # type: ignore[override]
        """What the printed certificate calls the mean."""
        return f"share of misses by more than {self.tolerance:,.15g}"

    def _check(self) -> None:
        self._validate_params()

    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return ~(np.abs(np.subtract(y_true, y_pred, dtype=np.float64)) <= self.tolerance)


_NAMED_LOSSES = {
    "error": ErrorRate,
    "balanced_error": BalancedError,
    "false_discovery_rate": FalseDiscoveryRate,
    "false_negative_rate": FalseNegativeRate,
    "false_positive_rate": FalsePositiveRate,
}
