"""Arrays that training must not touch."""

import io
from typing import Any, NoReturn, TypeVar

import jax
import numpy as np

T = TypeVar("T")


class Fixed:
    """An array as an opaque leaf, which Equinox's filters pass over but its serialiser saves.

    Weight decay would shrink an array whose gradient was merely stopped, and a static field would not be
    saved.
    """

    def __init__(self, saved: bytes) -> None:
        self.saved = saved
        self.array = np.load(io.BytesIO(saved))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and self.saved == other.saved

    def __hash__(self) -> int:
        return hash(self.saved)

    def __repr__(self) -> str:
        return f"Fixed{self.array.shape}"

    # `eqx.tree_serialise_leaves` saves a leaf that has both of these as one scalar, and rebuilds it.
    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return np.array(np.void(self.saved))

    def __jax_array__(self) -> NoReturn:
        raise TypeError("This layer holds fixed knots. Use eqx.filter_jit and eqx.filter_grad on it.")


def freeze(tree: Any, dtype: Any) -> Any:
    def one(leaf: Any) -> Fixed:
        np.save(file := io.BytesIO(), np.asarray(leaf, dtype))
        return Fixed(file.getvalue())

    return jax.tree.map(one, tree)


def thaw(tree: T) -> T:
    return jax.tree.map(lambda leaf: leaf.array if isinstance(leaf, Fixed) else leaf, tree)
