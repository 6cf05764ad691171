"""Bounded losses: what a certificate counts. Pass one as ``loss=`` to `certify`.

A loss gives each prediction a cost, and a certificate is an upper limit on the mean cost. Training
never sees these losses. To count a cost of your own, subclass `Loss`.
"""

# `_families.costs` calls a loss on users' labels or numbers, and scales its costs to [0, 1] for the
# certificates. It is also what reads the private members of `Loss`.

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

    A certificate is an upper limit on the mean cost, on the same scale as the costs. Choose the
    loss before you look at the tasks or rows that you certify on.

    Attributes
    ----------
    name : str
        What the printed certificate calls the mean, as in "the `name` is at most".
    largest : float
        The highest possible cost. A row with a label that the model does not know costs this much.
        If `largest` is 1, costs are printed as percentages.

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
    # The kind of target that the loss is for: "classes", "numbers", or None for either.
    _needs: ClassVar[str | None] = None
    # Whether a row belongs to one of the `_groups` by its predicted class, and not its true one.
    _groups_by_prediction: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Return the cost of each row, from vectors of targets and predictions.

        Both vectors hold your own labels or numbers, as you pass them in `y`.
        """

    def _check(self) -> None:
        """Refuse bad parameters."""

    @property
    def _proviso(self) -> str | None:
        """A clause that qualifies the certified number, such as "counting no miss as more than 5".

        A loss that has one is printed as a plain number, even if `largest` is 1.
        """
        return None

    def _groups(self, labels: np.ndarray) -> np.ndarray | None:
        """Return the groups of classes within which the loss is a rate, or None for all rows.

        `labels` are the model's classes. The result is a mask of shape (n_groups, n_classes). The
        loss is the mean over the groups of the mean cost of each group's rows. For the classes
        [0, 1], the false-negative rate has the one group [[False, True]], and the balanced error
        has the two groups [[True, False], [False, True]].
        """
        return None

    def _meaning(self, labels: np.ndarray) -> str | None:
        """Return a sentence for the printed certificate that defines `name`, if it needs one."""
        return None


class ErrorRate(Loss):
    """The share of wrong labels. This is ``loss="error"``, the classifiers' default.

    Examples
    --------
    >>> import numpy as np
    >>> from skmeta.losses import ErrorRate
    >>> ErrorRate()(np.array(["a", "b"]), np.array(["a", "a"]))
    array([False,  True])
    """

    name = "error"
    _needs = "classes"

    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return y_true != y_pred


class BalancedError(ErrorRate):
    """The error within each class, averaged over classes. This is ``loss="balanced_error"``.

    Examples
    --------
    >>> from skmeta.losses import BalancedError
    >>> BalancedError().name
    'balanced error'
    """

    name = "balanced error"

    def _groups(self, labels: np.ndarray) -> np.ndarray:
        # Each class is a group of its own.
        return np.eye(len(labels), dtype=bool)

    def _meaning(self, labels: np.ndarray) -> str:
        return f"That is the error within each of the {len(labels)} classes, averaged."


class _OneAgainstTheRest(Loss):
    """A loss that only tells one positive class from all the others.

    Either kind of mistake costs 1. The subclasses differ in the rows among which they count.
    """

    _needs = "classes"

    def __init__(self, pos_label: Any = None) -> None:
        self.pos_label = pos_label

    def _positive_label(self, labels: np.ndarray) -> Any:
        """Return the label of the positive class, which must be one of `labels`."""
        if self.pos_label is None and len(labels) == 2:
            return labels.tolist()[1]
        if self.pos_label not in labels.tolist():
            raise ValueError(
                f"The {self.name} needs a positive class among {labels.tolist()}, but pos_label is "
                f"{self.pos_label!r}. Pass skmeta.losses.{type(self).__name__}(pos_label=...) with "
                "one of those labels."
            )
        return self.pos_label

    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        positive = self._positive_label(np.union1d(y_true, y_pred))
        return (y_true == positive) != (y_pred == positive)


class FalseNegativeRate(_OneAgainstTheRest):
    """The share of positive rows that are predicted as another class, or 1 - recall.

    ``loss="false_negative_rate"`` is this loss with the default `pos_label`.

    Parameters
    ----------
    pos_label : label, default=None
        The positive class. With two classes, None is the second in `classes_`, as in scikit-learn.

    Examples
    --------
    >>> from skmeta.losses import FalseNegativeRate
    >>> FalseNegativeRate("mine")
    FalseNegativeRate(pos_label='mine')
    """

    name = "false-negative rate"

    def _groups(self, labels: np.ndarray) -> np.ndarray:
        return (labels == self._positive_label(labels))[None]

    def _meaning(self, labels: np.ndarray) -> str:
        positive = self._positive_label(labels)
        return (
            f"That is the share of the rows labelled {positive!r} that are predicted as another "
            "class. Read it beside the false-positive rate."
        )


class FalsePositiveRate(_OneAgainstTheRest):
    """The share of the rows of other classes that are predicted as positive.

    ``loss="false_positive_rate"`` is this loss with the default `pos_label`.

    Parameters
    ----------
    pos_label : label, default=None
        The positive class. With two classes, None is the second in `classes_`, as in scikit-learn.

    Examples
    --------
    >>> from skmeta.losses import FalsePositiveRate
    >>> FalsePositiveRate("mine")
    FalsePositiveRate(pos_label='mine')
    """

    name = "false-positive rate"

    def _groups(self, labels: np.ndarray) -> np.ndarray:
        return (labels != self._positive_label(labels))[None]

    def _meaning(self, labels: np.ndarray) -> str:
        positive = self._positive_label(labels)
        return (
            f"That is the share of the rows of other classes that are predicted as {positive!r}. "
            "Read it beside the false-negative rate."
        )


class FalseDiscoveryRate(_OneAgainstTheRest):
    """The share of positive predictions that are wrong, or 1 - precision.

    ``loss="false_discovery_rate"`` is this loss with the default `pos_label`.

    Parameters
    ----------
    pos_label : label, default=None
        The positive class. With two classes, None is the second in `classes_`, as in scikit-learn.

    Examples
    --------
    >>> from skmeta.losses import FalseDiscoveryRate
    >>> FalseDiscoveryRate("mine")
    FalseDiscoveryRate(pos_label='mine')
    """

    name = "false-discovery rate"
    _groups_by_prediction = True

    def _groups(self, labels: np.ndarray) -> np.ndarray:
        return (labels == self._positive_label(labels))[None]

    def _meaning(self, labels: np.ndarray) -> str:
        positive = self._positive_label(labels)
        return (
            f"That is the share of the rows predicted as {positive!r} that belong to another "
            "class. Read it beside the false-negative rate."
        )


class AbsoluteError(Loss):
    """The distance of a prediction from its target, counting no miss as more than `cap`.

    This is the regressors' default loss. No guarantee is possible without a cap, as a single unseen
    target could be arbitrarily large.

    Parameters
    ----------
    cap : float > 0, default=None
        The most that one miss can count for, in the target's units. None uses the cap that `fit`
        chose from the training tasks.

    Examples
    --------
    >>> import numpy as np
    >>> from skmeta.losses import AbsoluteError
    >>> AbsoluteError(cap=5)(np.array([1.0, 50.0]), np.array([3.0, 3.0]))
    array([2., 5.])
    """

    name = "mean error"
    _needs = "numbers"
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
        # `fmin` gives a prediction of NaN the largest cost.
        return np.fmin(_distances(y_true, y_pred), self.largest)


class OutsideTolerance(Loss):
    """The share of predictions that miss their target by more than `tolerance`.

    Parameters
    ----------
    tolerance : float >= 0
        The largest error that does not count as a miss, in the target's units.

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
        # Unlike ">", this counts a prediction of NaN as a miss.
        return ~(_distances(y_true, y_pred) <= self.tolerance)


def _distances(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Compute |y_true - y_pred| in float64, as a difference of unsigned integers would wrap."""
    return np.abs(np.subtract(y_true, y_pred, dtype=np.float64))


# The strings that ``loss=`` takes.
_NAMED_LOSSES = {
    "error": ErrorRate,
    "balanced_error": BalancedError,
    "false_discovery_rate": FalseDiscoveryRate,
    "false_negative_rate": FalseNegativeRate,
    "false_positive_rate": FalsePositiveRate,
}
