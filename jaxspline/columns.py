"""The one reader of arguments that hold rows, whatever container they come in."""

import datetime
import numbers
from decimal import Decimal
from itertools import combinations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow
from numpy.typing import DTypeLike

from .dispatch import Array, is_jax, is_traced

_DAY = np.timedelta64(1, "D")
# A longer list is slow to search for tracers, and is taken to hold plain numbers.
_LONGEST_TRACED_LIST = 10_000


class Cells(NamedTuple):
    """What a container holds, in the type that it holds it in.

    Attributes:
        nulls: The cells whose values mean nothing, or None if there are none.
        categories: None unless the type is categorical. They are empty if their order means nothing.
    """

    values: Array
    nulls: np.ndarray | None = None
    name: str | None = None
    categories: tuple[object, ...] | None = None


class Column(NamedTuple):
    """One argument as numbers, and what is known of the form that it came in."""

    values: Array
    name: str | None = None
    dates: bool = False
    stored_as: DTypeLike = np.float64


def read(argument: str, data: Any) -> Column:
    """Host data become float64, with dates as days since 1970 and nulls as NaN. JAX arrays pass through."""
    if type(data) is np.ndarray and data.dtype == np.float64:
        return Column(data)
    if isinstance(data, Column):
        return data
    if isinstance(data, list | tuple) and len(data) < _LONGEST_TRACED_LIST and is_traced(data):
        data = jnp.asarray(data)
    if isinstance(data, jax.Array):
        return _device_column(argument, data)
    cells = unwrap(argument, data)
    column = _host_column(argument, cells)
    if cells.nulls is None:
        return column
    return column._replace(values=np.where(cells.nulls, np.nan, column.values))


def as_numbers(argument: str, data: Any) -> Array:
    return read(argument, data).values


def read_vector(argument: str, data: Any) -> Array:
    return as_vector(argument, as_numbers(argument, data))


def read_beside(argument: str, data: Any, shape: tuple[int, ...]) -> Array | None:
    """The offsets or weights of new rows of this shape: one number for all, or one for each."""
    if data is None:
        return None
    values = flattened(as_numbers(argument, data))
    if values.shape and shape and values.shape != shape:
        raise ValueError(
            f"{argument} must be one number, or one value a row, of shape {shape}; got shape {values.shape}."
        )
    return values


def unwrap(argument: str, data: Any, list_type: DTypeLike | None = None) -> Cells:
    """The cells of any container. Python's own sequences have no type, and are read as `list_type`."""
    if isinstance(data, np.ma.MaskedArray):
        return Cells(np.asarray(data), np.ma.getmaskarray(data))
    if isinstance(data, np.ndarray | np.generic):
        return Cells(np.asarray(data))
    if isinstance(data, jax.Array):
        return Cells(data)
    if not isinstance(data, float | int | list | tuple):
        wrapped = as_narwhals(argument, data)
        if isinstance(wrapped, nw.Series):
            return _series_cells(wrapped)
        if isinstance(wrapped, nw.DataFrame):
            return _frame_cells(argument, wrapped)
        list_type = None
    try:
        values = np.asarray(data, list_type)
    except ValueError:
        raise ValueError(f"{argument} has rows of different lengths. Pass a flat sequence.") from None
    if values.dtype.kind in "US":
        # One cell of text has turned all the others into text.
        values = np.asarray(data, object)
    return Cells(values)


def as_narwhals(argument: str, data: Any) -> Any:
    """A Narwhals series or frame or, if it is neither, the data as they are."""
    pandas = get_pandas()
    pyarrow = get_pyarrow()
    if pandas and isinstance(data, pandas.Index):
        data = pandas.Series(data.to_flat_index())
    elif pandas and isinstance(data, pandas.api.extensions.ExtensionArray):
        data = pandas.Series(data)
    elif pyarrow and isinstance(data, pyarrow.Array):
        data = pyarrow.chunked_array([data])
    elif pyarrow and isinstance(data, pyarrow.RecordBatch):
        data = pyarrow.table(data)
    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy frame. Call collect() on it first.")
    return wrapped


def _frame_cells(argument: str, frame: nw.DataFrame[Any]) -> Cells:
    columns = [frame.get_column(name) for name in frame.columns]
    if len(columns) == 1:
        return _series_cells(columns[0])
    values = np.array([as_numbers(argument, column) for column in columns])
    return Cells(values.T)


def _series_cells(series: nw.Series[Any]) -> Cells:
    name = series.name if isinstance(series.name, str) and series.name else None
    categories = _categories(series)
    if not series.null_count():
        return Cells(_to_numpy(series), None, name, categories)
    # Converted along with their nulls, integers would be rounded to floats, and Arrow's dictionaries
    # would give each null a level.
    nulls = series.is_null().to_numpy()
    present = _to_numpy(series.drop_nulls())
    values = np.zeros(len(nulls), present.dtype)
    values[~nulls] = present
    return Cells(values, nulls, name, categories)


def _to_numpy(series: nw.Series[Any]) -> np.ndarray:
    if series.dtype in (nw.Int128, nw.UInt128):
        return np.array(series.to_list(), object)
    return series.to_numpy()


def _categories(series: nw.Series[Any]) -> tuple[object, ...] | None:
    if series.dtype not in (nw.Categorical, nw.Enum):
        return None
    if series.implementation.is_pandas_like():
        if not hasattr(series.to_native(), "cat"):
            # pandas has no accessor for the dictionary of an Arrow type.
            series = as_narwhals("categories", series.to_arrow())
    elif not nw.is_ordered_categorical(series):
        # Polars and Arrow list unordered categories as they first appear.
        return ()
    return tuple(series.cat.get_categories().to_list())


def _device_column(argument: str, values: jax.Array) -> Column:
    if jnp.iscomplexobj(values):
        raise TypeError(f"{argument} is complex. Pass its real and imaginary parts one at a time.")
    if jnp.issubdtype(values.dtype, jnp.floating):
        return Column(values, stored_as=values.dtype)
    return Column(values)


def _host_column(argument: str, cells: Cells) -> Column:
    values = np.asarray(cells.values)
    kind = values.dtype.kind
    if kind == "f":
        return Column(values.astype(float, copy=False), cells.name, stored_as=values.dtype)
    if kind in "biu":
        return Column(values.astype(float), cells.name)
    if kind in "mM":
        return Column(_days(values), cells.name, dates=kind == "M")
    objects = values.astype(object)
    if cells.nulls is not None:
        objects[cells.nulls] = None
    items = [as_time(item) for item in objects.ravel()]
    found = [_number(item) for item in items]
    if None in found:
        raise _not_numbers(described(argument, cells.name), items)
    dates = any(isinstance(item, np.datetime64) for item in items)
    return Column(np.array(found, float).reshape(values.shape), cells.name, dates)


def _days(times: np.ndarray) -> np.ndarray:
    if times.dtype.kind == "m":
        return np.asarray(times / _DAY)
    # Whole days apart from their fraction, so that one instant gives one number in every resolution.
    midnight = times.astype("datetime64[D]")
    return np.asarray((midnight - np.datetime64(0, "D")) / _DAY + (times - midnight) / _DAY)


def is_missing(item: object) -> bool:
    if item is None or item is np.ma.masked or type(item).__name__ == "NAType":
        return True
    # NaN and NaT differ from themselves. An array gives an array here, and is no null.
    differs = item != item
    return differs is True or differs is np.True_


def missing_in(cells: Cells) -> np.ndarray:
    """The nulls, and any objects that stand for one."""
    missing = np.zeros(cells.values.shape, bool) if cells.nulls is None else cells.nulls
    if cells.values.dtype != object:
        return missing
    return missing | np.vectorize(is_missing, [bool])(cells.values)


def as_time(item: Any) -> Any:
    """An instant, in UTC, or a duration as NumPy's. A pandas period is its start. All else is unchanged."""
    if is_missing(item):
        return None
    if hasattr(item, "start_time"):
        item = item.start_time
    if isinstance(item, datetime.datetime) and item.tzinfo is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(item, datetime.date):
        return np.datetime64(item)
    if isinstance(item, datetime.timedelta):
        return np.timedelta64(item)
    return item


def _number(item: object) -> float | None:
    if item is None:
        return np.nan
    if isinstance(item, np.datetime64 | np.timedelta64):
        return float(_days(np.asarray(item)))
    if isinstance(item, numbers.Real | Decimal | np.bool_):
        return float(item)
    return None


def spells_number(item: object) -> bool:
    if not isinstance(item, str):
        return False
    try:
        float(item)
    except ValueError:
        return False
    return True


def _not_numbers(argument: str, items: list[object]) -> TypeError:
    refused = [row for row, item in enumerate(items) if _number(item) is None]
    # One bad cell makes a whole column of a CSV file text, and that cell is the one to show.
    culprits = [row for row in refused if not spells_number(items[row])]
    row = (culprits or refused)[0]
    return TypeError(
        f"{argument} must hold real numbers or dates, but row {row} is {items[row]!r:.60}. Convert it to "
        "numbers or dates first."
    )


def described(argument: str, name: str | None) -> str:
    """What errors call an argument that has a name of its own."""
    if name is None or repr(name) in argument:
        return argument
    return f"{argument} ({name!r})"


def flattened(values: Array) -> Array:
    """Shape (n, 1) as (n,), and any other as it is."""
    return values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values


def as_vector(argument: str, values: Array) -> Array:
    values = flattened(values)
    if values.ndim != 1:
        hint = " For several predictors, use fit_additive." if argument == "x" and values.ndim == 2 else ""
        raise ValueError(f"{argument} must have shape (n,) or (n, 1); got {values.shape}.{hint}")
    return values


def snap(column: Column, boundary: Array | None) -> Array:
    """Round the ends as the data were rounded, so that float32(0.1) lies inside (0, 0.1)."""
    values = column.values
    if boundary is None or column.stored_as == np.float64 or is_jax((values, boundary)):
        return values
    for end in boundary:
        values = np.where(values == np.asarray(end).astype(column.stored_as), end, values)
    return values


def check_lengths(**columns: Array | None) -> None:
    lengths = {name: len(values) for name, values in columns.items() if values is not None}
    if len(set(lengths.values())) > 1:
        told = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise ValueError(f"Every argument needs one value a row, but {told}.")


def check_aligned(**arguments: Any) -> None:
    """Rows are matched by position, which is wrong for pandas columns that were sorted apart."""
    indexes = {}
    for name, data in arguments.items():
        index = getattr(data, "index", None)
        if hasattr(index, "equals"):
            indexes[name] = index
    for first, second in combinations(indexes, 2):
        if _is_reordered(indexes[first], indexes[second]):
            raise ValueError(
                f"{first} and {second} have the same index labels in different orders. Take them from one "
                "frame, or pass to_numpy() of each to match rows by position."
            )


def _is_reordered(first: Any, second: Any) -> bool:
    if len(first) != len(second) or first.nlevels != second.nlevels or first.equals(second):
        return False
    if not (first.isin(second).all() and second.isin(first).all()):
        return False
    # Indexes of different types, such as two time zones, are unequal even when their labels agree.
    return first.tolist() != second.tolist()
