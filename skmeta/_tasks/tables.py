"""Pooling raw tables of one kind: arrays, sparse matrices, pandas or polars."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse


def _columns(X: Any) -> Any:
    if hasattr(X, "columns"):
        return list(X.columns)
    return X.shape[1:] if hasattr(X, "shape") else np.shape(X[:1])[1:]


def check_same_columns(first: Any, X: Any) -> None:
    """pandas would fill a missing column with NaN rather than complain."""
    if _columns(X) != _columns(first):
        raise ValueError(
            f"X has the columns {_columns(X)}, but the first task has {_columns(first)}. "
            "Give every task the same columns, in the same order."
        )


def concatenate(tables: Sequence[Any]) -> Any:
    first = tables[0]
    library = type(first).__module__.partition(".")[0]
    if hasattr(first, "iloc"):
        return sys.modules["pandas"].concat(tables, ignore_index=True)
    if library == "polars":
        return sys.modules["polars"].concat(tables, how="vertical_relaxed")
    if sparse.issparse(first):
        return sparse.vstack(tables, format="csr")
    if isinstance(first, list):
        return [row for table in tables for row in table]
    return np.concatenate(tables)
