"""What makes an estimator a classifier."""

from typing import Any, cast

import numpy as np
from sklearn.base import ClassifierMixin

from skmeta._data.validation import Task
from skmeta._estimators.base import BaseNetworkEstimator
from skmeta._families.likelihoods import Categorical, OpenCategorical
from skmeta._families.targets import Classes, Targets
from skmeta._runtime.sklearn_private import StrOptions

CLASS_WEIGHT = {"class_weight": [dict, StrOptions({"balanced"}), None]}


class Classification(ClassifierMixin, BaseNetworkEstimator):
    class_weight: dict | str | None

    @property
    def _targets_kind(self) -> type[Targets]:
        return Classes

    def _weighted(self, targets: Classes, training: list[Task] | None) -> Classes:
        if self.class_weight is None:
            return targets
        if not targets.are_shared:
            raise ValueError("class_weight needs classes that all tasks share; leave it out.")
        if training is None and self._weights_read_the_tasks:
            return Classes(targets.labels, balance_each_task=True)
        encoded = np.concatenate([y for _, y in training]) if training else np.zeros(0, dtype=int)
        return targets.weighted(self.class_weight, encoded)

    @property
    def _weights_read_the_tasks(self) -> bool:
        return self.class_weight == "balanced"

    def _likelihood(self, targets: Targets) -> Categorical:
        return (Categorical if targets.are_shared else OpenCategorical)(targets.n_classes)

    def _describe_targets(self) -> None:
        self.__dict__.pop("classes_", None)
        if isinstance(self._targets, Classes):
            self.classes_ = np.sort(self._targets.labels)

    @property
    def _output_order(self) -> np.ndarray:
        return np.argsort(cast(Classes, self._targets).labels)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Compute class probabilities. They are deterministic, and each row's are its own.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows like those seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Columns follow `classes_`.
        """
        rows = self._check_rows(X)
        logits = self._learner.outputs(self._fixed, rows, self._fitted_device(len(rows)))
        return logits[0].T.softmax(1).numpy()[:, self._output_order]
