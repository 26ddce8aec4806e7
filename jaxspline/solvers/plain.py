"""Unpenalised least squares, including when the data leave part of the model open."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..dispatch import Array
from ..kernels.banded import inverse_root
from ..kernels.batching import seldom
from ..kernels.dense import (
    cholesky_upper,
    equilibrate,
    invert_upper,
    noise_level,
    solve_upper,
    triangle,
)


class Inverse(NamedTuple):
    """An inverse of the equations' matrix, as `root @ root.T`.

    Attributes:
        null: Directions that the data say nothing about, in the units of `root`; zero columns fill it out.
        condition: Roughly the condition number at unit diagonal. Infinite if the rank is in doubt.
    """

    root: Array
    null: Array | None
    rank: Array
    condition: Array


def invert_gram(
    gram: Array, live: Array, roughness: Array | None, band: int | None, rounding: float = 1000
) -> Inverse:
    """By Cholesky. Given a `roughness` root, a singular matrix gets the smoothest minimiser's inverse."""
    gram, roughness = jax.lax.stop_gradient((gram, roughness))
    unit, scale, _ = equilibrate(gram, rounding)
    unit = unit + jnp.diag(~live)
    root = (inverse_root(unit, band) if band else invert_upper(cholesky_upper(unit))) * live[None]
    condition = (root**2).sum()
    condition = jnp.where(condition < 0.1 / noise_level(gram), condition, jnp.inf)
    inverse = Inverse(root * scale[:, None], None, live.sum(dtype=jnp.int32), condition)
    if roughness is None:
        return inverse
    needed = jnp.isinf(condition) & jnp.isfinite(unit).all()
    return seldom(
        needed, lambda: _smoothest(unit, scale, live, roughness), inverse._replace(null=jnp.zeros_like(root))
    )


def _smoothest(unit: Array, scale: Array, live: Array, roughness: Array) -> Inverse:
    values, vectors = jnp.linalg.eigh(unit)
    kept = values > noise_level(unit)
    vectors = vectors * (scale * live)[:, None]
    root, null = vectors * jnp.where(kept, jax.lax.rsqrt(values), 0)[None], vectors * ~kept[None]
    # Move each solution along the null space to its least roughness. The ridge settles what is still free.
    moves = roughness @ null
    sizes = jnp.linalg.norm(jnp.abs(roughness) @ jnp.abs(null), axis=0)
    ridge = jnp.diag(jnp.where(sizes > 0, noise_level(unit) * sizes, 1))
    size = len(unit)
    upper = triangle(jnp.block([[moves, roughness @ root], [ridge, jnp.zeros_like(ridge)]]))
    root = root - null @ solve_upper(upper[:size, :size], upper[:size, size:])
    rank = live.sum(dtype=jnp.int32) - (~kept).sum(dtype=jnp.int32)
    return Inverse(root, null, rank, jnp.where(kept, 1 / values, 0).sum())
