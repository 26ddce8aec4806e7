"""The covariance of a smoothing spline, kept as the states of its Kalman filter."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from ..bases._frames import Curves
from ..dispatch import Array, pad, padded_size
from ..exceptions import UndefinedStatistic
from ..kernels.search import Search, locate, prepare_search, take
from ..linalg.kalman import InformationState
from ..trees import Node, replace
from .covariance import Covariance


class SmootherCovariance(Covariance):
    """The posterior covariance at any x, from the filtered states at the knots on either side of it.

    See Wahba (1983), "Bayesian 'confidence intervals' for the cross-validated smoothing spline".

    Attributes:
        forward: The `InformationState.information` at each knot, from the rows up to it.
        backward: The same, from the rows from it on.
        lam: On the unit interval, for weights that were divided by `weight_scale`.
    """

    knots: Float[Array, " knots"]
    forward: Float[Array, "3 knots"]
    backward: Float[Array, "3 knots"]
    lam: Float[Array, ""]
    weight_scale: Float[Array, ""]

    def root_curves(self, order: int, rows: int) -> tuple[Curves, int]:
        if order > 1:
            raise UndefinedStatistic(
                "A smoothing spline's prior gives its second derivative no finite error. Use "
                "BSpline(degree=5)."
            )
        size = padded_size(len(self.knots) + 1, self)
        padded = replace(
            self,
            knots=pad(self.knots, size),
            forward=pad(self.forward, None, size),
            backward=pad(self.backward, None, size),
        )
        return _RootCurves(padded, prepare_search(self.knots, rows), order), 2


class _RootCurves(Node):
    """What the slope and the level, which are independent, each add to the error of a derivative."""

    errors: SmootherCovariance
    search: Search
    order: int = eqx.field(static=True)

    def __call__(self, x: Float[Array, " n"]) -> Float[jax.Array, "n 2"]:
        errors = self.errors
        span = locate(self.search, x)
        length = self.search.ends[1] - self.search.ends[0]

        def predicted(states: Float[Array, "3 knots"], knot: Int[Array, " n"]) -> InformationState:
            exists = (knot >= 0) & (knot < self.search.count)
            knot = jnp.clip(knot, 0, self.search.count - 1)
            level_precision, coupling, slope_precision = (take(part, knot) * exists for part in states)
            zero = 0 * coupling
            state = InformationState(level_precision, coupling, zero, slope_precision, zero)
            distance = jnp.abs(x - take(errors.knots, knot)) / length
            return state.predict(distance, errors.lam)[0]

        from_left = predicted(errors.forward, span - 1)
        from_right = predicted(errors.backward, span)
        posterior = from_left.combine(from_right)
        slope_se = jax.lax.rsqrt(posterior.slope_precision * errors.weight_scale)
        level_se = jax.lax.rsqrt(posterior.level_precision * errors.weight_scale)
        if self.order:
            return jnp.stack([slope_se / length, 0 * level_se], -1)
        return jnp.stack([posterior.coupling * slope_se, level_se], -1)
