"""What `fit_gradient` minimises, as a function of a `TrainableSpline`."""

from functools import reduce
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PyTree

from ..bases import Basis
from ..bases._frames import BSplineFrame, apply
from ..core.equations import RowSums
from ..dispatch import Array, jitted, namespace, pad
from ..kernels.rows import sum_rows
from ..kernels.search import take
from ..model.losses import Fenced, Loss, RoundedQuantile
from ..model.penalties import Ridge, Smooth, lam_of, penalty_root
from ..nn import TrainableSpline
from ..trees import Node, replace

# Blocks hold about a quarter of an average span's rows, so that padding wastes little, and at most 2^8.
_BLOCKS_A_SPAN = 4
_MOST_BLOCK_BITS = 8


class Objective(Node):
    """`(sum(w * loss) + lam * penalty) / unit`, where the unit makes it about 1 in any units of the data.

    Attributes:
        data: The columns x, y and w, which may be laid out `by_span`; or, for squares on fixed knots, just
            their normal equations.
        rows: How many leading rows are not padding.
        noise: The size of a typical residual, in the units of training.
    """

    data: RowSums | tuple[Any, Array, Array]
    rows: Int[Array, ""]
    loss: Loss
    penalty: Smooth | Ridge | None
    unit: Float[Array, ""]
    noise: Float[Array, ""]
    key: Array
    batch_size: int | None = eqx.field(static=True)

    def __call__(self, layer: TrainableSpline) -> Array:
        if isinstance(self.data, RowSums):
            coef = layer.frame_coef() - self.data.level * layer.basis.frame().one
            return self._penalised(layer, self.data.equations.shifted(coef).deviance)
        x, y, w = self.data
        if isinstance(x, tuple):
            curve = jax.tree_util.Partial(_on_blocks, layer.frame_coef())
        else:
            curve = layer.spline.evaluator(0, len(y))
        trained, fixed = eqx.partition(curve, eqx.is_inexact_array)
        held, fixed = jax.lax.stop_gradient((trained, fixed))

        # Each chunk is differentiated while it is in cache, so the backward pass stores nothing a row.
        def chunk(held: PyTree, _: Array, y: Array, w: Array, x: PyTree) -> tuple[Array, PyTree]:
            def chunk_loss(trained: PyTree) -> Array:
                prediction = eqx.combine(trained, fixed)(x)
                return weighted_loss(self.loss, prediction.ravel(), y.ravel(), w.ravel())

            return jax.value_and_grad(chunk_loss)(held)

        total, gradient = sum_rows(chunk, held, (y, w, x), width=4 * y[0].size)
        # These terms carry the gradient. Each change is zero, or NaN in the padding of the search.
        changes = jax.tree.map(
            lambda slope, new, old: jnp.nansum(slope * (new - old)), gradient, trained, held
        )
        return self._penalised(layer, total + sum(jax.tree.leaves(changes)))

    def sampled(self, layer: TrainableSpline, step: Array) -> Array:
        """An unbiased estimate, from a minibatch."""
        assert self.batch_size is not None and not isinstance(self.data, RowSums)
        key = jax.random.fold_in(self.key, step)
        chosen = jax.random.randint(key, (self.batch_size,), 0, self.rows)
        x, y, w = (column[chosen] for column in self.data)
        total = weighted_loss(self.loss, layer(x), y, w)
        return self._penalised(layer, total * self.rows / self.batch_size)

    def sharpened(self, factor: float) -> "Objective":
        """Nearer to the exact loss, if this one is rounded. That never raises its value."""
        return replace(self, loss=_sharpened(self.loss, factor))

    def _penalised(self, layer: TrainableSpline, total: Array) -> Array:
        if self.penalty is not None:
            root = penalty_root(layer.basis, self.penalty)
            total += lam_of(self.penalty) * ((root @ layer.frame_coef()) ** 2).sum()
        return total / self.unit


def _sharpened(loss: Loss, factor: float) -> Loss:
    if isinstance(loss, Fenced):
        return replace(loss, loss=_sharpened(loss.loss, factor))
    if isinstance(loss, RoundedQuantile):
        return replace(loss, width=loss.width / factor)
    return loss


def by_span(basis: Basis, x: Array, y: Array, w: Array) -> tuple[Any, Array, Array]:
    """On fixed knots, the rows in blocks that each lie in one span, so that a step indexes only by block.

    x becomes the first B-spline of each block, and the values from there on: shape (blocks, d + 1, rows).
    """
    frame = basis.frame()
    if not isinstance(frame, BSplineFrame):
        return x, y, w
    xp = namespace(x)
    spans = len(frame.span_index)
    size = 1 << int(np.clip(np.log2(len(x) / spans / _BLOCKS_A_SPAN), 0, _MOST_BLOCK_BITS))
    row_span, values = jitted(apply)(frame.local(0, len(x)), x)
    row_span = xp.asarray(row_span).astype(np.int16)
    values = xp.asarray(values)

    counts = np.asarray(xp.bincount(row_span, minlength=spans))
    blocks = -(-counts // size)
    first_row = counts.cumsum() - counts
    first_block = blocks.cumsum() - blocks
    # As many blocks as any rows could need, so that their layout compiles nothing.
    span = pad(np.repeat(np.arange(spans, dtype=np.int32), blocks), len(x) // size + spans)

    # The rank, among its span's rows, of the row that each slot of each block holds.
    first_rank = size * (np.arange(len(span)) - first_block[span])
    rank = xp.asarray(first_rank)[:, None] + xp.arange(size)[None]
    is_filled = rank < counts[span, None]
    row = xp.argsort(row_span, stable=True)[(rank + first_row[span, None]) * is_filled]
    return (span, values[row].swapaxes(1, 2)), y[row], w[row] * is_filled


def _on_blocks(
    coef: Float[Array, " frame"], local: tuple[Int[Array, " blocks"], Float[Array, "blocks order rows"]]
) -> Float[Array, "blocks rows"]:
    first, values = local
    terms = (take(coef, first + k)[:, None] * values[:, k] for k in range(values.shape[1]))
    return reduce(jnp.add, terms)


def weighted_loss(loss: Loss, prediction: Array, y: Array, w: Array) -> Array:
    # A row of no weight may hold a y on which the loss, or its gradient, is NaN.
    losses = loss(jnp.where(w > 0, prediction, 0), y.astype(prediction.dtype))
    if jnp.shape(losses) != y.shape:
        raise ValueError(
            f"loss must return one value a row, but returned shape {jnp.shape(losses)}. Do not sum it."
        )
    return jnp.where(w > 0, w * losses, 0).sum()
