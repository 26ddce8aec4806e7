"""What a search for knots works on, and what it must obey.

Knots live on [0, 1]. They are padded in front to a fixed count with zeros, which add only spans of no width.
"""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ..bases import Basis
from ..bases._frames import BSplineFrame
from ..bases._knotted import KnotBasis
from ..dispatch import Array, namespace
from ..model.shapes import Shape
from ..trees import Node

# By default, the curve may leave the range of y by this share of it.
SWING = 0.2
# The default gap is at most this many times this quantile of the spacings of x.
_SKEW_FACTOR = 10
_SKEW_QUANTILE = 0.1
# A knot knows of this many points on each side of the nearest, whose place among them this is too.
NEAREST = 16


def movable(basis: Basis) -> KnotBasis:
    """The same basis, unless its knots cannot be optimised."""
    if isinstance(basis, KnotBasis):
        is_continuous = basis.repeats == 1 and basis.degree + basis.integrations > 0
        if is_continuous and not basis.periodic and not basis.follows_every_x:
            return basis
    raise ValueError(
        f"The knots of {basis!r} cannot be optimised. Use BSpline of degree 1 or more, Natural or "
        "ISpline, without period= or continuity=."
    )


def default_gap(x: Float[Array, " n"], count: Int[Array, ""] | int) -> Float[Array, ""]:
    """The least gap between knots, for the first `count` of these sorted and distinct x."""
    xp = namespace(x, count)
    n_spacings = xp.maximum(count - 1, 1)
    spacings = xp.diff(x, append=x[-1:])
    ordered = xp.sort(xp.where(xp.arange(len(x)) < n_spacings, spacings, np.inf))
    rank = (_SKEW_QUANTILE * (n_spacings - 1)).astype(x.dtype)
    below = ordered[xp.floor(rank).astype("int32")]
    above = ordered[xp.ceil(rank).astype("int32")]
    narrow = below + rank % 1 * (above - below)
    # Where x is skewed, its mean spacing would bar knots from the very part that holds the rows.
    return xp.minimum((x[count - 1] - x[0]) / n_spacings, _SKEW_FACTOR * narrow)


def resolution(dtype: np.dtype) -> float:
    """Places on [0, 1] that are this close are the same."""
    return float(np.finfo(dtype).eps) ** 0.8


def unit_frame(knots: Float[Array, " k"], degree: int, implied: tuple[int, ...] = ()) -> BSplineFrame:
    end = jnp.ones(degree + 1, knots.dtype)
    return BSplineFrame(jnp.concatenate([0 * end, knots, end]), degree, "linear", implied=implied)


class Nearby(NamedTuple):
    """The points around each knot."""

    x: Float[Array, "k window"]
    y: Float[Array, "k window"]
    w: Float[Array, "k window"]

    @property
    def nearest(self) -> Float[Array, " k"]:
        return self.x[:, NEAREST]


class Points(NamedTuple):
    """Sorted and distinct x on [0, 1], with centred y. Padding lies at 1 and has no weight."""

    x: Float[Array, " n"]
    y: Float[Array, " n"]
    w: Float[Array, " n"]

    def near(self, knots: Float[Array, " k"]) -> Nearby:
        index = window_around(self.x, knots)
        return Nearby(self.x[index], self.y[index], self.w[index])


def nearest_index(x: Float[Array, " n"], places: Float[Array, " k"]) -> Int[Array, " k"]:
    xp = namespace(x, places)
    search = np.searchsorted if xp is np else partial(jnp.searchsorted, method="compare_all")
    above = xp.clip(search(x, places), 1, len(x) - 1)
    return above - (places - x[above - 1] < x[above] - places)


def window_around(x: Float[Array, " n"], places: Float[Array, " k"]) -> Int[Array, "k window"]:
    offsets = np.arange(-NEAREST, NEAREST + 1, dtype=np.int32)
    return namespace(x, places).clip(nearest_index(x, places)[:, None] + offsets[None], 0, len(x) - 1)


class Rules(Node):
    """What knots must obey.

    Attributes:
        limits: The range that the curve should stay in, for y less its `center`.
        end_orders: The derivative that is zero at each end, or 0 for none.
    """

    min_gap: Float[Array, ""]
    limits: Float[Array, " 2"]
    center: Float[Array, ""]
    degree: int = eqx.field(static=True)
    end_orders: tuple[int, int] = eqx.field(static=True)
    shape: Shape = eqx.field(static=True)

    @classmethod
    def of(cls, frame: BSplineFrame, shape: Shape, min_gap: Array, limits: Array, center: Array) -> "Rules":
        """For curves like those of this frame."""
        left = frame.implied[0] + 1 if frame.implied else 0
        right = 2 if len(frame.implied) == 2 else 0
        return cls(min_gap, limits, center, frame.degree, (left, right), shape)

    @property
    def has_kinks(self) -> bool:
        """Whether the RSS has a kink wherever a knot passes a data x."""
        return self.degree == 1

    def frame(self, knots: Float[Array, " k"]) -> BSplineFrame:
        return unit_frame(knots, self.degree)
