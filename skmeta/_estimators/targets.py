"""What an estimator does because its targets are classes, or because they are numbers.

A meta-learner and the model that it adapts share one of these two mixins. Each turns parameters
such as `class_weight` or `family` into a `Family`, and outputs into the answers that users expect.
"""

from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from torch import Tensor

from skmeta._data.rows import Rows
from skmeta._estimators.base import BaseNetworkEstimator
from skmeta._families import FAMILIES
from skmeta._families.base import Family
from skmeta._families.categorical import Classes
from skmeta._families.gaussian import Gaussian
from skmeta._families.numbers import Numbers
from skmeta._families.ordinal import OrderedClasses
from skmeta._families.ranges import range_of
from skmeta._runtime.sklearn_private import Interval, StrOptions, validate_params

_NUMERIC_FAMILIES = {name: kind for name, kind in FAMILIES.items() if issubclass(kind, Numbers)}

# Constraints on parameters, in the form that scikit-learn's validation takes.
CLASS_WEIGHT = {"class_weight": [dict, StrOptions({"balanced"}), None]}
ORDINAL = {"ordinal": [StrOptions({"auto"}), "boolean", "array-like"]}
FAMILY = {"family": [StrOptions({"auto", *_NUMERIC_FAMILIES})]}
_CONFIDENCE_LEVEL = {"confidence_level": [Interval(Real, 0, 1, closed="neither")]}


class Classification(ClassifierMixin, BaseNetworkEstimator):
    """The part of an estimator that has classes."""

    class_weight: dict | str | None
    ordinal: Any

    @property
    def _family_kind(self) -> type[Family]:
        return Classes

    def _families_to_try(
        self, family: Family, training: Rows, declared_order: list[Any] | None = None
    ) -> list[Family]:
        if self.class_weight is not None:
            family = _shared_classes(family).weighted(self.class_weight, training.y)
        if not isinstance(family, Classes):
            if not isinstance(self.ordinal, str) and self.ordinal is not False:
                raise ValueError(
                    "ordinal needs classes that all tasks share, but shared_classes=False gives "
                    "each task its own. Leave ordinal out."
                )
            return [family]
        if family.n_outputs == 2:  # any two classes have an order, and one latent
            return [family]
        return self._with_orders(family, declared_order)

    def _with_orders(self, family: Classes, declared_order: list[Any] | None) -> list[Family]:
        """The classes with and without an order, as far as `ordinal` leaves that open."""
        is_auto = isinstance(self.ordinal, str)
        if np.ndim(self.ordinal):
            return [OrderedClasses.of(family, np.asarray(self.ordinal).tolist())]
        if not self.ordinal:
            return [family]
        if declared_order is not None:
            return [OrderedClasses.of(family, declared_order)]
        if family.labels.dtype.kind in "iuf":
            by_value = OrderedClasses.of(family, family.labels.tolist())
            return [family, by_value] if is_auto else [by_value]
        if is_auto:
            return [family]
        raise ValueError(
            "ordinal=True cannot tell the order of labels that are text. List them from the lowest "
            'to the highest, as in ordinal=["low", "mid", "high"], or pass an ordered categorical.'
        )

    def _for_one_task(self, family: Family) -> Family:
        is_ordered = isinstance(family, OrderedClasses)
        if not isinstance(self.ordinal, str) and self.ordinal != is_ordered:
            raise ValueError(
                f"ordinal={self.ordinal} does not match the prior. Whether the classes have an "
                "order is learned along with the prior, so set ordinal on the meta-learner, and "
                'leave it at "auto" here.'
            )
        if self.class_weight is None:
            return family
        classes = _shared_classes(family)
        if self._balances_classes:
            return replace(classes, weights=None, balance_each_task=True)
        return classes.weighted(self.class_weight, encoded=None)

    @property
    def ordinal_(self) -> bool:
        """Whether the classes were taken to have an order."""
        return isinstance(self._family, OrderedClasses)

    @property
    def _balances_classes(self) -> bool:
        return self.class_weight == "balanced"

    def _describe_family(self) -> None:
        self.__dict__.pop("classes_", None)
        if isinstance(self._family, Classes):
            self.classes_ = np.sort(self._family.labels)

    @property
    def _output_order(self) -> np.ndarray:
        return np.argsort(cast(Classes, self._family).labels)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Compute class probabilities. They are not random, and do not depend on other rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows like those seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Columns follow `classes_`.
        """
        logits = self._outputs(X)[0].T  # (rows, classes)
        return logits.softmax(dim=1).numpy()[:, self._output_order]


def _shared_classes(family: Family) -> Classes:
    if not isinstance(family, Classes):
        raise ValueError(
            "class_weight needs classes that all tasks share, but shared_classes=False gives each "
            "task its own. Leave class_weight out."
        )
    return family


class Regression(RegressorMixin, BaseNetworkEstimator):
    """The part of an estimator that has numbers as its targets."""

    family: str

    @property
    def _family_kind(self) -> type[Family]:
        # Under "auto" the Gaussian checks the targets, as it takes any number.
        return FAMILIES.get(self.family, Gaussian)

    def _families_to_try(
        self, family: Family, training: Rows, declared_order: list[Any] | None = None
    ) -> list[Family]:
        if self.family != "auto":
            return [family]
        rivals = (kind.rival(training) for kind in _NUMERIC_FAMILIES.values())
        floor, ceiling = range_of(training)
        return [replace(rival, floor=floor, ceiling=ceiling) for rival in rivals if rival]

    def _for_one_task(self, family: Family) -> Family:
        name = family_name(family)
        if self.family not in ("auto", name):
            raise ValueError(
                f"family is {self.family!r}, but the prior's is {name!r}. Leave family at "
                '"auto", which follows the prior.'
            )
        return family

    @property
    def family_(self) -> str:
        """The family that was fitted, as the parameter `family` names it."""
        return family_name(self._family)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict each row's target. An answer is not random, and does not depend on other rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows like those seen in `fit`.
        return_std : bool, default=False
            Also return how far each target is expected to lie from its prediction.

        Returns
        -------
        mean : ndarray of shape (n_rows,)
        std : ndarray of shape (n_rows,)
            Returned only if `return_std` is True. It includes both the noise and the uncertainty
            about the task.
        """
        outputs = self._outputs(X)
        return numeric_answers(self._family, outputs, return_std=return_std)

    @validate_params(_CONFIDENCE_LEVEL, prefer_skip_nested_validation=True)
    def predict_interval(self, X: Any, confidence_level: float = 0.9) -> np.ndarray:
        """Compute an interval for each row's target. It is an estimate, not a guarantee.

        For a guarantee, certify `skmeta.losses.OutsideTolerance`.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows like those seen in `fit`.
        confidence_level : float in (0, 1), default=0.9
            The share of targets that the intervals should contain.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper ends.
        """
        outputs = self._outputs(X)
        return cast(Numbers, self._family).noise.intervals(outputs, confidence_level)


def family_name(family: Family) -> str:
    """The value of the parameter `family` that stands for this one."""
    return next(name for name, kind in _NUMERIC_FAMILIES.items() if isinstance(family, kind))


def numeric_answers(family: Family, outputs: Tensor, *, return_std: bool) -> Any:
    """What a regressor's `predict` returns for these predictive outputs."""
    means = family.decide(outputs)[0].numpy()
    if not return_std:
        return means
    return means, cast(Numbers, family).noise.stds(outputs)[0].numpy()
