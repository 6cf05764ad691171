"""The parameters, attributes and methods that `GroupedClassifier` and `GroupedRegressor` share.

The methods here check their arguments, take the fitted `Snapshot`, and hand the work on: to
`fitting`, to the snapshot itself, or to `certifying`, `decisions` and `task_effects`. A method
takes the snapshot only once, since another thread may swap in a new one at any time (see `holder`).
"""

from abc import ABC
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skmeta._certificates.coverage import ScoreLimits
from skmeta._certificates.gain_record import GainCertificate
from skmeta._certificates.options import CERTIFY_CONSTRAINTS, CertifyOptions, Claim
from skmeta._certificates.record import Certificate
from skmeta._certificates.screening import TestRows
from skmeta._certificates.unseen_rows import unseen_rows_certificate
from skmeta._compose.callers import surroundings
from skmeta._compose.walk import walk
from skmeta._data import splits
from skmeta._estimators.meta import BaseMetaLearner, family_kind_of
from skmeta._estimators.unwrap import unwrap
from skmeta._families.base import Family
from skmeta._grouped import certifying, decisions, fitting, gains, parameters
from skmeta._grouped.certifying import EncodedTable, Lineage
from skmeta._grouped.fitting import GroupedPlan
from skmeta._grouped.holder import SnapshotHolder
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.summary import Summary, summarize
from skmeta._grouped.task_effects import task_effects_table
from skmeta._runtime.caches import caching_embeddings
from skmeta._runtime.sklearn_private import HasMethods, Interval, StrOptions, validate_params
from skmeta.bounds import Bound
from skmeta.losses import Loss

FRACTION = Interval(Real, 0, 1, closed="neither")
COVERAGE_CONSTRAINTS = {"confidence_level": [FRACTION], "delta": CERTIFY_CONSTRAINTS["delta"]}


class CalibratedOutputs(NamedTuple):
    """What a set or an interval is made from, for each row of a table."""

    family: Family
    outputs: torch.Tensor  # of shape (1, outputs, rows)
    limits: ScoreLimits


class BaseGrouped(MetaEstimatorMixin, SnapshotHolder, ABC):
    """An estimator on one table with task ids. A subclass adds the methods for its targets."""

    _meta_class: ClassVar[type[BaseMetaLearner]]  # of the meta-learner that `estimator` ends in
    exposure: Any = None  # a parameter of the regressor alone

    _saved_as = "grouped"
    _parameter_constraints: ClassVar[dict] = {
        "estimator": [BaseMetaLearner, Pipeline, FrozenEstimator, None],
        "groups": [str, Integral, list, tuple],
        "order_by": [str, Integral, None],
        "categorical_features": ["array-like", str, Integral, None],
        "text_features": [Mapping, None],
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
        text_features: Mapping[Any, Any] | None = None,
        pooled_estimator: Any = None,
        holdout: float | str = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.groups = groups
        self.order_by = order_by
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.pooled_estimator = pooled_estimator
        self.holdout = holdout
        self.random_state = random_state
        self.verbose = verbose

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``estimator__x`` also works when `estimator` is None.

        ``text_features__<column>`` is that column's transformer, as ``text_features__<column>__x``
        is its parameter.
        """
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = self._meta_class()
        of_texts = {
            name.removeprefix("text_features__"): params.pop(name)
            for name in list(params)
            if name.startswith("text_features__")
        }
        super().set_params(**params)
        if of_texts:
            self.text_features = parameters.with_text_params(self.text_features, of_texts)
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters. If `deep`, also those of nested estimators and transformers."""
        params = super().get_params(deep=deep)
        return params | parameters.text_params(self.text_features) if deep else params

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    # Fitted attributes.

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
        """The names of the columns in the table of `fit`, if they were all text."""
        names = self._model.layout.names
        if not all(isinstance(name, str) for name in names):
            raise AttributeError(
                "feature_names_in_ is only set if all columns of the X that fit got have strings "
                "as names."
            )
        return np.array(names, dtype=object)

    # From the parameters to a plan for fitting.

    @property
    def _frozen_model(self) -> "BaseGrouped | None":
        """The grouped model that `estimator` freezes, if any. It knows its prior's tasks by id."""
        if not isinstance(self.estimator, FrozenEstimator):
            return None
        part = walk(self.estimator)[0]
        if part.steps or not isinstance(part.model, BaseGrouped):
            return None
        return part.model

    def _ancestors(self) -> Lineage:
        """The frozen grouped models that the prior came through, the nearest first."""
        if frozen_model := self._frozen_model:
            return frozen_model._lineage()
        return Lineage([], lacks_ids=isinstance(self.estimator, FrozenEstimator))

    def _lineage(self) -> Lineage:
        """This model and then its ancestors: all that hold rows which the prior may have seen."""
        ancestors = self._ancestors()
        return ancestors._replace(models=[self._model, *ancestors.models])

    def _estimator_to_use(self) -> Any:
        """The parameter `estimator`, its default, or what a frozen grouped model has fitted."""
        if frozen_model := self._frozen_model:
            check_is_fitted(frozen_model)
            return FrozenEstimator(frozen_model.estimator_)
        return self._meta_class() if self.estimator is None else self.estimator

    def _meta_params(self) -> dict[str, Any]:
        """The parameters of this estimator that override the meta-learner's."""
        params: dict[str, Any] = {}
        if self.verbose:
            params["verbose"] = self.verbose
        if self.random_state is not None:
            params["random_state"] = self.random_state
        return params

    def _check_family(self, estimator: Any) -> None:
        """Refuse an `estimator` whose family does not suit the parameters of a subclass."""

    def _plan(self) -> GroupedPlan:
        """Check the parameters, and say what they ask `fitting` to do."""
        self._validate_params()
        estimator = self._estimator_to_use()
        if isinstance(estimator, FrozenEstimator):
            parameters.check_frozen(estimator, self._meta_class, grouped=self)
            unwrapped = unwrap(estimator)
            meta = unwrapped.model
            family_kind = type(unwrapped.engine.family)
        else:
            meta = parameters.last_step(estimator)
            parameters.check_unfitted(meta, self._meta_class)
            family_kind = family_kind_of(meta)
        self._check_family(estimator)
        parameters.check_encoder_parameters(estimator, grouped=self)

        meta_params = self._meta_params()
        return GroupedPlan(
            owner=type(self).__name__,
            groups=self.groups,
            order_by=self.order_by,
            exposure=self.exposure,
            categorical_features=self.categorical_features,
            text_features=self.text_features,
            estimator=estimator,
            meta_params=meta_params,
            family_kind=family_kind,
            pooled_estimator=self.pooled_estimator,
            holdout=self.holdout,
            random_state=meta_params.get("random_state", getattr(meta, "random_state", None)),
            verbose=self.verbose,
            ancestors=self._ancestors(),
        )

    # Learning and forgetting.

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
        return self._fit(X, y, sample_weight=sample_weight, classes=None)

    def _fit(self, X: Any, y: Any, *, sample_weight: Any, classes: Any) -> Self:
        plan = self._plan()
        around = surroundings(self)

        def train(_old_model: Snapshot | None) -> Snapshot:
            return fitting.fit(
                plan, X, y, sample_weight=sample_weight, classes=classes, surroundings=around
            )

        return self._train(train)

    def _partial_fit(self, X: Any, y: Any, *, sample_weight: Any, classes: Any) -> Self:
        if not self.__sklearn_is_fitted__():
            # Of several threads that make the first call at once, one fits, and the rest add rows.
            with self._writers.training_lock:
                if not self.__sklearn_is_fitted__():
                    return self._fit(X, y, sample_weight=sample_weight, classes=classes)
        add_rows = partial(
            Snapshot.plus,
            X=X,
            y=y,
            sample_weight=sample_weight,
            classes=classes,
            verbose=self.verbose,
        )
        return self._change(add_rows)

    def forget(self, ids: Any) -> Self:
        """Erase tasks' rows and ids. They are then answered as new tasks, and no others change.

        A category that only they had, such as an address, is erased too, and is then an unknown
        one. The prior's weights, its classes and the calibration still reflect them until `refit`.
        Nothing is erased from a transformer or a frozen model that you supplied, such as the
        vocabulary of one in `text_features`.

        Parameters
        ----------
        ids : list
            Their ids, as tuples if `groups` names several columns. An unknown one is an error, and
            then nothing changes.

        Returns
        -------
        self
        """
        if isinstance(ids, Iterable) and not isinstance(ids, str | bytes):
            ids = list(ids)  # an iterator could not be read again for the replay
        # If another thread is fitting, the change is repeated (replayed) on its new model. That may
        # be from another table, and lack some of these tasks.
        replay = partial(Snapshot.without, ids=ids, must_be_known=False)
        return self._change(partial(Snapshot.without, ids=ids), replay=replay)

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

    # Answering.

    def summary(self) -> Summary:
        """Report what the model has learned: effects with intervals, and how tasks differ.

        The effects are estimated on all the rows that the model holds, as by a mixed model with
        random slopes. Their intervals allow for rows of one task being alike. They are
        associations, and need not be causes.

        Returns
        -------
        Summary
            Print it for a short report. Its `effects` are a table.

        Examples
        --------
        >>> from skmeta import GroupedClassifier
        >>> from skmeta.datasets import load_offers
        >>> X, y = load_offers(return_X_y=True)
        >>> model = GroupedClassifier(groups="customer", random_state=0).fit(X, y)
        >>> effects = model.summary().effects.set_index("column")
        >>> bool(effects.loc["km", "high"] < 0)
        True
        """
        return summarize(self._model)

    def task_effects(self, ids: Any = None) -> Any:
        """Tabulate each task's level and effects, as for a mixed model.

        They are on the link's scale: in the target's units, its logarithm, or log-odds. They are
        read off the predictions for typical rows, so tasks with few rows look more alike than they
        are. With three classes or more, the level and each effect have a column for each class.

        Parameters
        ----------
        ids : list, default=None
            As in `forget`. An unknown one has no rows, and gets what all tasks share. None is every
            task that the model holds, in the order in which they first came.

        Returns
        -------
        DataFrame or structured array
            Of the kind that `fit` got, with a row for each id. It has the id, `n_rows`, `level`
            (the task's departure from the shared model) and `level_std`. ``effect_<column>`` is the
            shared effect plus the task's own, for one unit of the column. For categories,
            ``effect_<column>_<value>`` compares each of the 12 commonest with the first of them.
            It is ``effect_<column>=<value>`` if another column has that name.
        """
        with caching_embeddings():
            return task_effects_table(self._model, ids)

    def _outputs(self, model: Snapshot, X: Any) -> torch.Tensor:
        """The predictive outputs for the rows of X, of shape (1, outputs, rows)."""
        return model.outputs(model.read_to_predict(X), self.verbose)

    def _calibrated_outputs(self, X: Any, level: float, delta: float | None) -> CalibratedOutputs:
        model = self._model
        table = model.read_to_predict(X)
        limits = decisions.score_limits(model, table, level=level, delta=delta)
        return CalibratedOutputs(model.family, model.outputs(table, self.verbose), limits)

    # Certifying.

    def _delta(self, delta: float | None) -> float:
        """The `delta` of a call, or else that of the parameter `estimator`, or else the prior's."""
        # The parameter comes before the prior, as `set_params` does not reach the fitted copy.
        of_parameter = getattr(parameters.last_step(self.estimator), "delta", None)
        return delta or of_parameter or self._model.encoder.unwrapped.engine.delta

    def _claim(self, delta: float | None = None, loss: Loss | str | None = None) -> Claim:
        """What a certificate is to claim. `skmeta.certify` asks this of any adapted model."""
        return self._model.prior.claim(self._delta(delta), loss)

    def _test_rows(self, X: Any, y: Any, raw_cells: np.ndarray | None = None) -> TestRows:
        """Later rows, with those marked that may have been seen. `skmeta.certify` calls this.

        `raw_cells` are the rows as they went into a pipeline around this estimator.
        """
        lineage = self._lineage()
        labelled = EncodedTable.of(lineage.models[0], X, y, self.verbose)
        return certifying.later_rows(lineage, labelled, raw_cells)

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
            The fraction of targets that they must hold.
        delta : float in (0, 1), default=None
            The certificate fails with at most this probability. None is the estimator's.

        Returns
        -------
        Certificate
            With their `mean_size`. With too few held-out tasks, it says how many it would take.
        """
        return decisions.certify_coverage(
            self._model, level=confidence_level, delta=self._delta(delta)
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
        if method == "test":
            for_fresh_tasks = {
                "bound": bound,
                "n_support": n_support,
                "split": split,
                "quantile": quantile,
            }
            return self._certify_later_rows(X, y, delta=delta, loss=loss, unused=for_fresh_tasks)

        lineage = self._lineage()
        model = lineage.models[0]
        if split is None:
            is_ordered = method == "holdout" and model.layout.time is not None
            split = "ordered" if is_ordered else "random"
        options = CertifyOptions(
            method=method,
            bound=bound,
            n_support=n_support,
            delta=self._delta(delta),
            loss=loss,
            split=split,
            quantile=quantile,
        )
        return certifying.on_fresh_tasks(
            lineage, EncodedTable.of(model, X, y, self.verbose), options
        )

    def _certify_later_rows(
        self, X: Any, y: Any, *, delta: float | None, loss: Loss | str | None, unused: dict
    ) -> Certificate:
        """Do `certify` with method="test". The `unused` arguments must all be None."""
        lineage = self._lineage()
        model = lineage.models[0]
        for name, value in unused.items():
            if value is not None:
                raise ValueError(
                    f'{name} is for fresh tasks, and method="test" does not use it. Leave {name} '
                    'out, or pass fresh tasks with method="holdout" or method="bound".'
                )

        labelled = EncodedTable.of(model, X, y, self.verbose)
        family = model.family
        outputs = model.outputs(labelled.table, self.verbose)
        predicted = family.targets.decode(family.decide(outputs)[0].numpy())
        claim = model.prior.claim(self._delta(delta), loss)
        test = certifying.later_rows(lineage, labelled)
        certificate = unseen_rows_certificate(family, claim, test, predicted)
        return replace(certificate, _model_certifies_gain=True)

    @validate_params({"delta": CERTIFY_CONSTRAINTS["delta"]}, prefer_skip_nested_validation=True)
    def certify_gain(
        self,
        X: Any = None,
        y: Any = None,
        *,
        baseline: Any = "constant",
        delta: float | None = None,
    ) -> GainCertificate:
        """Certify how much lower the model's loss is than a baseline's, on average over tasks.

        The loss is the Brier score for classes. For numbers it is the capped squared error, as a
        share of its largest value. Both answer the same rows, so this can show a gain where
        `certificate_` does not beat a constant.

        Parameters
        ----------
        X, y : DataFrame or array, and array-like, default=None
            Later rows of known tasks, rows of fresh tasks, or both, as for `certify`. They are
            predicted by the model as it is now, and each task counts once. Without them, the result
            comes from the held-out tasks, and speaks of new ones as `certificate_` does.
        baseline : {"constant", "shared"} or array-like, default="constant"
            "constant" is the best constant answer on the training tasks. "shared" is this model
            with no rows of the task, so it measures what adapting gains. An array has another
            model's predictions for X, made before y was known. For classes, those are probabilities
            of shape (n_rows, n_classes), in the order of `classes_`.
        delta : float in (0, 1), default=None
            The certificate fails with at most this probability. None is the estimator's.

        Returns
        -------
        GainCertificate
            Its `value` is a lower limit. If that is above 0, the model is the better one.

        Examples
        --------
        >>> import numpy as np
        >>> from skmeta import GroupedRegressor
        >>> school, hours = np.arange(600) % 100, np.random.default_rng(0).uniform(0, 5, 600)
        >>> X, y = np.column_stack([school, hours]), school % 3 + 2 * hours
        >>> model = GroupedRegressor(groups=0, random_state=0).fit(X[:400], y[:400])
        >>> model.certify_gain(X[400:], y[400:]).beats_baseline
        True
        """
        if (X is None) != (y is None):
            raise ValueError(
                "Only one of X and y was given. Pass both X and y to certify on those rows, or "
                "neither to use the held-out tasks."
            )
        gains.check_baseline(baseline, has_rows=X is not None)
        lineage = self._lineage()
        model = lineage.models[0]
        if X is None:
            return gains.on_held_out_tasks(model, baseline, delta=self._delta(delta))
        labelled = EncodedTable.of(model, X, y, self.verbose)
        return gains.on_later_rows(
            lineage, labelled, baseline, delta=self._delta(delta), verbose=self.verbose
        )
