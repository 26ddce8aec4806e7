"""Control over what `vmap` does to a computation."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from ..dispatch import Array, precise

T = TypeVar("T")


def in_batches(function: Callable[..., T], members: int) -> Callable[..., T]:
    """The same function, which `vmap` runs on a few members at a time, to stay in a CPU's cache."""
    if jax.default_backend() != "cpu":
        return function
    # The rules below are traced later, outside the caller's settings.
    function = precise(function)
    batched = custom_vmap(function)

    @batched.def_vmap
    def _(size: int, is_mapped: Any, *args: Any) -> tuple[T, Any]:
        leaves, structure = jax.tree.flatten(args)
        places = [place for place, flag in enumerate(jax.tree.leaves(is_mapped)) if flag]

        def one(mapped: list[Array]) -> T:
            own = list(leaves)
            for place, leaf in zip(places, mapped, strict=True):
                own[place] = leaf
            return function(*jax.tree.unflatten(structure, own))

        mapped = [leaves[place] for place in places]
        if isinstance(size, int) and size > max(members, 1):
            results = _in_steps(jax.vmap(one), mapped, size, math.ceil(size / max(members, 1)))
        else:
            # The batch is small, or its size is a symbol under `jax.export`.
            results = jax.vmap(one)(mapped)
        return results, jax.tree.map(lambda _: True, results)

    differentiable = jax.custom_jvp(batched)
    differentiable.defjvp(partial(jax.jvp, function))
    return differentiable


def _in_steps(function: Callable[[Any], T], batch: Any, size: int, steps: int) -> T:
    """Members repeat to fill the last step, which spares a second copy of the code for a remainder."""
    each = -(-size // steps)

    def split(array: Array) -> Array:
        filled = jnp.concatenate([array, array[: steps * each - size]])
        return filled.reshape(steps, each, *array.shape[1:])

    def join(array: Array) -> Array:
        return array.reshape(steps * each, *array.shape[2:])[:size]

    results = jax.lax.map(function, jax.tree.map(split, batch))
    return jax.tree.map(join, results)
