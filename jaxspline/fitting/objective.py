"""What `fit_gradient` minimises, as a function of a `TrainableSpline`."""

from functools import reduce
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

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


class Objective(Node):
    """`(sum(w * loss) + lam * penalty) / unit`, where the unit makes it about 1 in any units of the data.

    Attributes:
        data: The columns x, y and w, which may be laid out `by_span`; or, for squares on fixed knots, just
            their normal equations.
        rows: How many leading rows are not padding.
        noise: The size of a typical residual, in the units of training.
    """

    data: RowSums | tuple[Any, Array, Array]
    rows: Array
    loss: Loss
    penalty: Smooth | Ridge | None
    unit: Array
    noise: Array
    key: Array
    batch_size: int | None = eqx.field(static=True)

    def __call__(self, layer: TrainableSpline) -> Array:
        if isinstance(self.data, RowSums):
            coef = layer.frame_coef() - self.data.level * layer.basis.frame().one
            return self._penalised(layer, self.data.equations.shifted(coef).deviance)
        if isinstance(self.data[0], tuple):
            curve = jax.tree_util.Partial(_on_blocks, layer.frame_coef())
        else:
            curve = layer.spline.evaluator(0, len(self.data[1]))
        trained, fixed = eqx.partition(curve, eqx.is_inexact_array)
        held, fixed = jax.lax.stop_gradient((trained, fixed))

        # Each chunk is differentiated while it is in cache, so the backward pass stores nothing a row.
        def chunk(held: Any, _: Array, y: Array, w: Array, x: Any) -> Any:
            return jax.value_and_grad(
                lambda at: weighted_loss(self.loss, eqx.combine(at, fixed)(x).ravel(), y.ravel(), w.ravel())
            )(held)

        total, slopes = sum_rows(chunk, held, (*self.data[1:], self.data[0]), width=4 * self.data[1][0].size)
        # Each change is zero, or NaN in the padding of the search.
        changes = jax.tree.map(lambda slope, new, old: jnp.nansum(slope * (new - old)), slopes, trained, held)
        return self._penalised(layer, total + sum(jax.tree.leaves(changes)))

    def sampled(self, layer: TrainableSpline, step: Array) -> Array:
        """An unbiased estimate, from a minibatch."""
        assert self.batch_size is not None
        chosen = jax.random.randint(jax.random.fold_in(self.key, step), (self.batch_size,), 0, self.rows)
        x, y, w = (column[chosen] for column in self.data)
        total = weighted_loss(self.loss, layer(x), y, w)
        return self._penalised(layer, total * self.rows / self.batch_size)

    def sharpened(self, factor: float) -> "Objective":
        """Nearer to the exact loss, if this one is rounded. That never raises its value."""
        return replace(self, loss=_sharpened(self.loss, factor))

    def _penalised(self, layer: TrainableSpline, total: Array) -> Array:
        if self.penalty is not None:
            total += (
                lam_of(self.penalty)
                * ((penalty_root(layer.basis, self.penalty) @ layer.frame_coef()) ** 2).sum()
            )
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
    if not isinstance(frame := basis.frame(), BSplineFrame):
        return x, y, w
    xp, spans = namespace(x), len(frame.span_index)
    size = 1 << int(np.clip(np.log2(len(x) / spans / 4), 0, 8))
    first, values = jitted(apply)(frame.local(0, len(x)), x)
    first, values = xp.asarray(first).astype(np.int16), xp.asarray(values)
    counts = np.asarray(xp.bincount(first, minlength=spans))
    needed = -(-counts // size)
    span = pad(np.repeat(np.arange(spans, dtype=np.int32), needed), len(x) // size + spans)
    done = size * (np.arange(len(span)) - (needed.cumsum() - needed)[span])
    rank = xp.asarray(done)[:, None] + xp.arange(size)[None]
    real = rank < counts[span, None]
    row = xp.argsort(first, stable=True)[(rank + (counts.cumsum() - counts)[span, None]) * real]
    return (span, values[row].swapaxes(1, 2)), y[row], w[row] * real


def _on_blocks(coef: Array, local: tuple[Array, Array]) -> Array:
    first, values = local
    return reduce(jnp.add, (take(coef, first + k)[:, None] * values[:, k] for k in range(values.shape[1])))


def weighted_loss(loss: Loss, prediction: Array, y: Array, w: Array) -> Array:
    # A row of no weight may hold a y on which the loss, or its gradient, is NaN.
    losses = loss(jnp.where(w > 0, prediction, 0), y.astype(prediction.dtype))
    if jnp.shape(losses) != y.shape:
        raise ValueError(
            f"loss must return one value a row, but returned shape {jnp.shape(losses)}. Do not sum it."
        )
    return jnp.where(w > 0, w * losses, 0).sum()
