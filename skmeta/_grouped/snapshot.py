"""All that a fitted grouped model holds: an encoder, a prior, rows, states, and certificates.

A `Snapshot` never changes. `partial_fit` and `forget` make a new one, and the estimator swaps that
in. So a thread that has taken a snapshot sees the model from before a change or from after it.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch

from skmeta._certificates.coverage import Coverage
from skmeta._certificates.gain import HeldOutLosses
from skmeta._certificates.record import Certificate
from skmeta._certificates.thresholds import HeldOutCounts
from skmeta._compose.callers import Surroundings
from skmeta._data.rows import Rows, joined_by_task, joined_ranges
from skmeta._families.base import Family
from skmeta._grouped.background import Background, background_of
from skmeta._grouped.ids import warn_of_other_spellings
from skmeta._grouped.layout import Layout
from skmeta._grouped.recent import RecentPredictors
from skmeta._grouped.row_encoder import RowEncoder
from skmeta._grouped.states import StoredStates
from skmeta._grouped.store import RawRows, RowStore
from skmeta._grouped.table import Table, TaskRuns
from skmeta._grouped.usual_ranges import FEWEST_ROWS, UsualRanges
from skmeta._prior.diagnostics import warn_of_targets
from skmeta._prior.placement import Placement
from skmeta._prior.prior import Prior
from skmeta._prior.records import RECORDS
from skmeta._runtime.warn import warn
from skmeta._saving.records import State


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshot:
    """A grouped model at one moment."""

    owner: str  # the estimator's name, for messages
    layout: Layout  # which columns of the user's table are what
    encoder: RowEncoder  # it holds the prior, at the end of its pipeline
    store: RowStore
    states: StoredStates | RecentPredictors  # what each task's rows have taught
    n_tasks: int
    usual_ranges: UsualRanges | None = None  # of the numbers in the table of `fit`

    # What the held-out tasks showed.
    certificate: Certificate
    coverage: Coverage | None = None  # for sets and intervals
    counts: HeldOutCounts | None = None  # for thresholds
    held_out_losses: HeldOutLosses | None = None  # for gains
    constant: np.ndarray | None = None  # a gain's baseline. None in a model of an older format

    # What later certificates must allow for.
    surroundings: Surroundings = field(default_factory=Surroundings)  # of the first `fit`
    # If that `fit` was in a pipeline: each row's task key, and the hash of its cells and target as
    # they went into the pipeline. By these, `certify` recognises rows that the pipeline has seen.
    outer_rows: tuple[np.ndarray, np.ndarray] | None = None
    has_forgotten: bool = False  # whether the prior may have seen tasks whose ids are gone

    announced_classes: np.ndarray | None = None  # `classes` of `partial_fit`, for `refit`
    declared_order: list[Any] | None = None  # of the classes, by the type of `y`; for `refit`

    @property
    def prior(self) -> Prior:
        return self.encoder.prior

    @property
    def placement(self) -> Placement:
        return self.encoder.unwrapped.placement

    @property
    def family(self) -> Family:
        return self.prior.family

    def knows(self, keys: np.ndarray) -> np.ndarray:
        """Mark the keys whose tasks have rows."""
        return self.store.counts(keys) > 0

    def read(self, X: Any, *, with_times: bool = True) -> Table:
        """Sort out a user's table. It warns of a new id that is a known one in another spelling."""
        table = self.layout.read(X, owner=self.owner, with_times=with_times)
        if self.encoder.is_frozen and isinstance(table.X, np.ndarray):
            # An array has the columns of this model's `fit`, whose order a frozen one's may not be.
            table = table._replace(
                features=table.features._replace(names=self.layout.feature_names)
            )
        if not self.layout.widths:  # as when it `keeps_id_types_apart`
            return table
        is_known = self.knows(table.keys)
        if np.count_nonzero(is_known) < len(is_known):
            unknown_rows = np.flatnonzero(~is_known)
            _, firsts = np.unique(table.keys[unknown_rows], return_index=True)
            unknown_ids = table.ids.take(unknown_rows[firsts])
            warn_of_other_spellings(unknown_ids, self.layout.widths, self.knows)
        return table

    def read_to_predict(self, X: Any) -> Table:
        """Sort out rows that have no labels. It warns if many are far from those of `fit`."""
        table = self.read(X, with_times=False)
        if len(table.keys) >= FEWEST_ROWS and self.usual_ranges is not None:
            self.usual_ranges.warn_if_far(table)
        return table

    def with_times(self, table: Table) -> Table:
        """A row that comes without its time is answered for just after its task's last row."""
        lacks_time = np.isnan(table.times)
        if not np.count_nonzero(lacks_time):
            return table
        just_after = self.store.last_times(table.keys) + self.prior.learner.time_step
        return table._replace(times=np.where(lacks_time, just_after, table.times))

    def outputs(self, table: Table, verbose: int = 0) -> torch.Tensor:
        """The predictive outputs for the table's rows, of shape (1, outputs, rows)."""
        if not len(table.keys):
            raise ValueError("The table has no rows.")
        table = self.with_times(table)
        return self.states.outputs(table, encoder=self.encoder, store=self.store, verbose=verbose)

    def raw_rows(self, purpose: str) -> RawRows:
        """The rows as the user gave them, or a refusal that names the `purpose`."""
        self._require_raw_rows(purpose)
        return cast(RawRows, self.store.raw_rows())

    def _require_raw_rows(self, purpose: str) -> None:
        if not self.store.has_raw_rows:
            raise ValueError(
                f"{purpose} needs the raw rows, as you passed them, but this model was saved by an "
                "older release of skmeta, which did not keep them. Fit the model again on your "
                "table."
            )

    @cached_property
    def background(self) -> Background:
        """What `explain` compares rows with. It is never saved, nor handed to the next snapshot."""
        self._require_raw_rows("explain")
        if not self.n_tasks:
            raise ValueError(
                "explain compares a row with the rows that the model holds, but the model holds "
                "none. Add rows with partial_fit, or fit again."
            )
        return background_of(self.layout, self.encoder, self.store)

    # Adding rows.

    def plus(self, X: Any, y: Any, *, sample_weight: Any, classes: Any, verbose: int) -> "Snapshot":
        """The model with these rows added, as by `partial_fit`."""
        table = self.read(X)
        table, y = table.to_learn_from(self.family.targets.check(y, table.keys), sample_weight)
        announced = self._announced_with(classes)
        if not len(y):
            return replace(self, announced_classes=announced)
        if announced is not None:
            # An announced class waits for `refit`, and until then its rows teach nothing. Encoding
            # the other labels refuses any that is unknown.
            unannounced = y[~np.isin(y, announced)]
            self.family.targets.encode(unannounced, unannounced)

        tasks = table.tasks()
        rows = self.encoder.rows(
            table, tasks, y, verbose=verbose, allow_unknown_labels=announced is not None
        )
        if self.encoder.table_encoder:
            features = self.encoder.in_fitted_order(table).features
            self.encoder.table_encoder.warn_of_new_values(features)
        if table.time_column:
            self._warn_of_repeats(table, tasks, rows)
        return replace(self, announced_classes=announced).with_rows(
            table, tasks, y=y, rows=rows, verbose=verbose
        )

    def with_rows(
        self, table: Table, tasks: TaskRuns, *, y: np.ndarray, rows: Rows, verbose: int
    ) -> "Snapshot":
        """The model with a table stored and adapted to. `rows` are that table, encoded."""
        self._warn_of_outliers(table, tasks, rows)
        store = self.store.plus(table, tasks, y=y, rows=rows)
        states = self.states.plus(
            tasks.keys, rows, encoder=self.encoder, store=store, verbose=verbose
        )
        n_new_tasks = int(np.count_nonzero(~self.knows(tasks.keys)))
        return replace(self, store=store, states=states, n_tasks=self.n_tasks + n_new_tasks)

    def _announced_with(self, classes: Any) -> np.ndarray | None:
        """Return the classes announced so far, together with these."""
        if classes is None:
            return self.announced_classes
        classes = self.family.targets.check(classes, classes)
        # This refuses labels of another type. `certifying=True` lets unknown ones through.
        self.family.targets.encode(classes, classes, certifying=True)
        earlier = classes if self.announced_classes is None else self.announced_classes
        return np.union1d(classes, earlier)

    def _warn_of_repeats(self, table: Table, tasks: TaskRuns, rows: Rows) -> None:
        if not (table.times <= self.store.last_times(table.keys)).any():
            return
        is_repeat = self.store.repeats(tasks.keys, rows)
        if is_repeat.any():
            first = table.row_numbers[tasks.order][is_repeat].min()
            warn(
                f"{is_repeat.sum():,} of these rows, such as row {first}, equal a row that the "
                "model already holds for their task, in time and target too. They were added, and "
                "so count twice. If a batch was sent twice, call forget on those tasks, and then "
                "pass all of their rows to partial_fit once."
            )

    def _warn_of_outliers(self, table: Table, tasks: TaskRuns, rows: Rows) -> None:
        """Warn of targets among these new `rows` that will not be learned as they are."""
        # The family marks targets that it will not take at face value, such as far outliers.
        if not any(is_doubted.any() for is_doubted, _ in self.family.doubts(rows)):
            return
        # A target that recurs in its task is no outlier, so the task's earlier rows count too.
        together = joined_by_task([self.store.of(tasks.keys), rows]) if self.n_tasks else rows
        stored = self.prior.learner.settings.in_unit_weights(together)
        new_rows = joined_ranges(stored.starts + stored.sizes - rows.sizes, rows.sizes)
        numbers_in_table = np.full(len(stored.y), -1)
        numbers_in_table[new_rows] = table.row_numbers[tasks.order]
        warn_of_targets(
            self.family,
            stored,
            lambda row: f"row {numbers_in_table[row]} of the table",
            among=numbers_in_table >= 0,
        )

    # Forgetting tasks.

    def without(self, ids: Any, *, must_be_known: bool = True) -> "Snapshot":
        """The model without these tasks, as by `forget`."""
        id_columns = self.layout.id_frame(ids)
        keys = self.layout.hash_ids(id_columns).keys()
        is_known = self.knows(keys)
        if must_be_known and not is_known.all():
            parts = [column[is_known.argmin()] for column in id_columns.columns]
            shown = parts[0] if len(parts) == 1 else tuple(parts)
            raise ValueError(f"The model has no task with the id {shown!r}. Nothing was forgotten.")
        if not is_known.any():
            return self

        store = self.store.without(keys)
        outer_rows = self.outer_rows
        if outer_rows is not None:
            outer_keys, outer_hashes = outer_rows
            stays = ~np.isin(outer_keys, keys)
            outer_rows = outer_keys[stays], outer_hashes[stays]
        return replace(
            self,
            encoder=self._encoder_for(store).without_tasks(keys),
            store=store,
            n_tasks=self.n_tasks - len(np.unique(keys[is_known])),
            outer_rows=outer_rows,
            has_forgotten=True,
            states=self.states.without(keys),
        )

    def _encoder_for(self, remaining: RowStore) -> RowEncoder:
        """The encoder, without the categories that no remaining row has."""
        full_encoder = self.encoder.full_encoder
        # A frozen encoder is the user's own object, and was not learned from these rows.
        if full_encoder is None or self.encoder.is_frozen:
            return self.encoder
        if not full_encoder.holds_categories:
            return self.encoder
        rows = remaining.raw_rows()
        assert rows is not None  # a full encoder was always saved along with the raw rows
        id_columns, features = self.layout.frames_of(rows.columns)
        has_nested_ids = len(self.layout.ids) > 1
        parents = self.layout.hash_ids(id_columns).parents() if has_nested_ids else []
        return self.encoder.with_categories_of(features, parents)

    # Saving.

    def to_state(self) -> State:
        return {
            "owner": self.owner,
            "layout": vars(self.layout),
            "encoder": {
                "estimator": self.encoder.estimator,
                "full_encoder": self.encoder.full_encoder,
                "training_keys": self.encoder.training_keys,
                "training_folds": self.encoder.training_folds,
            },
            "store": self.store.to_state(),
            "states": self.states.to_state(),
            "n_tasks": self.n_tasks,
            "usual_ranges": self.usual_ranges and vars(self.usual_ranges),
            "certificate": self.certificate,
            "coverage": RECORDS.to_plain(self.coverage),
            "counts": RECORDS.to_plain(self.counts),
            "held_out_losses": RECORDS.to_plain(self.held_out_losses),
            "constant": self.constant,
            "surroundings": self.surroundings._asdict(),
            "outer_rows": self.outer_rows,
            "has_forgotten": self.has_forgotten,
            "announced_classes": self.announced_classes,
            "declared_order": self.declared_order,
        }

    @classmethod
    def from_state(cls, state: State) -> "Snapshot":
        states = state.get("states")
        usual_ranges = state.get("usual_ranges")
        fields: dict[str, Any] = RECORDS.from_state(state) | {
            "layout": Layout(**state["layout"]),
            "encoder": RowEncoder(**state["encoder"]),
            "store": RowStore.from_state(state["store"]),
            "states": RecentPredictors() if states is None else StoredStates.from_state(states),
            "usual_ranges": usual_ranges and UsualRanges(**usual_ranges),
            "surroundings": Surroundings(**state["surroundings"]),
        }
        return cls(**fields)
