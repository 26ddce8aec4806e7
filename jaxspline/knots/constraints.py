"""What holds a knot: the least gap, the ends, the range guard, or a kink in the RSS."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..control import iterate
from ..dispatch import Array
from .rules import Rules, resolution


class ActiveSet(NamedTuple):
    """The knots as blocks that move as one, since their members press on the least gap.

    Attributes:
        is_joined: For each span, whether its two ends are in one block.
        is_held: Whether a knot's block rests against an end, a kink or the range guard.
        score: Each knot's, on the side that its block would move to.
    """

    is_joined: Bool[Array, " k+1"]
    is_held: Bool[Array, " k"]
    score: Float[Array, " k"]

    @property
    def block(self) -> Int[Array, " k"]:
        """The number of each knot's block, which is less than k."""
        return blocks_of(self.is_joined[1:-1])


def blocks_of(is_joined: Bool[Array, " m"]) -> Int[Array, " m+1"]:
    is_before = np.tri(len(is_joined) + 1, len(is_joined), -1, bool)
    return (is_before & ~is_joined[None]).sum(1, dtype="int32")


def gaps_of(knots: Float[Array, " k"]) -> Float[Array, " k+1"]:
    return jnp.diff(jnp.pad(knots, 1, constant_values=(0, 1)))


def is_on(knots: Array, x: Array) -> Array:
    return abs(knots - x) <= resolution(knots.dtype)


def active_set(
    rules: Rules,
    knots: Float[Array, " k"],
    scores: Float[Array, "k 2"],
    scale: Float[Array, " k"],
    is_fixed: Bool[Array, " k"],
) -> ActiveSet:
    """The constraints that bind a short step down the scaled gradient.

    It pools adjacent violators; see Best, Chakravarti and Ubhaya (2000), "Minimizing separable convex
    functions subject to simple chain constraints". The two ends take part, as knots that are fixed.
    """
    is_tight = gaps_of(knots) <= rules.min_gap + resolution(knots.dtype)
    shares = jnp.pad(jnp.column_stack([scores, scale]), ((1, 1), (0, 0)))
    is_fixed = jnp.pad(is_fixed, 1, constant_values=True)

    def pool(state: tuple[ActiveSet, Array]) -> tuple[ActiveSet, Array]:
        is_joined = state[0].is_joined
        block = blocks_of(is_joined)
        is_mate = block[:, None] == block[None]
        left, right, weight = jnp.where(is_mate[..., None], shares[None], 0).sum(1).T
        goes_right = right > jnp.maximum(-left, 0)
        is_held = (is_mate & is_fixed[None]).any(1) | (~goes_right & (left >= 0))
        velocity = jnp.where(is_held, 0, jnp.where(goes_right, right, left) / weight)
        collides = is_tight & ~is_joined & (jnp.diff(velocity) < 0)
        score = jnp.where(is_held, 0, jnp.where(goes_right, shares[:, 1], shares[:, 0]))
        return ActiveSet(is_joined | collides, is_held[1:-1], score[1:-1]), ~jnp.any(collides)

    apart = ActiveSet(jnp.zeros_like(is_tight), is_fixed[1:-1], scores[:, 0])
    return iterate(jnp, pool, lambda state: state[1], (apart, np.asarray(False)))[0]


def share_before_gap(rules: Rules, knots: Array, move: Array) -> Float[Array, ""]:
    """How much of a move can be made before one more gap closes."""
    room = gaps_of(knots) - rules.min_gap
    closing = -jnp.diff(jnp.pad(move, 1))
    closes = (room > resolution(knots.dtype)) & (closing > room)
    return jnp.where(closes, room / closing, 1).min()


def spaced(knots: Array, is_live: Array, is_held: Array, min_gap: Array) -> Float[Array, " k"]:
    """Knots near these that are in order, and at least `min_gap` from each other and from the ends."""
    count = is_live.sum(dtype=knots.dtype)
    rank = np.arange(1 - len(knots), 1, dtype=knots.dtype) + count
    most = jnp.maximum(1 - (count + 1) * min_gap, 0)
    slack = jnp.where(is_live, jnp.clip(knots - rank * min_gap, 0, most), 0)
    # Running extremes, as masked reductions, which compile to far fewer steps than scans do.
    is_up_to = np.tri(len(knots), dtype=bool)
    floor = jnp.where(is_up_to & is_held[None], slack[None], 0).max(1)
    ceiling = jnp.where(is_up_to.T & is_held[None], slack[None], most).min(1)
    slack = jnp.clip(slack, floor, ceiling)
    raised = jnp.where(is_up_to, slack[None], 0).max(1)
    lowered = jnp.where(is_up_to.T, slack[None], most).min(1)
    return jnp.where(is_live, (raised + lowered) / 2 + rank * min_gap, 0)
