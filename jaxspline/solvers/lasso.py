"""The lasso's columns and its path."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..bases import Basis, TruncatedPower
from ..bases._powers import powers_as_bsplines
from ..dispatch import Array, namespace
from ..trees import replace
from .active_set import Face, Problem, cold_start, solve_signed

_STEPS = 160
_DECADES = 12


class Path(NamedTuple):
    """The exact lasso solution at each of a falling sequence of lam, from where the first term enters.

    Attributes:
        coef: One row for each lam, laid out as the fit's `coef`.
        df: The number of coefficients that are not zero, or are free.
    """

    lam: Array
    coef: Array
    df: Array
    rss: Array


def lasso_columns(basis: Basis) -> tuple[Array, int]:
    """The model's columns in the frame, and how many leading ones are not penalised."""
    frame, xp = basis.frame(), namespace(basis)
    assert basis.boundary is not None
    own = basis.to_frame(xp.eye(basis.columns_count, dtype=basis.boundary.dtype))
    free = [frame.one[:, None].astype(own.dtype)]
    if isinstance(basis, TruncatedPower) or basis.added == 2:
        # Only the span of the free columns matters, and raw powers of years would lose it.
        low, high = basis.boundary
        centred = replace(frame, t=(frame.t - (low + high) / 2) / (high - low))  # pyright: ignore
        free = [powers_as_bsplines(centred)[:, : basis.unshrunk]]  # pyright: ignore
    return xp.concatenate([*free, own[:, basis.unshrunk - basis.added :]], axis=1), max(basis.unshrunk, 1)


def lasso_path(problem: Problem, squares: Array) -> tuple[Array, Face, Array, Array]:
    """The lams, the solution at each, and their df and RSS."""
    only_free = solve_signed(
        problem._replace(bounded=problem.bounded & False), cold_start(problem, False), 0.0, True
    )
    entering = (
        2 * jnp.abs(problem.pull(only_free.weights * problem.norms) * problem.norms * problem.bounded).max()
    )
    # The first lam is a shade too large, so that rounding cannot let a term in.
    lams = entering * (1.000001 * np.logspace(0, -_DECADES, _STEPS)).astype(problem.norms.dtype)

    def advance(face: Face, lam: Array) -> tuple[Face, Face]:
        face = solve_signed(problem, face, lam / 2, True)
        return face, face

    faces = jax.lax.scan(advance, only_free, lams)[1]
    misfit = ((problem.target[None] - (faces.weights * problem.norms[None]) @ problem.matrix.T) ** 2).sum(1)
    floor = 64 * jnp.finfo(lams.dtype).eps * squares + jnp.finfo(lams.dtype).tiny ** 0.5
    rss = jnp.maximum(squares - problem.target @ problem.target, floor) + misfit
    return lams, faces, (faces.signs != 0).sum(1) + problem.free.sum(), rss


def best_by_bic(df: Array, rss: Array, n: Array) -> jax.Array:
    # Near saturation the RSS falls to zero and BIC would always win, so at least half the rows stay spare.
    return jnp.where(df <= jnp.maximum(n / 2, df[0]), n * jnp.log(rss) + jnp.log(n) * df, jnp.inf).argmin()
