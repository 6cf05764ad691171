"""Between users' tables and lists of numpy columns.

A grouped estimator takes a numpy array or any data frame that narwhals can read, such as those of
pandas and polars. `Layout.read` finds the columns that it needs, and takes them out as a `Frame`,
so that no other file need know the library. `make_table` goes back, for `refit` and for results.
"""

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import (
    is_into_dataframe,
    is_pandas_dataframe,
    is_polars_dataframe,
)
from sklearn.utils import check_array

from skmeta._data.forms import is_missing
from skmeta._data.tables import refuse_non_table

# With so few rows, going through a column's cells is quicker than wrapping it as a series.
_FEW_ROWS = 16
_LARGEST_EXACT_INTEGER = 2**53  # in float64
_PLAIN_POLARS_TYPES = frozenset(
    {"Boolean", "Float32", "Float64", "String", "Categorical", "Enum", "Date", "Datetime"}
    | {f"{integer}{bits}" for integer in ("Int", "UInt") for bits in (8, 16, 32, 64)}
)


class Frame(NamedTuple):
    """Named columns, each a numpy array with a dtype of its own."""

    names: list[Any]
    columns: list[np.ndarray]
    n_rows: int  # a frame may have rows and no column

    @classmethod
    def of(cls, X: Any, indices: Sequence[int], names: list[Any] | None = None) -> "Frame":
        """Take the columns at these indices out of an array or a data frame.

        `names` are `names_of(X)`, if the caller has them. The columns may share memory with X.
        """
        names = names_of(X) if names is None else names
        n_rows = X.shape[0]
        if isinstance(X, np.ndarray):
            columns = [X[:, index] for index in indices]
        elif is_pandas_dataframe(X) and (n_rows <= _FEW_ROWS or X.columns.is_unique):
            columns = [_pandas_column(X, index) for index in indices]
        elif is_polars_dataframe(X):
            native_series = X.get_columns()
            columns = [_polars_column(native_series[index]) for index in indices]
        else:  # narwhals also refuses repeated names
            series = list(nw.from_native(X, eager_only=True).iter_columns())
            columns = [_to_numpy(series[index]) for index in indices]
        return cls([names[index] for index in indices], columns, n_rows)

    def take(self, rows: np.ndarray) -> "Frame":
        """The frame with only these rows."""
        return Frame(self.names, [column[rows] for column in self.columns], len(rows))

    def select(self, indices: Sequence[int]) -> "Frame":
        """The frame with only these columns."""
        names = [self.names[index] for index in indices]
        columns = [self.columns[index] for index in indices]
        return Frame(names, columns, self.n_rows)

    def between(self, start: int, end: int) -> "Frame":
        """The frame with only the columns from `start` up to, but not including, `end`."""
        return Frame(self.names[start:end], self.columns[start:end], self.n_rows)


def _pandas_column(X: Any, index: int) -> np.ndarray:
    try:
        # Each public way builds a series, or converts all of a dtype's categories. Either takes
        # longer than all the rest of predicting one row.
        array = X._get_column_array(index)
    except AttributeError:
        array = X.iloc[:, index].array
    if isinstance(array.dtype, np.dtype):
        return np.asarray(array)
    if len(array) <= _FEW_ROWS:
        cells = np.empty(len(array), dtype=object)
        for row in range(len(cells)):
            cell = array[row]
            cells[row] = cell.item() if isinstance(cell, np.generic) else cell
        return cells
    series = nw.from_native(X.iloc[:, index], series_only=True)
    if series.dtype == nw.String and getattr(array.dtype, "storage", None) == "pyarrow":
        # Equal texts share one object, which takes less memory and is hashed only once.
        codes, texts = array.factorize(use_na_sentinel=False)
        return texts.to_numpy(dtype=object)[codes]
    return _to_numpy(series)


def _polars_column(series: Any) -> np.ndarray:
    """Ask polars itself where its conversion is exact, as wrapping the series takes longer."""
    if type(series.dtype).__name__ in _PLAIN_POLARS_TYPES and not series.null_count():
        return series.to_numpy()
    return _to_numpy(nw.from_native(series, series_only=True))


def _to_numpy(series: nw.Series) -> np.ndarray:
    numpy_lacks_dtype = series.dtype.is_nested() or series.dtype in (nw.Int128, nw.UInt128)
    if numpy_lacks_dtype or _is_spoiled_by_nulls(series):
        return np.fromiter(series.to_list(), dtype=object, count=len(series))
    return series.to_numpy()


def _is_spoiled_by_nulls(series: nw.Series) -> bool:
    """Whether the library's own conversion would give wrong cells, because some are missing."""
    if series.dtype == nw.Categorical:  # pyarrow fills the gaps with one of the categories
        return series.implementation.is_pyarrow() and series.null_count() > 0
    if series.dtype in (nw.Int64, nw.UInt64) and 0 < series.null_count() < len(series):
        # The column would become floats, which merges long codes.
        return max(-int(series.min()), int(series.max())) > _LARGEST_EXACT_INTEGER
    return False


# Reading a user's table.


def as_table(X: Any) -> Any:
    """Return a data frame as it is, and anything else as an array of two dimensions."""
    # The general checks take longer than reading one row does, so the usual tables come first.
    is_plain_array = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biufOU"
    if is_plain_array and X.shape[1]:
        return X
    if is_pandas_dataframe(X) or is_polars_dataframe(X) or is_into_dataframe(X):
        return X
    refuse_non_table(X)
    # As objects, because numpy would turn a list's numbers into text if any cell is text.
    dtype = object if isinstance(X, list | tuple) else None
    return check_array(X, dtype=dtype, ensure_all_finite=False, ensure_min_samples=0)


def names_of(X: Any) -> list[Any]:
    """The names of a table's columns. An array's columns are called by their positions."""
    if isinstance(X, np.ndarray):
        return list(range(X.shape[1]))
    if is_pandas_dataframe(X):
        return X.columns.tolist()
    return X.columns if is_polars_dataframe(X) else nw.from_native(X).columns


def library_of(X: Any) -> str:
    """The name of the module that makes such a table."""
    return "numpy" if isinstance(X, np.ndarray) else nw.get_native_namespace(X).__name__


def categorical_indices(X: Any) -> list[int]:
    """The indices of the columns that have a categorical dtype."""
    if isinstance(X, np.ndarray):
        return []
    dtypes = nw.from_native(X).schema.dtypes()
    return [index for index, dtype in enumerate(dtypes) if dtype in (nw.Categorical, nw.Enum)]


def find_columns(
    names: list[Any],
    names_in_fit: Sequence[Any],
    wanted: Sequence[int],
    *,
    by_name: bool,
    owner: str,
) -> list[int]:
    """Return the indices in a table of the columns that had the indices `wanted` in that of `fit`.

    `names` are the table's `names_of`. The columns are found `by_name` if both tables are data
    frames. Otherwise they must have the same columns in the same order. `owner` is named in the
    error.
    """
    if by_name and names != list(names_in_fit):
        index_of = {name: index for index, name in enumerate(names)}
        wanted_names = [names_in_fit[index] for index in wanted]
        missing = [name for name in wanted_names if name not in index_of]
        if not missing:
            return [index_of[name] for name in wanted_names]
        # Names of another type, such as the 0, 1, 2 of `DataFrame(array)`, count as no names.
        if {type(name) for name in index_of} & {type(name) for name in names_in_fit}:
            raise ValueError(
                f"X lacks the column {missing[0]!r}, which the model was fitted with. Add that "
                "column to X."
            )
    if len(names) != len(names_in_fit):
        raise ValueError(
            f"X has {len(names)} features, but {owner} is expecting {len(names_in_fit)} features "
            "as input."
        )
    return list(wanted)


# Making a table for the user.


def make_table(
    library: str, columns: dict[Any, np.ndarray], *, categorical: Sequence[Any] = ()
) -> Any:
    """Make a table of `library`. The columns named in `categorical` get a categorical dtype."""
    if library == "numpy":
        return _as_array(list(columns.values()))
    module = importlib.import_module(library)
    if library == "pandas":  # narwhals would want names that are text
        table = module.DataFrame(columns).infer_objects()
        return table.astype(dict.fromkeys(categorical, "category"))
    typed_columns = {
        name: _of_one_type(column) if column.dtype == object else column
        for name, column in columns.items()
    }
    frame = nw.from_dict(typed_columns, backend=module)
    return frame.with_columns(nw.col(name).cast(nw.Categorical) for name in categorical).to_native()


def table_to_return(library: str, columns: dict[Any, np.ndarray]) -> Any:
    """Make a table of results for users of `library`. For numpy that is an array with fields."""
    if library != "numpy":
        return make_table(library, columns)
    dtype = [(str(name), column.dtype) for name, column in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype=dtype)


def _as_array(columns: list[np.ndarray]) -> np.ndarray:
    """Stack columns. Unless they are numbers of one dtype, only objects hold every cell exactly."""
    are_numbers = all(column.dtype.kind in "biuf" for column in columns)
    have_one_dtype = len({column.dtype for column in columns}) == 1
    if not (are_numbers and have_one_dtype):
        columns = [column.astype(object) for column in columns]
    return np.stack(columns, axis=1)


def _of_one_type(values: np.ndarray) -> list[Any]:
    """Give a column of objects one type, as polars and pyarrow need. Missing cells become None."""
    cells = [None if np.ndim(cell) == 0 and is_missing(cell) else cell for cell in values.tolist()]
    types = {type(cell) for cell in cells if cell is not None}
    if len(types) < 2:
        return cells
    common_type: Any = float if types <= {int, float} else str
    return [None if cell is None else common_type(cell) for cell in cells]
