"""Arrays that training must not touch."""

from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp

from ..trees import Module

T = TypeVar("T")


class Fixed(Module, Generic[T]):
    """A pytree of floats, held as the integers that have the same bits.

    Optimisers pass over integers, whereas weight decay would shrink a float whose gradient was merely stopped.
    Unlike a static field, the values are saved with the model, and new ones compile nothing.
    """

    bits: Any

    def __init__(self, tree: T, dtype: Any) -> None:
        self.bits = jax.tree.map(lambda leaf: _view(jnp.asarray(leaf, dtype), "int"), tree)

    @property
    def value(self) -> T:
        return jax.tree.map(lambda leaf: _view(leaf, "float"), self.bits)


def _view(array: jax.Array, kind: str) -> jax.Array:
    return array.view(f"{kind}{8 * array.dtype.itemsize}")
