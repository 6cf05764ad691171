"""`Monitor`, an alarm for a model in service whose loss has risen.

This module reads users' targets, predictions and ids, and turns them into one loss for each unit.
The bets on those losses are in `_certificates/alarm.py`.
"""

import copy
import math
from collections.abc import Iterator
from numbers import Real
from threading import Lock
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from skmeta._certificates.alarm import Wealth
from skmeta._certificates.options import make_loss
from skmeta._certificates.wording import as_html, as_text, counted
from skmeta._families.costs import check_loss, checked_costs
from skmeta._families.labels import SharedLabels
from skmeta._families.targets import NumericTargets
from skmeta._grouped.frame import Frame
from skmeta._grouped.ids import HashedIds, canonical_id
from skmeta._prior.records import RECORDS
from skmeta._runtime.sklearn_private import Interval, StrOptions, validate_params
from skmeta._saving.records import State
from skmeta._saving.versioned import Versioned
from skmeta.bounds._base import DELTA
from skmeta.losses import _NAMED_LOSSES, AbsoluteError, Loss

# `evidence_` stops at e to this power, about 1e300, so that it stays a finite float.
_LARGEST_LOG_EVIDENCE = 690.0


class Monitor(Versioned):
    """An alarm that sounds when a model's loss has risen above a level.

    Give the monitor the targets as they arrive, together with what the model had predicted for
    them. It works with any model.

    The monitor counts in *units*. A unit is one row, unless you pass `groups` to `update`. Suppose
    that each unit's expected loss, given the units before it, is at most `level`. Then the chance
    that the alarm **ever** sounds is at most `delta`, however long the monitor runs and however
    often you look.

    Parameters
    ----------
    level : float
        The highest mean loss that you accept, such as 0.2 for an error of 20%, or an amount on the
        target's scale for `AbsoluteError`. Choose it before you see the rows.
    loss : "error" or Loss, default="error"
        "error" is the share of wrong labels. You can also pass a loss that gives each single row a
        cost and has its own cap, such as ``skmeta.losses.AbsoluteError(cap=5)``.
    delta : float in (0, 1), default=0.05
        The chance of a false alarm.

    Attributes
    ----------
    alarm_ : bool
        Whether the alarm has sounded, which it does when `evidence_` reaches 1 / `delta`. It then
        stays on. To start again, make a new monitor.
    alarm_at_ : int or None
        The number of the unit at which the alarm sounded, counting from 1.
    evidence_ : float
        The present evidence that the loss is above `level`. It starts at 0, and never exceeds about
        1e300.
    n_units_ : int
        The number of units so far.
    mean_loss_ : float
        The mean loss of the units so far, or NaN if there are none.

    Notes
    -----
    A monitor keeps no rows and no ids. You can save it, and threads may share it. Its parameters
    cannot be changed, since the guarantee holds only for the values that it started with.

    Examples
    --------
    >>> from skmeta import Monitor
    >>> monitor = Monitor(level=0.2)
    >>> monitor.update(["yes"] * 100, (["yes"] * 9 + ["no"]) * 10).alarm_
    False
    >>> monitor.update(["yes"] * 100, ["yes", "no"] * 50).alarm_
    True
    """

    @validate_params(
        {
            "level": [Interval(Real, 0, None, closed="neither")],
            "loss": [StrOptions(set(_NAMED_LOSSES)), Loss],
            "delta": [DELTA],
        },
        prefer_skip_nested_validation=False,
    )
    def __init__(self, level: float, *, loss: Loss | str = "error", delta: float = 0.05) -> None:
        self._loss = _checked_loss(loss)
        if level >= self._loss.largest:
            raise ValueError(
                f"level={level} is not below the largest possible {self._loss.name}, "
                f"{self._loss.largest}, so the alarm could never sound. Choose a lower level. If "
                "the loss is a share, give a fraction, such as 0.2 for 20%. If the target is a "
                "number, pass loss=skmeta.losses.AbsoluteError(cap=...), with a cap well above "
                "the level."
            )
        self._level = float(level)
        self._delta = float(delta)
        self._wealth = Wealth()
        self._lock = Lock()

    @property
    def level(self) -> float:
        return self._level

    @property
    def loss(self) -> Loss:
        return copy.deepcopy(self._loss)

    @property
    def delta(self) -> float:
        return self._delta

    @property
    def alarm_(self) -> bool:
        return self.alarm_at_ is not None

    @property
    def alarm_at_(self) -> int | None:
        return self._wealth.alarm_at

    @property
    def evidence_(self) -> float:
        return float(as_evidence(self._wealth.log_evidence))

    @property
    def n_units_(self) -> int:
        return self._wealth.n_units

    @property
    def mean_loss_(self) -> float:
        return self._mean_loss(self._wealth)

    def _mean_loss(self, wealth: Wealth) -> float:
        if not wealth.n_units:
            return math.nan
        return self._loss.largest * wealth.total_loss / wealth.n_units

    def update(self, y_true: Any, y_pred: Any, groups: Any = None) -> Self:
        """Add the next rows. A call that fails changes nothing.

        Parameters
        ----------
        y_true : array-like of shape (n_rows,)
            The targets, in the order in which the rows came. Never sort them by the outcome.
        y_pred : array-like of shape (n_rows,)
            What `predict` gave for these rows, before the model had learned from them.
        groups : array-like of shape (n_rows,) or (n_rows, n_columns), default=None
            An id for each row, such as its customer. Pass `groups` if the model tends to get
            several rows of one id wrong together. Within this call, the rows of one id then make
            one unit, which has their mean loss and takes the place of their first row. Without
            `groups`, the result does not depend on how you divide the rows among calls.

        Returns
        -------
        self
        """
        losses = _losses_of_rows(self._loss, y_true, y_pred)
        if groups is not None:
            losses = _means_by_group(losses, groups)
        level = self._level / self._loss.largest
        with self._lock:
            self._wealth = self._wealth.after(losses, level=level, delta=self._delta)
        return self

    def __repr__(self) -> str:
        return f"Monitor(level={self._level!r}, loss={self._loss!r}, delta={self._delta!r})"

    def __str__(self) -> str:
        return as_text(self._describe())

    def _repr_html_(self) -> str:
        return as_html(self._describe())

    def _describe(self) -> Iterator[str]:
        """Yield the verdict, and then each detail."""
        wealth = self._wealth
        claim = f"the {self._loss.name} has been above {self._level:,.15g}"
        if self._loss._proviso:
            claim += f", {self._loss._proviso}"
        if wealth.alarm_at is None:
            yield f"No alarm: there is not enough evidence that {claim}."
        else:
            yield f"Alarm, since unit {wealth.alarm_at:,}: {claim}."
        if wealth.n_units:
            yield (
                f"Measured since the start: {self._mean_loss(wealth):.3g}, on average over "
                f"{counted(wealth.n_units, 'unit')}."
            )
        yield (
            f"The evidence is {as_evidence(wealth.log_evidence):.3g}, and the alarm sounds at "
            f"{1 / self._delta:,.4g}."
        )
        yield (
            "A unit is one row, or with groups the rows of one id in one update. If each unit's "
            "expected loss is at most the level, given the units before it, the chance of ever "
            f"having an alarm is at most {100 * self._delta:.10g}%."
        )

    def _to_state(self) -> State:
        state = RECORDS.to_state(vars(self))
        del state["_lock"]
        return state

    def _from_state(self, state: State) -> dict[str, Any]:
        return RECORDS.from_state(state) | {"_lock": Lock()}


def as_evidence(log_evidence: Any) -> Any:
    """Undo the logarithm, without overflowing."""
    return np.exp(np.minimum(log_evidence, _LARGEST_LOG_EVIDENCE))


def _checked_loss(asked: Loss | str) -> Loss:
    """Return a copy of the loss, which the user can then not change."""
    loss = copy.deepcopy(make_loss(asked))
    assert loss is not None
    if type(loss)._groups is not Loss._groups:
        raise ValueError(
            f"The {loss.name} is a rate within classes, but a monitor needs a loss for each single "
            'row. Use loss="error", and pass only the rows that count, such as the positive ones.'
        )
    if isinstance(loss, AbsoluteError) and loss.cap is None:
        raise ValueError(
            "A monitor needs an AbsoluteError with a cap, as it has no training rows to take a cap "
            "from. Pass AbsoluteError(cap=...), with the most that one miss may count for."
        )
    check_loss(loss)
    return loss


def _losses_of_rows(loss: Loss, y_true: Any, y_pred: Any) -> np.ndarray:
    """Each row's loss, as a part of the largest."""
    targets = _checked_targets(y_true, loss, name="y_true")
    predictions = _checked_targets(y_pred, loss, name="y_pred")
    if len(targets) != len(predictions):
        raise ValueError(f"y_true has {len(targets):,} rows, but y_pred has {len(predictions):,}.")
    if not len(targets):
        return np.zeros(0)
    if isinstance(targets[0], str) != isinstance(predictions[0], str):
        raise ValueError(
            f"y_true has labels such as {targets[:1].tolist()[0]!r}, but y_pred has "
            f"{predictions[:1].tolist()[0]!r}. Convert the labels to one type."
        )
    return checked_costs(loss, targets, predictions)


def _checked_targets(values: Any, loss: Loss, *, name: str) -> np.ndarray:
    """Return labels or numbers as a vector, with none missing."""
    columns = _as_frame(values).columns
    if len(columns) != 1:
        raise ValueError(
            f"{name} has {len(columns)} columns, but it must have one value for each row. For a "
            "classifier, pass the result of predict, and not of predict_proba."
        )
    [column] = columns
    if not len(column):
        return column
    if loss._needs is None:  # a user's own loss gets labels or numbers, as they come
        are_labels = isinstance(column[0], str) or np.array(column.tolist()).dtype.kind in "biu"
    else:
        are_labels = loss._needs == "classes"
    try:
        return (SharedLabels if are_labels else NumericTargets).check(column, column)
    except ValueError as error:
        hint = ""
        if "continuous" in str(error):
            hint = " For numbers, use a loss such as skmeta.losses.AbsoluteError(cap=...)."
        raise ValueError(f"In {name}: {error}{hint}") from None


def _means_by_group(losses: np.ndarray, groups: Any) -> np.ndarray:
    """The mean loss of each id, in the order in which the ids first appear."""
    ids = _as_frame(groups)
    if ids.n_rows != len(losses):
        raise ValueError(f"groups has {ids.n_rows:,} rows, but y_true has {len(losses):,}.")
    if not len(losses):
        return losses
    keys = HashedIds.of(ids, canonicalize=canonical_id).keys()
    _, first_rows, group_of_row = np.unique(keys, return_index=True, return_inverse=True)
    means = np.bincount(group_of_row, weights=losses) / np.bincount(group_of_row)
    return means[np.argsort(first_rows)]


def _as_frame(values: Any) -> Frame:
    """Read a single value, a vector or a table of any library, as the grouped estimators would."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        values = series.alias("values").to_frame().to_native()
    elif not nw.dependencies.is_into_dataframe(values):
        # As objects, because numpy would turn a list's numbers into text if any cell is text.
        values = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
        if values.ndim > 2:
            raise ValueError(
                "y_true, y_pred and groups need one value for each row, but one of them has the "
                f"shape {values.shape}."
            )
        values = values if values.ndim == 2 else values.reshape(-1, 1)
    return Frame.of(values, range(values.shape[1]))
