"""The ways to split rows for cross-validation, all as unions of labelled groups."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from ..columns import flattened, unwrap
from ..dispatch import Array, pad
from ..factors import read_factor
from ..inputs import as_count, refuse_rows

T = TypeVar("T")

# A splitter, or a list of pairs, spells out every row of every split.
MOST_SPLITS = 10_000
# Where sums cannot be shared, each fold costs a pass over all the rows.
MOST_PASSES = 1000
# GroupSplits share one labelling of the rows, and so one pass over them, up to this many groups.
_MOST_GROUPS = 64
# How many folds of a partition are solved together.
_BLOCK = 128


class GroupSplits(NamedTuple):
    """A group for each row, and which groups each split trains and tests on: shape (splits, groups)."""

    group: np.ndarray
    train: np.ndarray
    test: np.ndarray

    @classmethod
    def of_roles(cls, group: np.ndarray, roles: np.ndarray) -> "GroupSplits":
        """A group's role in a split is 1 if it trains, plus 2 if it tests."""
        return cls(group.astype(np.int32), roles % 2 == 1, roles >= 2)

    @classmethod
    def single(cls, train: np.ndarray, test: np.ndarray) -> "GroupSplits":
        return cls.of_roles(train + 2 * test, np.arange(4)[None])

    @property
    def groups(self) -> int:
        return self.train.shape[1]

    @property
    def splits(self) -> int:
        return len(self.train)

    def masks(self, split: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that one split trains on, and those that it tests on."""
        return self.train[split][self.group], self.test[split][self.group]

    def roles(self, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The groups that each of these splits trains on, and those that it tests on."""
        return self.train[splits], self.test[splits]

    def totals(self, by_group: Array) -> tuple[np.ndarray, np.ndarray]:
        """The sum over each split's training groups, and over its test groups."""
        own = np.asarray(by_group)
        return self.train @ own, self.test @ own

    def blocks(self, sums: T) -> Iterator[tuple[np.ndarray, np.ndarray, T]]:
        """`train`, `test`, and the sums of the groups that they refer to, which lie along the first axis."""
        yield self.train, self.test, sums


class Partition(NamedTuple):
    """Splits that each test on one group and train on the rest, at a cost that is linear in the groups."""

    group: np.ndarray
    groups: int

    @classmethod
    def of(cls, group: np.ndarray, groups: int) -> "Partition":
        return cls(np.asarray(group, np.int32), groups)

    @property
    def splits(self) -> int:
        return self.groups

    def masks(self, split: int) -> tuple[np.ndarray, np.ndarray]:
        test = self.group == split
        return ~test, test

    def roles(self, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        test = splits[:, None] == np.arange(self.groups)
        return ~test, test

    def totals(self, by_group: Array) -> tuple[np.ndarray, np.ndarray]:
        own = np.asarray(by_group)
        return _sums_of_others(own), own

    def blocks(self, sums: T) -> Iterator[tuple[np.ndarray, np.ndarray, T]]:
        """A block of folds takes all the other blocks as one group. The last is padded with empty folds."""
        if self.groups <= _BLOCK:
            test = np.eye(self.groups, dtype=bool)
            yield ~test, test, sums
            return
        starts = np.arange(0, self.groups, _BLOCK)
        parts, layout = jax.tree.flatten(sums)
        others = [_sums_of_others(np.add.reduceat(part, starts)) for part in parts]
        test = np.eye(_BLOCK, _BLOCK + 1, dtype=bool)
        for block, start in enumerate(starts):
            joined = [
                np.concatenate([pad(part[start : start + _BLOCK], _BLOCK), rest[block][None]])
                for part, rest in zip(parts, others, strict=True)
            ]
            yield ~test, test, jax.tree.unflatten(layout, joined)


Splits: TypeAlias = GroupSplits | Partition


def _sums_of_others(parts: np.ndarray) -> np.ndarray:
    # Adding the others, and not subtracting one from the total, keeps an empty span exactly empty.
    others = np.zeros_like(parts)
    others[1:] += parts[:-1].cumsum(0)
    others[:-1] += parts[:0:-1].cumsum(0)[::-1]
    return others


def read_folds(folds: Any, groups: Any, repeats: int, seed: int, y: Any, kept: Any) -> list[Splits]:
    """y holds the rows that are left after `kept`, a mask over the rows as the user gave them."""
    repeats = as_count("repeats", repeats, 1)
    kept = np.ones(len(y), bool) if kept is None else kept
    if isinstance(folds, int | float | np.integer):
        return _at_random(as_count("folds", folds, 2), groups, kept, repeats, seed)
    if repeats > 1:
        raise ValueError("repeats needs folds to be a count, since other folds would be the same each time.")
    if isinstance(folds, str):
        if folds != "loo":
            raise ValueError(
                f'folds must be a count, "loo", a label for each row, or a splitter; got {folds!r}.'
            )
        return [_units(groups, kept)]
    if hasattr(folds, "split"):
        return list(_from_splitter(folds, groups, y, kept))
    if groups is not None:
        raise ValueError(
            'groups= goes with folds that are a count, "loo" or a splitter. Drop one of the two.'
        )
    if _holds_pairs(folds):
        return list(_from_pairs(folds, kept))
    return [_by_labels("folds", folds, kept)]


def _units(groups: Any, kept: np.ndarray) -> Partition:
    """What a split never divides: a group or, if there are none, a row."""
    if groups is not None:
        return _by_labels("groups", groups, kept)
    rows = int(kept.sum())
    return Partition.of(np.arange(rows), rows)


def _at_random(count: int, groups: Any, kept: np.ndarray, repeats: int, seed: int) -> list[Splits]:
    units = _units(groups, kept)
    if count > units.groups:
        noun = "rows" if groups is None else "groups"
        raise ValueError(f"folds={count} is more than the {units.groups} {noun}. Use fewer folds.")
    rng = np.random.default_rng(seed)
    evenly = np.resize(np.arange(count), units.groups)
    return [Partition.of(rng.permutation(evenly)[units.group], count) for _ in range(repeats)]


def _by_labels(argument: str, labels: Any, kept: np.ndarray) -> Partition:
    if not getattr(labels, "is_fully_addressable", True):
        labels = process_allgather(labels, tiled=True)
    codes, levels = read_factor(argument, labels, most=None)
    codes = flattened(np.asarray(codes))
    if codes.shape != kept.shape:
        raise ValueError(
            f"{argument} needs one label for each of the {len(kept):,} rows; got shape {codes.shape}."
        )
    refuse_rows(argument, kept & np.isnan(codes), "missing", "Give every row a label.")
    codes = codes[kept].astype(int)
    used = np.bincount(codes, minlength=len(levels)) > 0
    if used.sum() < 2:
        raise ValueError(f"{argument} must hold at least 2 different labels.")
    return Partition.of((used.cumsum() - 1)[codes], int(used.sum()))


def _from_splitter(splitter: Any, groups: Any, y: Any, kept: np.ndarray) -> Iterator[Splits]:
    """It splits the rows as the user gave them, so a dropped row borrows a neighbour's y and group."""
    nearest = np.maximum(kept.cumsum() - 1, 0)
    arguments = [np.zeros((len(kept), 1)), np.asarray(y)[nearest]]
    if groups is not None:
        _by_labels("groups", groups, kept)
        # The labels themselves, since a splitter's answer depends on how they sort.
        labels = np.ravel(unwrap("groups", groups).values)
        arguments.append(labels[kept][nearest])
    if hasattr(splitter, "get_n_splits"):
        _check_splits(splitter.get_n_splits(*arguments))
    return _from_pairs(splitter.split(*arguments), kept)


def _holds_pairs(folds: Any) -> bool:
    if isinstance(folds, Iterator):
        return True
    if not isinstance(folds, list | tuple) or not folds:
        return False
    first = folds[0]
    return isinstance(first, list | tuple) and len(first) == 2 and np.ndim(first[0]) > 0


def _from_pairs(pairs: Iterable[tuple[Any, Any]], kept: np.ndarray) -> Iterator[Splits]:
    group = np.zeros(kept.sum(), int)
    roles = np.zeros((0, 1), int)
    for count, (train, test) in enumerate(pairs, 1):
        _check_splits(count)
        role = (_membership(train, len(kept)) + 2 * _membership(test, len(kept)))[kept]
        if not (role % 2).any() or role.max() < 2:
            raise ValueError("folds gave a split with no rows to train on, or none to test on.")
        if roles.shape[1] > _MOST_GROUPS:
            yield GroupSplits.of_roles(group, roles)
            group = np.zeros_like(group)
            roles = np.zeros((0, 1), int)
        codes, group = np.unique(4 * group + role, return_inverse=True)
        roles = np.vstack([roles[:, codes // 4], codes % 4])
    if not len(roles):
        raise ValueError("folds gave no splits. A generator can be used only once.")
    yield GroupSplits.of_roles(group, roles)


def check_passes(folds: int) -> None:
    if folds > MOST_PASSES:
        raise ValueError(
            f"These fits have no shortcut, so each fold reads every row. That is limited to {MOST_PASSES:,} "
            f"folds, and there are {folds:,}. Use cross_validate with folds=10, and groups= for any groups."
        )


def _check_splits(count: int) -> None:
    if count > MOST_SPLITS:
        raise ValueError(
            f"folds gives more than the limit of {MOST_SPLITS:,} splits. To leave out one row or one group "
            'at a time, pass folds="loo", with groups= for the groups.'
        )


def _membership(rows: Any, n: int) -> np.ndarray:
    try:
        chosen = np.arange(n)[rows]
    except IndexError as error:
        raise ValueError(
            f"folds must give row numbers below {n:,}, or masks of that length: {error}."
        ) from None
    times = np.bincount(chosen, minlength=n)
    if times.max() > 1:
        raise ValueError(
            "folds gave a split that repeats a row. For a bootstrap, vmap least_squares over weights."
        )
    return times
