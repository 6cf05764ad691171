"""What makes an estimator a classifier."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from skmeta._base import BaseNetworkEstimator
from skmeta._likelihoods import Categorical
from skmeta._prior import MetaPrior
from skmeta._tasks.targets import Classes


class Classification(ClassifierMixin, BaseNetworkEstimator):
    _targets_kind = Classes

    def _likelihood(self, targets: Classes) -> Categorical:
        return Categorical(targets.n_classes)

    def _adopt(self, prior: MetaPrior) -> None:
        super()._adopt(prior)
        self.classes_ = np.array(prior.classes)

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
        logits = self._learner.outputs(self._fixed, rows, self._fitted_device())
        return logits[0].T.softmax(1).numpy()
