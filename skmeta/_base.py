"""What the two estimators share: parameters, all-or-nothing fitting, and prediction."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from skmeta._learners.adapted import FixedWeights
from skmeta._network.architecture import Architecture
from skmeta._prior import MetaPrior
from skmeta._runtime.device import resolve_device
from skmeta._tasks.forms import RawTask, is_task_list
from skmeta._tasks.validation import Task, check_new_tasks, check_rows
from skmeta.bounds import Bound
from skmeta.bounds._names import make_bound

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
FRACTION = Interval(Real, 0, 1, closed="left")
DEFAULT_DELTA, DEFAULT_PRIOR_FRACTION, DEFAULT_BATCH_SIZE = 0.05, 0.5, 64
_MODULE_PREFIX = "module__"


def unless_auto(value: Any) -> Any:
    return None if isinstance(value, str) else value


class BaseClassifier(ClassifierMixin, BaseEstimator):
    bound: Bound | str | None
    module: torch.nn.Module | type[torch.nn.Module] | None
    hidden_layer_sizes: Any
    device: str | torch.device
    prior_: MetaPrior
    classes_: np.ndarray
    _fixed: FixedWeights

    _parameter_constraints: ClassVar[dict] = {
        "module": [torch.nn.Module, type, None],
        "hidden_layer_sizes": ["array-like", COUNT, AUTO],
        "standardize": ["boolean"],
        "device": [str, torch.device],
        "random_state": ["random_state"],
    }

    def _keep_module_params(self, params: dict[str, Any]) -> None:
        """Store them unchecked: scikit-learn leaves all checking to `fit`."""
        self.__dict__.update(params)
        self._extra_names: tuple[str, ...] = tuple(self._module_params() | params)

    def _module_params(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in getattr(self, "_extra_names", ())}

    def _architecture(self) -> Architecture:
        params = {k.removeprefix(_MODULE_PREFIX): v for k, v in self._module_params().items()}
        return Architecture(self.module, params, self.hidden_layer_sizes)

    def _default_bound(self) -> Bound | None:
        return None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters, with any ``module__x`` among them."""
        return super().get_params(deep) | self._module_params()

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``bound__x`` also works when `bound` is None or a short name."""
        module_params = {k: params.pop(k) for k in list(params) if k.startswith(_MODULE_PREFIX)}
        bound = params.get("bound", self.bound)
        if not isinstance(bound, Bound) and any(name.startswith("bound__") for name in params):
            params["bound"] = make_bound(bound or self._default_bound())
        super().set_params(**params)
        self._keep_module_params(module_params)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.three_d_array = True
        return tags

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A fit that fails or is interrupted leaves the estimator as it was."""
        before = dict(vars(self))
        try:
            self._validate_params()
            for name in self._extra_names:
                if not name.startswith(_MODULE_PREFIX):
                    raise ValueError(f"{type(self).__name__} has no parameter {name!r}.")
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _adopt(self, prior: MetaPrior) -> None:
        self.prior_ = prior
        self.classes_ = np.array(prior.classes)
        self.n_features_in_ = prior._learner.row_shape[0]
        self.__dict__.pop("feature_names_in_", None)
        if prior.feature_names is not None:
            self.feature_names_in_ = np.array(prior.feature_names)

    def _fitted_device(self) -> torch.device:
        try:
            return resolve_device(self.device)
        except ValueError:  # a fitted model must keep working on the machine that loads it
            warnings.warn(f"device={self.device!r} is not available; using the CPU.", stacklevel=3)
            return torch.device("cpu")

    def _check_rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if is_task_list(X):
            raise ValueError(
                "X is a list of tasks, but this method takes rows. To predict for a task, "
                "adapt to it first; to score a task list, use skmeta.metrics.make_task_scorer."
            )
        return check_rows(self, X, self.prior_._learner.row_shape)

    def _check_tasks(self, tasks: dict[Any, RawTask]) -> list[Task]:
        check_is_fitted(self)
        return check_new_tasks(self, tasks, self.prior_._learner.row_shape, self.classes_)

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
        return self._fixed.probabilities(self.prior_._learner, rows, self._fitted_device())

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows like those seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Values from `classes_`.
        """
        codes = self.predict_proba(X).argmax(1)
        return self.classes_[codes]
