"""Raw tables of one kind: arrays, lists, sparse matrices or data frames."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from os import PathLike
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe, is_polars_lazyframe, is_pyarrow_table
from scipy import sparse

from skmeta._runtime.sklearn_private import num_samples, safe_indexing


def is_document(item: Any) -> bool:
    """Whether it is a row that only a transformer reads: a text, a dict, a path or an image."""
    return isinstance(item, str | bytes | Mapping | PathLike) or hasattr(item, "getbands")


def holds_images(X: Any) -> bool:
    """Whether it is a list of images, which may differ in size."""
    first = X[0] if isinstance(X, list) and X else None
    return hasattr(first, "getbands") or getattr(first, "ndim", 0) > 1


def column_names(X: Any) -> list[Any] | None:
    return nw.from_native(X, eager_only=True).columns if is_into_dataframe(X) else None


def in_order_of(names: Collection[Any] | None, X: Any) -> Any:
    """Just these columns of a data frame, if it has them all. Any other table as it is."""
    own = column_names(X) or []
    if names is None or own == list(names) or not set(names) <= set(own):
        return X
    return safe_indexing(X, [own.index(name) for name in names], axis=1)


def refuse_unmade_table(X: Any) -> None:
    """scikit-learn would take these for one cell, and advise reshaping."""
    if is_polars_lazyframe(X):
        raise ValueError("X is a LazyFrame. Pass X.collect().")
    first = X[0] if isinstance(X, list) and X else X
    if isinstance(X, list) and is_document(first) and not isinstance(first, Mapping):
        raise ValueError(
            "X holds texts or images, but numbers are needed. Give the meta-learner a "
            "preprocessor, such as skmeta.PretrainedEncoder(name)."
        )
    if isinstance(first, Mapping) and not sparse.issparse(first):  # the dok format is a dict
        raise ValueError(
            "X holds its cells in a dict, but a table is needed. For one row, pass "
            "pandas.DataFrame([row]); for several, pandas.DataFrame(X)."
        )


def _columns(X: Any) -> Any:
    if (names := column_names(X)) is not None:
        return names
    if holds_images(X):
        return ()
    return X.shape[1:] if hasattr(X, "shape") else np.shape(X[:1])[1:]


def check_same_columns(first: Any, X: Any) -> None:
    ours, theirs = _columns(X), _columns(first)
    if set(ours) != set(theirs) if isinstance(ours, list) else ours != theirs:
        raise ValueError(
            f"X has the columns {_columns(X)}, but the first task has {_columns(first)}. "
            "Give every task the same columns."
        )


def concatenate(tables: Sequence[Any]) -> Any:
    first = tables[0]
    if sparse.issparse(first):
        return sparse.vstack(tables, format="csr")
    if isinstance(first, list | tuple):
        return [row for table in tables for row in table]
    parts = [nw.from_native(table, allow_series=True, pass_through=True) for table in tables]
    if isinstance(parts[0], nw.Series):
        return _stack([part.to_frame() for part in parts])[:, 0].to_native()
    if isinstance(parts[0], nw.DataFrame):
        return _stack(
            [
                part
                if part.columns == parts[0].columns
                else part[:, [part.columns.index(name) for name in parts[0].columns]]
                for part in parts
            ]
        ).to_native()
    return np.concatenate(tables)


def have_one_schema(tables: Sequence[Any]) -> bool:
    """Whether pooling would change no column's place or type."""
    first, *others = map(_schema, tables)
    return all(schema == first for schema in others)


def _schema(X: Any) -> Any:
    """In the library's own types, as narwhals' do not tell pandas' category levels apart."""
    if is_pyarrow_table(X):
        return X.schema.names, X.schema.types
    if is_into_dataframe(X):
        return column_names(X), list(X.dtypes)
    return getattr(X, "dtype", None)


def cut_like(pooled: Any, tables: Sequence[Any]) -> list[Any]:
    """Parts of `pooled` with the sizes of `tables`, and with their indices if both have any."""
    if len(tables) == 1:
        return [pooled]
    edges = np.cumsum([0, *map(num_samples, tables)]).tolist()
    pooled = pooled.tocsr() if sparse.issparse(pooled) else pooled
    parts = [safe_indexing(pooled, np.arange(start, end)) for start, end in pairwise(edges)]
    return [
        part.set_axis(X.index) if hasattr(part, "set_axis") and hasattr(X, "set_axis") else part
        for part, X in zip(parts, tables, strict=True)
    ]


def _stack(frames: list[nw.DataFrame]) -> nw.DataFrame:
    """One frame after another. A column's type may differ, as integers do from floats."""
    library = nw.get_native_namespace(frames[0])
    tables = [frame.to_native() for frame in frames]
    # For polars and pyarrow, narwhals would refuse such columns.
    if frames[0].implementation.is_polars():
        stacked = library.concat(tables, how="vertical_relaxed")
    elif frames[0].implementation.is_pyarrow():
        stacked = _stack_arrow_tables(tables, pyarrow=library)
    else:
        stacked = nw.maybe_reset_index(nw.concat(frames)).to_native()
        # pandas has turned categories with different levels into text.
        schema = frames[0].schema
        categorical = [name for name in schema if schema[name] in (nw.Categorical, nw.Enum)]
        if categorical:
            stacked = stacked.astype(dict.fromkeys(categorical, "category"))
    return nw.from_native(stacked, eager_only=True)


def _stack_arrow_tables(tables: list[Any], pyarrow: Any) -> Any:
    """pyarrow cannot merge a dictionary column with a plain one, so such columns are decoded."""
    for place, name in enumerate(tables[0].column_names):
        is_encoded = [pyarrow.types.is_dictionary(table.field(place).type) for table in tables]
        if all(is_encoded):
            continue
        for index in np.flatnonzero(is_encoded):
            column = tables[index].column(place)
            decoded = column.cast(column.type.value_type)
            tables[index] = tables[index].set_column(place, name, decoded)
    return pyarrow.concat_tables(tables, promote_options="permissive")
