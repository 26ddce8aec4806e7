"""Products with a design matrix that is never formed.

A row of a model with several terms is a few *strips*: runs of four columns, each with a first column of its
own.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..dispatch import Array

WIDTH = 4


class Strips(NamedTuple):
    """Shapes (strips, rows) and (strips, rows, WIDTH). Vectors and matrices need WIDTH spare columns."""

    first: Array
    values: Array

    def times(self, coef: Array) -> jax.Array:
        """X c."""
        return (_window(coef, self.first[..., None]) * self.values).sum((0, 2))

    def transposed(self, columns: Array, size: int) -> jax.Array:
        """X'V, for V of shape (rows, k)."""

        def add(total: jax.Array, strip: "Strips") -> tuple[jax.Array, None]:
            return _add_windows(
                total, strip.first[:, None], strip.values[:, :, None] * columns[:, None]
            ), None

        return jax.lax.scan(add, jnp.zeros((size, columns.shape[1]), columns.dtype), self)[0]

    def gram(self, w: Array, size: int) -> jax.Array:
        """X'WX."""

        def add(total: jax.Array, pair: Array) -> tuple[jax.Array, None]:
            corners, products = self._products(pair, w / 2)
            return _add_windows(total, corners, products), None

        half = jax.lax.scan(add, jnp.zeros((size, size), w.dtype), self._pairs())[0]
        return half + half.T

    def variance(self, matrix: Array) -> jax.Array:
        """The diagonal of X M X', for a symmetric M, where X has ones in column 0."""

        def add(total: jax.Array, pair: Array) -> tuple[jax.Array, None]:
            corners, products = self._products(pair, jnp.ones_like(total))
            return total + (_window(matrix, corners) * products).sum((1, 2)), None

        return jax.lax.scan(add, matrix[0, 0] + 2 * self.times(matrix[0]), self._pairs())[0]

    def _pairs(self) -> np.ndarray:
        return np.stack(np.triu_indices(len(self.first)), axis=1)

    def _products(self, pair: Array, w: Array) -> tuple[Array, Array]:
        """A pair of different strips counts twice, for its mirror image."""
        a, b = pair
        left = self.values[a] * (w * jnp.where(a == b, 1, 2))[:, None]
        return jnp.stack([self.first[a], self.first[b]], axis=1), left[:, :, None] * self.values[b][:, None]


def _window(array: Array, corners: Array) -> jax.Array:
    axes, batch = tuple(range(array.ndim)), corners.ndim - 1
    numbers = jax.lax.GatherDimensionNumbers(tuple(batch + axis for axis in axes), (), axes)
    return jax.lax.gather(array, corners, numbers, (WIDTH,) * array.ndim, mode="promise_in_bounds")


def _add_windows(total: Array, corners: Array, windows: Array) -> jax.Array:
    numbers = jax.lax.ScatterDimensionNumbers((1, 2), (), tuple(range(corners.shape[1])))
    return jax.lax.scatter_add(total, corners, windows, numbers, mode="promise_in_bounds")
