"""What the grouped estimators do, for any kind of target.

All that is fitted is one `Snapshot`. A reader takes it once, and a change swaps in a new one.
"""

import copy
from abc import ABC
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral, Real
from threading import RLock
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skmeta._certificates.coverage import ScoreLimits
from skmeta._certificates.options import CERTIFY_CONSTRAINTS, CertifyOptions, Claim
from skmeta._certificates.record import Certificate
from skmeta._certificates.screening import TestRows
from skmeta._certificates.unseen_rows import unseen_rows_certificate
from skmeta._compose.callers import surroundings
from skmeta._compose.walk import walk
from skmeta._data import splits
from skmeta._estimators.meta import BaseMetaLearner, check_for_table, family_kind_of
from skmeta._estimators.unwrap import unwrap
from skmeta._families.base import Family
from skmeta._grouped import certifying, decisions, fitting
from skmeta._grouped.certifying import Given, Lineage
from skmeta._grouped.fitting import GroupedPlan
from skmeta._grouped.frame import make_table
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.task_effects import task_effects
from skmeta._runtime.sklearn_private import HasMethods, Interval, StrOptions, validate_params
from skmeta._saving.records import State
from skmeta._saving.versioned import VersionedEstimator
from skmeta.bounds import Bound
from skmeta.losses import Loss

SHARE = Interval(Real, 0, 1, closed="neither")
COVERAGE_CONSTRAINTS = {"confidence_level": [SHARE], "delta": CERTIFY_CONSTRAINTS["delta"]}
_NEEDS_SHARED_CLASSES = "One table needs classes that all tasks share: shared_classes=True."
Change = Callable[[Snapshot], Snapshot]


class _Writers:
    """One thread may train while others make changes, which are then made on its result too."""

    def __init__(self) -> None:
        self.training, self.changing = RLock(), RLock()
        self.meanwhile: list[Change] | None = None


class BaseGrouped(MetaEstimatorMixin, VersionedEstimator, ABC):
    _meta_class: ClassVar[type[BaseMetaLearner]]
    exposure: Any = None
    _snapshot: Snapshot

    _saved_as = "grouped"
    _parameter_constraints: ClassVar[dict] = {
        "estimator": [BaseMetaLearner, Pipeline, FrozenEstimator, None],
        "groups": [str, Integral, list, tuple],
        "order_by": [str, Integral, None],
        "categorical_features": ["array-like", str, Integral, None],
        "pooled_estimator": [HasMethods(["fit", "predict"]), None],
        "holdout": splits.HOLDOUT,
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        groups: Any,
        order_by: Any = None,
        categorical_features: Any = None,
        pooled_estimator: Any = None,
        holdout: float | str = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.groups = groups
        self.order_by = order_by
        self.categorical_features = categorical_features
        self.pooled_estimator = pooled_estimator
        self.holdout = holdout
        self.random_state = random_state
        self.verbose = verbose

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``estimator__x`` also works when `estimator` is None."""
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = self._meta_class()
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_snapshot" in vars(self)

    def _to_state(self) -> State:
        state = dict(vars(self))
        state.pop("_own_writers", None)
        return state | (
            {"_snapshot": state["_snapshot"].to_state()} if "_snapshot" in state else {}
        )

    def _from_state(self, state: State) -> State:
        return state | (
            {"_snapshot": Snapshot.from_state(state["_snapshot"])} if "_snapshot" in state else {}
        )

    @property
    def _model(self) -> Snapshot:
        if "_snapshot" not in vars(self):
            check_is_fitted(self)
        return self._snapshot

    @property
    def _family(self) -> Family:
        return self._model.family

    @property
    def estimator_(self) -> Any:
        """The fitted preprocessing and meta-learner."""
        return self._model.encoder.estimator

    @property
    def certificate_(self) -> Certificate:
        """A bound on the error on new tasks, each row predicted from those before it."""
        return self._model.certificate

    @property
    def certified_bound_(self) -> float:
        """The value of `certificate_`."""
        return self.certificate_.value

    @property
    def n_tasks_(self) -> int:
        """The number of tasks that have rows."""
        return self._model.n_tasks

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the table of `fit`."""
        return len(self._model.layout.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if those were text."""
        names = self._model.layout.names
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("The table of fit had no column names that are text.")
        return np.array(names, dtype=object)

    @property
    def _frozen_model(self) -> "BaseGrouped | None":
        """The grouped model that `estimator` freezes, which knows whom its prior has seen."""
        part = walk(self.estimator)[0] if isinstance(self.estimator, FrozenEstimator) else None
        return (
            part.model if part and not part.steps and isinstance(part.model, BaseGrouped) else None
        )

    def _ancestors(self) -> Lineage:
        if frozen := self._frozen_model:
            return frozen._lineage()
        return Lineage([], isinstance(self.estimator, FrozenEstimator))

    def _lineage(self) -> Lineage:
        ancestors = self._ancestors()
        return ancestors._replace(models=[self._model, *ancestors.models])

    def _checked_estimator(self) -> Any:
        """The parameter `estimator`, or the default. One that cannot work here is refused."""
        estimator = self._meta_class() if self.estimator is None else self.estimator
        if frozen_model := self._frozen_model:
            check_is_fitted(frozen_model)
            estimator = FrozenEstimator(frozen_model.estimator_)
        if isinstance(estimator, FrozenEstimator):
            self._check_frozen(estimator)
        else:
            self._check_unfitted(_last_step(estimator))
        reads_columns_itself = (
            not isinstance(estimator, BaseMetaLearner) or estimator.preprocessor is not None
        )
        for name in ("categorical_features", "pooled_estimator"):
            if reads_columns_itself and getattr(self, name) is not None:
                raise ValueError(
                    f"{name} would have no effect, as estimator reads the columns in its own way. "
                    "Leave it out."
                )
        pooled = self.pooled_estimator
        if pooled is not None and is_classifier(pooled) != is_classifier(self):
            wanted = "classifier" if is_classifier(self) else "regressor"
            raise ValueError(f"pooled_estimator must be a {wanted}; got {pooled!r}.")
        return estimator

    def _check_unfitted(self, meta: Any) -> None:
        if not isinstance(meta, self._meta_class):
            raise self._wrong_estimator(meta)
        if not family_kind_of(meta).target_kind.are_shared:
            raise ValueError(_NEEDS_SHARED_CLASSES)
        check_for_table(meta)

    def _check_frozen(self, estimator: FrozenEstimator) -> None:
        unwrapped = unwrap(estimator)
        family = unwrapped.engine.family
        if family.targets.are_numbers == is_classifier(self):
            raise self._wrong_estimator(unwrapped.model)
        if not family.targets.are_shared:
            raise ValueError(_NEEDS_SHARED_CLASSES)
        unwrapped.refuse_without_steps(self)

    def _wrong_estimator(self, model: Any) -> ValueError:
        return ValueError(
            f"estimator must be a {self._meta_class.__name__}, a pipeline that ends in one, or "
            f"a FrozenEstimator of either or of a grouped model; got a {type(model).__name__}."
        )

    def _own_params(self) -> dict[str, Any]:
        """Parameters of this estimator that override the meta-learner's."""
        given = {"verbose": self.verbose or None, "random_state": self.random_state}
        return {name: value for name, value in given.items() if value is not None}

    def _plan(self) -> GroupedPlan:
        self._validate_params()
        estimator = self._checked_estimator()
        if isinstance(estimator, FrozenEstimator):
            meta = unwrap(estimator).model
            family_kind = type(unwrap(estimator).engine.family)
        else:
            meta = _last_step(estimator)
            family_kind = family_kind_of(meta)
        meta_params = self._own_params()
        return GroupedPlan(
            owner=type(self).__name__,
            groups=self.groups,
            order_by=self.order_by,
            exposure=self.exposure,
            categorical_features=self.categorical_features,
            estimator=estimator,
            meta_params=meta_params,
            family_kind=family_kind,
            pooled_estimator=self.pooled_estimator,
            holdout=self.holdout,
            random_state=meta_params.get("random_state", getattr(meta, "random_state", None)),
            verbose=self.verbose,
            ancestors=self._ancestors(),
        )

    @property
    def _writers(self) -> _Writers:
        return self.__dict__.setdefault("_own_writers", _Writers())

    def _change(self, change: Change, again: Change) -> Self:
        """`again` makes the same change on a model that is being trained meanwhile."""
        with (writers := self._writers).changing:
            self._snapshot = change(self._model)
            if writers.meanwhile is not None:
                writers.meanwhile.append(again)
        return self

    def _train(self, train: Callable[[Any], Snapshot]) -> Self:
        """`train` gets the model as it is now, if there is one."""
        with (writers := self._writers).training:
            try:
                with writers.changing:
                    writers.meanwhile, before = [], vars(self).get("_snapshot")
                model = train(before)
                with writers.changing:
                    for change in writers.meanwhile:
                        model = change(model)
                    self._snapshot, writers.meanwhile = model, None
            finally:
                writers.meanwhile = None
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Hold out some tasks, learn the prior on the others, certify it, and keep all rows.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            The rows of all tasks, in any order, with their ids.
        y : array-like of shape (n_rows,)
            Their targets.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts in learning. Only their ratios matter: the mean weight counts
            as one row. A row of weight 0 is dropped. Certificates count the others unweighted.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, None)

    def _fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        plan = self._plan()
        around = surroundings(self)

        def train(_: Snapshot | None) -> Snapshot:
            return fitting.fit(
                plan, X, y, sample_weight=sample_weight, classes=classes, surroundings=around
            )

        return self._train(train)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        if not self.__sklearn_is_fitted__():
            with self._writers.training:
                if not self.__sklearn_is_fitted__():
                    return self._fit(X, y, sample_weight, classes)
        with (writers := self._writers).changing:
            if writers.meanwhile is not None:  # the caller may reuse its arrays before then
                X, y, sample_weight, classes = copy.deepcopy((X, y, sample_weight, classes))

            def add(model: Snapshot) -> Snapshot:
                return model.plus(
                    X, y, sample_weight=sample_weight, classes=classes, verbose=self.verbose
                )

            return self._change(add, add)

    def forget(self, ids: Any) -> Self:
        """Erase tasks' rows and ids. They are then answered as new tasks, and no others change.

        A category that only they had, such as an address, is erased too, and is then an unknown
        one. The prior's weights, its classes and the calibration still reflect them until `refit`.
        A transformer or a frozen model of yours holds what it holds.

        Parameters
        ----------
        ids : list
            Their ids, as tuples if `groups` names several columns. An unknown one is an error, and
            then nothing changes.

        Returns
        -------
        self
        """
        ids = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else ids
        again = partial(Snapshot.without, ids=ids, must_be_known=False)
        return self._change(partial(Snapshot.without, ids=ids), again)

    def refit(self) -> Self:
        """Learn a new encoder, prior and certificate from the rows that the model holds.

        It equals `fit` on those rows, but its certificate still allows for any search or pipeline
        that was around the first. Until it is done, the old model answers and takes rows, and
        those are in the result. A failure leaves the old model whole.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        return self._train(partial(fitting.refit, self._plan()))

    def task_effects(self, ids: Any) -> Any:
        """Tabulate each task's level and effects, as for a mixed model.

        They are on the link's scale: in the target's units, its logarithm, or log-odds. They are
        read off the predictions for typical rows, so tasks with few rows look more alike than they
        are. With three classes or more, the level and each effect have a column for each class.

        Parameters
        ----------
        ids : list
            As in `forget`. An unknown one has no rows, and gets what all tasks share.

        Returns
        -------
        DataFrame or structured array
            Of the kind that `fit` got, with a row for each id. It has the id, `n_rows`, `level`
            (the task's departure from the shared model) and `level_std`. ``effect_<column>`` is the
            shared effect plus the task's own, for one unit of the column. For categories,
            ``effect_<column>_<value>`` compares each of the 12 commonest with the first of them.
        """
        layout = (model := self._model).layout
        rows, frame = model.raw_rows("task_effects"), layout.id_frame(ids)
        if not (frame.n_rows and len(rows.y)):
            raise ValueError("task_effects needs at least one id, and a model that holds rows.")
        found = task_effects(model, frame, model.read(layout.table_of(rows.columns)))
        columns = dict(zip(frame.names, frame.columns, strict=True)) | found
        if layout.library == "numpy":
            return np.rec.fromarrays(
                [*columns.values()], [(str(k), v.dtype) for k, v in columns.items()]
            )
        return make_table(layout.library, columns)

    def _claim(self, delta: float | None = None, loss: Loss | str | None = None) -> Claim:
        return self._model.prior.claim(self._delta(delta), loss)

    def _delta(self, given: float | None) -> float:
        """By default that of `estimator` as it is now, as `set_params` misses the fitted copy."""
        of_parameter = getattr(_last_step(self.estimator), "delta", None)
        return given or of_parameter or self._model.encoder.unwrapped.engine.delta

    def _outputs(self, X: Any) -> tuple[Snapshot, Any]:
        model = self._model
        return model, model.outputs(model.read(X, with_times=False), self.verbose)

    def _calibrated(
        self, X: Any, level: float, delta: float | None
    ) -> tuple[Snapshot, Any, ScoreLimits]:
        model = self._model
        limits = decisions.score_limits(
            model, table := model.read(X, with_times=False), level, delta
        )
        return model, model.outputs(table, self.verbose), limits

    @validate_params(COVERAGE_CONSTRAINTS, prefer_skip_nested_validation=True)
    def certify_coverage(
        self, confidence_level: float = 0.9, *, delta: float | None = None
    ) -> Certificate:
        """Certify the sets or intervals that this level and `delta` give for new tasks.

        It covers only a call of `predict_set` or `predict_interval` that passes the same `delta`.
        The certificate prints that call.

        Parameters
        ----------
        confidence_level : float in (0, 1), default=0.9
            The share of targets that they must hold.
        delta : float in (0, 1), default=None
            The certificate fails with at most this probability. None is the estimator's.

        Returns
        -------
        Certificate
            With their `mean_size`. With too few held-out tasks, it says how many it would take.
        """
        return decisions.certify_coverage(self._model, confidence_level, self._delta(delta))

    def _test_rows(self, X: Any, y: Any, raw_cells: np.ndarray | None = None) -> TestRows:
        lineage = self._lineage()
        return certifying.later_rows(
            lineage, Given.of(lineage.models[0], X, y, self.verbose), raw_cells
        )

    @validate_params(
        CERTIFY_CONSTRAINTS
        | {
            "method": [StrOptions({"test", "holdout", "bound"})],
            "split": [*CERTIFY_CONSTRAINTS["split"], None],
        },
        prefer_skip_nested_validation=False,
    )
    def certify(
        self,
        X: Any,
        y: Any,
        *,
        method: str = "test",
        bound: Bound | str | None = None,
        n_support: float | None = None,
        delta: float | None = None,
        loss: Loss | str | None = None,
        split: str | None = None,
        quantile: float | None = None,
    ) -> Certificate:
        """Bound the loss on later rows of known tasks, or after adapting to fresh tasks.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            Rows that neither `fit` nor `partial_fit` has got, so pass them to `partial_fit` only
            afterwards. With `order_by`, only those after their task's last stored time count.
            Rows that seem to be stored ones can only raise the bound.
        y : array-like of shape (n_rows,)
            Their targets.
        method : {"test", "holdout", "bound"}, default="test"
            "test" bounds the loss of `predict` on new rows of these tasks, in this mix. With
            `order_by` each task counts once instead, however many rows it has. The others are as
            in `PACBayesMetaClassifier.certify`, and take only tasks with unknown ids.
        bound, n_support, delta, loss, split, quantile
            As in `PACBayesMetaClassifier.certify`. "test" takes only `delta` and `loss`. With
            `order_by`, the `split` of "holdout" is "ordered" unless you say otherwise. Without it,
            "prequential" takes each task's rows in a random order.

        Returns
        -------
        Certificate
        """
        lineage, delta = self._lineage(), self._delta(delta)
        model = lineage.models[0]
        if method != "test":
            is_ordered = method == "holdout" and model.layout.time is not None
            split = split or ("ordered" if is_ordered else "random")
            options = CertifyOptions(method, bound, n_support, delta, loss, split, quantile)
            return certifying.on_fresh_tasks(lineage, Given.of(model, X, y, self.verbose), options)
        others = {"bound": bound, "n_support": n_support, "split": split, "quantile": quantile}
        if names := [name for name, value in others.items() if value is not None]:
            raise ValueError(f'{names[0]} is for fresh tasks. Use method="holdout" or "bound".')
        given, family = Given.of(model, X, y, self.verbose), model.family
        predicted = family.targets.decode(
            family.decide(model.outputs(given.table, self.verbose))[0].numpy()
        )
        claim, test = model.prior.claim(delta, loss), certifying.later_rows(lineage, given)
        return unseen_rows_certificate(family, claim, test, predicted)


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator
