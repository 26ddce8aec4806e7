"""The one pass over the rows: Bernstein sums a span, and the normal equations that they add up to.

With u = (x - left) / h and v = (right - x) / h, a span of degree d needs only the sums of w u^k v^(2d-k),
w y u^k v^(d-k) and w y^2. Each tail is one more span, on which v is 1 and u is measured from the boundary.
"""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy

from ..dispatch import Array, is_jax, namespace, pad
from ..trees import Node
from .bsplines import nonzero
from .search import Search, locate, prepare_search, take, wrap

# The private tables together stay within a card's L2 cache.
_PRIVATE_ROWS = 2**17


class Spans(Node):
    """The spans between sorted edges, with a tail at each end."""

    search: Search
    left: Array
    right: Array
    scale: Array
    degree: int = eqx.field(static=True)
    periodic: bool = eqx.field(static=True)
    closed: str = eqx.field(static=True)

    @classmethod
    def between(
        cls, edges: Array, degree: int, rows: int, periodic: bool = False, closed: str = "left"
    ) -> "Spans":
        xp, search = namespace(edges), prepare_search(edges, rows)
        span = np.minimum(np.maximum(np.arange(len(search.edges)) - 1, 0), len(edges) - 2)
        left = pad(xp.concatenate([edges[:1], edges]), len(span))
        return cls(search, left, edges[span + 1], 1 / nonzero(xp.diff(edges))[span], degree, periodic, closed)

    def coordinates(self, x: Array) -> tuple[jax.Array, Array, Array]:
        """The span of each x, and its u and v."""
        if self.periodic:
            x, _ = wrap(x, jnp.stack([self.left[0], self.right[-1]]))
        span = locate(self.search, x, self.closed)
        scale = take(self.scale, span)
        tail = (span == 0) | (span == self.search.count)
        # v is not 1 - u: when one x lies far out, that would lose every digit of it.
        v = jnp.where(tail, 1, (take(self.right, span) - x) * scale)
        return span, (x - take(self.left, span)) * scale, v


class Sums(NamedTuple):
    """Shapes (spans, 2d + 1) and (spans, d + 2). The last column of `response` holds the squares."""

    design: Array
    response: Array


def _terms(u: Array, v: Array, y: Array, w: Array, degree: int) -> jax.Array:
    """What each row adds to its span's sums: a lead times d factors of u or v, a form that vectorises."""
    column = np.arange(3 * degree + 3)[None]
    u, v, y, w = (values[:, None] for values in (u, v, y, w))
    # The weight goes first, so that a zero cancels any overflow.
    low = high = w
    for _ in range(degree):
        low, high = low * v, high * u
    is_square = column == 3 * degree + 2
    terms = jnp.where(
        column <= degree, low, jnp.where(column <= 2 * degree, high, w * y * jnp.where(is_square, y, 1))
    )
    powers, other = np.r_[: degree + 1, 1 : degree + 1, : degree + 1, 0][None], jnp.where(is_square, 1, v)
    for factor in range(degree):
        terms = terms * jnp.where(powers > factor, u, other)
    return terms


def side_by_side(columns: list[Array]) -> jax.Array:
    """`jnp.stack(columns, -1)` as selects, which XLA fuses into one loop and compiles in half the time."""
    place, out = jnp.expand_dims(jnp.arange(len(columns)), range(columns[0].ndim)), columns[0][..., None]
    for k, column in enumerate(columns[1:], 1):
        out = jnp.where(place == k, column[..., None], out)
    return jnp.asarray(out)


def add_by(index: Array, values: Array, size: int) -> jax.Array:
    zeros = jnp.zeros((size, *values.shape[1:]), values.dtype)
    return zeros.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def add_privately(index: Array, values: Array, size: int) -> jax.Array:
    """`add_by` into many copies of the table, so that a card's atomic adds do not queue on a few rows."""
    copies = int(np.clip(min(_PRIVATE_ROWS // size, len(index) // 64), 1, None))
    copy = jnp.arange(len(index), dtype=index.dtype) % copies
    return add_by(copy * size + index, values, copies * size).reshape(copies, size, *values.shape[1:]).sum(0)


def add_rows(index: Array, values: Array, size: int) -> jax.Array:
    """`add_by` for many rows, in the form that suits the platform."""
    return jax.lax.platform_dependent(
        index, values, cpu=partial(add_by, size=size), default=partial(add_privately, size=size)
    )


def span_sums(
    spans: Spans, x: Array, y: Array, w: Array, group: Array | None = None, groups: int = 1
) -> Sums:
    """The sums of one chunk. With `group`, they gain a leading axis of length `groups`."""
    span, u, v = spans.coordinates(x)
    # A NaN in x must reach the sums even when the degree is 0.
    w = jnp.where(jnp.isnan(x), jnp.nan, w)
    size, degree = len(spans.left), spans.degree
    index = span if group is None else group * size + span
    sums = add_rows(index, _terms(u, v, y, w, degree), groups * size)
    sums = sums if group is None else sums.reshape(groups, size, -1)
    return Sums(sums[..., : 2 * degree + 1], sums[..., 2 * degree + 1 :])


class Extraction(NamedTuple):
    """B-spline `first[s] + j` is the sum over k of `weights[s, j, k]` u^k v^(d-k) on span s."""

    first: Array
    weights: Array

    def elevated(self, degree: int) -> "Extraction":
        """The same B-splines in terms of sums of a higher degree, found by multiplying by powers of u + v."""
        size = self.weights.shape[1]
        if degree < size:
            return self
        shifts = np.arange(degree + 1) - np.arange(size)[:, None]
        raised = self.weights @ scipy.special.comb(degree + 1 - size, shifts)
        raised[[0, -1]] = pad(self.weights[[0, -1]], None, None, degree + 1)
        return Extraction(self.first, pad(raised, None, degree + 1))


def assemble(sums: Sums, extraction: Extraction, size: int) -> tuple[Array, Array]:
    """X'WX and X'Wy for `size` B-splines."""
    first, weights = extraction
    local = np.arange(weights.shape[-1])
    blocks = weights @ sums.design[: len(first), local[:, None] + local] @ weights.mT
    # Columns past the end come from padding, and hold zeros.
    column = namespace(first).minimum(first[:, None] + local.astype(np.int32)[None], size - 1)
    gram = _totals(column[:, :, None] * size + column[:, None, :], blocks, size * size).reshape(size, size)
    return gram, _totals(column, (weights * sums.response[: len(first), None, :-1]).sum(-1), size)


def _totals(index: Array, values: Array, size: int) -> Array:
    if is_jax(values):
        return add_by(index.ravel(), values.ravel(), size)
    return np.bincount(index.ravel(), values.ravel(), size)
