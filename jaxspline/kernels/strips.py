"""Products with a design matrix that is never formed.

A row of a model with several terms is a few *strips*: runs of four columns, each with a first column of its
own.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ..control import varying_with
from ..dispatch import Array
from .search import take

WIDTH = 4


class Strips(NamedTuple):
    """Rows of X, whose column 0 holds ones. Vectors and matrices have `size` columns, WIDTH of them spare."""

    first: Int[Array, "strips rows"]
    values: Float[Array, "strips rows width"]
    size: int

    def times(self, coef: Array) -> Array:
        """X c."""
        return coef[0] + (_window(coef, self.first[..., None]) * self.values).sum((0, 2))

    def sums(self, weight: Array, vectors: list[Array], deviance: Array) -> tuple[Array, Array, Array]:
        """X'WX, X' times each vector, and the total deviance."""
        # A formula may overflow on a row that does not count.
        is_void = (weight == 0)[None, :, None] & ~jnp.isfinite(self.values)
        strips = self._replace(values=jnp.where(is_void, 0, self.values))
        products = strips._transposed(jnp.stack([weight, *vectors], axis=1))
        gram = strips._gram(weight).at[0].set(products[:, 0]).at[:, 0].set(products[:, 0])
        return gram, products[:, 1:], deviance.sum()

    def _transposed(self, columns: Float[Array, "rows k"]) -> Float[jax.Array, "size k"]:
        def add(total: jax.Array, strip: tuple[Array, Array]) -> tuple[jax.Array, None]:
            first, values = strip
            return _add_windows(total, first[:, None], values[:, :, None] * columns[:, None]), None

        start = jnp.zeros((self.size, columns.shape[1]), columns.dtype).at[0].set(columns.sum(0))
        return jax.lax.scan(add, varying_with(start, self.values), (self.first, self.values))[0]

    def _gram(self, weight: Array) -> Float[jax.Array, "size size"]:
        """Without the constant's row and column."""

        def add(total: jax.Array, pair: Array) -> tuple[jax.Array, None]:
            corners, products = self._products(pair, weight / 2)
            return _add_windows(total, corners, products), None

        start = varying_with(jnp.zeros((self.size, self.size), weight.dtype), (self.values, weight))
        half = jax.lax.scan(add, start, self._pairs())[0]
        return half + half.T

    def variance(self, matrix: Array) -> jax.Array:
        """The diagonal of X M X', for a symmetric M."""
        entries = jnp.ravel(matrix)

        def add(total: jax.Array, pair: Array) -> tuple[jax.Array, None]:
            a, b = pair
            corner = self.first[a] * len(matrix) + self.first[b]
            # Written out, the lookups and products fuse into one loop.
            form = sum(
                self.values[a, :, i] * self.values[b, :, j] * take(entries, corner + i * len(matrix) + j)
                for i, j in np.ndindex(WIDTH, WIDTH)
            )
            return total + jnp.where(a == b, 1, 2) * form, None

        with_constant = jnp.asarray(2 * self.times(matrix[0]) - matrix[0, 0])
        return jax.lax.scan(add, with_constant, self._pairs())[0]

    def _pairs(self) -> np.ndarray:
        return np.stack(np.triu_indices(len(self.first)), axis=1)

    def _products(self, pair: Array, w: Array) -> tuple[Array, Array]:
        """A pair of different strips counts twice, for its mirror image."""
        a, b = pair
        left = self.values[a] * (w * jnp.where(a == b, 1, 2))[:, None]
        return jnp.stack([self.first[a], self.first[b]], axis=1), left[:, :, None] * self.values[b][:, None]


def _window(array: Array, corners: Array) -> jax.Array:
    axes = tuple(range(array.ndim))
    batch = corners.ndim - 1
    numbers = jax.lax.GatherDimensionNumbers(tuple(batch + axis for axis in axes), (), axes)
    return jax.lax.gather(array, corners, numbers, (WIDTH,) * array.ndim, mode="promise_in_bounds")


def _add_windows(total: Array, corners: Array, windows: Array) -> jax.Array:
    numbers = jax.lax.ScatterDimensionNumbers((1, 2), (), tuple(range(corners.shape[1])))
    return jax.lax.scatter_add(total, corners, windows, numbers, mode="promise_in_bounds")
