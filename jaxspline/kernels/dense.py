"""Small dense factorisations. Matrices may be padded with zeros; `live` marks the columns that are real."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.lax import linalg

from ..dispatch import Array


def noise_level(gram: Array) -> float:
    """The eigenvalue, at unit diagonal, that rounding in sums over many tied rows can reach."""
    return float(jnp.finfo(gram.dtype).eps) ** 0.7


def equilibrate(gram: Array, rounding: float = 1000) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The matrix at unit diagonal, the scale of each column, and which columns the data touch."""
    diagonal = jnp.diagonal(gram)
    # A row that is one rounding step inside a span does not count as data on it.
    seen = diagonal > rounding * float(jnp.finfo(gram.dtype).eps) ** 2 * diagonal.max()
    scale = jax.lax.rsqrt(jnp.where(seen, diagonal, jnp.where(seen.any(), diagonal.max(), 1)))
    return jnp.where(seen[:, None] & seen[None], gram * scale[:, None] * scale[None], 0), scale, seen


def cholesky_upper(matrix: Array) -> jax.Array:
    return linalg.cholesky(jnp.asarray(matrix), symmetrize_input=False).T


def solve_upper(upper: Array, rhs: Array, transpose: bool = False) -> jax.Array:
    columns = rhs.reshape(len(rhs), -1)
    return linalg.triangular_solve(upper, columns, left_side=True, transpose_a=transpose).reshape(rhs.shape)


def invert_upper(upper: Array) -> jax.Array:
    return solve_upper(upper, jnp.eye(len(upper), dtype=upper.dtype))


def triangle(matrix: Array) -> jax.Array:
    """The R of a QR decomposition."""
    return jnp.linalg.qr(matrix, mode="r")


def gram_root(gram: Array) -> jax.Array:
    """An invertible upper triangle U with U'U equal to the matrix, up to `noise_level` if it is singular."""
    unit, scale, seen = equilibrate(gram)
    unit = unit + jnp.diag(~seen)
    exact = cholesky_upper(unit)
    lifted = cholesky_upper(unit + noise_level(gram) * jnp.eye(len(gram), dtype=gram.dtype))
    upper = jnp.where(jnp.diagonal(exact).min() ** 2 > 1e3 * noise_level(gram), exact, lifted)
    return upper * (jnp.where(seen, 1, 10 * jnp.finfo(gram.dtype).eps) / scale)[None]


def implicit_solve(multiply: Callable[[Array], Array], root: Array, rhs: Array) -> jax.Array:
    """Solve with the inverse `root @ root.T`, but differentiate the equations and not the factorisation."""
    root = jax.lax.stop_gradient(root)
    return jax.lax.custom_linear_solve(
        multiply, jnp.asarray(rhs), lambda _, b: root @ (b @ root), symmetric=True
    )
