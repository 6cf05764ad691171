"""`GroupedClassifier` and `GroupedRegressor`, the public estimators on one table.

`BaseGrouped` fits, stores rows and certifies. Each class here adds what depends on the kind of
target: how the model's outputs become labels, probabilities, sets, numbers or intervals.
"""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.frozen import FrozenEstimator

from skmeta._certificates import coverage
from skmeta._certificates.record import Certificate
from skmeta._estimators.meta_learners import PACBayesMetaClassifier, PACBayesMetaRegressor
from skmeta._estimators.targets import FAMILY, ORDINAL, family_name, numeric_answers
from skmeta._estimators.unwrap import unwrap
from skmeta._families.categorical import Classes
from skmeta._families.ordinal import OrderedClasses
from skmeta._grouped import decisions
from skmeta._grouped.base import COVERAGE_CONSTRAINTS, FRACTION, BaseGrouped
from skmeta._grouped.certifying import EncodedTable
from skmeta._grouped.decisions import ThresholdSearch
from skmeta._grouped.explaining import explanation_table
from skmeta._grouped.parameters import last_step
from skmeta._runtime.sklearn_private import validate_params


class GroupedClassifier(ClassifierMixin, BaseGrouped):
    """A classifier for one table that holds many small tasks, such as one for each customer.

    It learns a prior from the tasks, and answers each row from that prior and the earlier rows
    of the row's own task. A task that it does not know gets the prior alone.

    Parameters
    ----------
    estimator : estimator, default=None
        A `PACBayesMetaClassifier`, which gets the table's numbers, booleans and dates imputed and
        its categories encoded. One with a `preprocessor`, or a pipeline that ends in
        one, gets the columns as they are. It takes no `holdout` of its own. A `FrozenEstimator`
        of a fitted one, or better of a grouped model, is used without training. None has default
        settings.
    groups : str, int, or list of them
        The name or the position of the column of task ids, or of several that together make one.
        Ids may have any type, and 7, 7.0 and "7" are one id. With several columns, a new shop in a
        known region starts from the region's level.
    order_by : str or int, default=None
        The column of numbers or dates that puts a task's rows in time order. Certificates then
        speak of a task's later rows, in the period that was measured. Tasks may then drift, and a
        trend goes on. `predict` uses the column if X has it.
    ordinal : "auto", bool or list, default="auto"
        Whether the classes have an order, as in `PACBayesMetaClassifier`. Any other value than
        "auto" overrides that of `estimator`.
    categorical_features : list of str or int, default=None
        Columns to read as categories whatever they hold, such as a product's number.
    text_features : dict, default=None
        Maps the name or position of a column of texts to a transformer, such as a
        `PretrainedEncoder` or a `TfidfVectorizer`. A copy is fitted on the list of the training
        tasks' distinct texts, with no labels. A missing text is the empty one. The copy is part of
        `estimator_`, and keeps what it holds, such as a vocabulary, also after `forget`.
    pooled_estimator : classifier, default=None
        Any scikit-learn model, such as `HistGradientBoostingClassifier`. Five copies learn from the
        encoded rows of all tasks together, and their answer is one more column. A training task
        gets that of a copy that never saw it. It helps where columns interact.
    holdout : int, float or "auto", default="auto"
        Count or fraction of the tasks that nothing is fitted on, and that certify. They still get
        their models. "auto" is none below 20 tasks, a quarter up to 200, then 50, and an eighth
        from 400 on.
    random_state : int, RandomState or None, default=None
        Seeds the held-out tasks and the meta-learner. None leaves that to the meta-learner's own.
    verbose : int, default=0
        Show progress bars if positive.

    Attributes
    ----------
    certificate_ : Certificate
        Bounds the error on new tasks, preprocessing included. Each row of a held-out task is
        predicted from those before it, the first from none. `partial_fit` does not change it.
    certified_bound_ : float
        Its value.
    estimator_ : Pipeline
        The fitted preprocessing and meta-learner. It holds no rows, no ids, and no category
        that only one or two tasks had; it reads such a value as an unknown one.
    classes_ : ndarray of shape (n_classes,)
        The labels found in any task, sorted.
    ordinal_ : bool
        Whether they were taken to have an order.
    n_tasks_ : int
        The tasks that have rows.
    n_features_in_ : int
        Columns of the table, ids included.
    feature_names_in_ : ndarray of str
        Their names, if they had any. Later tables are then read by name, in any order.

    Notes
    -----
    This estimator keeps every row with its id and its target, so **a saved one
    holds your data**. To share what was learned, save `estimator_`.
    Threads may call all of its methods at once. Each sees it before a change or after it.

    The prior is learned from at most 400,000 rows, and certified on at most 5,000 tasks.

    Examples
    --------
    >>> import pandas as pd
    >>> from skmeta import GroupedClassifier
    >>> offers = pd.DataFrame({"customer": [*range(30)] * 8, "kind": ["bar"] * 120 + ["tea"] * 120})
    >>> accepted = (offers["customer"] % 2 == 0) == (offers["kind"] == "bar")
    >>> model = GroupedClassifier(groups="customer", random_state=0)
    >>> model = model.set_params(estimator__adapt_layers="last").fit(offers, accepted)
    >>> model.predict(pd.DataFrame({"customer": [4, 5], "kind": "bar"}))
    array([ True, False])
    """

    _meta_class = PACBayesMetaClassifier

    _parameter_constraints: ClassVar[dict] = BaseGrouped._parameter_constraints | ORDINAL

    def __init__(
        self,
        estimator: Any = None,
        *,
        groups: Any,
        order_by: Any = None,
        ordinal: Any = "auto",
        categorical_features: Any = None,
        text_features: Mapping[Any, Any] | None = None,
        pooled_estimator: Any = None,
        holdout: float | str = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            estimator,
            groups=groups,
            order_by=order_by,
            categorical_features=categorical_features,
            text_features=text_features,
            pooled_estimator=pooled_estimator,
            holdout=holdout,
            random_state=random_state,
            verbose=verbose,
        )
        self.ordinal = ordinal

    @property
    def ordinal_(self) -> bool:
        """Whether the classes were taken to have an order."""
        return isinstance(self._family, OrderedClasses)

    def _meta_params(self) -> dict[str, Any]:
        params = super()._meta_params()
        if not isinstance(self.ordinal, str):
            params["ordinal"] = self.ordinal
        return params

    def _check_family(self, estimator: Any) -> None:
        if isinstance(estimator, FrozenEstimator) and not isinstance(self.ordinal, str):
            raise ValueError(
                "ordinal would have no effect, as estimator is frozen and is not trained again. "
                "Leave ordinal out."
            )

    @property
    def classes_(self) -> np.ndarray:
        """The labels found in any task."""
        return np.sort(cast(Classes, self._family).labels)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to known or new tasks. The prior and all other tasks stay as they are.

        In pieces or at once, the result is the same. A failure changes nothing. Before any `fit`,
        this is `fit`.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            New rows, with their ids. Rows that are passed twice count twice.
        y : array-like of shape (n_rows,)
            Their labels, among `classes_` or `classes`.
        classes : array-like, default=None
            Labels that the model does not have yet. Their rows are then kept, and `refit` learns
            them.
        sample_weight : array-like of shape (n_rows,), default=None
            In the units of the weights in `fit`. A weight of 2 equals the row sent twice.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight=sample_weight, classes=classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Compute class probabilities, each row's from its own task.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            Rows of known or new tasks, in any order.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Rows follow X, and columns follow `classes_`.
        """
        logits = self._outputs(self._model, X)[0].T  # (rows, classes)
        return logits.softmax(dim=1).numpy()

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's most probable class. See `predict_proba`."""
        model = self._model
        logits = self._outputs(model, X)[0]  # (classes, rows)
        return model.family.targets.decode(logits.argmax(dim=0).numpy())

    def explain(self, X: Any, *, label: Any = None) -> Any:
        """Split each row's prediction into a baseline, its columns' parts, and its task's part.

        A row sums to the prediction on the link's scale. With p from `predict_proba`, that is:

        - for two classes, the log-odds log(p / (1 - p)) of the second of `classes_`;
        - for ordered classes, the log-odds of being above a class, averaged over all but the top;
        - for other classes, log(p) of `label`, less the mean of log(p) over the classes.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            Rows of known or new tasks. A row's result does not depend on the others.
        label : label, default=None
            The class to explain. Three or more unordered classes need it, and ordered ones take
            none. With two classes, the first one's explanation is minus the second one's.

        Returns
        -------
        DataFrame or structured array
            Of the kind that `fit` got, with a row for each of X. ``(baseline)`` is a new task's
            mean prediction for typical rows among those that the model holds. Then comes the
            contribution of each feature, of `order_by`, and of each level of nested ids that the
            model uses, such as a region. ``(task)`` is what the task's own rows added, and is 0 for
            a new task. If X has a column called ``(task)``, ours is ``(task)_2``.

        Notes
        -----
        The contributions are Shapley values of a new task's prediction, from a fixed sample of
        orders of the columns. Where the model is linear, each is the column's coefficient times its
        distance from its mean. They describe the model, and need not be causes.

        Examples
        --------
        >>> from skmeta import GroupedClassifier
        >>> from skmeta.datasets import load_offers
        >>> X, y = load_offers(return_X_y=True)
        >>> model = GroupedClassifier(groups="customer", holdout=0, random_state=0)
        >>> model = model.set_params(estimator__max_iter=10).fit(X[:400], y[:400])
        >>> parts = model.explain(X[:1])
        >>> parts.columns[[0, -1]].tolist()
        ['(baseline)', '(task)']
        """
        return explanation_table(self._model, X, label=label, verbose=self.verbose)

    @validate_params(COVERAGE_CONSTRAINTS, prefer_skip_nested_validation=True)
    def predict_set(
        self, X: Any, confidence_level: float = 0.9, delta: float | None = None
    ) -> np.ndarray:
        """Mark, for each row, the classes that it may have: one where the model is sure.

        The sets are calibrated on the held-out tasks, separately for tasks with no rows, a few and
        many. So their level holds for new tasks. It is not promised for those that `fit` got.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            Rows of known or new tasks, in any order.
        confidence_level : float in (0, 1), default=0.9
            The share of rows whose class should be in their set.
        delta : float in (0, 1), default=None
            With None, the level holds on average over fits. If too few tasks were held out for
            that (9 for 0.9, and 99 for 0.99), there is a warning, and the sets rest on the model's
            own probabilities. With a number, the level is certified as `certify_coverage` says,
            and too few tasks are an error.

        Returns
        -------
        ndarray of bool, of shape (n_rows, n_classes)
            Columns follow `classes_`. No set is empty, and a higher level never gives a smaller
            one. If the classes have an order, a set has no gap in it.
        """
        family, outputs, limits = self._calibrated_outputs(X, confidence_level, delta)
        return coverage.sets(family, outputs, limits, confidence_level)

    @validate_params(
        {
            "precision": [FRACTION, None],
            "recall": [FRACTION, None],
            "delta": COVERAGE_CONSTRAINTS["delta"],
        },
        prefer_skip_nested_validation=True,
    )
    def certify_threshold(
        self,
        X: Any = None,
        y: Any = None,
        *,
        precision: float | None = None,
        recall: float | None = None,
        pos_label: Any = None,
        delta: float | None = None,
    ) -> Certificate:
        """Find a threshold on `predict_proba` that has a certified precision, recall or both.

        Parameters
        ----------
        X, y : DataFrame or array, and array-like, default=None
            Later rows and their labels, as for `certify`. The result then speaks of these known
            tasks, and with `order_by` each of them counts once. Without later rows it comes from
            the held-out tasks, and speaks of the first rows of new ones.
        precision, recall : float in (0, 1), default=None
            The least that the threshold must have. Choose them before seeing a result.
        pos_label : label, default=None
            The class to find. None is the second of two `classes_`.
        delta : float in (0, 1), default=None
            The certificate fails with at most this probability. None is the estimator's.

        Returns
        -------
        Certificate
            Flag the rows whose probability is at least its `threshold`. If none passes, that is
            None, and the certificate says what it would take.
        """
        asked = {"precision": precision, "recall": recall}
        targets = {measure: least for measure, least in asked.items() if least}
        if not targets:
            raise ValueError(
                "certify_threshold needs a precision, a recall, or both. Pass the lowest value "
                "that you accept, as in precision=0.8."
            )
        search, blank, label = self._threshold_search(X, y, pos_label=pos_label, delta=delta)
        if search is None:
            return blank
        return search.certificate(blank, targets, repr(label))

    def _threshold_search(
        self, X: Any, y: Any, *, pos_label: Any, delta: float | None
    ) -> ThresholdSearch:
        """Prepare the search on later rows, or on the held-out tasks if X and y are None."""
        if (X is None) != (y is None):
            raise ValueError(
                "Only one of X and y was given. Pass both X and y to certify on those rows, or "
                "neither to use the held-out tasks."
            )
        lineage = self._lineage()  # this model, and any frozen ones that its prior came from
        model = lineage.models[0]
        delta = self._delta(delta)
        positive = decisions.positive_class(model, pos_label)
        if X is None:
            return decisions.search_held_out(model, positive, delta=delta)
        labelled = EncodedTable.of(model, X, y, self.verbose)
        return decisions.search_later_rows(lineage, labelled, positive, delta=delta)


class GroupedRegressor(RegressorMixin, BaseGrouped):
    """A regressor for one table that holds many small tasks, such as one for each school.

    It is `GroupedClassifier` for targets that are numbers, and gives intervals too. A saved one
    holds your data.

    Parameters
    ----------
    estimator : estimator, default=None
        As in `GroupedClassifier`, but with a `PACBayesMetaRegressor`.
    family : {"auto", "gaussian", "poisson", "gamma", "tweedie", "beta"}, default="auto"
        As in `PACBayesMetaRegressor`. A named one overrides that of `estimator`.
    exposure : str or int, default=None
        The column that a row's expected target is proportional to, such as the days that a shop
        was open. It needs a log link, and is not a feature.
    groups, order_by, categorical_features, text_features, pooled_estimator
        As in `GroupedClassifier`.
    holdout, random_state, verbose
        As in `GroupedClassifier`.

    Attributes
    ----------
    certificate_ : Certificate
        Bounds the capped absolute error on new tasks, preprocessing included.
    family_ : str
        The family that was fitted.
    certified_bound_, estimator_, n_tasks_, n_features_in_, feature_names_in_
        As in `GroupedClassifier`.

    Examples
    --------
    >>> import numpy as np
    >>> from skmeta import GroupedRegressor, PACBayesMetaRegressor
    >>> school, hours = np.arange(300) % 30, np.random.default_rng(0).uniform(0, 5, 300)
    >>> meta = PACBayesMetaRegressor(adapt_layers="last", max_iter=100)
    >>> model = GroupedRegressor(meta, groups=0, random_state=0)
    >>> model = model.fit(np.column_stack([school, hours]), school + 2 * hours)
    >>> model.predict([[10, 1], [20, 1]]).round()
    array([12., 22.])
    """

    _meta_class = PACBayesMetaRegressor

    _parameter_constraints: ClassVar[dict] = (
        BaseGrouped._parameter_constraints | FAMILY | {"exposure": [str, Integral, None]}
    )

    def __init__(
        self,
        estimator: Any = None,
        *,
        groups: Any,
        order_by: Any = None,
        family: str = "auto",
        exposure: Any = None,
        categorical_features: Any = None,
        text_features: Mapping[Any, Any] | None = None,
        pooled_estimator: Any = None,
        holdout: float | str = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            estimator,
            groups=groups,
            order_by=order_by,
            categorical_features=categorical_features,
            text_features=text_features,
            pooled_estimator=pooled_estimator,
            holdout=holdout,
            random_state=random_state,
            verbose=verbose,
        )
        self.family = family
        self.exposure = exposure

    @property
    def family_(self) -> str:
        """The family that was fitted."""
        return family_name(self._family)

    def _meta_params(self) -> dict[str, Any]:
        params = super()._meta_params()
        if self.family != "auto":
            params["family"] = self.family
        return params

    def _check_family(self, estimator: Any) -> None:
        if isinstance(estimator, FrozenEstimator):
            family = family_name(unwrap(estimator).engine.family)
            if self.family not in ("auto", family):
                raise ValueError(
                    f"family is {self.family!r}, but the frozen estimator was fitted with "
                    f"{family!r}, and is not trained again. Leave family out."
                )
        else:
            family = last_step(estimator).family if self.family == "auto" else self.family
        if self.exposure is not None and family in ("gaussian", "beta"):
            raise ValueError(
                f"exposure needs a log link, which the family {family!r} does not have. Use "
                'family="poisson", "gamma" or "tweedie", or leave exposure out.'
            )

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to known or new tasks. See `GroupedClassifier.partial_fit`."""
        return self._partial_fit(X, y, sample_weight=sample_weight, classes=None)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict each row's target from its own task. See `PACBayesRegressor.predict`."""
        model = self._model
        return numeric_answers(model.family, self._outputs(model, X), return_std=return_std)

    def explain(self, X: Any) -> Any:
        """Split each row's prediction into a baseline, its columns' parts, and its task's part.

        A row sums to the prediction on the link's scale, which depends on `family_`:

        - for "gaussian", the prediction itself;
        - for "poisson", "gamma" and "tweedie", its natural logarithm;
        - for "beta", its log-odds log(p / (1 - p)).

        Where `predict` clips an answer to the targets' range, as at the end of a rating scale, the
        sum is the value before clipping. The sum includes any `exposure`, whose contribution is its
        logarithm less the mean logarithm. An exposure of 0 counts as exp(-700).

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            Rows of known or new tasks. A row's result does not depend on the others.

        Returns
        -------
        DataFrame or structured array
            As in `GroupedClassifier.explain`.

        Examples
        --------
        >>> import numpy as np
        >>> from skmeta import GroupedRegressor
        >>> school, hours = np.arange(300) % 30, np.random.default_rng(0).uniform(0, 4, 300)
        >>> model = GroupedRegressor(groups=0, family="gaussian", holdout=0, random_state=0)
        >>> model = model.set_params(estimator__max_iter=10)
        >>> model = model.fit(np.column_stack([school, hours]), school % 3 + 2 * hours)
        >>> parts = model.explain([[2, 4.0]])  # two hours more than the mean, at a good school
        >>> parts["1"].round(), parts["(task)"].round()
        (array([4.]), array([1.]))
        """
        return explanation_table(self._model, X, label=None, verbose=self.verbose)

    @validate_params(COVERAGE_CONSTRAINTS, prefer_skip_nested_validation=True)
    def predict_interval(
        self, X: Any, confidence_level: float = 0.9, delta: float | None = None
    ) -> np.ndarray:
        """Compute an interval for each row's target, calibrated on the held-out tasks.

        Parameters
        ----------
        X, confidence_level, delta
            As in `GroupedClassifier.predict_set`. With too few held-out tasks and no `delta`, the
            intervals rest on the model's own, as in `PACBayesRegressor.predict_interval`.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper ends.
        """
        family, outputs, limits = self._calibrated_outputs(X, confidence_level, delta)
        return coverage.intervals(family, outputs, limits, confidence_level)
