"""Checked access to a tree from a file, so that damage shows when it is opened and not in a later call."""

from collections.abc import Collection, Hashable
from typing import TypeVar, cast

import numpy as np

from .archive import Damaged, Tree

T = TypeVar("T")
Word = TypeVar("Word", bound=str)


class Unsupported(Exception):
    """A file is sound, but comes from a later release. The message says what it has that is new."""


class Record:
    """A dict whose fields are read by their type. A field that is absent counts as null."""

    def __init__(self, fields: Tree) -> None:
        self.fields: dict[str, Tree] = _of_type(dict, fields, "A record")

    def has(self, key: str) -> bool:
        return self.fields.get(key) is not None

    def child(self, key: str) -> "Record":
        return Record(self._get(key, dict))

    def children(self, key: str) -> list["Record"]:
        return [Record(item) for item in self._get(key, list)]

    def flag(self, key: str) -> bool:
        return self._get(key, bool)

    def text(self, key: str) -> str:
        return self._get(key, str)

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(_of_type(str, item, key) for item in self._get(key, list))

    def word(self, key: str, known: Collection[Word]) -> Word:
        """One of the format's own words. Checksums catch damage, so an unknown one is a newer one."""
        return _known(self.text(key), known, key)

    def words(self, key: str, known: Collection[Word]) -> tuple[Word, ...]:
        return tuple(_known(text, known, key) for text in self.texts(key))

    def name(self, key: str) -> Hashable:
        """What a user calls a column, in the type that they gave it."""
        return _as_name(self.fields.get(key), key)

    def names(self, key: str) -> tuple[Hashable, ...]:
        return tuple(_as_name(item, key) for item in self._get(key, list))

    def number(self, key: str) -> float:
        if type(self.fields.get(key)) is int:
            return float(self._get(key, int))
        return self._get(key, float)

    def count(self, key: str) -> int:
        number = self.number(key)
        if number < 0 or not number.is_integer():
            raise Damaged(f"{key} is {number}, which is not a count.")
        return int(number)

    def array(self, key: str, *shape: int | None) -> np.ndarray:
        """Floats of this shape, in which None stands for any length."""
        array = self._get(key, np.ndarray)
        if array.dtype.kind != "f" or array.ndim != len(shape):
            raise Damaged(f"{key} is not an array of floats with {len(shape)} axes.")
        if any(wanted not in (None, length) for wanted, length in zip(shape, array.shape, strict=True)):
            raise Damaged(f"{key} has shape {array.shape}, and should have {shape}.")
        return np.asarray(array, float)

    def _get(self, key: str, kind: type[T]) -> T:
        return _of_type(kind, self.fields.get(key), key)


def _of_type(kind: type[T], value: object, key: str) -> T:
    if not isinstance(value, kind):
        raise Damaged(f"{key} should be of type {kind.__name__}, not {type(value).__name__}.")
    return value


def _known(text: str, known: Collection[Word], key: str) -> Word:
    if text not in known:
        raise Unsupported(f"the {key} {text!r}, which this jaxspline does not know")
    return cast(Word, text)


def _as_name(value: Tree, key: str) -> Hashable:
    if isinstance(value, list):
        return tuple(_as_name(part, key) for part in value)
    if not isinstance(value, str | int | float | None):
        raise Damaged(f"{key} holds a {type(value).__name__}, which is not a name.")
    return value
