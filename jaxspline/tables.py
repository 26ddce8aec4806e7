"""Named columns, from frames, dicts and 2-D arrays."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import DTypeLike

from .columns import as_narwhals, as_vector, check_aligned, check_lengths, read, snap
from .dispatch import Array
from .factors import Level, listed, plain, read_factor
from .trees import Node

Name: TypeAlias = Level
Table: TypeAlias = Mapping[Name, Any]


class Key(NamedTuple):
    name: Name
    is_factor: bool


class Encoded(Node):
    """Columns as numbers. A factor holds the index of each row's level, and NaN where it is missing."""

    columns: tuple[Array, ...]
    keys: tuple[Key, ...] = eqx.field(static=True)
    levels: tuple[tuple[Level, ...] | None, ...] = eqx.field(static=True)
    dates: tuple[Name, ...] = eqx.field(static=True, default=())

    def __getitem__(self, key: Key) -> Array:
        return self.columns[self.keys.index(key)]

    def levels_of(self, key: Key) -> tuple[Level, ...] | None:
        return self.levels[self.keys.index(key)]


def is_frame(data: Any) -> bool:
    return isinstance(as_narwhals("data", data), nw.DataFrame)


def is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or is_frame(data)


def is_name(value: Any) -> bool:
    """Whether an argument names a column, and is not one."""
    return isinstance(value, str) or not (value is None or isinstance(value, Iterable) or np.ndim(value))


def columns_of(data: Any) -> Table:
    """Each column by its name, as JSON can hold it. A column of an array is named by its index."""
    if isinstance(data, Mapping):
        return {plain(name): values for name, values in data.items()}
    if not isinstance(data, jax.Array | np.ndarray):
        frame = as_narwhals("data", data)
        if isinstance(frame, nw.DataFrame):
            return {plain(name): data[name] for name in frame.columns}
        data = np.asarray(data, dtype=object)
    if data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if data.ndim != 2:
        raise TypeError(f"data must be a frame, a dict of columns or a 2-D array; got shape {data.shape}.")
    return dict(enumerate(data.T))


def column(columns: Table, name: Any) -> Any:
    """The column of that name. An integer is a position only where no column has one as its name."""
    name = plain(name)
    if name in columns:
        return columns[name]
    is_numbered = any(isinstance(other, int) for other in columns)
    if isinstance(name, int) and not is_numbered and 0 <= name < len(columns):
        return list(columns.values())[name]
    raise ValueError(f"data has no column {name!r}. Its columns are {listed(columns)}.")


def encode(
    columns: Table, levels: Mapping[Key, tuple[Level, ...] | None], ends: Mapping[Name, Array], **beside: Any
) -> tuple[Encoded, dict[Key, DTypeLike]]:
    """The wanted columns, and the type that each column of numbers was stored as.

    Args:
        columns: The table.
        levels: For each wanted column. A factor whose levels are None gets those that it holds.
        ends: The boundaries that some columns have; see `snap`.
        **beside: Other arguments, whose rows must be in the same order.
    """
    given = {f"column {key.name!r}": column(columns, key.name) for key in levels}
    check_aligned(**given, **beside)
    vectors = {}
    found = dict(levels)
    dates = []
    stored_as = {}
    for key in levels:
        argument = f"column {key.name!r}"
        if key.is_factor:
            values, found[key] = read_factor(argument, given[argument], levels[key])
        else:
            numbers = read(argument, given[argument])
            values = snap(numbers, ends.get(key.name))
            stored_as[key] = numbers.stored_as
            if numbers.dates:
                dates.append(key.name)
        vectors[key] = as_vector(argument, values.reshape(values.shape or 1))
    check_lengths(**{f"column {key.name!r}": values for key, values in vectors.items()})
    return Encoded(tuple(vectors.values()), tuple(levels), tuple(found.values()), tuple(dates)), stored_as
