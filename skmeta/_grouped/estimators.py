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

    The model learns a prior from the tasks, and adapts it to each task with that task's own rows.
    For a task that it does not know, it predicts from the prior alone.

    Parameters
    ----------
    estimator : estimator, default=None
        The meta-learner that learns the prior. None is a `PACBayesMetaClassifier` with default
        settings. You can pass:

        - A `PACBayesMetaClassifier`. The grouped model prepares the columns for it, by filling in
          missing numbers, booleans and dates, and by encoding categories.
        - A `PACBayesMetaClassifier` with a `preprocessor`, or a pipeline that ends in a
          `PACBayesMetaClassifier`. Your transformers then get the columns as they are.
        - A `FrozenEstimator` of one of those, or of a fitted grouped model, to use its prior
          without training. A grouped model is the better choice, as it knows by their ids which
          tasks its prior has seen.

        Set `holdout` on the grouped model, and not on the meta-learner.
    groups : str, int, or list of them
        The name or the position of the column of task ids, or a list of columns that together make
        the id. Ids may have any type, and 7, 7.0 and "7" are the same id. With several columns,
        such as region and shop, a new shop in a known region starts from that region's level.
    order_by : str or int, default=None
        The column of numbers or dates that puts a task's rows in time order. The model can then
        follow each task's drift, and continue a trend. Certificates then cover a task's later rows,
        in the period that was measured. `predict` uses this column if X has it.
    ordinal : "auto", bool or list, default="auto"
        Whether the classes have an order, as in `PACBayesMetaClassifier`. Any value but "auto"
        overrides the `ordinal` of `estimator`.
    categorical_features : list of str or int, default=None
        Columns to read as categories whatever they hold, such as a product's number.
    text_features : dict, default=None
        Maps the name or the position of each column of texts to a transformer, such as a
        `PretrainedEncoder` or a `TfidfVectorizer`. A copy of the transformer is fitted on the
        distinct texts of the training tasks, without labels. A missing text is read as the empty
        string. The fitted copy is part of `estimator_`, and keeps what it has learned, such as a
        vocabulary, even after `forget`.
    pooled_estimator : classifier, default=None
        Any scikit-learn classifier, such as `HistGradientBoostingClassifier`. It learns from the
        encoded rows of all tasks together, and its prediction becomes one more feature. That helps
        where columns interact. Five copies are fitted, so that each training task gets its
        predictions from a copy that never saw that task.
    holdout : int, float or "auto", default="auto"
        The number or the fraction of tasks to keep out of training, so that the certificate can be
        measured on them. The model still adapts to these tasks and predicts for them. "auto" holds
        out none of fewer than 20 tasks, a quarter of 20 to 200 tasks, 50 of 200 to 400 tasks, and
        an eighth of more.
    random_state : int, RandomState or None, default=None
        Seeds the choice of held-out tasks, and the meta-learner. None uses the `random_state` of
        the meta-learner.
    verbose : int, default=0
        Show progress bars if positive.

    Attributes
    ----------
    certificate_ : Certificate
        An upper limit on the error on new tasks, which covers the preprocessing too. To measure it,
        `fit` predicts each row of a held-out task from the rows before it, and the first row from
        the prior alone. `partial_fit` does not change the certificate.
    certified_bound_ : float
        The value of `certificate_`.
    estimator_ : Pipeline
        The fitted preprocessing and meta-learner. It holds no rows and no ids. Nor does it hold a
        category that only one or two tasks had, so it reads such a category as unknown.
    classes_ : ndarray of shape (n_classes,)
        The labels found in any task, sorted.
    ordinal_ : bool
        Whether the classes were taken to have an order.
    n_tasks_ : int
        The number of tasks that the model holds rows of.
    n_features_in_ : int
        The number of columns in the table, the ids included.
    feature_names_in_ : ndarray of str
        The names of the columns, if they had any. The columns of later tables are then found by
        name, and may come in any order.

    Notes
    -----
    This estimator keeps every row with its id and its target, so **a saved model holds your data**.
    To share only what was learned, save `estimator_`.

    Several threads may call its methods at once. Each call sees the model as it was before a change
    or as it is after it, and never halfway.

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
        """Add rows to known or new tasks, and adapt to them without training again.

        The prior and all other tasks stay as they are. The result is the same whether you add rows
        in one call or in several. A call that fails changes nothing. If the model is not fitted
        yet, this method does what `fit` does.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            New rows, with their task ids. Rows that you pass twice count twice.
        y : array-like of shape (n_rows,)
            The labels. Each must be in `classes_` or in `classes`.
        classes : array-like, default=None
            Labels that the model does not have yet. The model keeps rows with these labels, but
            learns from them only when you call `refit`.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts, on the same scale as the weights that `fit` got. A weight of 2
            has the same effect as passing the row twice.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight=sample_weight, classes=classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities for each row, with the model of the row's own task.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            Rows of known or new tasks, in any order.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The rows are in the order of X, and the columns in the order of `classes_`.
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

        The parts add up to the prediction on the link's scale. With p from `predict_proba`, their
        sum is:

        - for two classes, the log-odds log(p / (1 - p)) of the second class in `classes_`;
        - for ordered classes, the log-odds of being above a class, averaged over all classes but
          the highest;
        - for other classes, log(p) of the class `label`, minus the mean of log(p) over all classes.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            Rows of known or new tasks. A row's result does not depend on the other rows.
        label : label, default=None
            The class to explain. Pass it if there are three or more unordered classes, and leave it
            out if the classes are ordered. With two classes, passing the first class flips the sign
            of every part.

        Returns
        -------
        DataFrame or structured array
            A table with a row for each row of X, from the same library as the X of `fit`. It has
            these columns:

            - ``(baseline)`` is the mean prediction for a new task, over typical rows from those
              that the model holds.
            - Then come the contributions of each feature and of `order_by`. If `groups` names
              several columns, each larger group that the model uses, such as the region, has a
              contribution too.
            - ``(task)`` is what the task's own rows added. It is 0 for a new task. If X already has
              a column of that name, this one is called ``(task)_2``.

        Notes
        -----
        The contributions are Shapley values of the prediction for a new task, estimated from a
        fixed sample of orders of the columns. Where the model is linear, a contribution is the
        column's coefficient times the value's distance from the column's mean. Contributions
        describe the model, and need not be causes.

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
        """Predict, for each row, a set of classes that is likely to contain the true class.

        The set has a single class where the model is sure, and more classes where it is not.

        The sets are calibrated on the held-out tasks, separately for tasks with no rows, with a few
        rows, and with many. So `confidence_level` holds for new tasks. It is not promised for the
        tasks that `fit` got.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            Rows of known or new tasks, in any order.
        confidence_level : float in (0, 1), default=0.9
            The share of rows whose true class should be in their set.
        delta : float in (0, 1), default=None
            With None, the coverage reaches `confidence_level` on average over the data sets that
            you might have fitted on. That takes at least 9 held-out tasks for 0.9, and 99 for 0.99.
            With fewer, you get a warning, and the sets rest on the model's own probabilities.

            With a number, the coverage is certified with confidence 1 - `delta`, as in
            `certify_coverage`. Too few held-out tasks then raise an error.

        Returns
        -------
        ndarray of bool, of shape (n_rows, n_classes)
            True for the classes in each row's set, in the order of `classes_`. No set is empty, and
            a higher `confidence_level` never gives a smaller set. If the classes have an order, a
            set has no gap in it.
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
            Later rows and their labels, as for `certify`. The certificate then covers these known
            tasks, and with `order_by` each task counts once. If you leave X and y out, the
            threshold is measured on the held-out tasks, and the certificate covers the first rows
            of new tasks.
        precision, recall : float in (0, 1), default=None
            The lowest precision and the lowest recall that you accept. Pass one or both, and choose
            them before you see a result.
        pos_label : label, default=None
            The positive class. With two classes, None is the second class in `classes_`.
        delta : float in (0, 1), default=None
            The certificate is wrong with at most this probability. None uses the `delta` of the
            meta-learner in `estimator`, which is 0.05 by default.

        Returns
        -------
        Certificate
            Treat a row as positive if its probability is at least the certificate's `threshold`. If
            no threshold can be certified, `threshold` is None, and the certificate says what would
            be needed.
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

    It works like `GroupedClassifier`, for targets that are numbers, and also predicts intervals. It
    keeps every row, so **a saved model holds your data**.

    Parameters
    ----------
    estimator : estimator, default=None
        As in `GroupedClassifier`, but with a `PACBayesMetaRegressor`.
    family : {"auto", "gaussian", "poisson", "gamma", "tweedie", "beta"}, default="auto"
        The kind of target, as in `PACBayesMetaRegressor`. Any value but "auto" overrides the
        `family` of `estimator`.
    exposure : str or int, default=None
        The column that a row's expected target is proportional to, such as the days that a shop was
        open. That column is not used as a feature. An exposure needs a family with a log link:
        "poisson", "gamma" or "tweedie". With "auto", `fit` chooses among those.
    groups, order_by, categorical_features, text_features, pooled_estimator
        As in `GroupedClassifier`, except that `pooled_estimator` is a regressor.
    holdout, random_state, verbose
        As in `GroupedClassifier`.

    Attributes
    ----------
    certificate_ : Certificate
        An upper limit on the mean absolute error on new tasks, with each error capped. It covers
        the preprocessing too.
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
        """Predict each row's target, with the model of the row's own task.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            Rows of known or new tasks, in any order.
        return_std : bool, default=False
            Whether to also return how far each target is expected to lie from its prediction, as a
            standard deviation.

        Returns
        -------
        ndarray of shape (n_rows,), or a pair of them
            The predictions, and with `return_std` also the standard deviations.
        """
        model = self._model
        return numeric_answers(model.family, self._outputs(model, X), return_std=return_std)

    def explain(self, X: Any) -> Any:
        """Split each row's prediction into a baseline, its columns' parts, and its task's part.

        The parts add up to the prediction on the link's scale. Depending on `family_`, their sum
        is:

        - for "gaussian", the prediction itself;
        - for "poisson", "gamma" and "tweedie", the prediction's natural logarithm;
        - for "beta", the log-odds log(p / (1 - p)) of the prediction p.

        `predict` may clip an answer to the range of the targets, as at the end of a rating scale.
        The parts then add up to the value before clipping.

        An `exposure` has a contribution too: its logarithm, minus the mean logarithm of the
        exposures that the model holds. An exposure of 0 counts as exp(-700).

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            Rows of known or new tasks. A row's result does not depend on the other rows.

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
        """Predict an interval for each row's target, calibrated on the held-out tasks.

        Parameters
        ----------
        X, confidence_level, delta
            As in `GroupedClassifier.predict_set`. If too few tasks were held out and `delta` is
            None, you get a warning, and the intervals come from the model's own estimate of its
            error, as in `PACBayesRegressor.predict_interval`.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper end of each interval.
        """
        family, outputs, limits = self._calibrated_outputs(X, confidence_level, delta)
        return coverage.intervals(family, outputs, limits, confidence_level)
