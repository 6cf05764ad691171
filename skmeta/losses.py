"""Bounded losses: what a certificate counts."""

from abc import ABC, abstractmethod

import numpy as np


class Loss(ABC):
    """A cost in [0, 1] for each prediction."""

    @abstractmethod
    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """The cost of each entry. Both arrays hold the user's own labels."""


class ErrorRate(Loss):
    """1 for a wrong label, and 0 for the right one."""

    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return y_true != y_pred
