"""What the grouped estimators do, for any kind of target."""

import warnings
from abc import ABC
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions, validate_params
from sklearn.utils.validation import check_is_fitted, validate_data

from skmeta._base import all_or_nothing
from skmeta._certificates.claim import Claim
from skmeta._certificates.of_fit import too_few_tasks
from skmeta._certificates.options import CERTIFY_CONSTRAINTS, CertifyOptions
from skmeta._certificates.record import Certificate, voided, warn_if_vacuous
from skmeta._certificates.screening import complain_of_seen, left_out_note
from skmeta._certificates.unseen_rows import TestRows, unseen_rows_certificate
from skmeta._foreign import surroundings
from skmeta._grouped import columns, training
from skmeta._grouped.history import History
from skmeta._grouped.later_rows import screen_later_rows
from skmeta._grouped.serving import Server
from skmeta._grouped.table import Layout, Table, TaskRuns
from skmeta._meta_learner import BaseMetaLearner
from skmeta._preprocessing import refuse_without_steps
from skmeta._prior import memories_of
from skmeta._runtime.hashing import runs
from skmeta._runtime.seeds import Stream, derive, root_seed
from skmeta._seen.callers import Surroundings
from skmeta._seen.memory import Memory
from skmeta._tasks import splits
from skmeta._tasks.validation import Pooled, Task
from skmeta._unwrap import unwrap
from skmeta._versioned import State, VersionedEstimator
from skmeta.bounds import Bound
from skmeta.losses import Loss

# More would hardly change the prior or its certificate, and each is a Python object there.
_MOST_TRAINING_TASKS, _MOST_HELD_OUT = 10_000, 5_000
_ENOUGH_HELD_OUT, _LEAST_HELD_OUT = 50, 0.125
_MOST_PIECES = 256  # of later rows, each of which costs a call of the transformers
_NONE_HELD_OUT = (
    "no task was held out. Set holdout=, or call certify on later rows or on fresh tasks."
)
_LATER_ROWS = "For the tasks that you have, call certify on later rows."


class BaseGrouped(MetaEstimatorMixin, VersionedEstimator, ABC):
    _meta_class: ClassVar[type[BaseMetaLearner]]
    _parameter_constraints: ClassVar[dict] = {
        "estimator": [BaseMetaLearner, Pipeline, FrozenEstimator, None],
        "groups": [str, Integral, list, tuple],
        "order_by": [str, Integral, None],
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
        holdout: float | str = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.groups = groups
        self.order_by = order_by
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

    def _state(self) -> State:
        if "_history" not in vars(self):
            return self.__dict__
        return vars(self) | {"_history": self._history.packed(), "_layout": vars(self._layout)}

    def _attributes(self, state: State, version: int) -> State:
        if "_history" not in state:
            return state
        history, layout = History.unpacked(state["_history"]), Layout(**state["_layout"])
        return state | {"_history": history, "_layout": layout}

    @property
    def _meta(self) -> BaseMetaLearner:
        check_is_fitted(self)
        return unwrap(self.estimator_)[1]

    def fit(self, X: Any, y: Any) -> Self:
        """Hold out some tasks, learn the prior on the others, certify it, and keep all rows.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            The rows of all tasks, in any order, with their ids.
        y : array-like of shape (n_rows,)
            Their targets.

        Returns
        -------
        self
        """
        return self._fit(X, y, None)

    def _fit(self, X: Any, y: Any, classes: Any) -> Self:
        with all_or_nothing(self):
            if isinstance(y, str):
                raise ValueError(f"y must hold the targets: fit(X.drop(columns={y!r}), X[{y!r}]).")
            kind, X = self._checked_meta()._targets_kind, columns.as_table(X)
            validate_data(self, X, y, skip_check_array=True)
            layout = Layout.of(X, self.groups, self.order_by)
            table = layout.read(self, X, with_times=True)
            if not len(table.keys):
                raise ValueError("The table has no rows.")
            self._layout, tasks = replace(layout, id_kinds=table.id_kinds), table.tasks()
            y = kind.check(y, table.keys)
            if not isinstance(self.estimator, FrozenEstimator):
                _warn_unless_grouped(tasks, self.groups)
            held_out, others = self._split(tasks)
            self.estimator_ = self.estimator
            if not isinstance(self.estimator, FrozenEstimator):
                labels = kind.one_of_each(y)
                labels = labels if classes is None else np.union1d(labels, classes)
                self.estimator_ = self._fit_prior(table, tasks, others, y, labels)
            self._server.check_rows_stay_apart(table)
            self._history = History((self._server.segment(table, tasks, y),))
            self.n_tasks_ = len(tasks.keys)
            if not isinstance(self.estimator, FrozenEstimator) and (
                isinstance(self.estimator, Pipeline) or self._meta.prior_._front
            ):
                trained = np.sort(tasks.keys[others[:_MOST_TRAINING_TASKS]])
                training.remember(self._meta, self._history.of(trained)[0])
            marks: tuple[Memory, ...] = ()
            if isinstance(self.estimator, FrozenEstimator):
                marks = self._server.seen_by_transformers(table, y, tasks.rows_of(held_out))
            outside = surroundings(self)
            self.certificate_ = self._certify_fit(tasks.keys[held_out], marks, outside)
            if not outside.is_trial and self.n_tasks_ > 1:
                warn_if_vacuous(self.certificate_, stacklevel=4)
        return self

    def _checked_meta(self) -> BaseMetaLearner:
        given = self.estimator if self.estimator is not None else self._meta_class()
        meta = (
            unwrap(given)[1] if isinstance(given, FrozenEstimator) else training.last_step(given)[1]
        )
        if not isinstance(meta, self._meta_class):
            raise ValueError(
                f"estimator must be a {self._meta_class.__name__}, a pipeline that ends in one, or "
                f"a FrozenEstimator of either; got a {type(meta).__name__}."
            )
        if not meta._targets_kind.are_shared:
            raise ValueError("One table needs classes that all tasks share: shared_classes=True.")
        if not isinstance(given, FrozenEstimator) and meta.holdout != 0:
            meta._refuse_unused("the grouped estimator's own holdout decides", "holdout")
        if isinstance(given, FrozenEstimator) and not unwrap(given)[0]:
            refuse_without_steps(meta.prior_, self)
        return meta

    def _split(self, tasks: TaskRuns) -> tuple[np.ndarray, np.ndarray]:
        """The held-out tasks and the others, in an order that does not depend on their ids."""
        seed = (
            getattr(self._checked_meta(), "random_state", None)
            if self.random_state is None
            else self.random_state
        )
        rng = np.random.default_rng(derive(root_seed(seed), Stream.HOLDOUT))
        order = rng.permutation(np.argsort(np.minimum.reduceat(tasks.order, tasks.starts)))
        count = splits.n_held_out(self.holdout, len(order))
        if self.holdout == "auto":  # here the held-out tasks are also served, by a weaker prior
            count = min(count, max(_ENOUGH_HELD_OUT, int(_LEAST_HELD_OUT * len(order))))
        return order[: min(count, _MOST_HELD_OUT)], order[count:]

    def _fit_prior(
        self, table: Table, tasks: TaskRuns, others: np.ndarray, y: np.ndarray, labels: np.ndarray
    ) -> Pipeline:
        estimator, chosen = self.estimator, others[:_MOST_TRAINING_TASKS]
        if estimator is None:
            # Adapting all layers to so many tasks would take hours in every `predict`.
            estimator = self._meta_class(
                adapt_layers="auto" if len(chosen) == len(others) else "last"
            )
        params: dict[str, Any] = {"verbose": self.verbose} if self.verbose else {}
        if self.random_state is not None:
            params["random_state"] = self.random_state
        rows = tasks.order[runs(tasks.starts[chosen], tasks.sizes[chosen])]
        ids = np.repeat(table.ids(tasks.order[tasks.starts[chosen]]), tasks.sizes[chosen])
        return training.fit_prior(estimator, table.features(rows), y[rows], ids, labels, **params)

    def _certify_fit(
        self, keys: np.ndarray, marks: tuple[Memory, ...], outside: Surroundings
    ) -> Certificate:
        options = CertifyOptions("holdout", split=self._usual_split)
        if not len(keys):
            blank = self._claim().blank("holdout", "a betting limit", np.zeros(1))
            too_few = self.holdout == "auto" and too_few_tasks(
                self.n_tasks_, blank.delta, _LATER_ROWS
            )
            reason = f"no task was held out, as {too_few}" if too_few else _NONE_HELD_OUT
            return voided(replace(blank, n_tasks=0), reason)
        outside = outside._replace(obstacle=outside.reason("Move that into estimator=."))
        by_key = self._history.of(np.sort(keys))[0].split()
        tasks = [by_key[rank] for rank in np.argsort(np.argsort(keys))]
        return self._meta._certify_checked(
            dict(enumerate(tasks)), options, self._meta._held_out + marks, outside
        )

    @property
    def _usual_split(self) -> str:
        return "random" if self._layout.time is None else "ordered"

    @property
    def certified_bound_(self) -> float:
        """The value of `certificate_`."""
        return self.certificate_.value

    def _claim(self, delta: float | None = None, loss: Loss | str | None = None) -> Claim:
        return self._meta._claim(delta or self._given_delta, loss)

    @property
    def _given_delta(self) -> float | None:
        """That of `estimator` as it is now, since `set_params` does not reach the fitted copy."""
        return getattr(training.last_step(self.estimator)[1], "delta", None)

    def _partial_fit(self, X: Any, y: Any, classes: Any) -> Self:
        if not hasattr(self, "estimator_"):
            return self._fit(X, y, classes)
        table = self._layout.read(self, X, with_times=True)
        tasks, y = table.tasks(), self._meta._targets.check(y, table.keys)
        if len(y):
            history = self._history.plus(self._server.segment(table, tasks, y))
            n_new = int(np.count_nonzero(self._history.counts(tasks.keys) == 0))
            self.__dict__.update(_history=history, n_tasks_=self.n_tasks_ + n_new)
        return self

    @property
    def _server(self) -> Server:
        check_is_fitted(self)
        return Server(self.estimator_, self.n_features_in_, self.verbose)

    def _outputs(self, X: Any) -> torch.Tensor:
        return self._server.outputs(self._layout.read(self, X, with_times=False), self._history)

    def _offered(
        self, X: Any, y: Any
    ) -> tuple[Table, np.ndarray, TaskRuns, tuple[Pooled, np.ndarray]]:
        """The table, its checked targets, its tasks, and their encoded rows with their times."""
        targets, table = self._meta._targets, self._layout.read(self, X, with_times=True)
        tasks, y = table.tasks(), targets.check(y, table.keys)
        if not len(y):
            raise ValueError("The table has no rows.")
        segment = self._server.segment(table, tasks, y, certifying=True)
        return table, y, tasks, (Pooled(segment.X, segment.y, tasks.sizes), segment.times)

    def _test_rows(self, X: Any, y: Any, also_fitted_on: tuple[Memory, ...] = ()) -> TestRows:
        meta, (table, y, tasks, offered) = self._meta, self._offered(X, y)
        pieces = np.array_split(tasks.order, min(len(tasks.keys), _MOST_PIECES))
        marks = self._server.seen_by_transformers(table, y, pieces)
        test = screen_later_rows(
            offered,
            self._history.of(tasks.keys),
            meta._targets,
            memories_of(meta.prior_) + marks,
            also_fitted_on,
        )
        back = np.argsort(tasks.order)
        screened = test.screened._replace(seen=test.screened.seen[back])
        return TestRows(test.y[back], test.identities[back], screened, test.n_support)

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
            Rows that neither `fit` nor `partial_fit` has got. Any that they did are left out, and
            if most were, the call is refused. Pass new rows to `partial_fit` only afterwards.
        y : array-like of shape (n_rows,)
            Their targets.
        method : {"test", "holdout", "bound"}, default="test"
            "test" bounds the loss of `predict` on new rows of these tasks, in this mix. The others
            are as in `PACBayesMetaClassifier.certify`, and take only tasks with unknown ids.
        bound, n_support, delta, loss, split, quantile
            As in `PACBayesMetaClassifier.certify`. "test" takes only `delta` and `loss`. With
            `order_by`, the `split` of "holdout" is "ordered" unless you say otherwise.

        Returns
        -------
        Certificate
        """
        meta = self._meta
        if method == "test":
            given = {"bound": bound, "n_support": n_support, "split": split, "quantile": quantile}
            if names := [name for name, value in given.items() if value is not None]:
                raise ValueError(f'{names[0]} is for fresh tasks. Use method="holdout" or "bound".')
            test = self._test_rows(X, y)
            return unseen_rows_certificate(self._claim(delta, loss), test, self.predict(X))
        split = split or (self._usual_split if method == "holdout" else "random")
        delta = delta or self._given_delta
        options = CertifyOptions(method, bound, n_support, delta, loss, split, quantile)
        table, y, tasks, (offered, _) = self._offered(X, y)
        known = self._history.counts(tasks.keys) > 0
        remedy = 'Use tasks with new ids, or method="test" for later rows of known ones.'
        complain_of_seen(known.sum(), len(known), "tasks", remedy, 0)
        firsts = np.minimum.reduceat(tasks.order, tasks.starts)
        fresh = np.flatnonzero(~known)[np.argsort(firsts[~known])]
        named: dict[Any, Task] = dict(
            zip(table.ids(firsts[fresh]), offered.select(fresh).split(), strict=True)
        )
        marks = self._server.seen_by_transformers(table, y, tasks.rows_of(fresh))
        certificate = meta._certify_checked(named, options, meta._held_out + marks)
        notes = (left_out_note(known.sum(), len(known), "tasks", "have known ids"),) * bool(
            known.any()
        )
        return replace(certificate, notes=notes + certificate.notes)


def _warn_unless_grouped(tasks: TaskRuns, groups: Any) -> None:
    if len(tasks.keys) == 1 or tasks.sizes.max() == 1:
        what = "the same id in every row" if len(tasks.keys) == 1 else "another id in every row"
        warnings.warn(
            f"groups={groups!r} has {what}, so nothing can be learned about how tasks differ. "
            "Name the column that says whose row each is.",
            stacklevel=4,
        )
