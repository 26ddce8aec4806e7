"""Which span holds each x."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from ..dispatch import Array, namespace, pad, padded_size, stop_gradient
from ..trees import Node
from .rows import is_large

_CELLS = 4096
# Up to this many edges, comparing x with them all is quicker than bisection.
_COMPARE_ALL = 32


class Search(Node):
    """Sorted edges, padded with NaN. For many rows, a table of equal cells skips most of the bisection."""

    edges: Float[Array, " padded"]
    ends: Float[Array, " 2"]
    count: Int[Array, ""]
    edges_before_cell: Int[Array, " cells+1"] | None = None
    # Of bisection within a cell. None if no cell holds two edges: the search then fuses with what follows it.
    steps: Int[Array, ""] | None = None


def prepare_search(edges: Array, rows: int) -> Search:
    xp = namespace(edges)
    edges = stop_gradient(edges)
    ends = xp.stack([edges[0], edges[-1]])
    count = xp.asarray(len(edges), xp.int32)
    padded = pad(edges, padded_size(len(edges) + 1, edges), fill=xp.nan)
    if not is_large(rows):
        return Search(padded, ends, count)
    before = xp.searchsorted(_cell(ends, edges), xp.arange(_CELLS + 1)).astype(xp.int32)
    steps = (xp.diff(before).max() >= 2 ** xp.arange(30)).sum(dtype=xp.int32)
    if xp is not jnp and steps <= 1:
        steps = None
    return Search(padded, ends, count, before, steps)


def take(table: Array, index: Array) -> jax.Array:
    """`table[index]` without the bounds checks, which cost more than the load."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def locate(search: Search, x: Float[Array, "*shape"], closed: str = "left") -> Int[jax.Array, "*shape"]:
    """0 left of the edges, i in the i-th interval, and `count` to their right. Both ends count as inside."""
    x = stop_gradient(x)
    edges = jnp.asarray(search.edges)
    passed = jnp.greater_equal if closed == "left" else jnp.greater

    def bisect(step: Array, index: jax.Array) -> jax.Array:
        further = jnp.minimum(index + (jnp.int32(1) << step), len(edges))
        return jnp.where(passed(x, take(edges, further - 1)), further, index)

    if search.edges_before_cell is not None:
        index = take(search.edges_before_cell, _cell(search.ends, x))
        steps = search.steps
        if steps is not None:
            index = jax.lax.fori_loop(1, steps, lambda done, index: bisect(steps - done, index), index)
        index = index + passed(x, take(edges, index))
    elif len(edges) <= _COMPARE_ALL:
        index = passed(x[..., None], jnp.expand_dims(edges, range(x.ndim))).sum(-1, dtype=jnp.int32)
    else:
        side = "right" if closed == "left" else "left"
        index = jnp.minimum(jnp.searchsorted(edges, x, side=side).astype(jnp.int32), search.count)
    if closed == "left":
        return jnp.where(x == search.ends[1], search.count - 1, index)
    return index + (x == search.ends[0])


def wrap(x: Array, ends: Array) -> tuple[Array, Array]:
    """The place of x in its period, and the number of whole periods before it."""
    period = ends[1] - ends[0]
    cycles = jnp.floor((x - ends[0]) / period)
    place = x - cycles * period
    # Rounding can leave it a step outside; the correction carries no gradient.
    return place + stop_gradient(jnp.clip(place, ends[0], ends[1]) - place), cycles


def _cell(ends: Array, x: Array) -> Array:
    xp = namespace(ends, x)
    position = (x - ends[0]) * (_CELLS / (ends[1] - ends[0]))
    return xp.where(position > 0, xp.minimum(position, _CELLS - 1), 0).astype(xp.int32)
