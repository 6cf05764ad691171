"""What all estimators share: parameters, saving, all-or-nothing fitting, and prediction."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skmeta._certificates.options import Claim, make_loss
from skmeta._certificates.seen.rows import Offered, with_raw
from skmeta._data.forms import RawTask, is_task_list
from skmeta._data.rows import Rows
from skmeta._data.validation import check_rows
from skmeta._estimators.preprocessing import (
    cells_before,
    prepare_rows,
    prepare_tasks,
    refuse_without_steps,
)
from skmeta._estimators.prior import MetaPrior
from skmeta._estimators.validation import check_new_tasks
from skmeta._families.base import Family
from skmeta._families.categorical import NEEDS_ROWS
from skmeta._learners.base import Learner
from skmeta._learners.settings import AdaptSettings
from skmeta._network.blueprint import move
from skmeta._prior.records import RECORDS
from skmeta._runtime.device import CPU, device_or_cpu, resolve_device
from skmeta._runtime.sklearn_private import Interval, StrOptions, validate_parameter_constraints
from skmeta._saving.records import State
from skmeta._saving.versioned import VersionedEstimator
from skmeta._training.architecture import Architecture
from skmeta._training.untrained import LearnerSpec
from skmeta.bounds import Bound
from skmeta.bounds._base import DELTA
from skmeta.bounds._names import make_bound
from skmeta.losses import Loss

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
FRACTION = Interval(Real, 0, 1, closed="left")
DEFAULT_DELTA, DEFAULT_PRIOR_FRACTION, DEFAULT_BATCH_SIZE = 0.05, 0.5, 64
_MODULE_PREFIX = "module__"
# The sizes under which device="auto" stays on the CPU. Both are reasoned, not measured on a GPU.
# Adapting and predicting, in rows times weights. A CPU takes about a millisecond for one pass of
# that size, so a GPU has little to gain.
_SMALL_JOB = 2**25
# Meta-training, in multiplications for one pass over all the rows. A fit makes many such passes,
# and from this size it takes a CPU seconds, which is what starting CUDA costs.
_SMALL_FIT = 2**26


def unless_auto(value: Any) -> Any:
    return None if isinstance(value, str) else value


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """A fit that fails or is interrupted leaves the estimator as it was."""
    before = dict(vars(estimator))
    try:
        estimator._validate_params()
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


class BaseNetworkEstimator(VersionedEstimator, ABC):
    """A mixin for the kind of target supplies `_family_kind`."""

    bound: Bound | str | None
    module: torch.nn.Module | type[torch.nn.Module] | None
    hidden_layer_sizes: Any
    standardize: bool
    delta: float | None
    device: str | torch.device
    prior_: MetaPrior
    _fixed: Any  # the learner's fixed predictor
    _own_family: Family | None = None  # of an adapted model, if the prior's tasks share none

    _saved_as = "estimator"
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

    @property
    @abstractmethod
    def _family_kind(self) -> type[Family]: ...

    def _describe_family(self) -> None:
        """Set the fitted attributes that tell users about `_family`."""

    @property
    def _output_order(self) -> np.ndarray | slice:
        """The learner's outputs, in the order in which users get them."""
        return slice(None)

    def _weighted(self, family: Any, encoded: np.ndarray | None) -> Family:
        """With the estimator's own weights, for these training targets. None is for one task."""
        return family

    @property
    def _weights_read_the_tasks(self) -> bool:
        return False

    def _check_family(self, of_prior: Family) -> None:
        """Refuse a given prior's family, if the estimator's parameters name another."""

    def _rivals(self, family: Family, training: Rows) -> list[Family]:
        """The families to choose among."""
        return [family]

    def _specs(
        self, family: Family, settings: AdaptSettings, training: Rows, is_table: bool = False
    ) -> list[LearnerSpec]:
        params = {k.removeprefix(_MODULE_PREFIX): v for k, v in self._module_params().items()}
        architecture = Architecture(
            self.module, params, self.hidden_layer_sizes, self.standardize, is_table
        )
        families = (each.scaled(training) for each in self._rivals(family, training))
        return [LearnerSpec(architecture, each, settings) for each in families]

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

    def _to_state(self) -> State:
        state, module = RECORDS.to_state(vars(self)), self.module
        if isinstance(module, torch.nn.Module) and not all(
            t.is_cpu for t in module.state_dict().values()
        ):
            state["module"] = move(copy.deepcopy(module), torch.device("cpu"))
        return state

    def _from_state(self, state: State) -> State:
        return RECORDS.from_state(state)

    def _validate_params(self) -> None:
        super()._validate_params()
        for name in self._extra_names:
            if not name.startswith(_MODULE_PREFIX):
                raise ValueError(f"{type(self).__name__} has no parameter {name!r}.")
        if self.module is not None:
            self._refuse_unused("a module has its own layers", "hidden_layer_sizes")

    def _refuse_unused(self, why: str, *names: str) -> None:
        """Refuse any of these parameters that is not at its default."""
        kinds = reversed(type(self).__mro__)  # a subclass may not repeat every parameter
        defaults = {
            name: parameter.default
            for kind in kinds
            for name, parameter in inspect.signature(kind.__init__).parameters.items()  # type: ignore[misc]
        }
        for name in names:
            value, default = getattr(self, name), defaults.get(name, ...)
            if not (value is default or (np.isscalar(value) and value == default)):
                raise ValueError(f"{name} would have no effect, as {why}. Leave it out.")

    @property
    def _learner(self) -> Learner:
        return self.prior_._learner

    @property
    def _family(self) -> Family:
        return self._own_family or self._learner.family

    @property
    def adapt_layers_(self) -> str:
        """The layers that adapt to a task: "all" or "last"."""
        return self._learner.layers

    @property
    def _delta(self) -> float:
        """It follows `set_params` with no new fit, as only certificates need it."""
        if self.delta is not None:
            validate_parameter_constraints({"delta": [DELTA]}, {"delta": self.delta}, "certify")
        return self.delta or self.prior_._defaults.delta or self._learner.settings.delta

    def _claim(
        self, delta: float | None = None, loss: Loss | str | None = None, n_candidates: int = 1
    ) -> Claim:
        encoded = self._family.encoded_loss(make_loss(loss))
        return Claim(encoded, self._family.n_classes, delta or self._delta, n_candidates)

    def _adopt(self, prior: MetaPrior) -> None:
        self.__dict__.pop("_own_family", None)
        self.prior_ = prior
        self._describe_family()
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        width = prior._front[0].n_features if prior._front else self._learner.network.row_shape[0]
        if width is not None:
            self.n_features_in_ = width
        if prior.feature_names is not None:
            self.feature_names_in_ = np.array(prior.feature_names)

    def _fitted_device(self, n_rows: int) -> torch.device:
        """Where to adapt on, or predict, so many rows."""
        if self.device == "auto" and n_rows * self._learner.network.n_numbers < _SMALL_JOB:
            return torch.device("cpu")
        return device_or_cpu(self.device)

    def _training_device(self, spec: LearnerSpec, rows: Rows) -> torch.device:
        """Where to meta-train. Many rows make a job large, just as a large network does."""
        device = resolve_device(self.device)
        if self.device != "auto" or device.type == "cpu":
            return device
        multiplications = len(rows.y) * spec.work_per_row(rows)
        return CPU if multiplications < _SMALL_FIT else device

    def _check_use(self) -> None:
        """For a call with no transformers in front."""
        check_is_fitted(self)
        refuse_without_steps(self.prior_)

    def _check_rows(self, X: Any, row_numbers: np.ndarray | None = None) -> np.ndarray:
        check_is_fitted(self)
        if is_task_list(X):
            raise ValueError(
                "X is a list of tasks, but this method takes rows. To predict for a task, "
                "adapt to it first; to score a task list, use skmeta.metrics.make_task_scorer."
            )
        if not self._family.are_shared:
            raise ValueError(NEEDS_ROWS)
        owner, X = (None, prepare_rows(self.prior_, X)) if self.prior_._front else (self, X)
        return check_rows(owner, X, self._learner.network.row_shape, row_numbers)

    def _check_tasks(
        self,
        tasks: dict[Any, RawTask],
        raw: np.ndarray | None = None,
        *,
        certifying: bool = False,
        allow_empty: bool = False,
    ) -> Offered:
        """`raw` is what went into a pipeline's transformers, if the tasks came out of any."""
        check_is_fitted(self)
        front, shape = self.prior_._front, self._learner.network.row_shape
        if front and not self.prior_._behind:
            raw = cells_before(front[0].steps, tasks)
        ready, obstacle = prepare_tasks(front, self.prior_._feature_names, tasks)
        owner = None if front else self
        checked = check_new_tasks(owner, ready, shape, self._family, certifying, allow_empty)
        return Offered(with_raw(checked, raw), list(tasks), obstacle)

    def _outputs(self, X: Any) -> torch.Tensor:
        rows = self._check_rows(X)
        return self._learner.outputs(self._fixed, rows, self._fitted_device(len(rows)))

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's target. It is deterministic, and each row's answer is its own.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows like those seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            For a classifier, the most probable of `classes_`.
        """
        outputs = self._outputs(X)
        return self._family.decode(self._learner.family.decide(outputs)[0].numpy())
