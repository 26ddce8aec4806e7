"""Losses for `fit_gradient`. Each maps predictions and responses to one value a row."""

from collections.abc import Callable
from typing import Any, TypeAlias, final

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ..bases._basis import show
from ..dispatch import Array, is_traced
from ..inputs import as_parameter, as_positive
from ..trees import Module

Loss: TypeAlias = Callable[[Array, Array], Array]


def squared(prediction: Array, y: Array) -> Array:
    return (y - prediction) ** 2


@final
class Quantile(Module):
    """The pinball loss, whose minimiser is the `tau` quantile of y at each x.

    See Koenker and Bassett (1978), "Regression quantiles".
    """

    tau: Float[Array, ""]

    def __init__(self, tau: Any) -> None:
        self.tau = as_parameter("tau", tau)
        if self.tau.ndim or not (is_traced(self.tau) or 0 < self.tau < 1):
            raise ValueError(f"tau must be one number between 0 and 1, such as 0.9; got {tau}.")

    def __call__(self, prediction: Array, y: Array) -> Array:
        return (y - prediction) * jnp.where(y < prediction, self.tau - 1, self.tau)

    def __repr__(self) -> str:
        return f"Quantile({show(self.tau)})"


class RoundedQuantile(Module):
    """The pinball loss with its corner filled in over `width`, so that a quasi-Newton method can round it."""

    exact: Quantile
    width: Float[Array, ""]

    def __call__(self, prediction: Array, y: Array) -> jax.Array:
        residual = y - prediction
        near = jnp.abs(residual) < self.width
        rounded = residual * (self.exact.tau - 0.5) + (residual**2 / self.width + self.width) / 4
        return jnp.where(near, rounded, self.exact(prediction, y))


@final
class Huber(Module):
    """r^2 for residuals within `delta`, and a straight continuation past it.

    With no `delta`, `fit_gradient` takes 1.345 robust standard deviations of the residuals, as R's `rlm`
    does. See Huber (1964), "Robust estimation of a location parameter".
    """

    delta: Float[Array, ""] | None

    def __init__(self, delta: Any = None) -> None:
        self.delta = None if delta is None else as_positive("delta", delta)

    def __call__(self, prediction: Array, y: Array) -> jax.Array:
        if self.delta is None:
            raise ValueError("Huber() has no delta until it is fitted. Pass one, as in Huber(1.0).")
        size = jnp.abs(y - prediction)
        return jnp.where(size <= self.delta, size**2, self.delta * (2 * size - self.delta))

    def __repr__(self) -> str:
        if self.delta is None:
            return "Huber()"
        return f"Huber({show(self.delta)})"


class Fenced(Module):
    """A loss with straight tails, less a constant in each row whose y is further than `reach` from `center`.

    The constant of a wild y would otherwise drown every change of the sum in rounding.
    """

    loss: Loss
    center: Float[Array, ""]
    reach: Float[Array, ""]

    def __call__(self, prediction: Array, y: Array) -> jax.Array:
        # The two are one function wherever the loss is straight, and the first does not cancel.
        near = jnp.abs(prediction - self.center) < self.reach / 4
        clipped = self.loss(prediction, self.clip(y))
        shifted = self.loss(prediction, y) - self.constant(y)
        return jnp.where(near, clipped, shifted)

    def clip(self, y: Array) -> jax.Array:
        return jnp.clip(y, self.center - self.reach, self.center + self.reach)

    def constant(self, y: Array) -> Array:
        return self.loss(self.center, y) - self.loss(self.center, self.clip(y))


def read_loss(loss: Any) -> Loss:
    if callable(loss) and not isinstance(loss, type):
        return loss  # pyright: ignore[reportReturnType]
    if loss == "squared":
        return squared
    if loss == "huber":
        return Huber()
    raise ValueError(
        f'loss must be "squared", "huber", Quantile(tau) or a function (prediction, y); got {loss!r:.80}.'
    )
