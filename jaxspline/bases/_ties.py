"""Values that differ only by rounding, such as durations found by subtraction or times modulo a period.

How large the rounding is depends on numbers that are long gone, so it is told by its shape, in any units: a
run of values that is far narrower than the gaps on both sides of it.
"""

from typing import NamedTuple

import numpy as np

from ..dispatch import Array, namespace

# The most that a run may span, as a share of the gaps around it. It leaves room for float32 arithmetic.
ISOLATION = 1e-5
# A run that is narrower than this share of the spread of x is rounding, however many values it holds.
_NEGLIGIBLE = 1e-11
# Rounding leaves only a few values in a run. One with more, and with a large share of all, is real data.
_FEW_VALUES = 64
_LARGE_SHARE = 0.25


class Ties(NamedTuple):
    """The least and the greatest member of each group of tied values, in order."""

    least: Array
    greatest: Array

    @classmethod
    def of(cls, ordered: Array) -> "Ties":
        xp = namespace(ordered)
        values = ordered[xp.diff(ordered, prepend=-np.inf) > 0]
        gaps = xp.diff(values)
        if len(gaps) < 2 or gaps.min() > ISOLATION * gaps.max():
            return cls(values, values)
        apart = ~_is_rounding(values, gaps)
        edge = xp.ones(1, bool)
        return cls(values[xp.concatenate([edge, apart])], values[xp.concatenate([apart, edge])])

    @property
    def distinct(self) -> Array:
        """One value for each group. Together they reach both ends."""
        return namespace(self.least).concatenate([self.least[:-1], self.greatest[-1:]])

    def clear_of_groups(self, knots: np.ndarray, closed: str) -> np.ndarray:
        """Move each knot that splits a group to its edge, so that the group lies in one interval."""
        xp = namespace(self.least)
        group = np.maximum(np.asarray(xp.searchsorted(self.least, knots, side="right")) - 1, 0)
        least = np.asarray(self.least[group])
        greatest = np.asarray(self.greatest[group])
        edge = least if closed == "left" else greatest
        edge = np.where(group == 0, least, edge)
        edge = np.where(group == len(self.least) - 1, greatest, edge)
        return np.where(knots <= greatest, edge, knots)


def _is_rounding(values: Array, gaps: Array) -> Array:
    """Which gaps between sorted unique values lie inside a run of ties."""
    xp = namespace(values)
    # The middle half, so that beside a far value the rest do not look like one.
    quarter = len(values) // 4
    spread = values[-1 - quarter] - values[quarter]
    is_narrow = gaps <= xp.maximum(ISOLATION * spread, _NEGLIGIBLE * abs(values[1:]))
    narrow = xp.flatnonzero(is_narrow)
    if len(narrow) in (0, len(gaps)):
        return xp.zeros_like(is_narrow)

    opens_run = xp.diff(narrow, prepend=-2) > 1
    first = narrow[opens_run]
    last = narrow[xp.roll(opens_run, -1)] + 1
    around = xp.pad(gaps, 1, constant_values=np.inf)
    width = values[last] - values[first]
    is_isolated = width <= ISOLATION * xp.minimum(around[first], around[last + 1])
    is_crowded = last - first > max(_FEW_VALUES, _LARGE_SHARE * len(values))
    is_tie = is_isolated & (~is_crowded | (width <= _NEGLIGIBLE * spread))
    return xp.bincount(narrow[is_tie[xp.cumsum(opens_run) - 1]], minlength=len(gaps)) > 0
