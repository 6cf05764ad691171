"""Class labels as targets: checking them, and numbering them from 0.

These are the `targets` of the two families in `categorical`. `SharedLabels` gives a label the same
code in every task. With `OwnLabels`, as in few-shot learning, each task numbers its own classes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from skmeta._data.forms import is_missing
from skmeta._families.costs import CostTable, EncodedLoss, Mismatch
from skmeta._families.targets import Targets, as_vector
from skmeta._runtime.hashing import hash_rows
from skmeta._runtime.warn import warn
from skmeta.losses import ErrorRate, Loss

UNKNOWN = -1  # the code of a label that the model lacks
NEEDS_ROWS = (
    "With shared_classes=False, a task's classes come from its rows, so the model cannot predict "
    "for a task that has no rows. Adapt on at least one row of each class."
)
_OWN_CLASSES = "PACBayesMetaClassifier(shared_classes=False)"

# Whole numbers may be scores or counts that were given to a classifier by mistake. Above the first
# count of them, their frequencies are looked at. Above the second, they are always doubted.
_SOME_CLASSES = 20
_MANY_CLASSES = 64
_MOST_CLASSES = 2000  # a stated limit, as the table of a loss's costs grows with its square


class _Labels(Targets):
    """What both kinds of label share: they are all text, or all whole numbers."""

    @staticmethod
    def check(y: Any, rows: np.ndarray) -> np.ndarray:
        # As objects, because numpy would turn the list [1, "1"] into two equal strings.
        is_mixed = isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1
        labels = as_vector(np.asarray(y, dtype=object if is_mixed else None), rows)
        if labels.dtype.kind not in "Of":  # integers, booleans and numpy's strings are all valid
            return labels
        if labels.dtype.kind == "f":
            is_whole = np.isfinite(labels) & (labels == np.rint(labels))
            if not is_whole.all():
                row = int(is_whole.argmin())
                _check_label(labels[row].item(), row)
            return labels
        if set(map(type, labels.tolist())) == {str}:
            return labels

        values = [cell.item() if isinstance(cell, np.generic) else cell for cell in labels.tolist()]
        for row, value in enumerate(values):
            _check_label(value, row)
        is_text = {isinstance(value, str) for value in values}
        if len(is_text) > 1:
            raise ValueError("y mixes text with numbers. Convert the labels to one type.")
        if True in is_text:
            return labels
        return np.array(values)  # numbers that came as objects get a numeric type


@dataclass(frozen=True, eq=False)
class SharedLabels(_Labels):
    """Each label's code is its index among `labels`."""

    labels: np.ndarray

    @property
    def n_classes(self) -> int:
        return len(self.labels)

    @staticmethod
    def one_of_each(values: np.ndarray) -> np.ndarray:
        labels, _ = _count_labels(values)
        return labels

    def encode(
        self, values: np.ndarray, rows: np.ndarray, *, certifying: bool = False
    ) -> np.ndarray:
        code_of = {label: code for code, label in enumerate(self.labels.tolist())}
        labels = values.tolist()
        encoded = np.fromiter(map(code_of.get, labels, repeat(UNKNOWN)), np.int64, len(labels))
        if UNKNOWN not in encoded:
            return encoded

        unknown = labels[encoded.argmin()]
        message = f"The label {unknown!r} is not among the prior's classes, {list(code_of)}."
        if isinstance(unknown, str) != isinstance(next(iter(code_of)), str):
            raise ValueError(f"{message} Convert the labels to the same type.")
        if not certifying:
            raise ValueError(
                f"{message} Fit again on tasks that include this label. With a GroupedClassifier, "
                "you can also pass the label to partial_fit(classes=...), and then call refit(). "
                f"If each task has its own classes, use {_OWN_CLASSES}."
            )
        return encoded

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        return self.labels[encoded]

    def is_known(self, encoded: np.ndarray) -> np.ndarray:
        return encoded != UNKNOWN

    def wanted_outputs(self, n_outputs: int | None) -> str | None:
        if n_outputs == self.n_classes:
            return None
        return f"one logit for each of the {self.n_classes} classes"

    def encoded_loss(self, loss: Loss | None = None) -> EncodedLoss:
        return CostTable(loss or ErrorRate(), self.labels)


@dataclass(frozen=True)
class OwnLabels(_Labels):
    """Each task has labels of its own, so a code has no meaning outside its task."""

    most_classes: int  # that any training task had

    are_shared = False

    @property
    def n_classes(self) -> int:
        return self.most_classes

    def encode(
        self, values: np.ndarray, rows: np.ndarray, *, certifying: bool = False
    ) -> np.ndarray:
        if not len(values):
            raise ValueError(NEEDS_ROWS)
        return SharedLabels(labels_of_task(values, rows)).encode(values, rows)

    def across_tasks(self, values: Iterable[np.ndarray]) -> np.ndarray:
        code_of: dict[Any, int] = {}
        labels = (label for of_task in values for label in of_task.tolist())
        return np.array([code_of.setdefault(label, len(code_of)) for label in labels])

    def wanted_outputs(self, n_outputs: int | None) -> str | None:
        # Each task gets its own last layer, so the module's width does not matter.
        return None if n_outputs else "a vector of logits"

    def encoded_loss(self, loss: Loss | None = None) -> EncodedLoss:
        if loss and type(loss) is not ErrorRate:
            raise ValueError(
                f"The {loss.name} needs classes that all tasks share. With shared_classes=False, "
                'use loss="error", or certify one adapted model on test rows.'
            )
        return Mismatch()


def labels_of_task(y: Any, rows: np.ndarray) -> np.ndarray:
    """One task's own labels, ordered by a hash of their rows, so that their names play no part."""
    labels, codes = np.unique(_Labels.check(y, rows), return_inverse=True)
    refuse_too_many_classes(len(labels))
    hashes = np.zeros(len(labels), dtype=np.uint64)
    np.add.at(hashes, codes, hash_rows(rows))
    return labels[np.argsort(hashes, kind="stable")]


def labels_of_all_tasks(values: dict[Any, np.ndarray]) -> np.ndarray:
    """The sorted labels that occur among the checked targets of tasks, which are given by name."""
    first_task: dict[bool, Any] = {}  # by whether its labels are text
    for name, labels in values.items():
        first_task.setdefault(_are_text(labels), name)
    if len(first_task) > 1:
        raise ValueError(
            f"Task {first_task[True]!r} has text labels, but task "
            f"{first_task[False]!r} has numbers. Convert the labels to one type."
        )
    all_labels = np.concatenate(list(values.values()))
    labels, counts = _count_labels(all_labels)
    check_classification_targets(all_labels)
    _warn_if_scores(labels, counts)
    _warn_of_spellings(labels)
    if len(labels) < 2:
        raise ValueError(
            f"y has only one class, {labels.tolist()[0]!r}, but a classifier needs at least two. "
            "Add rows of another class."
        )
    return labels


def refuse_too_many_classes(n_classes: int) -> None:
    if n_classes > _MOST_CLASSES:
        raise ValueError(
            f"y has {n_classes:,} classes, and the limit is {_MOST_CLASSES:,}. Merge the rare "
            "classes, or use one model to predict a group of classes and others to predict the "
            "class within each group."
        )


def _are_text(labels: np.ndarray) -> bool:
    """Whether checked labels are text. `check` leaves objects only if they are strings."""
    return labels.dtype.kind in "OUT"


def _check_label(value: Any, row: int) -> None:
    if is_missing(value) or value in (np.inf, -np.inf):
        raise ValueError(f"Input y contains NaN or infinity in row {row}. Drop that row.")
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(
            f"Unknown label type: continuous. y has {value} in row {row}, but it must hold classes."
        )


def _count_labels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels and their counts. Too many labels are refused."""
    labels, counts = np.unique(values, return_counts=True)
    if len(labels) > max(_MANY_CLASSES, len(values) / 2):
        raise ValueError(
            f"y has {len(labels):,} different labels in {len(values):,} rows, as a column of ids "
            "would. Check that y is the right column. To predict numbers, use a regressor. If each "
            f"task has its own classes, use {_OWN_CLASSES}."
        )
    refuse_too_many_classes(len(labels))
    return labels, counts


def _warn_if_scores(labels: np.ndarray, counts: np.ndarray) -> None:
    """Warn of whole numbers that look like scores or counts, and not like classes."""
    if labels.dtype.kind not in "iuf" or len(labels) <= _SOME_CLASSES:
        return
    # Neighbouring scores are about as frequent as each other, which classes need not be.
    neighbours_are_alike = np.square(np.diff(counts)).mean() < counts.var() / 2
    has_a_peak = np.ptp(counts) > counts.mean()
    if (neighbours_are_alike and has_a_peak) or len(labels) > _MANY_CLASSES:
        warn(
            f"y has {len(labels):,} different whole numbers, each of which becomes a class. If "
            "they are scores or counts, use PACBayesMetaRegressor or GroupedRegressor. If they are "
            "classes, pass them as text to avoid this warning."
        )


def _warn_of_spellings(labels: np.ndarray) -> None:
    """Warn of labels such as "Yes" and "yes ", which are probably meant as one class."""
    if not _are_text(labels):
        return
    spellings: dict[str, list[str]] = {}
    for label in labels.tolist():
        if len(str(label)) > 1:  # "a" and "A" are different letters
            normalised = " ".join(str(label).split()).casefold()
            spellings.setdefault(normalised, []).append(label)
    twins = [variants for variants in spellings.values() if len(variants) > 1]
    if twins:
        warn(
            f"Some labels differ only in case or spaces, yet count as different classes: {twins}. "
            "If they mean the same class, spell them the same way."
        )
