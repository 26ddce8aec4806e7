"""Named columns, from frames, dicts and 2-D arrays; and labels, as factors and as responses."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import narwhals.stable.v2 as nw
import numpy as np

from .dispatch import Array, automatic, double_precision, namespace
from .inputs import Column, as_vector, is_missing, read, unwrap_series
from .trees import Node

Name: TypeAlias = str | int

MAX_LEVELS = 2000


class Key(NamedTuple):
    name: Name
    is_factor: bool


class Encoded(Node):
    """Columns as numbers. A factor holds the index of each row's level, and NaN where it is missing."""

    columns: tuple[Array, ...]
    keys: tuple[Key, ...] = eqx.field(static=True)
    levels: tuple[tuple[Any, ...] | None, ...] = eqx.field(static=True)
    dates: tuple[Name, ...] = eqx.field(static=True, default=())

    def __getitem__(self, key: Key) -> Array:
        return self.columns[self.keys.index(key)]

    def levels_of(self, key: Key) -> tuple[Any, ...] | None:
        return self.levels[self.keys.index(key)]


def is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or isinstance(nw.from_native(data, pass_through=True), nw.DataFrame)


def columns_of(data: Any) -> Mapping[Any, Any]:
    """Each column by its name. A column of an array is named by its index."""
    if isinstance(data, Mapping):
        return data
    frame: Any = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("data is a lazy frame. Call collect() on it first.")
    if isinstance(frame, nw.DataFrame):
        return {name: data[name] for name in frame.columns}
    array = data if isinstance(data, jax.Array | np.ndarray) else np.asarray(data, dtype=object)
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}  # pyright: ignore[reportArgumentType]
    if array.ndim != 2:
        raise TypeError(f"data must be a frame, a dict of columns or a 2-D array; got shape {array.shape}.")
    return dict(enumerate(array.T))


def column(columns: Mapping[Any, Any], name: Name) -> Any:
    if name in columns:
        return columns[name]
    if isinstance(name, int) and 0 <= name < len(columns):
        return list(columns.values())[name]
    raise ValueError(f"data has no column {name!r}. Its columns are {_listed(columns)}.")


def encode(columns: Mapping[Any, Any], levels: Mapping[Key, tuple[Any, ...] | None]) -> Encoded:
    """The wanted columns. A factor whose levels are None gets those that it holds."""
    values, found, dates = [], [], []
    for key, known in levels.items():
        argument, data = f"column {key.name!r}", column(columns, key.name)
        if key.is_factor:
            codes, known = read_factor(argument, data, known)
        else:
            codes, _, is_date, _ = read(argument, data)
            dates += [key.name] * is_date
        values.append(as_vector(argument, codes.reshape(codes.shape or 1)))
        found.append(known)
    return Encoded(tuple(values), tuple(levels), tuple(found), tuple(dates))


def holds_labels(data: Any) -> bool:
    """Whether a column holds text or categories."""
    series: Any = nw.from_native(data, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and series.dtype in (nw.Categorical, nw.Enum):
        return True
    values = data if isinstance(data, jax.Array) else np.asarray(unwrap_series(data)[0])
    return values.dtype.kind in "US" or (
        values.dtype == object and any(isinstance(v, str) for v in values.ravel())
    )


def read_factor(
    argument: str, data: Any, levels: tuple[Any, ...] | None = None, most: int = MAX_LEVELS
) -> tuple[Array, tuple[Any, ...]]:
    """The index of each row's level, and the levels."""
    series: Any = nw.from_native(data, series_only=True, pass_through=True)
    values = series.to_numpy() if isinstance(series, nw.Series) else data
    values = values if isinstance(values, jax.Array | np.ndarray) else np.asarray(values, dtype=object)
    with double_precision():
        xp = namespace(values)
        if values.dtype == object:
            items = values.ravel().tolist()
            places = {label: place for place, label in enumerate(set(items))}
            distinct, index = list(places), np.fromiter(map(places.__getitem__, items), int, len(items))
        elif (
            xp is np
            and values.dtype.kind == "i"
            and values.size
            and 0 <= values.min() <= values.max() < values.size
        ):
            # Small whole numbers need no sort.
            used = np.bincount(values.ravel()) > 0
            distinct, index = list(np.flatnonzero(used)), (used.cumsum() - 1)[values.ravel()]
        else:
            distinct, index = xp.unique(automatic(values).ravel(), return_inverse=True)
            distinct = list(np.asarray(distinct))
        labels = [None if is_missing(label) else _plain(label) for label in distinct]
        present = {label for label in labels if label is not None}
        if len(present) > most:
            raise ValueError(
                f"{argument} has {len(present):,} levels, past the limit of {most:,}. Merge some."
            )
        levels = _ordered(present, series) if levels is None else levels
        codes = {level: code for code, level in enumerate(levels)}
        if unseen := present - codes.keys():
            raise ValueError(
                f"{argument} holds {min(unseen, key=str)!r}, which the fit never saw. Its levels are "
                f"{_listed(levels)}."
            )
        return xp.asarray([codes.get(label, np.nan) for label in labels], float)[index].reshape(
            values.shape
        ), levels


def read_response(argument: str, data: Any, family: str) -> Column:
    """Of two labels, a binomial response counts the second as the success, as R does."""
    if family != "binomial" or not holds_labels(data):
        return read(argument, data)
    codes, levels = read_factor(argument, data)
    if len(levels) != 2:
        raise ValueError(f"A binomial response needs two labels, but {argument} holds {_listed(levels)}.")
    return Column(codes, f"{unwrap_series(data)[1] or 'y'} = {levels[1]}")


def _plain(label: Any) -> Any:
    """A level as something that JSON can hold. One instant gives one text in every resolution."""
    if hasattr(label, "isoformat") or isinstance(label, np.datetime64):
        return str(np.datetime_as_string(np.datetime64(str(label)[:26], "us"), "auto"))
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label if isinstance(label, str | int | float) else str(label)


def _ordered(present: set[Any], series: Any) -> tuple[Any, ...]:
    # The order of a Polars Categorical is only that of first appearance.
    if isinstance(series, nw.Series) and (
        series.dtype == nw.Enum or (series.dtype == nw.Categorical and series.implementation.is_pandas_like())
    ):
        return tuple(level for level in map(_plain, series.cat.get_categories()) if level in present)
    return tuple(sorted(present, key=lambda level: (isinstance(level, str), level)))


def _listed(names: Iterable[Any]) -> str:
    names = list(names)
    return ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12)
