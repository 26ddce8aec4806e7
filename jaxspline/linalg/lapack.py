"""The only calls to LAPACK: SciPy's and NumPy's for host arrays, and JAX's under a trace.

None has a derivative. See `derivatives` for the rules that stand in for them.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.custom_batching import custom_vmap
from jaxtyping import Float

from ..dispatch import Array, namespace

T = TypeVar("T")

# Room for LAPACK to work on this many columns at a time.
_BLOCK = 32


def _routine(on_host: Callable[..., Any]) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Pair a JAX routine with its host form, and have `vmap` give a CPU one matrix at a time.

    jaxlib splits a batch over XLA's own threads and then waits on one of them. Two such calls in a program,
    even from two separate fits, can each wait for the other's thread for ever.
    """

    def pair(traced: Callable[..., T]) -> Callable[..., T]:
        single = custom_vmap(traced)

        @single.def_vmap
        def batched(size: int, is_mapped: list[bool], *arrays: Array) -> tuple[Any, Any]:
            stacks = [
                array if mapped else jnp.broadcast_to(array, (size, *array.shape))
                for array, mapped in zip(arrays, is_mapped, strict=True)
            ]
            results = jax.lax.platform_dependent(
                *stacks,
                cpu=lambda *stacks: jax.lax.map(lambda member: single(*member), stacks),
                default=jax.vmap(traced),
            )
            return results, jax.tree.map(lambda _: True, results)

        @wraps(traced)
        def call(*arrays: Array) -> T:
            if namespace(*arrays) is np:
                return on_host(*arrays)
            return single(*jax.lax.stop_gradient(arrays))

        return call

    return pair


def _host_cholesky(matrix: np.ndarray) -> Array:
    upper, failed = scipy.linalg.lapack.dpotrf(matrix)  # pyright: ignore[reportAttributeAccessIssue]
    return upper * np.nan if failed else upper


def _host_invert_upper(upper: np.ndarray) -> Array:
    inverse, failed = scipy.linalg.lapack.dtrtri(upper)  # pyright: ignore[reportAttributeAccessIssue]
    return inverse * np.nan if failed else inverse


def _host_solve_upper(upper: np.ndarray, rhs: np.ndarray) -> Array:
    return scipy.linalg.lapack.dtrtrs(upper, rhs)[0]  # pyright: ignore[reportAttributeAccessIssue]


def _host_solve_transposed(upper: np.ndarray, rhs: np.ndarray) -> Array:
    return scipy.linalg.lapack.dtrtrs(upper, rhs, trans=1)[0]  # pyright: ignore[reportAttributeAccessIssue]


def _host_triangle(matrix: np.ndarray) -> Array:
    packed = scipy.linalg.lapack.dgeqrf(matrix, lwork=_BLOCK * matrix.shape[1] + 1)[0]  # pyright: ignore[reportAttributeAccessIssue]
    columns = np.arange(matrix.shape[1])
    top = packed[: len(columns)]
    return np.where(columns >= columns[: len(top), None], top, 0)


@_routine(_host_cholesky)
def cholesky(matrix: Float[Array, "p p"]) -> Float[Array, "p p"]:
    """The upper triangle U with U'U equal to the matrix, or NaN if there is none."""
    return jax.lax.linalg.cholesky(jnp.asarray(matrix), symmetrize_input=False).T


@_routine(_host_invert_upper)
def invert_upper(upper: Float[Array, "p p"]) -> Float[Array, "p p"]:
    return jax.scipy.linalg.solve_triangular(upper, jnp.eye(len(upper), dtype=upper.dtype))


@_routine(_host_solve_upper)
def solve_upper(upper: Float[Array, "p p"], rhs: Float[Array, "p ..."]) -> Float[Array, "p ..."]:
    return jax.scipy.linalg.solve_triangular(upper, rhs)


@_routine(_host_solve_transposed)
def solve_transposed(upper: Float[Array, "p p"], rhs: Float[Array, "p ..."]) -> Float[Array, "p ..."]:
    return jax.scipy.linalg.solve_triangular(upper, rhs, trans=1)


@_routine(_host_triangle)
def triangle(matrix: Float[Array, "n p"]) -> Float[Array, "p p"]:
    """The R of a QR decomposition."""
    return jnp.linalg.qr(matrix, mode="r")


@_routine(lambda matrix: tuple(np.linalg.qr(matrix)))
def qr(matrix: Float[Array, "n p"]) -> tuple[Array, ...]:
    return tuple(jnp.linalg.qr(matrix))


@_routine(lambda matrix: tuple(np.linalg.eigh(matrix)))
def eigh(matrix: Float[Array, "p p"]) -> tuple[Array, ...]:
    """The eigenvalues, and the eigenvectors as columns."""
    return tuple(jnp.linalg.eigh(matrix))


@_routine(lambda matrix: tuple(np.linalg.svd(matrix, full_matrices=False)[1:]))
def right_singular(matrix: Float[Array, "n p"]) -> tuple[Array, ...]:
    """The singular values, largest first, and the right singular vectors as rows."""
    return tuple(jnp.linalg.svd(matrix, full_matrices=False)[1:])


@_routine(np.linalg.inv)
def invert(matrix: Float[Array, "p p"]) -> Float[Array, "p p"]:
    return jnp.linalg.inv(matrix)
