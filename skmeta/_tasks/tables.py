"""Raw tables of one kind: arrays, lists, sparse matrices or data frames."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe
from scipy import sparse


def column_names(X: Any) -> list[Any] | None:
    return nw.from_native(X, eager_only=True).columns if is_into_dataframe(X) else None


def _columns(X: Any) -> Any:
    if (names := column_names(X)) is not None:
        return names
    return X.shape[1:] if hasattr(X, "shape") else np.shape(X[:1])[1:]


def check_same_columns(first: Any, X: Any) -> None:
    if _columns(X) != _columns(first):
        raise ValueError(
            f"X has the columns {_columns(X)}, but the first task has {_columns(first)}. "
            "Give every task the same columns, in the same order."
        )


def concatenate(tables: Sequence[Any]) -> Any:
    first = tables[0]
    if sparse.issparse(first):
        return sparse.vstack(tables, format="csr")
    if isinstance(first, list):
        return [row for table in tables for row in table]
    parts = [nw.from_native(table, allow_series=True, pass_through=True) for table in tables]
    if isinstance(parts[0], nw.Series):
        return _stack([part.to_frame() for part in parts])[:, 0].to_native()
    if isinstance(parts[0], nw.DataFrame):
        return _stack(parts).to_native()
    return np.concatenate(tables)


def _stack(frames: list[nw.DataFrame]) -> nw.DataFrame:
    if frames[0].implementation.is_polars():  # narwhals would refuse integers beside floats
        polars, native = nw.get_native_namespace(frames[0]), [f.to_native() for f in frames]
        return nw.from_native(polars.concat(native, how="vertical_relaxed"), eager_only=True)
    return nw.maybe_reset_index(nw.concat(frames))
