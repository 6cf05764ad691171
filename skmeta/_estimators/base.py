"""What the meta-learners and the adapted models share: parameters, saving, and predicting.

Each public estimator joins two subclasses of `BaseNetworkEstimator`. One, from `meta` or `task`,
says how it is fitted. The other, from `targets`, says whether it predicts classes or numbers.
"""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skmeta._data.forms import is_task_list
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._families.labels import NEEDS_ROWS
from skmeta._learners.base import Learner
from skmeta._network.blueprint import move
from skmeta._prior.placement import Placement
from skmeta._prior.prior import Prior
from skmeta._prior.records import RECORDS
from skmeta._runtime.device import CPU
from skmeta._runtime.sklearn_private import Interval, StrOptions, validate_parameter_constraints
from skmeta._saving.records import State
from skmeta._saving.versioned import VersionedEstimator
from skmeta._training.architecture import Architecture
from skmeta.bounds import Bound
from skmeta.bounds._base import DELTA
from skmeta.bounds._names import make_bound

# Constraints on parameters, in the form that scikit-learn's validation takes.
AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
FRACTION = Interval(Real, 0, 1, closed="left")

# The meta-learners' defaults, which a model without a prior falls back on.
DEFAULT_DELTA = 0.05
DEFAULT_PRIOR_FRACTION = 0.5
DEFAULT_BATCH_SIZE = 64

_MODULE_PREFIX = "module__"


class HoldsEngine(Protocol):
    """What this module needs of a `MetaPrior`, which is defined above it."""

    @property
    def _engine(self) -> Prior: ...


def unless_auto(value: Any) -> Any:
    """A parameter's value, with None for "auto"."""
    return None if isinstance(value, str) else value


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Check the parameters, then fit. A fit that fails leaves the estimator as it was."""
    attributes_before = dict(vars(estimator))
    try:
        estimator._validate_params()
        yield
    except BaseException:
        estimator.__dict__ = attributes_before
        raise


class BaseNetworkEstimator(VersionedEstimator, ABC):
    """An estimator that holds a prior, and one predictor: the prior's own, or an adapted one."""

    bound: Bound | str | None
    module: torch.nn.Module | type[torch.nn.Module] | None
    hidden_layer_sizes: Any
    standardize: bool
    delta: float | None
    device: str | torch.device

    prior_: HoldsEngine
    _fixed: Any  # the predictor behind `predict`, as the learner stores it
    _own_family: Family | None = None  # of an adapted model, if the prior's tasks share no classes

    _saved_as = "estimator"
    _parameter_constraints: ClassVar[dict] = {
        "module": [torch.nn.Module, type, None],
        "hidden_layer_sizes": ["array-like", COUNT, AUTO],
        "standardize": ["boolean"],
        "device": [str, torch.device],
        "random_state": ["random_state"],
    }

    # What the kind of target supplies.

    @property
    @abstractmethod
    def _family_kind(self) -> type[Family]:
        """The class that checks and encodes the targets."""

    @abstractmethod
    def _families_to_try(
        self, family: Family, training: Rows, declared_order: list[Any] | None = None
    ) -> list[Family]:
        """The families that training chooses among. `family` has encoded these targets.

        `declared_order` has the classes in their order, if the type of the user's `y` gave one.
        """

    def _for_one_task(self, family: Family) -> Family:
        """A prior's family as this estimator's parameters change it, or a refusal."""
        return family

    @property
    def _balances_classes(self) -> bool:
        """Whether the weights of classes are counted in the training rows."""
        return False

    def _describe_family(self) -> None:
        """Set the fitted attributes that tell users about `_family`."""

    @property
    def _output_order(self) -> np.ndarray | slice:
        """The learner's outputs, in the order in which users get them."""
        return slice(None)

    # Parameters.

    def _keep_module_params(self, params: dict[str, Any]) -> None:
        """Store ``module__x`` parameters unchecked, as scikit-learn leaves checking to `fit`."""
        self.__dict__.update(params)
        self._extra_names: tuple[str, ...] = tuple(self._module_params() | params)

    def _module_params(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in getattr(self, "_extra_names", ())}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters, with any ``module__x`` among them."""
        return super().get_params(deep) | self._module_params()

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``bound__x`` also works when `bound` is None or a short name."""
        module_names = [name for name in params if name.startswith(_MODULE_PREFIX)]
        module_params = {name: params.pop(name) for name in module_names}
        bound = params.get("bound", self.bound)
        sets_part_of_bound = any(name.startswith("bound__") for name in params)
        if sets_part_of_bound and not isinstance(bound, Bound):
            params["bound"] = make_bound(bound or self._default_bound())
        super().set_params(**params)
        self._keep_module_params(module_params)
        return self

    def _default_bound(self) -> Bound | None:
        """What ``bound=None`` stands for, if that is not the package's default."""
        return None

    def _validate_params(self) -> None:
        super()._validate_params()
        for name in self._extra_names:
            if not name.startswith(_MODULE_PREFIX):
                raise ValueError(f"{type(self).__name__} has no parameter {name!r}.")
        if self.module is not None:
            self._refuse_unused("hidden_layer_sizes", because="a module has its own layers")

    def _refuse_unused(self, *names: str, because: str) -> None:
        """Refuse any of these parameters that is not at its default."""
        defaults: dict[str, Any] = {}
        for kind in reversed(type(self).__mro__):  # a subclass may not repeat every parameter
            parameters = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
            defaults |= {name: parameter.default for name, parameter in parameters.items()}
        for name in names:
            value = getattr(self, name)
            default = defaults.get(name, inspect.Parameter.empty)
            is_default = value is default or (np.isscalar(value) and value == default)
            if not is_default:
                raise ValueError(
                    f"{name} would have no effect, as {because}. Leave {name} at its default."
                )

    def _architecture(self) -> Architecture:
        module_params = {
            name.removeprefix(_MODULE_PREFIX): value
            for name, value in self._module_params().items()
        }
        return Architecture(
            module=self.module,
            module_params=module_params,
            hidden_layer_sizes=self.hidden_layer_sizes,
            standardize=self.standardize,
        )

    @property
    def _placement(self) -> Placement:
        return Placement(self.device)

    @property
    def _delta(self) -> float:
        """`delta` follows `set_params` with no new fit, as only certificates need it."""
        if self.delta is None or self.delta == self._engine.delta:
            return self._engine.delta
        validate_parameter_constraints({"delta": [DELTA]}, {"delta": self.delta}, "certify")
        return self.delta

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.three_d_array = True
        return tags

    # The fitted state.

    def _adopt(self, prior: HoldsEngine) -> None:
        """Take `prior` as `prior_`, with the fitted attributes that follow from it."""
        for name in ("_own_family", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self.prior_ = prior
        self._describe_family()
        if self._engine.n_raw_features is not None:
            self.n_features_in_ = self._engine.n_raw_features
        if self._engine.raw_feature_names is not None:
            self.feature_names_in_ = np.array(self._engine.raw_feature_names)

    @property
    def _engine(self) -> Prior:
        return self.prior_._engine

    @property
    def _learner(self) -> Learner:
        return self._engine.learner

    @property
    def _family(self) -> Family:
        return self._own_family or self._engine.family

    @property
    def adapt_layers_(self) -> str:
        """The layers that adapt to a task: "all" or "last"."""
        return self._learner.layers

    def _to_state(self) -> State:
        state = RECORDS.to_state(vars(self))
        if isinstance(self.module, torch.nn.Module):
            is_on_cpu = all(tensor.is_cpu for tensor in self.module.state_dict().values())
            if not is_on_cpu:  # or the file would need a GPU to open
                state["module"] = move(copy.deepcopy(self.module), CPU)
        return state

    def _from_state(self, state: State) -> dict[str, Any]:
        return RECORDS.from_state(state)

    # Predicting.

    def _check_direct_call(self) -> None:
        """Refuse a user's call unless this is fitted, and needs no pipeline in front of it."""
        check_is_fitted(self)
        self._engine.refuse_without_steps()

    def _check_rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if is_task_list(X):
            raise ValueError(
                "X is a list of tasks, but this method takes rows. To predict for a task, call "
                "adapt with its labelled rows, and use the model that adapt returns. To score a "
                "list of tasks, use skmeta.metrics.make_task_scorer."
            )
        if not self._family.targets.are_shared:
            raise ValueError(NEEDS_ROWS)
        return self._engine.check_rows(X, owner=type(self).__name__)

    def _outputs(self, X: Any) -> torch.Tensor:
        """The predictive outputs for users' rows, of shape (1, outputs, rows)."""
        rows = self._check_rows(X)
        return self._engine.outputs(self._fixed, rows, self._placement)

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's target. An answer is not random, and does not depend on other rows.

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
        encoded = self._engine.family.decide(outputs)[0].numpy()
        return self._family.targets.decode(encoded)
