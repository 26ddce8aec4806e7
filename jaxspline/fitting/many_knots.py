"""Values and standard errors of many curves that each have their own knots."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..bases import Basis, Spline
from ..bases._frames import Frame
from ..dispatch import Array, double_precision, jitted
from ..trees import build, replace
from .many_batches import Member

# Every block has this many curves and this many x, so that one compilation serves.
_BLOCK_CURVES = 128
_BLOCK_ROWS = 64


def doubled_frame(basis: Basis) -> Frame:
    """That of the errors of a curve on these knots, if they were estimated; see `errors_with_knots`."""
    assert basis.knots is not None
    return replace(basis.stable_form(), knots=basis.knots.repeat(2)).frame()


def spline_of(basis: Basis, member: Member, level_tails: bool) -> Spline:
    """Of one curve, or of all if they share their knots."""
    return build(
        Spline,
        basis=basis.stable_form(),
        coef=member.spline_coef.T,
        intercept=member.intercept,
        slope=member.slope,
        level_tails=level_tails,
    )


def own_values(
    basis: Basis, members: Member, x: np.ndarray, order: int, level_tails: bool
) -> Float[np.ndarray, "curves n"]:
    compiled = jitted(_values, ("order", "level_tails"))
    return _in_blocks(partial(compiled, order=order, level_tails=level_tails), basis, members, x)


def own_unit_errors(
    basis: Basis, members: Member, x: np.ndarray, order: int
) -> Float[np.ndarray, "curves n"]:
    return _in_blocks(partial(jitted(_errors, ("order",)), order=order), basis, members, x)


def _in_blocks(function: Callable[..., Array], basis: Basis, members: Member, x: np.ndarray) -> np.ndarray:
    count = len(members.lam)
    values = np.empty((count, len(x)))
    with double_precision():
        for curves in _blocks(count, _BLOCK_CURVES):
            block = jax.tree.map(partial(np.take, indices=curves, axis=0), members)
            for rows in _blocks(len(x), _BLOCK_ROWS):
                values[np.ix_(curves, rows)] = function(basis, block, x[rows])
    return values


def _blocks(count: int, size: int) -> np.ndarray:
    """The last index repeats to fill the last block."""
    return np.minimum(np.arange(0, count, size)[:, None] + np.arange(size), count - 1)


def _values(basis: Basis, members: Member, x: Array, *, order: int, level_tails: bool) -> Array:
    def one(member: Member) -> Array:
        return spline_of(own_basis(basis, member), member, level_tails)(x, order)

    return jax.vmap(one)(members)


def _errors(basis: Basis, members: Member, x: Array, *, order: int) -> Array:
    def one(member: Member) -> Array:
        sources = doubled_frame(own_basis(basis, member)).curves(member.root, order, len(x))
        return jnp.linalg.norm(sources(x), axis=-1)

    return jax.vmap(one)(members)


def own_basis(basis: Basis, member: Member) -> Basis:
    return basis if member.free is None else replace(basis, knots=member.free.knots)
