"""The ways to split rows for cross-validation, all as unions of labelled groups."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jax.experimental.multihost_utils import process_allgather

from ..columns import unwrap
from ..dispatch import Array
from ..factors import read_factor
from ..inputs import as_count

# Splits share one labelling of the rows, and so one pass over them, up to this many groups.
_MOST_GROUPS = 64


class Round(NamedTuple):
    """A group for each row, and which groups each split trains and tests on: shape (splits, groups)."""

    group: np.ndarray
    train: np.ndarray
    test: np.ndarray

    @classmethod
    def partition(cls, group: Array, count: int) -> "Round":
        test = np.eye(count, dtype=bool)
        return cls(np.asarray(group, np.int32), ~test, test)

    def masks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return (
            (train[self.group], test[self.group]) for train, test in zip(self.train, self.test, strict=True)
        )

    def one_by_one(self) -> Iterator["Round"]:
        role = np.arange(4)[None]
        return (
            Round((train + 2 * test).astype(np.int32), role % 2 == 1, role >= 2)
            for train, test in self.masks()
        )


def read_folds(folds: Any, repeats: int, seed: int, y: Any, kept: Any) -> list[Round]:
    """y holds the rows that are left after `kept`, a mask over the rows as the user gave them."""
    repeats, n = as_count("repeats", repeats, 1), len(y)
    if isinstance(folds, int | float | np.integer):
        if as_count("folds", folds, 2) > n:
            raise ValueError(f"folds={folds} is more than the {n} rows. Use fewer folds.")
        rng, count = np.random.default_rng(seed), int(folds)
        return [
            Round.partition(rng.permutation(np.resize(np.arange(count), n)), count) for _ in range(repeats)
        ]
    if repeats > 1:
        raise ValueError("repeats needs folds to be a count, since other folds would be the same each time.")
    if isinstance(folds, str):
        if folds != "loo":
            raise ValueError(
                f'folds must be a count, "loo", a label for each row, or a splitter; got {folds!r}.'
            )
        return [Round.partition(np.arange(n), n)]
    kept = np.ones(n, bool) if kept is None else kept
    if hasattr(folds, "split"):
        given = np.asarray(y)[np.maximum(kept.cumsum() - 1, 0)]
        return list(_from_pairs(folds.split(np.zeros((len(kept), 1)), given), kept))
    if isinstance(folds, Iterator) or (isinstance(folds, list) and folds and isinstance(folds[0], tuple)):
        return list(_from_pairs(folds, kept))
    is_spread = not getattr(folds, "is_fully_addressable", True)
    labels = process_allgather(folds, tiled=True) if is_spread else np.asarray(unwrap("folds", folds).values)
    if labels.shape != kept.shape:
        raise ValueError(
            f"folds needs one label for each of the {len(kept):,} rows; got shape {labels.shape}."
        )
    group, names = read_factor("folds", labels[kept], most=n)
    if np.isnan(group).any():
        raise ValueError("folds holds a missing label. Give every row a fold.")
    if len(names) < 2:
        raise ValueError("folds must hold at least 2 different labels.")
    return [Round.partition(group, len(names))]


def _from_pairs(pairs: Iterable[tuple[Any, Any]], kept: np.ndarray) -> Iterator[Round]:
    group, roles = np.zeros(kept.sum(), int), np.zeros((0, 1), int)
    for train, test in pairs:
        role = (_membership(train, len(kept)) + 2 * _membership(test, len(kept)))[kept]
        if not (role % 2).any() or role.max() < 2:
            raise ValueError("folds gave a split with no rows to train on, or none to test on.")
        if roles.shape[1] > _MOST_GROUPS:
            yield Round(group.astype(np.int32), roles % 2 == 1, roles >= 2)
            group, roles = 0 * group, np.zeros((0, 1), int)
        codes, group = np.unique(4 * group + role, return_inverse=True)
        roles = np.vstack([roles[:, codes // 4], codes % 4])
    if not len(roles):
        raise ValueError("folds gave no splits. A generator can be used only once.")
    yield Round(group.astype(np.int32), roles % 2 == 1, roles >= 2)


def _membership(rows: Any, n: int) -> np.ndarray:
    times = np.bincount(np.arange(n)[rows], minlength=n)
    if times.max() > 1:
        raise ValueError(
            "folds gave a split that repeats a row. For a bootstrap, vmap least_squares over weights."
        )
    return times
