"""What makes an estimator a regressor."""

from numbers import Real
from typing import Any, cast

import numpy as np
from scipy.special import ndtri
from sklearn.base import RegressorMixin

from skmeta._estimators.base import BaseNetworkEstimator
from skmeta._families.likelihoods import Gaussian
from skmeta._families.numbers import Numbers
from skmeta._families.targets import Targets
from skmeta._runtime.sklearn_private import Interval, validate_params

CONFIDENCE_LEVEL = {"confidence_level": [Interval(Real, 0, 1, closed="neither")]}


def interval(means: np.ndarray, spreads: np.ndarray, confidence_level: float) -> np.ndarray:
    return means[:, None] + np.outer(ndtri((1 + confidence_level) / 2) * spreads, [-1, 1])


class Regression(RegressorMixin, BaseNetworkEstimator):
    @property
    def _targets_kind(self) -> type[Targets]:
        return Numbers

    def _likelihood(self, targets: Numbers) -> Gaussian:
        return Gaussian(targets.center, targets.scale)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict each row's target. It is deterministic, and each row's answer is its own.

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
            Only if `return_std`. It holds both the noise and what is not yet known of the task.
        """
        rows = self._check_rows(X)
        outputs = self._learner.outputs(self._fixed, rows, self._fitted_device(len(rows)))
        return cast(Gaussian, self._learner.likelihood).answers(outputs, return_std)

    @validate_params(CONFIDENCE_LEVEL, prefer_skip_nested_validation=True)
    def predict_interval(self, X: Any, confidence_level: float = 0.9) -> np.ndarray:
        """Compute a Gaussian interval for each row's target. It is an estimate, not a guarantee.

        For a guarantee, certify `skmeta.losses.OutsideTolerance`.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows like those seen in `fit`.
        confidence_level : float in (0, 1), default=0.9
            The share of targets that the intervals should hold.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper ends.
        """
        means, spreads = self.predict(X, return_std=True)
        return interval(means, spreads, confidence_level)
