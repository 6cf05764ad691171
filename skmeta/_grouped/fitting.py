"""From a user's table to a fitted grouped model.

`fit` reads the table, and holds some tasks out. It has `training` fit the encoder and the prior on
the other tasks, unless the user gave frozen ones. It then encodes and stores all rows, and has
`certifying` measure the held-out tasks.

An *ancestor* is a fitted grouped model that the user passed as `estimator`, in a `FrozenEstimator`.
Its prior is used as it is, so a task that an ancestor knows cannot be held out to certify it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from skmeta._certificates.gain import best_constant
from skmeta._certificates.of_fit import too_few_tasks
from skmeta._certificates.record import Certificate, warn_if_vacuous
from skmeta._compose.callers import Surroundings
from skmeta._data.rows import Rows
from skmeta._families.base import Family
from skmeta._families.ordinal import declared_order
from skmeta._grouped.certifying import EncodedTable, Lineage, as_one_task, with_certificates
from skmeta._grouped.frame import as_table
from skmeta._grouped.layout import Layout
from skmeta._grouped.recent import RecentPredictors
from skmeta._grouped.row_encoder import RowEncoder
from skmeta._grouped.snapshot import Snapshot
from skmeta._grouped.states import StoredStates
from skmeta._grouped.store import RowStore
from skmeta._grouped.table import Table, TaskRuns
from skmeta._grouped.training import Split, TrainingRowsOfTable, train_estimator
from skmeta._grouped.usual_ranges import UsualRanges
from skmeta._prior.preprocessing import cells_around
from skmeta._prior.prior import Prior
from skmeta._runtime.caches import caching_embeddings
from skmeta._runtime.seeds import root_seed
from skmeta._runtime.warn import warn

_NONE_HELD_OUT = (
    "no task was held out. Set holdout to a count or a fraction of the tasks and fit again, or "
    "call certify on later rows or on fresh tasks."
)
_ALL_KNOWN = (
    "the frozen model already knows every one of these tasks, so none could be held out. Call "
    "certify on later rows."
)
_MOVE_THE_STEP = (
    "Move that step into the grouped model, as in estimator=make_pipeline(step, meta_learner)."
)
_LATER_ROWS = "For the tasks that you have, call certify on later rows."


@dataclass(frozen=True, kw_only=True)
class GroupedPlan:
    """What a grouped estimator's parameters ask for. Most fields are the parameter of that name."""

    owner: str  # the estimator's name, for messages
    groups: Any
    order_by: Any
    exposure: Any
    categorical_features: Any
    text_features: Any
    estimator: Any  # a meta-learner, a pipeline that ends in one, or a frozen one of those
    meta_params: dict[str, Any]  # to set on the meta-learner, before it is fitted
    family_kind: type[Family]  # it checks the targets
    pooled_estimator: Any
    holdout: float | str
    random_state: Any
    verbose: int
    ancestors: Lineage  # the frozen grouped models that the prior came through


def refit(plan: GroupedPlan, old: Snapshot) -> Snapshot:
    """Fit on the rows that `old` holds.

    Any pipeline or search around the first `fit` has seen those rows, so it is allowed for again.
    """
    rows = old.raw_rows("refit")
    new = fit(
        plan,
        old.layout.table_of(rows.columns),
        rows.y,
        sample_weight=rows.weights,
        classes=old.announced_classes,
        surroundings=old.surroundings,
        earlier_order=old.declared_order,
    )
    return replace(new, outer_rows=old.outer_rows)


@caching_embeddings()
def fit(
    plan: GroupedPlan,
    X: Any,
    y: Any,
    *,
    sample_weight: Any,
    classes: Any,
    surroundings: Surroundings,
    earlier_order: list[Any] | None = None,
) -> Snapshot:
    """Fit a grouped model. `classes` are labels to make room for, besides those in `y`.

    Stored targets have lost their type, so `refit` passes the order that it declared.
    """
    order = declared_order(y) or earlier_order
    # If a pipeline is fitting this model: the rows as they went into that pipeline, as numbers.
    outer_cells = None if y is None else cells_around(surroundings, {None: (X, y)})
    layout, table, y = _read(plan, X, y, sample_weight)
    if classes is not None:
        classes = plan.family_kind.target_kind.check(classes, classes)
    tasks = table.tasks()
    is_known = plan.ancestors.knows(tasks.keys)
    split = Split.of(tasks, is_known, holdout=plan.holdout, seed=root_seed(plan.random_state))

    encoder = _frozen_encoder(plan)
    if encoder is None:
        _warn_unless_grouped(tasks, plan.groups)
        all_targets = plan.family_kind.target_kind.one_of_each(y)
        if classes is not None:
            all_targets = np.union1d(all_targets, classes)
        encoder = train_estimator(
            plan.estimator,
            TrainingRowsOfTable.of(layout, table, y, split=split, all_targets=all_targets),
            meta_params=plan.meta_params,
            text_transformers=layout.text_transformers(
                plan.text_features, categorical_features=plan.categorical_features
            ),
            pooled_estimator=plan.pooled_estimator,
            declared_order=order,
            surroundings=surroundings,
        )
    encoder.refuse_if_rows_mix(table)

    rows = encoder.rows(table, tasks, y, verbose=plan.verbose)
    # Their hashes let a later `certify` recognise rows that the pipeline's transformers have seen.
    outer_rows = None
    if outer_cells is not None and len(outer_cells) == table.X.shape[0]:
        outer = as_one_task(
            outer_cells[table.row_numbers[tasks.order]], encoder.prior.family, rows.y
        )
        outer_rows = tasks.keys.repeat(tasks.sizes), outer.examples
    model = Snapshot(
        owner=plan.owner,
        layout=layout,
        encoder=encoder,
        store=RowStore(),
        states=StoredStates() if encoder.prior.learner.keeps_states else RecentPredictors(),
        n_tasks=0,
        usual_ranges=_usual_ranges(plan, layout, encoder, table=table, tasks=tasks),
        certificate=_without_held_out_tasks(plan, encoder.prior, is_known),
        constant=_constant_of_training_tasks(encoder.prior.family, rows, split),
        surroundings=surroundings.settled(_MOVE_THE_STEP),
        outer_rows=outer_rows,
        announced_classes=classes,
        declared_order=order,
    )
    model = model.with_rows(table, tasks, y=y, rows=rows, verbose=plan.verbose)

    if len(split.held_out):
        model = with_certificates(
            model,
            EncodedTable(table, tasks, rows),
            split,
            is_known=is_known,
            notes=plan.ancestors.notes,
        )
    wants_certificate = plan.holdout != 0
    if wants_certificate and not surroundings.is_trial and rows.n_tasks > 1:
        warn_if_vacuous(model.certificate)
    return model


def _read(
    plan: GroupedPlan, X: Any, y: Any, sample_weight: Any
) -> tuple[Layout, Table, np.ndarray]:
    """Find the roles of the columns, and return the rows of positive weight, with targets."""
    if y is None:
        raise ValueError(f"{plan.owner} requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        raise ValueError(
            f"y is the string {y!r}, but y must hold the targets themselves. If that is a column "
            f"of X, call fit(X.drop(columns={y!r}), X[{y!r}])."
        )
    X = as_table(X)
    layout = Layout.of(
        X,
        groups=plan.groups,
        order_by=plan.order_by,
        exposure=plan.exposure,
        categorical_features=plan.categorical_features,
    )
    if any(ancestor.layout.keeps_id_types_apart for ancestor in plan.ancestors.models):
        layout = layout.keeping_id_types_apart()  # or a frozen model would not know its own ids
    table = layout.read(X, owner=plan.owner, with_times=True)
    if not len(table.keys):
        raise ValueError("The table has no rows.")
    table, y = table.to_learn_from(plan.family_kind.target_kind.check(y, table.keys), sample_weight)
    if not len(y):
        raise ValueError(
            "No row is left to learn from, as every row has a weight or an exposure of zero. Check "
            "sample_weight and the exposure column."
        )
    return layout.with_ids_of(table), table, y


def _frozen_encoder(plan: GroupedPlan) -> RowEncoder | None:
    """The encoder and the prior that the user gave ready-made, if any."""
    if plan.ancestors.models:
        encoder = plan.ancestors.models[0].encoder
        return replace(encoder, estimator=FrozenEstimator(encoder.estimator))
    if isinstance(plan.estimator, FrozenEstimator):
        return RowEncoder(plan.estimator)
    return None


def _constant_of_training_tasks(family: Family, rows: Rows, split: Split) -> np.ndarray:
    """The baseline of `certify_gain`. Like the prior, it must not depend on a held-out task."""
    # For a frozen prior, `split.training` may overlap the held-out tasks, so it will not do.
    training = np.delete(np.arange(len(rows.y)), rows.row_indices(split.held_out))
    offsets = None if rows.offset is None else rows.offset[training]
    return best_constant(family, rows.y[training], offsets, tasks=rows.task_of_row[training])


def _usual_ranges(
    plan: GroupedPlan, layout: Layout, encoder: RowEncoder, *, table: Table, tasks: TaskRuns
) -> UsualRanges | None:
    """The ranges of this table, or those that a frozen model has for the same features."""
    for ancestor in plan.ancestors.models:
        if ancestor.usual_ranges and ancestor.layout.feature_names == layout.feature_names:
            return ancestor.usual_ranges
    return UsualRanges.fit(table, tasks, encoder.numeric_features(layout, table))


def _without_held_out_tasks(plan: GroupedPlan, prior: Prior, is_known: np.ndarray) -> Certificate:
    """The vacuous certificate that a model keeps unless it holds tasks out."""
    reason = _NONE_HELD_OUT
    too_few = too_few_tasks(len(is_known), prior.delta, instead=_LATER_ROWS)
    if is_known.all():
        reason = _ALL_KNOWN
    elif too_few and plan.holdout == "auto":
        reason = f"no task was held out, as {too_few}"
    return prior.vacuous_certificate("holdout", reason, formula="a betting limit")


def _warn_unless_grouped(tasks: TaskRuns, groups: Any) -> None:
    if len(tasks.keys) == 1:
        fault = "the same id in every row"
    elif tasks.sizes.max() == 1:
        fault = "a different id in every row"
    else:
        return
    warn(
        f"groups={groups!r} has {fault}, so nothing can be learned about how tasks differ. Set "
        "groups to the column that says which task each row belongs to, such as a customer's id."
    )
