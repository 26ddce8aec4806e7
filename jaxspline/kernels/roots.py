"""The inverse of a monotone function."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ..dispatch import Array

_WIDENINGS = 40


def invert(problem: tuple[Callable[[Array], jax.Array], Array], y: Array) -> jax.Array:
    """The x at which a function reaches y, by bisection from its boundary. The gradient is implicit."""
    function, boundary = problem
    at_ends = function(boundary)
    direction = jnp.where(at_ends[1] >= at_ends[0], 1, -1)
    start, end = jax.lax.stop_gradient(jnp.asarray(boundary))
    # A y that misses an end value only by rounding is that value, even if the tail is flat.
    slack = 8 * jnp.finfo(y.dtype).eps * jnp.abs(at_ends).max()
    nearest = jnp.clip(y, at_ends.min(), at_ends.max())
    y = y + jax.lax.stop_gradient(jnp.where(jnp.abs(nearest - y) <= slack, nearest - y, 0))

    def bisect(miss: Callable[[Array], jax.Array], guess: jax.Array) -> jax.Array:
        def outside(state: tuple[int, jax.Array, jax.Array]) -> jax.Array:
            return (state[0] < _WIDENINGS) & ((miss(state[1]) > 0) | (miss(state[2]) < 0)).any()

        def widen(state: tuple[int, jax.Array, jax.Array]) -> tuple[int, jax.Array, jax.Array]:
            count, low, high = state
            left, right, reach = miss(low) > 0, miss(high) < 0, 3 * (high - low)
            return count + 1, jnp.where(left, low - reach, low), jnp.where(right & ~left, high + reach, high)

        def halve(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            low, high = bracket
            middle = low + (high - low) / 2
            reached = miss(middle) >= 0
            return jnp.where(reached, low, middle), jnp.where(reached, middle, high)

        _, low, high = jax.lax.while_loop(outside, widen, (0, guess, jnp.full_like(guess, end)))
        found = (miss(low) <= 0) & (miss(high) >= 0)
        root = jax.lax.fori_loop(0, jnp.finfo(y.dtype).nmant + 8, halve, (low, high))[1]
        return jnp.where(found, jnp.where(miss(low) == 0, low, root), start), found.astype(y.dtype)  # pyright: ignore

    def divide(linear: Callable[[Array], jax.Array], change: jax.Array) -> jax.Array:
        slope = linear(jnp.ones_like(change))
        return change * jnp.where(slope == 0, 0, 1 / jnp.where(slope == 0, 1, slope))

    root, found = jax.lax.custom_root(
        lambda x: direction * (function(x) - y), jnp.full_like(y, start), bisect, divide, has_aux=True
    )
    return jnp.where(found > 0, root, jnp.nan)
