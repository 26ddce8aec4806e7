"""Derivatives that come from the equations which a result meets, and never from its factorisation.

Each rule calls its own function again, so it holds to every order. The matrix identities are in Giles (2008),
"An extended collection of matrix derivative results for forward and reverse mode automatic differentiation".
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ..dispatch import Array, is_jax, precise
from . import lapack


def with_derivative_of(formula: Callable[[], Array], value: Array) -> Array:
    """`value`, with the derivatives of a formula that gives the same number less accurately."""
    if not is_jax(value):
        return value
    return _with_derivative_of(formula().astype(value.dtype), jax.lax.stop_gradient(value))


@jax.custom_jvp
def _with_derivative_of(formula: Array, value: Array) -> Array:
    return value


_with_derivative_of.defjvp(lambda primals, tangents: (_with_derivative_of(*primals), tangents[0]))


def inverse_root_of(matrix: Callable[[], Array], root: Float[Array, "p q"]) -> Float[Array, "p q"]:
    """`root`, where `root @ root.T` is a generalised inverse of the matrix, as a function of the matrix."""
    if not is_jax(root):
        return root
    return _inverse_root_of(matrix(), jax.lax.stop_gradient(root))


@jax.custom_jvp
def _inverse_root_of(matrix: Array, root: Array) -> Array:
    return root


@_inverse_root_of.defjvp
@precise
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    root = _inverse_root_of(*primals)
    return root, root @ (root.T @ tangents[0] @ root) / -2


def log_det_change(matrix: Float[Array, "p p"], root: Float[Array, "p q"]) -> Float[Array, ""]:
    """Zero, with the derivatives of the matrix's log determinant. `root` is as in `inverse_root_of`."""
    return _log_det_change(matrix, jax.lax.stop_gradient(root))


@jax.custom_jvp
def _log_det_change(matrix: Array, root: Array) -> Array:
    return jnp.zeros((), matrix.dtype)


@_log_det_change.defjvp
@precise
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    root = _inverse_root_of(*primals)
    return _log_det_change(*primals), (root * (tangents[0] @ root)).sum()


def inverse(matrix: Float[Array, "p p"]) -> Float[Array, "p p"]:
    return _inverse(matrix) if is_jax(matrix) else lapack.invert(matrix)


@jax.custom_jvp
def _inverse(matrix: Array) -> Array:
    return lapack.invert(matrix)


@_inverse.defjvp
@precise
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = _inverse(*primals)
    return value, -value @ tangents[0] @ value


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit_shift(conditions: Callable[[Array, Any], Array], zeros: Float[Array, " k"], given: Any) -> Array:
    """Zeros, with the derivatives of the shift that keeps `conditions(shift, given)` at zero.

    This is the implicit function theorem; see Blondel et al. (2022), "Efficient and modular implicit
    differentiation". The conditions are not even traced unless a derivative is asked for.
    """
    return zeros


@implicit_shift.defjvp
@precise
def _(conditions: Callable[[Array, Any], Array], primals: Any, tangents: Any) -> tuple[Array, Array]:
    zeros, given = primals
    shift = implicit_shift(conditions, zeros, given)
    jacobian = jax.jacfwd(conditions)(shift, given)
    change = jax.jvp(partial(conditions, shift), (given,), (tangents[1],))[1]
    return shift, -_inverse(jacobian) @ change
