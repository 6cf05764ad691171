"""Which columns of a user's table are the ids, the time, the exposure and the features.

`fit` works the `Layout` out from its table and the estimator's parameters, and the model saves it.
`Layout.read` then turns that table, and every later one, into a `Table`. The other methods go the
other way, from the raw columns that the store keeps back to a table like that of `fit`.

Three kinds of table appear here. `X` is the user's own array or data frame. A `Frame` is a few of
its columns as numpy arrays, with no roles. A `Table` has a `Frame` for each role, and each row's
task key, time and offset.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from skmeta._grouped.cells import as_numbers, plain
from skmeta._grouped.frame import (
    Frame,
    as_table,
    categorical_indices,
    find_columns,
    library_of,
    make_table,
    names_of,
)
from skmeta._grouped.ids import HashedIds, canonical_id, padded_widths
from skmeta._grouped.table import LOG_OF_ZERO, Table
from skmeta._runtime.warn import warn


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The roles of the columns in the table of `fit`, and what its ids were like.

    The fields are saved under their names.
    """

    names: tuple[Any, ...]  # of all columns; an array's columns are called by their positions
    has_names: bool  # whether the table was a data frame
    library: str = "numpy"  # the module that makes such a table

    # These five hold indices into `names`, and never a column's values.
    ids: tuple[int, ...]  # the columns that `groups` names
    time: int | None  # the column that `order_by` names
    features: tuple[int, ...]
    exposure: int | None = None
    typed_as_categories: tuple[int, ...] = ()  # the columns that had a categorical dtype

    # Whether predicting reads the time. If not, that column may hold anything.
    predicts_by_time: bool = False

    # Indices into `features`, of those that must be read as categories.
    categorical: tuple[int, ...] = ()

    # For each column of ids: which of "dates", "numbers" and "text" it held in `fit`.
    id_kinds: tuple[tuple[str, ...], ...] = ()
    # For each column of ids: the length of its zero-padded ids, such as 3 for "007", or else 0. By
    # that, a later id 7 can be recognised as a likely misspelling. It is () until `with_ids_of`.
    # It is None only if `keeps_id_types_apart`, which says when that is.
    widths: tuple[int, ...] | None = None

    @classmethod
    def of(
        cls, X: Any, *, groups: Any, order_by: Any, exposure: Any, categorical_features: Any
    ) -> "Layout":
        """Find the columns that the parameters name. `with_ids_of` then completes the layout."""
        names = names_of(X)
        groups = [groups] if isinstance(groups, str | Integral) else list(groups)
        if not 0 < len(groups) <= len(names):
            raise ValueError(
                f"groups must name columns of X, but it has {len(groups):,} entries, and X has "
                f"{len(names):,} columns. Put the ids in X as a column, and pass that column's "
                "name as groups."
            )
        id_indices = tuple(_index_of(column, names, "groups") for column in groups)
        time_index = None if order_by is None else _index_of(order_by, names, "order_by")
        exposure_index = None if exposure is None else _index_of(exposure, names, "exposure")
        _refuse_senseless_roles(names, id_indices, time=time_index, exposure=exposure_index)
        not_features = {*id_indices, time_index, exposure_index}
        features = tuple(index for index in range(len(names)) if index not in not_features)

        named_as_categories = _indices_of_categorical_features(categorical_features, names)
        typed_as_categories = categorical_indices(X)
        categories = {*named_as_categories, *typed_as_categories}
        return cls(
            names=tuple(names),
            has_names=not isinstance(X, np.ndarray),
            library=library_of(X),
            ids=id_indices,
            time=time_index,
            features=features,
            exposure=exposure_index,
            typed_as_categories=tuple(typed_as_categories),
            categorical=tuple(i for i, column in enumerate(features) if column in categories),
            predicts_by_time=True,
            widths=(),
        )

    @property
    def feature_names(self) -> list[Any]:
        return self._names_of(self.features)

    def text_transformers(
        self, text_features: Mapping[Any, Any] | None, *, categorical_features: Any
    ) -> dict[int, Any]:
        """Return the transformers of `text_features`, by their columns' indices into `features`."""
        names = list(self.names)
        other_roles: dict[str, Iterable[int | None]] = {
            "groups": self.ids,
            "order_by": [self.time],
            "exposure": [self.exposure],
            "categorical_features": _indices_of_categorical_features(categorical_features, names),
        }
        transformers = {}
        for column, transformer in (text_features or {}).items():
            index = _index_of(column, names, "text_features")
            for parameter, indices in other_roles.items():
                if index in indices:
                    raise ValueError(
                        f"The column {names[index]!r} is in both text_features and {parameter}. "
                        "Remove it from one of them, or add a copy of the column to X under "
                        "another name."
                    )
            if self.features.index(index) in transformers:
                raise ValueError(
                    f"text_features has the column {names[index]!r} twice. To use two transformers "
                    "on one column, join them with sklearn.pipeline.make_union."
                )
            transformers[self.features.index(index)] = transformer
        return transformers

    # Ids.

    @property
    def keeps_id_types_apart(self) -> bool:
        """Whether 7 and "7" are two ids. Other spellings of an id are then not looked for.

        This is False for a newly fitted model. It is True for one that was saved with keys that
        depend on the ids' types, and for one that is fitted on top of such a model, frozen.
        """
        return self.widths is None

    def keeping_id_types_apart(self) -> "Layout":
        """Return this layout with `keeps_id_types_apart` turned on."""
        return replace(self, widths=None)

    def with_ids_of(self, table: Table) -> "Layout":
        """Record what the ids in the table of `fit` are like, to compare later ones with."""
        widths = None if self.keeps_id_types_apart else padded_widths(table.ids)
        return replace(self, id_kinds=table.hashed_ids.kinds, widths=widths)

    def hash_ids(self, id_columns: Frame) -> HashedIds:
        """Hash columns of ids. Warn if their type is such that none can match an id of `fit`."""
        # Both make one id of 7 and 7.0. Only `canonical_id` also merges the text "7" with them.
        canonicalize = plain if self.keeps_id_types_apart else canonical_id
        hashed_ids = HashedIds.of(id_columns, canonicalize=canonicalize)
        if not id_columns.n_rows or hashed_ids.kinds == self.id_kinds:
            return hashed_ids
        # While `fit` reads its own table, `id_kinds` is still empty, and the loop does nothing.
        by_column = zip(id_columns.names, hashed_ids.kinds, self.id_kinds, strict=False)
        for name, kinds, kinds_in_fit in by_column:
            if not self._can_match(kinds, kinds_in_fit):
                warn(
                    f"The ids in column {name!r} are {' and '.join(kinds)}, but in fit they were "
                    f"{' and '.join(kinds_in_fit)}. So none match, and every task counts as new. "
                    "Convert the column to the type that it had in fit."
                )
        return hashed_ids

    def _can_match(self, kinds: tuple[str, ...], kinds_in_fit: tuple[str, ...]) -> bool:
        """Return whether a column of these `kinds` could hold an id that `fit` saw."""
        if set(kinds) & set(kinds_in_fit):
            return True
        # Text and numbers may share a column, as "7" and "A7" are read as 7 and "A7", so a batch
        # with only the other kind is no sign of a mistake. But a date never equals text or a
        # number, not even "2024-12-31", so there the column's type must have changed.
        return not self.keeps_id_types_apart and "dates" not in kinds + kinds_in_fit

    def id_frame(self, task_ids: Any) -> Frame:
        """Make columns of a user's list of ids, which are tuples if there are several columns."""
        if isinstance(task_ids, str | bytes) or not isinstance(task_ids, Iterable):
            raise ValueError(f"ids must be a list. For one task, pass [{task_ids!r}].")
        n_columns = len(self.ids)
        rows = [(task_id,) for task_id in task_ids] if n_columns == 1 else list(task_ids)
        for row in rows:
            if not isinstance(row, tuple | list | np.ndarray) or len(row) != n_columns:
                raise ValueError(
                    f"groups names {n_columns} columns, so each id must be a tuple of {n_columns} "
                    f"values; got {row!r}."
                )
        columns = [
            np.fromiter((row[index] for row in rows), dtype=object, count=len(rows))
            for index in range(n_columns)
        ]
        return Frame(self._names_of(self.ids), columns, n_rows=len(rows))

    # From a user's table.

    def columns_read(self, *, with_times: bool = True) -> list[int]:
        """The indices of the columns that `read` takes: ids, features, exposure and time."""
        indices = [*self.ids, *self.features]
        if self.exposure is not None:
            indices.append(self.exposure)
        if self.time is not None and with_times:
            indices.append(self.time)
        return indices

    def read(self, X: Any, *, owner: str, with_times: bool) -> Table:
        """Split the columns of X by their roles, and hash its ids.

        `owner` is the estimator's name, for messages. `with_times` is False for predicting, where
        X need not have the column of `order_by`, and cells of it may be missing.
        """
        X = as_table(X)
        names = names_of(X)
        by_name = self.has_names and not isinstance(X, np.ndarray)
        indices = self._find_columns(names, by_name=by_name, owner=owner, needs_times=with_times)
        frame = Frame.of(X, indices, names)  # in the order: ids, features, exposure, time
        id_columns, features = self._ids_and_features(frame)
        hashed_ids = self.hash_ids(id_columns)
        end_of_features = len(self.ids) + len(self.features)

        time_column = None
        end_of_exposure = end_of_features + (self.exposure is not None)
        if len(indices) > end_of_exposure:
            time_column = frame.between(end_of_exposure, len(indices))
            times = _times(frame.columns[-1], frame.names[-1], may_be_missing=not with_times)
        elif self.time is None:
            times = np.zeros(frame.n_rows)
        else:
            times = np.full(frame.n_rows, np.nan)
        offsets = None
        if self.exposure is not None:
            offsets = _offsets(frame.columns[end_of_features], frame.names[end_of_features])
        return Table(
            X=X,
            row_numbers=np.arange(frame.n_rows),
            feature_indices=indices[len(self.ids) : end_of_features],
            features=features,
            ids=id_columns,
            hashed_ids=hashed_ids,
            keys=hashed_ids.keys(),
            time_column=time_column,
            times=times,
            time_name=None if self.time is None else self.names[self.time],
            offsets=offsets,
            columns_to_store=frame,
        )

    def _find_columns(
        self, names: list[Any], *, by_name: bool, owner: str, needs_times: bool
    ) -> list[int]:
        """Find `columns_read` among `names`. Unless it `needs_times`, the time may be left out."""

        def find(*, with_times: bool) -> list[int]:
            wanted = self.columns_read(with_times=with_times)
            return find_columns(names, self.names, wanted, by_name=by_name, owner=owner)

        if not needs_times and self.predicts_by_time:
            with suppress(ValueError):  # any fault but a lacking time is raised again below
                return find(with_times=True)
        return find(with_times=needs_times)

    def _ids_and_features(self, frame: Frame) -> tuple[Frame, Frame]:
        n_ids = len(self.ids)
        return frame.between(0, n_ids), frame.between(n_ids, n_ids + len(self.features))

    # From stored columns, which are in the order of `columns_read`.

    def frames_of(self, columns: list[np.ndarray]) -> tuple[Frame, Frame]:
        """Return the ids and the features among the stored columns."""
        frame = Frame(self._names_of(self.columns_read()), columns, n_rows=len(columns[0]))
        return self._ids_and_features(frame)

    def table_of(self, columns: list[np.ndarray]) -> Any:
        """Put the stored columns together as a table of the kind and the order that `fit` got."""
        by_index = dict(zip(self.columns_read(), columns, strict=True))
        by_name = {self.names[index]: by_index[index] for index in sorted(by_index)}
        categorical = self._names_of(self.typed_as_categories)
        return make_table(self.library, by_name, categorical=categorical)

    def features_as_table(self, features: Frame) -> Any:
        """Put the features alone together as a table of the kind that `fit` got."""
        by_name = dict(zip(self.feature_names, features.columns, strict=True))
        typed = [index for index in self.typed_as_categories if index in self.features]
        return make_table(self.library, by_name, categorical=self._names_of(typed))

    def _names_of(self, indices: Iterable[int]) -> list[Any]:
        return [self.names[index] for index in indices]


def _index_of(column: Any, names: list[Any], parameter: str) -> int:
    """Find a column by its name, or failing that by its position, which may be negative."""
    # Python takes True for 1, so a mask would otherwise be read as the columns 0 and 1.
    if _is_truth_value(column) and not any(map(_is_truth_value, names)):
        raise ValueError(
            f"{parameter} has the truth value {column}, but it needs the name or the position of a "
            "column."
        )
    if column in names:
        return names.index(column)
    if isinstance(column, Integral) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    raise ValueError(f"{parameter} names the column {column!r}, but X has the columns {names}.")


def _indices_of_categorical_features(categorical_features: Any, names: list[Any]) -> list[int]:
    """The parameter may be None, one column, a list of columns, or a mask over all columns."""
    if categorical_features is None:
        return []
    columns = np.array(categorical_features, dtype=object, ndmin=1).tolist()
    is_mask = bool(columns) and all(map(_is_truth_value, columns))
    if not is_mask:
        return [_index_of(column, names, "categorical_features") for column in columns]
    if len(columns) != len(names):
        raise ValueError(
            f"categorical_features is a mask of {len(columns)} entries, but X has {len(names)} "
            "columns. Give the mask an entry for every column, the ids included, or list the names "
            "of the categorical columns."
        )
    return np.flatnonzero(columns).tolist()


def _is_truth_value(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _refuse_senseless_roles(
    names: list[Any], id_indices: tuple[int, ...], *, time: int | None, exposure: int | None
) -> None:
    """Refuse a column that has two roles which contradict each other.

    Other pairs make sense. The days since opening may be both the time and the exposure, and a
    pack's size may be both the exposure and one part of an id.
    """
    if time in id_indices:
        raise ValueError(
            f"The column {names[time]!r} is in both groups and order_by. All rows of a task have "
            "the same value in that column, so it cannot put them in order. Remove the column from "
            "groups, or leave order_by out."
        )
    if set(id_indices) == {exposure}:
        raise ValueError(
            f"The column {names[id_indices[0]]!r} is both the tasks' id and the exposure. Set "
            "exposure to a column of amounts, such as the days that a shop was open, or leave "
            "exposure out."
        )


def _times(values: np.ndarray, name: Any, *, may_be_missing: bool) -> np.ndarray:
    times = as_numbers(values, name)
    if may_be_missing:
        return np.where(np.isfinite(times), times, np.nan)
    is_missing = np.isnan(times)
    if is_missing.any():
        raise ValueError(
            f"Row {is_missing.argmax()} has no time in column {name!r}, which order_by names. Fill "
            "in a number or a date, or drop the row."
        )
    return times


def _offsets(values: np.ndarray, name: Any) -> np.ndarray:
    """Return the logarithms of a column of exposures, which add to the outputs of a log link.

    An exposure of 0 gets the finite `LOG_OF_ZERO`, as minus infinity would turn results into NaN.
    """
    exposures = as_numbers(values, name)
    is_valid = (exposures >= 0) & (exposures < np.inf)
    if not is_valid.all():
        row = is_valid.argmin()
        raise ValueError(
            f"Row {row} has the exposure {exposures[row]:g} in column {name!r}, but an exposure "
            "must be a finite number that is not negative. Correct the value, or drop the row."
        )
    return np.log(exposures, out=np.full(len(exposures), LOG_OF_ZERO), where=exposures > 0)
