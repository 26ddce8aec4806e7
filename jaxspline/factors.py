"""Columns of labels: their levels, as JSON can hold them, and each row's index among them."""

import datetime
import enum
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from .columns import Cells, Column, as_time, is_missing, read, unwrap
from .dispatch import Array, double_precision, namespace, with_auto_sharding

Level: TypeAlias = str | int | float | bool

MAX_LEVELS = 2000
_MOST_LISTED = 12


def holds_labels(argument: str, data: Any) -> bool:
    """Whether a column holds text or categories."""
    return not isinstance(data, Column) and _are_labels(unwrap(argument, data))


def read_factor(
    argument: str, data: Any, levels: tuple[Level, ...] | None = None, most: int | None = MAX_LEVELS
) -> tuple[Array, tuple[Level, ...]]:
    """The index of each row's level, or NaN for a null, and the levels: by default, those that it holds."""
    cells = unwrap(argument, data, object)
    if levels and isinstance(levels[0], int) and cells.values.dtype == "timedelta64[ns]":
        # Files of format 1 hold such levels as counts of nanoseconds.
        cells = cells._replace(values=cells.values.astype(int))
    with double_precision():
        distinct, index = _distinct(argument, cells)
        labels = [None if is_missing(item) else plain(item) for item in distinct]
        present = {label: item for label, item in zip(labels, distinct, strict=True) if label is not None}
        if most is not None and len(present) > most:
            raise ValueError(
                f"{argument} has {len(present):,} levels, past the limit of {most:,}. Merge some."
            )
        if levels is None:
            levels = _in_order(present, cells.categories)
            _check_spacing(argument, levels)
        codes: dict[Level | None, int] = {level: code for code, level in enumerate(levels)}
        unseen = present.keys() - codes.keys()
        if unseen:
            raise ValueError(
                f"{argument} holds {min(unseen, key=str)!r}, which the fit never saw. Its levels are "
                f"{listed(levels)}."
            )
        code_of = namespace(index).asarray([codes.get(label, np.nan) for label in labels], float)
        return code_of[index].reshape(cells.values.shape), levels


def read_response(argument: str, data: Any, *, is_binary: bool) -> Column:
    """Of two labels, a binary response counts the second as the success, as R does."""
    if not is_binary or not holds_labels(argument, data):
        return read(argument, data)
    codes, levels = read_factor(argument, data)
    if len(levels) != 2:
        raise ValueError(f"A binomial response needs two labels, but {argument} holds {listed(levels)}.")
    name = unwrap(argument, data).name or "y"
    return Column(codes, f"{name} = {levels[1]}")


def plain(label: Any) -> Level:
    """A level or a column's name as JSON can hold it. One time gives one text in every type and zone."""
    if type(label) is str:
        return label
    if isinstance(label, datetime.date | datetime.timedelta):
        label = as_time(label)
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label.astype("datetime64[us]"), "auto"))
    if isinstance(label, np.timedelta64):
        return str(label.astype("timedelta64[us]").item())
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, enum.Enum) and isinstance(label, str | int):
        label = label.value
    if isinstance(label, float) and label.is_integer():
        return int(label)
    if isinstance(label, str | int | float):
        return label
    return str(label)


def listed(names: Iterable[object]) -> str:
    shown = [repr(name) for name in names]
    if len(shown) > _MOST_LISTED:
        shown[_MOST_LISTED:] = ["..."]
    return ", ".join(shown)


def _are_labels(cells: Cells) -> bool:
    if cells.categories is not None or cells.values.dtype.kind in "UST":
        return True
    return cells.values.dtype == object and any(isinstance(item, str) for item in cells.values.ravel())


def _distinct(argument: str, cells: Cells) -> tuple[list[Any], Array]:
    """The different items, with None for a null, and the place of each cell among them."""
    values = with_auto_sharding(cells.values).ravel()
    if cells.nulls is None:
        return _unique(argument, values)
    known = ~cells.nulls.ravel()
    distinct, places = _unique(argument, values[known])
    index = np.full(len(values), len(distinct))
    index[known] = places
    return [*distinct, None], index


def _unique(argument: str, values: Array) -> tuple[list[Any], Array]:
    xp = namespace(values)
    if values.dtype.kind in "OT":
        items = values.tolist()
        try:
            places = {item: place for place, item in enumerate(dict.fromkeys(items))}
        except TypeError as error:
            raise TypeError(f"{argument} must hold one label a row, but holds an {error}.") from None
        return list(places), np.fromiter(map(places.__getitem__, items), int, len(items))
    is_whole = xp is np and values.dtype.kind == "i" and values.size > 0
    if is_whole and 0 <= values.min() <= values.max() < values.size:
        # Small whole numbers need no sort.
        used = np.bincount(values) > 0
        return list(np.flatnonzero(used)), (used.cumsum() - 1)[values]
    distinct, index = xp.unique(values, return_inverse=True)
    return list(np.asarray(distinct)), index


def _check_spacing(argument: str, levels: tuple[Level, ...]) -> None:
    """A stray space in a file would split a level in two, and the halves would print alike."""
    seen = {}
    for level in levels:
        if not isinstance(level, str):
            continue
        first = seen.setdefault(tuple(level.split()), level)
        if first != level:
            raise ValueError(
                f"{argument} holds {first!r} and {level!r}, which differ only by spaces. Make them the same "
                "or, if they are two levels, rename one."
            )


def _in_order(present: dict[Level, Any], categories: tuple[object, ...] | None) -> tuple[Level, ...]:
    if categories:
        declared = dict.fromkeys(map(plain, categories))
        return tuple(level for level in declared if level in present)
    return tuple(sorted(present, key=lambda level: _sort_key(level, present[level])))


def _sort_key(level: Level, item: Any) -> tuple[Any, ...]:
    """Quantities go by size, and text after them without regard to case, as R sorts it."""
    if isinstance(item, datetime.timedelta | np.timedelta64 | Decimal):
        return 0, float(read("level", item).values)
    if hasattr(item, "left"):
        # An interval of pandas.
        return _sort_key(plain(item.left), item.left)
    if isinstance(level, str):
        return 1, level.casefold(), level.swapcase()
    return 0, level
