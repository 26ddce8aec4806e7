"""The inverse of a monotone function."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp

from ..dispatch import Array

# How often a bracket may grow fourfold in search of a root outside the boundary.
_WIDENINGS = 40
_ROUNDING_ERRORS = 8
# Halvings past the digits of a float, for a root that is small beside its bracket.
_SPARE_HALVINGS = 8

_Widening: TypeAlias = tuple[int, jax.Array, jax.Array]


def invert(problem: tuple[Callable[[Array], jax.Array], Array], y: Array) -> jax.Array:
    """The x at which a function reaches y, by bisection from its boundary. The gradient is implicit."""
    function, boundary = problem
    at_ends = function(boundary)
    direction = jnp.where(at_ends[1] >= at_ends[0], 1, -1)
    start, end = jax.lax.stop_gradient(jnp.asarray(boundary))
    # A y that misses an end value only by rounding is that value, even if the tail is flat.
    slack = _ROUNDING_ERRORS * jnp.finfo(y.dtype).eps * jnp.abs(at_ends).max()
    nearest = jnp.clip(y, at_ends.min(), at_ends.max())
    y = y + jax.lax.stop_gradient(jnp.where(jnp.abs(nearest - y) <= slack, nearest - y, 0))

    def bisect(residual: Callable[[Array], jax.Array], guess: jax.Array) -> tuple[jax.Array, jax.Array]:
        def outside(state: _Widening) -> jax.Array:
            count, low, high = state
            return (count < _WIDENINGS) & ((residual(low) > 0) | (residual(high) < 0)).any()

        def widen(state: _Widening) -> _Widening:
            count, low, high = state
            is_left = residual(low) > 0
            is_right = (residual(high) < 0) & ~is_left
            reach = 3 * (high - low)
            return count + 1, jnp.where(is_left, low - reach, low), jnp.where(is_right, high + reach, high)

        def halve(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            low, high = bracket
            middle = low + (high - low) / 2
            reached = residual(middle) >= 0
            return jnp.where(reached, low, middle), jnp.where(reached, middle, high)

        _, low, high = jax.lax.while_loop(outside, widen, (0, guess, jnp.full_like(guess, end)))
        found = (residual(low) <= 0) & (residual(high) >= 0)
        halvings = jnp.finfo(y.dtype).nmant + _SPARE_HALVINGS
        _, root = jax.lax.fori_loop(0, halvings, halve, (low, high))
        root = jnp.where(residual(low) == 0, low, root)
        return jnp.where(found, root, start), found.astype(y.dtype)

    def divide(linear: Callable[[Array], jax.Array], change: jax.Array) -> jax.Array:
        slope = linear(jnp.ones_like(change))
        return change * jnp.where(slope == 0, 0, 1 / jnp.where(slope == 0, 1, slope))

    root, found = jax.lax.custom_root(
        lambda x: direction * (function(x) - y), jnp.full_like(y, start), bisect, divide, has_aux=True
    )
    return jnp.where(found > 0, root, jnp.nan)
