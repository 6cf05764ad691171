"""What the grouped estimators do, for any kind of target."""

import warnings
from abc import ABC
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skmeta._certificates.of_fit import too_few_tasks
from skmeta._certificates.options import CERTIFY_CONSTRAINTS, CertifyOptions, Claim
from skmeta._certificates.record import Certificate, noted, voided, warn_if_vacuous
from skmeta._certificates.screening import TestRows, left_out_note, refuse_if_seen
from skmeta._certificates.seen.own_rows import find_stored
from skmeta._certificates.seen.rows import Hashed, Offered, with_raw
from skmeta._certificates.unseen_rows import unseen_rows_certificate
from skmeta._compose.callers import Surroundings, surroundings
from skmeta._compose.walk import walk
from skmeta._data import splits
from skmeta._data.rows import Rows
from skmeta._estimators.base import all_or_nothing
from skmeta._estimators.diagnostics import warn_of_targets
from skmeta._estimators.functions import unwrap
from skmeta._estimators.grouped.frame import as_table
from skmeta._estimators.grouped.ids import warn_of_other_spellings
from skmeta._estimators.grouped.later_rows import screen_later_rows
from skmeta._estimators.grouped.serving import Server, raw_of
from skmeta._estimators.grouped.store import RowStore, Segment
from skmeta._estimators.grouped.table import Layout, Table, TaskRuns
from skmeta._estimators.grouped.training import Split, fit_server
from skmeta._estimators.meta import BaseMetaLearner
from skmeta._estimators.preprocessing import cells_around, refuse_without_steps
from skmeta._families.base import Family
from skmeta._runtime.hashing import runs
from skmeta._runtime.kept import keeping_embeddings
from skmeta._runtime.seeds import root_seed
from skmeta._runtime.sklearn_private import HasMethods, StrOptions, validate_params
from skmeta._runtime.versioned import State, VersionedEstimator
from skmeta._saving import format_2
from skmeta.bounds import Bound
from skmeta.losses import Loss

_NONE_HELD_OUT = (
    "no task was held out. Set holdout=, or call certify on later rows or on fresh tasks."
)
_ALL_KNOWN = "the frozen model has every one of these tasks. Call certify on later rows."
_NO_IDS = (
    "The frozen estimator holds no ids. This assumes that it was trained on none of these tasks, "
    "not even on other rows of theirs."
)
_UNWEIGHTED = "Rows had weights. This counts each row alike, and leaves out those of weight 0."
_LATER_ROWS = "For the tasks that you have, call certify on later rows."


class BaseGrouped(MetaEstimatorMixin, VersionedEstimator, ABC):
    _meta_class: ClassVar[type[BaseMetaLearner]]
    exposure: Any = None
    estimator_: Any
    _layout: Layout
    _server: Server
    _outer_rows: np.ndarray | None = None  # hashes of what went into a pipeline around this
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

    def _state(self) -> State:
        state = dict(vars(self))
        if "_store" in state:
            state["_store"], state["_layout"] = self._store.packed(), vars(self._layout)
            state["_server"] = self._server.encoder, self._server.keys, self._server.folds
        return state

    def _attributes(self, state: State, version: int) -> State:
        state = format_2.upgraded_grouped(state) if version < 3 else state
        if "_store" in state:
            state["_store"] = RowStore.unpacked(state["_store"])
            state["_layout"] = Layout(**state["_layout"])
            state["_server"] = Server(state["estimator_"], *state["_server"])
        return state

    @property
    def _family(self) -> Family:
        return self._meta._family

    @property
    def _meta(self) -> BaseMetaLearner:
        check_is_fitted(self)
        return self._server.meta

    @property
    def _frozen_model(self) -> "BaseGrouped | None":
        """The grouped model that `estimator` freezes, which knows whom its prior has seen."""
        part = walk(self.estimator)[0] if isinstance(self.estimator, FrozenEstimator) else None
        return (
            part.model if part and not part.steps and isinstance(part.model, BaseGrouped) else None
        )

    def _lineage(self) -> list["BaseGrouped"]:
        """This model, and the frozen ones that its prior came through."""
        return [self, *(self._frozen_model._lineage() if self._frozen_model else ())]

    @property
    def _notes(self) -> tuple[str, ...]:
        return (_NO_IDS,) if isinstance(self._lineage()[-1].estimator, FrozenEstimator) else ()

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
        with all_or_nothing(self), keeping_embeddings():
            if isinstance(y, str):
                raise ValueError(f"y must hold the targets: fit(X.drop(columns={y!r}), X[{y!r}]).")
            meta, X = self._checked_meta(), as_table(X)
            validate_data(self, X, y, skip_check_array=True)
            layout = Layout.of(
                X, self.groups, self.order_by, self.exposure, self.categorical_features
            )
            if (frozen := self._frozen_model) and frozen._layout.widths is None:
                layout = replace(layout, widths=None)  # or it would not know its own ids
            table, kind = layout.read(X, type(self).__name__, with_times=True), meta._family_kind
            if not len(table.keys):
                raise ValueError("The table has no rows.")
            outside = surroundings(self)
            cells = cells_around(outside, {None: (X, y)})
            table, y = table.to_learn_from(kind.check(y, table.keys), sample_weight)
            if not len(y):
                raise ValueError(
                    "No row is left to learn from, as every weight or exposure is zero."
                )
            self._layout, tasks = layout.with_ids_of(table), table.tasks()
            seed = root_seed(meta.random_state if self.random_state is None else self.random_state)
            known = _known(self._lineage()[1:], tasks.keys)
            held_out = (split := Split.of(tasks, known, self.holdout, seed)).held_out
            if frozen:
                self._server = replace(frozen._server, estimator=FrozenEstimator(frozen.estimator_))
            elif isinstance(self.estimator, FrozenEstimator):
                self._server = Server(self.estimator)
            else:
                _warn_unless_grouped(tasks, self.groups)
                labels = kind.one_of_each(y)
                labels = labels if classes is None else np.union1d(labels, classes)
                given = self.pooled_estimator, self._layout, table, y, labels, split, outside
                estimator = meta if self.estimator is None else self.estimator
                self._server = fit_server(estimator, self._own_params(), *given)
            self.estimator_ = self._server.estimator
            self._server.check_rows_stay_apart(table)
            rows = self._server.rows(table, tasks, y, self.verbose)
            self._store, self.n_tasks_ = RowStore((Segment(tasks.keys, rows),)), rows.n_tasks
            self._warn_of_targets(table, tasks, rows)
            outer = None
            if cells is not None and len(cells) == X.shape[0]:
                outer = _hashed(cells[table.numbers], rows.y, tasks.order)
            self._outer_rows = outer.examples if outer else None
            if len(held_out):
                self.certificate_ = self._certify_fit(table, tasks, rows, held_out, known, outside)
            else:
                self.certificate_ = self._no_certificate(known)
            if not outside.is_trial and self.n_tasks_ > 1:
                warn_if_vacuous(self.certificate_, stacklevel=4)
        return self

    def _own_params(self) -> dict[str, Any]:
        """Parameters of this estimator that override the meta-learner's."""
        given = {"verbose": self.verbose or None, "random_state": self.random_state}
        return {name: value for name, value in given.items() if value is not None}

    def _warn_of_targets(self, table: Table, tasks: TaskRuns, rows: Rows) -> None:
        """`rows` are the table's, and are already stored with their tasks' earlier ones."""
        if not any(marks.any() for marks, _ in self._family.doubts(rows)):
            return
        whole = self._store.of(tasks.keys)
        places = runs(whole.starts + whole.sizes - rows.sizes, rows.sizes)
        numbers = np.full(len(whole.y), -1)
        numbers[places] = table.numbers[tasks.order]
        given = self._meta._learner.settings.in_unit_weights(whole)
        warn_of_targets(
            self._family, given, lambda i: f"row {numbers[i]} of the table", numbers >= 0
        )

    def _checked_meta(self) -> BaseMetaLearner:
        given = self.estimator if self.estimator is not None else self._meta_class()
        if frozen := self._frozen_model:
            check_is_fitted(frozen)
            given = FrozenEstimator(frozen.estimator_)
        meta = unwrap(given)[1] if isinstance(given, FrozenEstimator) else _last_step(given)
        if not isinstance(meta, self._meta_class):
            raise ValueError(
                f"estimator must be a {self._meta_class.__name__}, a pipeline that ends in one, or "
                f"a FrozenEstimator of either or of a grouped model; got a {type(meta).__name__}."
            )
        for name in ("categorical_features", "pooled_estimator"):
            if getattr(self, name) is not None and (
                given is not meta or meta.preprocessor is not None
            ):
                raise ValueError(
                    f"{name} would have no effect, as estimator reads the columns in its own way. "
                    "Leave it out."
                )
        pooled = self.pooled_estimator
        if pooled is not None and is_classifier(pooled) != is_classifier(self):
            wanted = "classifier" if is_classifier(self) else "regressor"
            raise ValueError(f"pooled_estimator must be a {wanted}; got {pooled!r}.")
        if not meta._family_kind.are_shared:
            raise ValueError("One table needs classes that all tasks share: shared_classes=True.")
        if not isinstance(given, FrozenEstimator) and meta.holdout != 0:
            meta._refuse_unused("the grouped estimator's own holdout decides", "holdout")
        if not isinstance(given, FrozenEstimator) and meta.adapt_layers == "last":
            meta._refuse_unused("the last layer's prior is not drawn here", "hyper_posterior_std")
        if isinstance(given, FrozenEstimator) and not unwrap(given)[0]:
            refuse_without_steps(meta.prior_, self)
        return meta

    def _no_certificate(self, known: np.ndarray) -> Certificate:
        blank = self._claim().blank("holdout", "a betting limit", np.zeros(0))
        too_few = self.holdout == "auto" and too_few_tasks(self.n_tasks_, blank.delta, _LATER_ROWS)
        reason = f"no task was held out, as {too_few}" if too_few else _NONE_HELD_OUT
        return voided(blank, _ALL_KNOWN if known.all() else reason)

    def _certify_fit(
        self,
        table: Table,
        tasks: TaskRuns,
        rows: Rows,
        held_out: np.ndarray,
        known: np.ndarray,
        outside: Surroundings,
    ) -> Certificate:
        offered = self._offered(table, tasks, rows, held_out)
        offered = replace(offered, obstacle=outside.reason("Move that into estimator=."))
        options = CertifyOptions("holdout", split=self._usual_split)
        certificate = self._meta._certify(offered, options, outside)
        certificate = replace(certificate, period=table.period(tasks.rows_of(held_out)))
        weighted = () if table.weights is None else (_UNWEIGHTED,)
        certificate = self._among_parents(certificate)
        return noted(certificate, _known_note(known) + weighted + self._notes + outside.notes)

    def _among_parents(self, certificate: Certificate) -> Certificate:
        """Tasks of one region are alike, so they are independent only given the regions."""
        if len(self._layout.ids) == 1 or certificate.is_vacuous:
            return certificate
        nested = "whose parents, such as regions, are those of the measured ones"
        return replace(certificate, conditions=(*certificate.conditions, nested))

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
        return getattr(_last_step(self.estimator), "delta", None)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        if not hasattr(self, "estimator_"):
            return self._fit(X, y, sample_weight, classes)
        table = self._table(X)
        table, y = table.to_learn_from(self._family.check(y, table.keys), sample_weight)
        if len(y):
            rows = self._server.rows(table, tasks := table.tasks(), y, self.verbose)
            if encoder := self._server.own_encoder:
                encoder.warn_of_new_values(self._server.in_own_order(table).features)
            store = self._store.plus(Segment(tasks.keys, rows))
            n_new = int(np.count_nonzero(self._store.counts(tasks.keys) == 0))
            with all_or_nothing(self):
                self.__dict__.update(_store=store, n_tasks_=self.n_tasks_ + n_new)
                self._warn_of_targets(table, tasks, rows)
        return self

    def _table(self, X: Any, with_times: bool = True) -> Table:
        check_is_fitted(self)
        table = self._layout.read(X, type(self).__name__, with_times)
        if self._layout.widths and (is_new := self._store.counts(table.keys) == 0).any():
            firsts = np.flatnonzero(is_new)[np.unique(table.keys[is_new], return_index=True)[1]]
            warn_of_other_spellings(
                table.ids.take(firsts),
                self._layout.widths,
                lambda keys: self._store.counts(keys) > 0,
            )
        return table

    def _outputs(self, X: Any) -> torch.Tensor:
        table = self._table(X, with_times=False)
        return self._server.outputs(table, self._store, self.verbose)

    def _read(self, X: Any, y: Any) -> tuple[Table, TaskRuns, Rows]:
        """Rows to certify on."""
        table = self._table(X)
        tasks, y = table.tasks(), self._family.check(y, table.keys)
        if not len(y):
            raise ValueError("The table has no rows.")
        return table, tasks, self._server.rows(table, tasks, y, self.verbose, certifying=True)

    def _raw(self, table: Table) -> np.ndarray | None:
        return raw_of(self._server.all_steps, self._server.in_own_order(table))

    def _offered(self, table: Table, tasks: TaskRuns, rows: Rows, chosen: np.ndarray) -> Offered:
        rows = with_raw(rows.select(chosen), self._raw(table.take(tasks.rows_of(chosen))))
        rows = replace(rows, time=None) if table.clock is None else rows
        return Offered(rows, table.names(tasks.order[tasks.starts[chosen]]), have_ids=True)

    def _test_rows(self, X: Any, y: Any, raw: np.ndarray | None = None) -> TestRows:
        table, tasks, rows = self._read(X, y)
        offered = self._offered(table, tasks, rows, np.arange(rows.n_tasks))
        stores = [(each._store, each._layout.time is not None) for each in self._lineage()]
        test = screen_later_rows(offered, tasks.keys, stores, self._meta.prior_._training_rows)
        if (stored := self._outer_rows) is not None and (
            outer := _hashed(raw, test.y, tasks.order)
        ):
            # A transformer can give its training rows other values later, as TargetEncoder does.
            found = find_stored(outer, stored, np.array([len(stored)]), has_copies=False)
            test = test._replace(is_suspect=test.is_suspect | found.suspects)
        period = table.period(tasks.order[test.is_counted])
        return test._replace(period=period, notes=test.notes + self._notes).take(
            np.argsort(tasks.order)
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
            return unseen_rows_certificate(
                self._family, self._claim(delta, loss), test, self.predict(X)
            )
        split = split or (self._usual_split if method == "holdout" else "random")
        delta = delta or self._given_delta
        options = CertifyOptions(method, bound, n_support, delta, loss, split, quantile)
        table, tasks, rows = self._read(X, y)
        known = _known(self._lineage(), tasks.keys)
        remedy = 'Use tasks with new ids, or method="test" for later rows of known ones.'
        refuse_if_seen(known.sum(), len(known), "tasks", remedy)
        if known.any():
            warnings.warn(f"{_known_note(known)[0]} {remedy}", stacklevel=3)
        fresh = (order := tasks.by_first_row())[~known[order]]
        certificate = meta._certify(self._offered(table, tasks, rows, fresh), options)
        certificate = self._among_parents(certificate)
        certificate = replace(certificate, period=table.period(tasks.rows_of(fresh)))
        return noted(certificate, _known_note(known) + self._notes)


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def _known(models: list[BaseGrouped], keys: np.ndarray) -> np.ndarray:
    return sum((each._store.counts(keys) for each in models), np.zeros(len(keys))) > 0


def _known_note(known: np.ndarray) -> tuple[str, ...]:
    note = left_out_note(known.sum(), len(known), "tasks", "have known ids")
    return (note,) if known.any() else ()


def _hashed(cells: np.ndarray | None, y: np.ndarray, order: np.ndarray) -> Hashed | None:
    """A table's rows as one task."""
    return (
        None
        if cells is None or len(cells) != len(y)
        else Hashed(cells[order], y, np.array([len(y)]))
    )


def _warn_unless_grouped(tasks: TaskRuns, groups: Any) -> None:
    if len(tasks.keys) == 1 or tasks.sizes.max() == 1:
        what = "the same id in every row" if len(tasks.keys) == 1 else "another id in every row"
        warnings.warn(
            f"groups={groups!r} has {what}, so nothing can be learned about how tasks differ. "
            "Name the column that says whose row each is.",
            stacklevel=4,
        )
