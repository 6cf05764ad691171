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
        """Set parameters, as in scikit-learn.

        ``estimator__<parameter>`` also works when `estimator` is None, and then sets that parameter
        on a default meta-learner. ``text_features__<column>`` sets the transformer of a column of
        texts, and ``text_features__<column>__<parameter>`` sets one of that transformer's
        parameters.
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
        """The certificate for new tasks, which `fit` measured on the held-out tasks."""
        return self._model.certificate

    @property
    def certified_bound_(self) -> float:
        """The value of `certificate_`."""
        return self.certificate_.value

    @property
    def n_tasks_(self) -> int:
        """The number of tasks that the model holds rows of."""
        return self._model.n_tasks

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the table that `fit` got."""
        return len(self._model.layout.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns in the table that `fit` got, if they were all strings."""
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
        """Learn the prior, measure its certificate, and adapt to every task.

        Some tasks are held out of training, and the certificate is measured on them. The model
        keeps the rows of all tasks, the held-out ones included.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            The rows of all tasks, in any order, with the column of task ids.
        y : array-like of shape (n_rows,)
            The targets.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts in learning. Only the ratios matter: a row with the mean weight
            counts as one row. A row of weight 0 is dropped. Certificates ignore the weights, and
            count all other rows alike.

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
        """Erase the rows and the ids of some tasks.

        The model then treats these tasks as new. Its answers for other tasks do not change. A
        category that only the erased tasks had, such as an address, is erased too, and becomes an
        unknown category.

        The prior's weights, the classes and the calibration still reflect the erased tasks until
        you call `refit`. Nothing is erased from a transformer or a frozen model that you supplied.
        For example, a transformer in `text_features` keeps its vocabulary.

        Parameters
        ----------
        ids : list
            The ids of the tasks to erase. Each id is a tuple if `groups` names several columns. An
            unknown id raises an error, and then nothing is erased.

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
        """Learn the preprocessing, prior and certificate again, from the rows that the model holds.

        The result is that of `fit` on those rows. If the first `fit` ran inside a search or a
        pipeline, the new certificate still allows for that.

        While `refit` runs, other threads can go on using the old model, and any rows that they add
        are passed on to the new model. If `refit` fails, the old model is unchanged.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        return self._train(partial(fitting.refit, self._plan()))

    # Answering.

    def summary(self) -> Summary:
        """Report what the model has learned: effects with intervals, and how tasks differ.

        The effects are estimated on all the rows that the model holds, as a mixed model with random
        slopes would estimate them. The intervals allow for rows of one task being alike. The
        effects are associations, and need not be causes.

        Returns
        -------
        Summary
            Print it for a short report. Its attribute `effects` has the effects as a table.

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
        """Return a table of each task's level and effects, like a mixed model's coefficients.

        The numbers are on the link's scale: the target's units, its logarithm, or log-odds. They
        are computed from the model's predictions for typical rows. A task with few rows stays close
        to the prior, so such tasks look more alike than they are.

        Parameters
        ----------
        ids : list, default=None
            The ids of the tasks to report. Each id is a tuple if `groups` names several columns. An
            unknown id counts as a task with no rows, and gets the effects that all tasks share.
            None reports every known task, in the order in which the tasks first appeared.

        Returns
        -------
        DataFrame or structured array
            A table with a row for each id, from the same library as the X of `fit`. After the id,
            it has these columns:

            - `n_rows` is the number of the task's rows that the model holds.
            - `level` is how far the task's predictions lie above those for a new task, and
              `level_std` is the uncertainty of `level`, as a standard deviation.
            - ``effect_<column>`` is the effect of raising a numeric column by 1. It is the shared
              effect plus the task's own.
            - ``effect_<column>_<value>`` is the effect of a category. The column's 12 commonest
              values are each compared with the one of them that comes first in the alphabet. If
              another column already has that name, the name is ``effect_<column>=<value>``.

            With three or more unordered classes, the level and each effect have a column for each
            class.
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
        """Certify the coverage of the predicted sets or intervals, for new tasks.

        The certificate covers only a call of `predict_set` or `predict_interval` that passes the
        same `confidence_level` and `delta`. The printed certificate shows that call.

        Parameters
        ----------
        confidence_level : float in (0, 1), default=0.9
            The share of targets that the sets or intervals must contain.
        delta : float in (0, 1), default=None
            The certificate is wrong with at most this probability. None uses the `delta` of the
            meta-learner in `estimator`, which is 0.05 by default.

        Returns
        -------
        Certificate
            Its `mean_size` is the mean size of the sets or intervals. If too few tasks were held
            out, the certificate is vacuous, and says how many tasks are needed.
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
        """Certify the loss on later rows of known tasks, or after adapting to fresh tasks.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            Rows that you have not passed to `fit` or `partial_fit`. So certify first, and call
            `partial_fit` afterwards. With `order_by`, a row counts only if it is later than all
            rows that the model holds of its task. A row that the model seems to hold already can
            only raise the bound.
        y : array-like of shape (n_rows,)
            The targets.
        method : {"test", "holdout", "bound"}, default="test"
            "test" bounds the loss of `predict` on further rows of the tasks in X, with the tasks in
            the same proportions as in X. With `order_by`, each task counts once instead, however
            many rows it has.

            "holdout" and "bound" certify the loss on new tasks, as in
            `PACBayesMetaClassifier.certify`. They use only tasks whose ids the model does not know.
        bound, n_support, delta, loss, split, quantile
            As in `PACBayesMetaClassifier.certify`. Of these, ``method="test"`` takes only `delta`
            and `loss`. The default `split` is "random", but it is "ordered" for
            ``method="holdout"`` if the model has `order_by`. Without `order_by`,
            ``split="prequential"`` takes each task's rows in a random order.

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

    @validate_params(
        {
            "cap": [Interval(Real, 0, None, closed="neither"), None],
            "delta": CERTIFY_CONSTRAINTS["delta"],
        },
        prefer_skip_nested_validation=True,
    )
    def certify_gain(
        self,
        X: Any = None,
        y: Any = None,
        *,
        baseline: Any = "constant",
        cap: float | None = None,
        delta: float | None = None,
    ) -> GainCertificate:
        """Certify how much lower the model's loss is than a baseline's, on average over tasks.

        The model and the baseline are compared on the same rows. So this method can show a gain
        even where `certificate_` does not beat the constant answer.

        For classes, the loss is the Brier score. For numbers, it is the capped squared error,
        divided by its largest possible value.

        Parameters
        ----------
        X, y : DataFrame or array, and array-like, default=None
            Later rows of known tasks, rows of fresh tasks, or both, as for `certify`. The model
            predicts these rows without adapting to them, and each task counts once. If you leave X
            and y out, the gain is measured on the held-out tasks, and is certified for new tasks,
            as `certificate_` is.
        baseline : {"constant", "shared"} or array-like, default="constant"
            What to compare the model with.

            - "constant" is the best constant answer on the training tasks.
            - "shared" is this model without any rows of the task, so the gain is what adapting
              brings.
            - An array holds another model's predictions for X, made before y was known. For
              classes, pass probabilities of shape (n_rows, n_classes), in the order of `classes_`.
        cap : float, default=None
            For numbers, the most that one miss counts for, in the target's unit. It needs X and y,
            and you must choose it before you see the result. None is the cap of `certificate_`.
        delta : float in (0, 1), default=None
            The certificate is wrong with at most this probability. None uses the `delta` of the
            meta-learner in `estimator`, which is 0.05 by default.

        Returns
        -------
        GainCertificate
            Its `value` is a lower limit on the gain. If `value` is above 0, the model is certified
            to be better than the baseline.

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
        gains.check_cap(cap, model.family, has_rows=X is not None)
        if X is None:
            return gains.on_held_out_tasks(model, baseline, delta=self._delta(delta))
        labelled = EncodedTable.of(model, X, y, self.verbose)
        return gains.on_later_rows(
            lineage, labelled, baseline, cap=cap, delta=self._delta(delta), verbose=self.verbose
        )
