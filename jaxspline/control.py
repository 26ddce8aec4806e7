"""Loops and branches that Python drives on the host, and that `lax` drives under a trace."""

from collections.abc import Callable
from functools import partial, reduce
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from .dispatch import Array, Flag

S = TypeVar("S")
T = TypeVar("T")


def iterate(xp: ModuleType, step: Callable[[S], S], is_done: Callable[[S], Flag], state: S) -> S:
    """Apply `step` until the state is done."""
    if xp is np:
        while not is_done(state):
            state = step(state)
        return state
    state = jax.tree.map(jnp.asarray, state)

    def typed_step(old: S) -> S:
        new = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), step(old), old)
        return varying_with(new, old)

    return jax.lax.while_loop(lambda state: ~is_done(state), typed_step, _loop_start(state, step))


def scan(xp: ModuleType, step: Callable[[S, Array], tuple[S, T]], state: S, items: Array) -> T:
    """The stacked outputs of `step`, which carries a state from each item to the next."""
    if xp is not np:
        state = _loop_start(state, lambda state: step(state, items[0])[0])
        return jax.lax.scan(step, state, items)[1]
    outputs = []
    for item in items:
        state, output = step(state, item)
        outputs.append(output)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *outputs)


def select(xp: ModuleType, condition: Flag, chosen: T, otherwise: T) -> T:
    """`where` for whole trees."""
    if xp is np:
        return chosen if condition else otherwise
    return jax.tree.map(partial(jnp.where, condition), chosen, otherwise)


def seldom(needed: Flag, compute: Callable[[], T], otherwise: T) -> T:
    """A rare branch. Under `vmap` it is still skipped, unless some member needs it."""
    if not isinstance(needed, jax.Array):
        return compute() if needed else otherwise
    return jax.lax.cond(
        _for_any_member(needed),
        lambda: select(jnp, needed, compute(), otherwise),
        lambda: varying_with(otherwise, needed),
    )


def _loop_start(state: S, step: Callable[[S], Any]) -> S:
    return varying_with(state, step(state)) if _in_shard_map() else state


def _in_shard_map() -> bool:
    return bool(jax.sharding.get_abstract_mesh().manual_axes)


def varying_with(tree: T, others: Any) -> T:
    """The same values. Under `shard_map`, a loop's start must vary over devices as its steps do."""
    if not _in_shard_map():
        return tree
    # Only the type of this flag matters, and the compiler drops it with all that it was made from.
    flag = reduce(jnp.logical_or, (jnp.any(leaf != 0) for leaf in jax.tree.leaves((tree, others))))
    return select(jnp, flag, tree, tree)


@custom_vmap
def _for_any_member(flag: Array) -> Array:
    return flag


_for_any_member.def_vmap(lambda _, __, flags: (_for_any_member(flags.any()), False))
