"""Banded elimination, which batches well under `vmap` and wakes no BLAS threads."""

import jax
import jax.numpy as jnp
import numpy as np

from ..control import scan
from ..dispatch import Array


def inverse_root(matrix: Array, width: int) -> jax.Array:
    """The inverse of the upper Cholesky factor of a matrix with `width` diagonals from the main one up."""
    size = len(matrix)
    offsets = np.arange(width)
    columns = np.arange(size)[:, None] + offsets
    band = jnp.take_along_axis(matrix, np.minimum(columns, size - 1), axis=1) * (columns < size)

    def eliminate(owed: jax.Array, row: Array) -> tuple[jax.Array, jax.Array]:
        # Row k of `owed` is what the rows so far take from the row k further on. Eliminating in the identity,
        # beside the band, leaves the inverse there.
        row = jnp.subtract(row, owed[0])
        row = row * jax.lax.rsqrt(row[0])
        shifted = jnp.concatenate([row[:width], jnp.zeros(width, row.dtype)])[offsets[:, None] + 1 + offsets]
        takes = (
            jnp.concatenate([shifted, jnp.broadcast_to(row[width:], (width, size))], axis=1) * shifted[:, :1]
        )
        return jnp.pad(owed[1:], ((0, 1), (0, 0))) + takes, row[width:]

    rows = jnp.concatenate([band, jnp.eye(size, dtype=band.dtype)], axis=1)
    return scan(jnp, eliminate, jnp.zeros((width, width + size), band.dtype), rows).T
