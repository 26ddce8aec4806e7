"""A quadratic penalty at every lam at once, and the choice of lam.

The Gram matrix and the penalty are diagonalised together (the Demmler-Reinsch basis), from their square
roots. The penalty's null space then splits off exactly, so any lam is safe, and each trial costs O(columns).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..dispatch import Array, namespace
from ..kernels.dense import gram_root, noise_level, solve_upper

_GRID = 256
_HALVINGS = 48


class Pencil(NamedTuple):
    """Directions in which the Gram matrix is `diag(data)` and the penalty `diag(rough)`."""

    directions: Array
    data: Array
    rough: Array

    def shrinkage(self, lam: Array) -> jax.Array:
        """The share of each direction that the penalty removes."""
        return jnp.where(
            self.data > 0, lam * self.rough / jnp.where(self.data > 0, self.data + lam * self.rough, 1), 1
        )

    def edf(self, lam: Array) -> jax.Array:
        return (1 - self.shrinkage(lam)).sum()

    def root(self, lam: Array) -> Array:
        """A square root of the inverse of Gram + lam * penalty."""
        total = self.data + lam * self.rough
        return self.directions * jnp.where(total > 0, jax.lax.rsqrt(total), 0)[None]


def diagonalise(gram: Array, live: Array, root: Array) -> Pencil:
    """`root` has a whole multiple of the Gram matrix's rows, and its padding leaves the last ones free."""
    gram, root = jax.lax.stop_gradient((gram, root))
    size, eps = len(gram), jnp.finfo(gram.dtype).eps
    stiffness, mass = (root**2).sum(0), jnp.diagonal(gram)
    both = (stiffness > 0) & (mass > eps * mass.max())
    # Centre the spectrum: the local ratio of the two diagonals belongs to its roughest end.
    balance = (
        jnp.exp(jnp.where(both, jnp.log(mass / stiffness), 0).sum() / jnp.maximum(both.sum(), 1)) * live.sum()
    )
    # Padding acts as columns that are penalised and hold no data, which changes no criterion.
    penalty = (jnp.sqrt(balance) * root).at[-size:].add(jnp.diag(~live) * jnp.sqrt(mass.max()))
    q, upper = jnp.linalg.qr(jnp.concatenate([gram_root(gram), penalty]))
    _, singular, turn = jnp.linalg.svd(q[size:], full_matrices=False)
    directions = solve_upper(upper, turn.T)
    data = ((q[:size] @ turn.T) ** 2).sum(0)
    # The SVD mixes directions whose `data` differ by less than eps, so below that it may be another's.
    seen = data > 4 * noise_level(gram) * (mass @ directions**2) + eps
    rough = singular > 10 * eps * (size + jnp.linalg.norm(jnp.abs(penalty) @ jnp.abs(directions), axis=0))
    return Pencil(
        directions * live[:, None], jnp.where(seen, data, 0), jnp.where(rough, singular**2 / balance, 0)
    )


def choose_lam(pencil: Pencil, rhs: Array, squares: Array, n: Array, by: str, df: Array | None) -> jax.Array:
    """The global optimum of REML or GCV, or the lam that gives `df`."""
    rhs, squares, n, df = jax.lax.stop_gradient((rhs, squares, n, df))
    info, seen = jnp.finfo(rhs.dtype), pencil.data > 0
    shrinks = seen & (pencil.rough > 0)
    explained = jnp.where(seen, (rhs @ pencil.directions) ** 2 / pencil.data, 0)
    # The floor is the noise of this subtraction. It sends noise-free data to the simplest curve that fits.
    unexplained = jnp.maximum(squares - explained.sum(), 64 * info.eps * squares + info.tiny**0.5)
    free_rows = n - (seen & ~shrinks).sum()

    def criterion(log_lam: Array) -> Array:
        lam = jnp.exp(log_lam)
        removed = pencil.shrinkage(lam)
        if df is not None:
            return (pencil.edf(lam) - df) ** 2
        if by == "gcv":
            return gcv_score(
                unexplained + explained @ removed**2, free_rows - (shrinks * (1 - removed)).sum()
            )
        return (
            free_rows * jnp.log(unexplained + explained @ removed)
            - jnp.log(jnp.where(shrinks, removed, 1)).sum()
        )

    turning = jnp.log(pencil.data / pencil.rough)
    low, high = (
        jnp.min(turning, where=shrinks, initial=jnp.inf),
        jnp.max(turning, where=shrinks, initial=-jnp.inf),
    )
    return jnp.where(shrinks.any(), jnp.exp(minimise(criterion, low - 18, high + 18)), 1)


def gcv_score(rss: Array, df_resid: Array) -> Array:
    """The log of GCV, less a constant. Interpolation is 0 / 0, and is barred."""
    xp = namespace(rss, df_resid)
    return xp.where(df_resid > 0.5, xp.log(rss) - 2 * xp.log(xp.maximum(df_resid, 0.5)), xp.inf)


def minimise(criterion: Callable[[Array], Array], low: Array, high: Array) -> jax.Array:
    """The best point of a grid, sharpened by bisecting the derivative. Ties go to the high end."""
    grid = jnp.linspace(high, low, _GRID)
    values = jax.vmap(criterion)(grid)
    best = jnp.argmax(values <= values.min() + 1e-9)

    def halve(_: int, bracket: jax.Array) -> jax.Array:
        middle = bracket.mean()
        value, slope = jax.jvp(criterion, (middle,), (jnp.ones_like(middle),))
        return jnp.where(
            (slope > 0) & jnp.isfinite(value), bracket.at[1].set(middle), bracket.at[0].set(middle)
        )

    around = grid[jnp.clip(best + jnp.array([1, -1]), 0, _GRID - 1)]
    return jax.lax.fori_loop(0, _HALVINGS, halve, around)[1]
