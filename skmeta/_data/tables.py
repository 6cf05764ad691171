"""Inspecting, pooling and cutting raw tables, without changing their kind.

A raw table is an array, a list, a sparse matrix, or a data frame of pandas, polars or pyarrow.
Transformers are fitted on the pooled rows of all tasks, and may pick columns by name or by type. So
`TaskWise` and a meta-learner's `preprocessor` pool the tasks' tables with `concatenate`, which
keeps names and types, and cut the output into tasks again with `cut_like`.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from os import PathLike
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe, is_polars_lazyframe, is_pyarrow_table
from scipy import sparse

from skmeta._runtime.sklearn_private import num_samples, safe_indexing


def _is_pillow_image(item: Any) -> bool:
    return hasattr(item, "getbands")  # Pillow need not be installed


def is_document(item: Any) -> bool:
    """Return whether only a transformer can read the row `item`: a text, dict, path or image."""
    return isinstance(item, str | bytes | Mapping | PathLike) or _is_pillow_image(item)


def holds_images(X: Any) -> bool:
    """Return whether `X` is a list of images, which may differ in size."""
    if not isinstance(X, list) or not X:
        return False
    return _is_pillow_image(X[0]) or getattr(X[0], "ndim", 0) > 1


def column_names(X: Any) -> list[Any] | None:
    """Return the names of a data frame's columns, or None for any other table."""
    return nw.from_native(X, eager_only=True).columns if is_into_dataframe(X) else None


def in_order_of(names: Collection[Any] | None, X: Any) -> Any:
    """Return the columns `names` of X, in that order, or X as it is unless it has all of them."""
    columns = column_names(X) or []
    if names is None or columns == list(names) or not set(names) <= set(columns):
        return X
    return safe_indexing(X, [columns.index(name) for name in names], axis=1)


def refuse_non_table(X: Any) -> None:
    """Raise for a lazy frame, a list of texts or images, or dicts of cells, and say what to do.

    scikit-learn would take such input for one cell or one column, and advise reshaping it.
    """
    if is_polars_lazyframe(X):
        raise ValueError("X is a LazyFrame, which skmeta cannot read. Pass X.collect().")
    row = X[0] if isinstance(X, list) and X else X
    if isinstance(X, list) and is_document(row) and not isinstance(row, Mapping):
        raise ValueError(
            "X holds texts or images, but numbers are needed. Give the meta-learner a "
            "preprocessor, such as skmeta.PretrainedEncoder(name)."
        )
    if isinstance(row, Mapping) and not sparse.issparse(row):  # scipy's dok format is a dict
        raise ValueError(
            "X holds its cells in a dict, but a table is needed. For one row, pass "
            "pandas.DataFrame([row]); for several, pandas.DataFrame(X)."
        )


def check_same_columns(first: Any, X: Any) -> None:
    """Raise unless X has the columns of the `first` task, in any order if they have names."""
    columns = _names_or_row_shape(X)
    expected = _names_or_row_shape(first)
    has_names = isinstance(columns, list)
    are_same = set(columns) == set(expected) if has_names else columns == expected
    if not are_same:
        raise ValueError(
            f"X has the columns {columns}, but the first task has {expected}. "
            "Give every task the same columns."
        )


def _names_or_row_shape(X: Any) -> Any:
    """Return the list of a data frame's column names, or for other tables the shape of a row."""
    names = column_names(X)
    if names is not None:
        return names
    if holds_images(X):
        return ()  # their sizes need not agree
    return X.shape[1:] if hasattr(X, "shape") else np.shape(X[:1])[1:]


def have_one_schema(tables: Sequence[Any]) -> bool:
    """Return whether pooling the tables would leave every column's position and type as it is."""
    first, *others = map(_schema, tables)
    return all(schema == first for schema in others)


def _schema(X: Any) -> Any:
    """Describe the columns in their library's own types, as narwhals' hide pandas' categories."""
    if is_pyarrow_table(X):
        return X.schema.names, X.schema.types
    if is_into_dataframe(X):
        return column_names(X), list(X.dtypes)
    return getattr(X, "dtype", None)


def concatenate(tables: Sequence[Any]) -> Any:
    """Pool the rows of `tables` into one table, with the first one's kind and order of columns."""
    if sparse.issparse(tables[0]):
        return sparse.vstack(tables, format="csr")
    if isinstance(tables[0], list | tuple):
        return [row for table in tables for row in table]

    wrapped = [nw.from_native(table, allow_series=True, pass_through=True) for table in tables]
    if isinstance(wrapped[0], nw.Series):
        one_column = _concatenate_frames([series.to_frame() for series in wrapped])
        return one_column[:, 0].to_native()
    if isinstance(wrapped[0], nw.DataFrame):
        names = wrapped[0].columns
        return _concatenate_frames([_reordered(frame, names) for frame in wrapped]).to_native()
    return np.concatenate(tables)


def _reordered(frame: nw.DataFrame, names: list[Any]) -> nw.DataFrame:
    columns = frame.columns
    if columns == names:
        return frame
    return frame[:, [columns.index(name) for name in names]]


def _concatenate_frames(frames: list[nw.DataFrame]) -> nw.DataFrame:
    """Pool data frames in which a column's type may differ, as integers do from floats."""
    library = nw.get_native_namespace(frames[0])
    tables = [frame.to_native() for frame in frames]
    # For polars and pyarrow, narwhals would refuse such columns.
    if frames[0].implementation.is_polars():
        pooled = library.concat(tables, how="vertical_relaxed")
    elif frames[0].implementation.is_pyarrow():
        pooled = _concatenate_arrow_tables(tables, pyarrow=library)
    else:
        pooled = nw.maybe_reset_index(nw.concat(frames)).to_native()
        # pandas has turned categories with different levels into text.
        schema = frames[0].schema
        categorical = [name for name in schema if schema[name] in (nw.Categorical, nw.Enum)]
        if categorical:
            pooled = pooled.astype(dict.fromkeys(categorical, "category"))
    return nw.from_native(pooled, eager_only=True)


def _concatenate_arrow_tables(tables: list[Any], pyarrow: Any) -> Any:
    """Pool tables, and first decode each column that only some of them hold as a dictionary."""
    for position, name in enumerate(tables[0].column_names):
        is_encoded = [pyarrow.types.is_dictionary(table.field(position).type) for table in tables]
        if all(is_encoded):
            continue
        for index in np.flatnonzero(is_encoded):
            column = tables[index].column(position)
            decoded = column.cast(column.type.value_type)
            tables[index] = tables[index].set_column(position, name, decoded)
    return pyarrow.concat_tables(tables, promote_options="permissive")


def cut_like(pooled: Any, tables: Sequence[Any]) -> list[Any]:
    """Undo `concatenate`: cut `pooled` into parts that have as many rows as each of `tables`."""
    if len(tables) == 1:
        return [pooled]
    if sparse.issparse(pooled):
        pooled = pooled.tocsr()
    edges = np.cumsum([0, *map(num_samples, tables)]).tolist()
    parts = []
    for table, (start, end) in zip(tables, pairwise(edges), strict=True):
        part = safe_indexing(pooled, np.arange(start, end))
        if hasattr(part, "set_axis") and hasattr(table, "set_axis"):
            part = part.set_axis(table.index)  # pooling dropped pandas' row labels
        parts.append(part)
    return parts
