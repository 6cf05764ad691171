"""A pandas or polars table, or an array, as numpy columns."""

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe, is_pandas_dataframe
from sklearn.utils import check_array

from skmeta._data.forms import is_missing
from skmeta._data.tables import refuse_unmade_table

_FEW_ROWS = 16  # for which pandas gives all cells sooner than one column


def as_table(X: Any) -> Any:
    if is_into_dataframe(X):
        return X
    refuse_unmade_table(X)
    # As objects, because numpy would turn a list's numbers into text if any cell is text.
    dtype = object if isinstance(X, list | tuple) else None
    return check_array(X, dtype=dtype, ensure_all_finite=False, ensure_min_samples=0)


def names_of(X: Any) -> list[Any]:
    """An array's columns are called by their positions."""
    if isinstance(X, np.ndarray):
        return list(range(X.shape[1]))
    return X.columns.tolist() if is_pandas_dataframe(X) else nw.from_native(X).columns


def find(
    X: Any, fitted: Sequence[Any], has_names: bool, wanted: Sequence[int], owner: str
) -> list[int]:
    """Where these of the `fitted` columns are in X: by name if both have names."""
    places = {name: place for place, name in enumerate(names_of(X))}
    if has_names and not isinstance(X, np.ndarray):
        if not (missing := [fitted[i] for i in wanted if fitted[i] not in places]):
            return [places[fitted[i]] for i in wanted]
        if {type(name) for name in places} & {type(name) for name in fitted}:
            raise ValueError(f"X lacks the column {missing[0]!r}, which fit had.")
    if X.shape[1] != len(fitted):
        raise ValueError(
            f"X has {X.shape[1]} features, but {owner} is expecting {len(fitted)} features as "
            "input."
        )
    return list(wanted)


def categorical_places(X: Any) -> list[int]:
    dtypes = () if isinstance(X, np.ndarray) else nw.from_native(X).schema.dtypes()
    return [place for place, dtype in enumerate(dtypes) if dtype in (nw.Categorical, nw.Enum)]


class Frame(NamedTuple):
    names: list[Any]
    columns: list[np.ndarray]
    n_rows: int

    @classmethod
    def of(cls, X: Any, places: Sequence[int]) -> "Frame":
        names, n_rows = names_of(X), X.shape[0]
        if is_pandas_dataframe(X) and n_rows <= _FEW_ROWS:
            X = X.to_numpy(dtype=object)
        if isinstance(X, np.ndarray):
            return cls([names[i] for i in places], [X[:, i] for i in places], n_rows)
        series = list(nw.from_native(X, eager_only=True).iter_columns())
        return cls([names[i] for i in places], [_values(series[i]) for i in places], n_rows)

    def take(self, rows: np.ndarray) -> "Frame":
        return Frame(self.names, [column[rows] for column in self.columns], len(rows))

    def part(self, places: Sequence[int]) -> "Frame":
        names, columns = ([each[i] for i in places] for each in (self.names, self.columns))
        return Frame(names, columns, self.n_rows)


def _values(series: nw.Series) -> np.ndarray:
    if series.dtype.is_nested() or series.dtype in (nw.Int128, nw.UInt128):  # numpy lacks these
        return np.fromiter(series.to_list(), object, len(series))
    return series.to_numpy()


def library_of(X: Any) -> str:
    """The name of the module that makes such a table."""
    return "numpy" if isinstance(X, np.ndarray) else nw.get_native_namespace(X).__name__


def make_table(
    library: str, columns: dict[Any, np.ndarray], categorical: Sequence[Any] = ()
) -> Any:
    if library == "numpy":
        are_numbers = all(each.dtype.kind in "biuf" for each in columns.values())
        is_exact = are_numbers and len({each.dtype for each in columns.values()}) == 1
        return np.stack([each if is_exact else each.astype(object) for each in columns.values()], 1)
    module = importlib.import_module(library)
    if library == "pandas":  # narwhals would want names that are text
        return (
            module.DataFrame(columns).infer_objects().astype(dict.fromkeys(categorical, "category"))
        )
    lists = {
        name: _of_one_type(each) if each.dtype == object else each for name, each in columns.items()
    }
    frame = nw.from_dict(lists, backend=module)
    return frame.with_columns(nw.col(name).cast(nw.Categorical) for name in categorical).to_native()


def _of_one_type(values: np.ndarray) -> list[Any]:
    cells = [None if np.ndim(cell) == 0 and is_missing(cell) else cell for cell in values.tolist()]
    kinds = {type(cell) for cell in cells if cell is not None}
    cast: Any = float if kinds <= {int, float} else str
    return cells if len(kinds) < 2 else [None if cell is None else cast(cell) for cell in cells]
