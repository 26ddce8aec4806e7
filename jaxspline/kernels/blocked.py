"""Rows sorted into blocks that each lie in one span, for when many sets of weights share one x.

The sums of a block are then a matrix product, and only its totals are scattered.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..dispatch import Array, kernel, pad
from .sums import BernsteinRows, Spans, Sums, add_by

BLOCK_ROWS = 32


class BlockedSpans(Spans):
    """Reads columns of shape (blocks, rows), as `sort_into_blocks` arranges them."""

    def __call__(self, columns: Sequence[Array]) -> "BlockedRows":
        span, u, v = self.coordinates(columns[0])
        return BlockedRows(self, span[:, :1], u, v)


class BlockedRows(BernsteinRows):
    def sums(self, weight: Array, vectors: list[Array], deviance: Array) -> Sums:  # pyright: ignore[reportIncompatibleMethodOverride]
        degree = self.spans.degree
        design = self._moments(weight, 2 * degree)
        response = [self._moments(vector, degree) for vector in vectors]
        totals = jnp.concatenate([design, *response, deviance.sum(1, keepdims=True)], axis=1)
        sums = add_by(self.span[:, 0], totals, len(self.spans.left))
        return Sums(sums[:, : 2 * degree + 1], sums[:, 2 * degree + 1 :])

    def _moments(self, values: Float[Array, "blocks rows"], degree: int) -> Float[Array, "blocks degree+1"]:
        powers = jnp.stack([self.u**k * self.v ** (degree - k) for k in range(degree + 1)], axis=1)
        return jnp.einsum("br,bkr->bk", values, powers)


def most_blocks(rows: int, spans: int) -> int:
    """How many blocks the rows can need, however they fall among the spans."""
    return rows // BLOCK_ROWS + spans


def sort_into_blocks(
    spans: Spans, x: np.ndarray, blocks: int
) -> tuple[Int[np.ndarray, "blocks rows"], Bool[np.ndarray, "blocks rows"]]:
    """The row at each place, and whether it counts there. Spare places repeat the row before them."""
    span = _span_of(spans, pad(x, blocks * BLOCK_ROWS))[: len(x)]
    # NumPy sorts small integers by radix.
    span = np.asarray(span, np.min_scalar_type(len(spans.left)))
    counts = np.bincount(span)
    spare = -counts % BLOCK_ROWS
    places = np.arange(len(x)) + np.repeat(spare.cumsum() - spare, counts)
    is_real = np.zeros((blocks, BLOCK_ROWS), bool)
    is_real.ravel()[places] = True
    order = np.argsort(span, kind="stable")
    return order[is_real.cumsum().reshape(is_real.shape) - 1], is_real


@kernel
def _span_of(spans: Spans, x: Array) -> Array:
    return spans.coordinates(x)[0]
