"""The one pass over the rows: Bernstein sums a span, and the normal equations that they add up to.

With u = (x - left) / h and v = (right - x) / h, a span of degree d needs only the sums of w u^k v^(2d-k),
w y u^k v^(d-k) and w y^2. Each tail is one more span, on which v is 1 and u is measured from the boundary.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Float, Int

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
        xp = namespace(edges)
        search = prepare_search(edges, rows)
        span = np.minimum(np.maximum(np.arange(len(search.edges)) - 1, 0), len(edges) - 2)
        left = pad(xp.concatenate([edges[:1], edges]), len(span))
        return cls(search, left, edges[span + 1], 1 / nonzero(xp.diff(edges))[span], degree, periodic, closed)

    def __call__(self, columns: Sequence[Array]) -> "BernsteinRows":
        return BernsteinRows(self, *self.coordinates(columns[0]))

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
    """For each span, the sums of the weights, and those of each vector. The last column is the deviance."""

    design: Float[Array, "spans 2*degree+1"]
    response: Float[Array, "spans columns"]


class BernsteinRows(NamedTuple):
    """A chunk of rows, each as its span and its u and v there."""

    spans: Spans
    span: Int[Array, " n"]
    u: Float[Array, " n"]
    v: Float[Array, " n"]

    def times(self, table: Float[Array, "spans terms"]) -> Float[Array, " n"]:
        """The polynomial whose weights of u^k v^(terms - 1 - k) are each span's row of the table."""
        value = take(table[:, -1], self.span)
        power = 1
        for k in reversed(range(table.shape[1] - 1)):
            power = power * self.v
            value = value * self.u + take(table[:, k], self.span) * power
        return value

    variance = times

    def sums(
        self,
        weight: Array,
        vectors: list[Array],
        deviance: Array,
        group: Array | None = None,
        groups: int = 1,
    ) -> Sums:
        """With `group`, the sums gain a leading axis of length `groups`."""
        size = len(self.spans.left)
        degree = self.spans.degree
        index = self.span if group is None else group * size + self.span
        sums = add_rows(index, self._terms(weight, vectors, deviance), groups * size)
        if group is not None:
            sums = sums.reshape(groups, size, -1)
        return Sums(sums[..., : 2 * degree + 1], sums[..., 2 * degree + 1 :])

    def _terms(self, weight: Array, vectors: list[Array], deviance: Array) -> Array:
        """What each row adds to its span's sums: a lead times d factors of u or v, a form that vectorises."""
        degree = self.spans.degree
        rising = np.arange(degree + 1)
        powers = np.concatenate([rising, rising[1:], *[rising] * len(vectors), [0]])[None]
        column = np.arange(powers.size)[None]
        u = self.u[:, None]
        v = self.v[:, None]
        # The weight goes first, so that a zero cancels any overflow.
        low = high = weight[:, None]
        for _ in range(degree):
            low = low * v
            high = high * u
        terms = jnp.where(column <= degree, low, high)
        for k, lead in enumerate([*vectors, deviance]):
            terms = jnp.where(column > 2 * degree + k * (degree + 1), lead[:, None], terms)
        other = jnp.where(column == powers.size - 1, 1, v)
        for factor in range(degree):
            terms = terms * jnp.where(powers > factor, u, other)
        return terms


def stack_columns(columns: list[Array]) -> jax.Array:
    """`jnp.stack(columns, -1)` as selects, which XLA fuses into one loop and compiles in half the time."""
    place = jnp.expand_dims(jnp.arange(len(columns)), range(columns[0].ndim))
    out = columns[0][..., None]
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
    """The sums of one chunk for least squares."""
    return spans([x]).sums(w, [w * y], w * y * y, group, groups)


class Extraction(NamedTuple):
    """B-spline `first[s] + j` is the sum over k of `weights[s, j, k]` u^k v^(d-k) on span s."""

    first: Int[Array, " spans"]
    weights: Float[Array, "spans degree+1 degree+1"]

    def assemble(
        self, sums: Sums, size: int
    ) -> tuple[Float[Array, "size size"], Float[Array, "size vectors"]]:
        """X'WX, and X' times each vector, for `size` B-splines."""
        spans, width, _ = self.weights.shape
        local = np.arange(width)
        column = self._columns(size)
        blocks = self.weights @ sums.design[:spans, local[:, None] + local] @ self.weights.mT
        gram = _totals(column[:, :, None] * size + column[:, None, :], blocks, size * size)
        vectors = [
            _totals(column, (self.weights * sums.response[:spans, None, start : start + width]).sum(-1), size)
            for start in range(0, sums.response.shape[1] - 1, width)
        ]
        return gram.reshape(size, size), namespace(gram).stack(vectors, axis=1)

    def polynomials(self, coef: Float[Array, " size"]) -> Float[Array, "spans degree+1"]:
        """The curve with these coefficients on each span."""
        local = namespace(self, coef).asarray(coef)[self._columns(len(coef))]
        return (local[:, :, None] * self.weights).sum(1)

    def variances(self, covariance: Float[Array, "size size"]) -> Float[Array, "spans 2*degree+1"]:
        """The variance of the curve on each span, which is a polynomial of twice the degree."""
        column = self._columns(len(covariance))
        local = namespace(self, covariance).asarray(covariance)[column[:, :, None], column[:, None, :]]
        products = (self.weights.mT @ local @ self.weights).reshape(len(local), -1)
        powers = np.arange(self.weights.shape[1])
        is_term = (powers[:, None] + powers).reshape(-1, 1) == np.arange(2 * len(powers) - 1)
        return products @ is_term.astype(products.dtype)

    def _columns(self, size: int) -> Int[Array, "spans degree+1"]:
        # Columns past the end come from padding, and hold zeros.
        local = np.arange(self.weights.shape[1], dtype=np.int32)
        return namespace(self.first).minimum(self.first[:, None] + local[None], size - 1)

    def elevated(self, degree: int) -> "Extraction":
        """The same B-splines in terms of sums of a higher degree, found by multiplying by powers of u + v."""
        size = self.weights.shape[1]
        if degree < size:
            return self
        shifts = np.arange(degree + 1) - np.arange(size)[:, None]
        raised = self.weights @ scipy.special.comb(degree + 1 - size, shifts)
        raised[[0, -1]] = pad(self.weights[[0, -1]], None, None, degree + 1)
        return Extraction(self.first, pad(raised, None, degree + 1))


def _totals(index: Array, values: Array, size: int) -> Array:
    if is_jax(values):
        return add_by(index.ravel(), values.ravel(), size)
    return np.bincount(index.ravel(), values.ravel(), size)
