"""What `fit_gradient` minimises, as a function of a `TrainableSpline`."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..bases import Basis
from ..bases._frames import BSplineFrame, apply
from ..dispatch import Array, jitted
from ..kernels.bsplines import windows
from ..kernels.rows import sum_rows
from ..kernels.search import take
from ..nn import TrainableSpline
from ..solvers.losses import Loss, RoundedQuantile
from ..solvers.moments import Normal
from ..solvers.penalties import Ridge, Smooth, lam_of, penalty_root
from ..trees import Node, replace


class Objective(Node):
    """`(sum(w * loss) + lam * penalty) / unit`, where the unit makes it about 1 in any units of the data.

    Attributes:
        data: The columns x, y and w or, for squares on fixed knots, just their normal equations. x may
            be given as its `local_values`.
        rows: How many leading rows are not padding.
    """

    data: Normal | tuple[Any, Array, Array]
    rows: Array
    loss: Loss
    penalty: Smooth | Ridge | None
    unit: Array
    key: Array
    batch_size: int | None = eqx.field(static=True)

    def __call__(self, layer: TrainableSpline) -> Array:
        if isinstance(normal := self.data, Normal):
            coef = layer.frame_coef() - normal.center * layer.basis.frame().one
            return self._penalised(layer, normal.squares - coef @ (2 * normal.rhs - normal.gram @ coef))
        if isinstance(self.data[0], tuple):
            curve = jax.tree_util.Partial(_on_local_values, layer.frame_coef())
        else:
            curve = layer.spline.evaluator(0, len(self.data[1]))
        trained, fixed = eqx.partition(curve, eqx.is_inexact_array)
        held, fixed = jax.lax.stop_gradient((trained, fixed))

        # Each chunk is differentiated while it is in cache, so the backward pass stores nothing a row.
        def chunk(held: Any, _: Array, y: Array, w: Array, x: Any) -> Any:
            return jax.value_and_grad(lambda at: weighted_loss(self.loss, eqx.combine(at, fixed)(x), y, w))(
                held
            )

        total, slopes = sum_rows(chunk, held, (*self.data[1:], self.data[0]), width=4)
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

    def sharpened(self) -> "Objective":
        """Nearer to the exact loss, if this one is rounded. That never raises its value."""
        if not isinstance(self.loss, RoundedQuantile):
            return self
        return replace(self, loss=replace(self.loss, width=self.loss.width / 4))

    def _penalised(self, layer: TrainableSpline, total: Array) -> Array:
        if self.penalty is not None:
            total += (
                lam_of(self.penalty)
                * ((penalty_root(layer.basis, self.penalty) @ layer.frame_coef()) ** 2).sum()
            )
        return total / self.unit


def local_values(basis: Basis, x: Array) -> Any:
    """On fixed knots, each row's B-splines are found once: the first that is not zero, and their values."""
    frame = basis.frame()
    return jitted(apply)(frame.local(0, len(x)), x) if isinstance(frame, BSplineFrame) else x


def _on_local_values(coef: Array, local: tuple[Array, Array]) -> Array:
    first, values = local
    near = take(windows(coef, values.shape[1], np.arange(len(coef) - values.shape[1] + 1)).T, first) * values
    return sum(near[:, k] for k in range(values.shape[1]))  # pyright: ignore[reportReturnType]


def weighted_loss(loss: Loss, prediction: Array, y: Array, w: Array) -> Array:
    # A row of no weight may hold a y on which the loss, or its gradient, is NaN.
    losses = loss(jnp.where(w > 0, prediction, 0), y.astype(prediction.dtype))
    if jnp.shape(losses) != y.shape:
        raise ValueError(
            f"loss must return one value a row, but returned shape {jnp.shape(losses)}. Do not sum it."
        )
    return jnp.where(w > 0, w * losses, 0).sum()
