"""The B-splines of a KAN layer, which has a grid of its own for each input."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..bases import BSpline
from ..dispatch import Array, namespace
from ..solvers.penalties import Smooth, penalty_root
from ..trees import replace

# How much the old function counts away from the batch, when a grid cannot keep it exactly.
_OFF_BATCH = 1e-4
# The share of new knots that are spread evenly, and not by the batch.
_EVEN_SHARE = 0.1


def basis_on(breaks: Array, degree: int) -> BSpline:
    return replace(
        BSpline(degree), knots=breaks[1:-1], boundary=namespace(breaks).stack([breaks[0], breaks[-1]])
    )


def identity_coef(breaks: Array, degree: int) -> Array:
    """The coefficients of the identity."""
    return breaks[0] + basis_on(breaks, degree).frame().greville


def roughness_root(breaks: Array, degree: int) -> Array:
    return penalty_root(basis_on(breaks, degree), Smooth())


def edge_columns(breaks: Array, x: Array, degree: int) -> jax.Array:
    """Each input's B-splines: shape (inputs, grid + degree)."""
    first, values = _local(breaks, x, degree, 0)
    # A scatter touches only the local values, and its gradient gathers only those.
    numbers = jax.lax.ScatterDimensionNumbers((1,), (), (1,), (0,), (0,))
    zeros = jnp.zeros((len(x), breaks.shape[1] - 1 + degree), values.dtype)
    return jax.lax.scatter_add(zeros, first[:, None], values, numbers, mode="promise_in_bounds")


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _local(breaks: Array, x: Array, degree: int, order: int) -> tuple[jax.Array, jax.Array]:
    return jax.vmap(lambda breaks, x: basis_on(breaks, degree).frame().local(order, 0)(x))(breaks, x)


@_local.defjvp
def _local_jvp(degree: int, order: int, primals: Any, tangents: Any) -> Any:
    """The slopes come from a table too. The grid is fixed, and gets no gradient."""
    (first, values), slopes = _local(*primals, degree, order), _local(*primals, degree, order + 1)[1]
    return (first, values), (np.zeros(first.shape, jax.dtypes.float0), slopes * tangents[1][:, None])


def refit(breaks: Array, coef: Array, x: Array, degree: int, grid: int) -> tuple[np.ndarray, np.ndarray]:
    """New breaks for each input, and the coefficients that carry its splines over to them."""
    resolution, new_breaks, new_coef = 1000 * float(jnp.finfo(breaks.dtype).eps), [], []
    for old, curves, batch in zip(
        np.asarray(breaks, float), np.asarray(coef, float).swapaxes(0, 1), x.T, strict=True
    ):
        new = _finer_breaks(old, batch, grid, resolution).astype(breaks.dtype).astype(float)
        edges, share = np.union1d(old, new), (np.arange(degree + 1) + 0.5) / (degree + 1)
        at = np.r_[batch, (edges[:-1, None] + np.diff(edges)[:, None] * share).ravel()]
        root = np.where(np.arange(len(at)) < len(batch), 1, _OFF_BATCH**0.5)[:, None]
        change = np.linalg.lstsq(root * basis_on(new, degree)(at), root * basis_on(old, degree)(at))[0]
        new_breaks.append(new)
        new_coef.append(curves @ change.T)
    return np.stack(new_breaks), np.stack(new_coef, axis=1)


def _finer_breaks(old: np.ndarray, batch: np.ndarray, grid: int, resolution: float) -> np.ndarray:
    """The old breaks and the batch's ends, with new knots where the batch is dense."""
    least = max(1e-3 * np.diff(old).min(), resolution * max(abs(old).max(), abs(batch).max()))
    low = batch.min() if batch.min() < old[0] - least else old[0]
    high = batch.max() if batch.max() > old[-1] + least else old[-1]
    # Distinct values, so that ties cannot draw knots together.
    distinct = np.unique(np.r_[low, np.clip(batch, low, high), high])
    distinct = distinct[np.r_[True, np.diff(distinct) > least]]
    at = np.union1d(distinct, [high])
    mass = (1 - _EVEN_SHARE) * np.linspace(0, 1, len(at)) + _EVEN_SHARE * (at - low) / (high - low)
    kept = np.union1d(old, [low, high])
    kept = kept if len(kept) - 1 <= grid else kept[[0, -1]]
    marks, parts = np.interp(kept, at, mass), np.ones(len(kept) - 1, int)
    for _ in range(grid - len(parts)):
        parts[np.argmax(np.diff(marks) / parts)] += 1
    pieces = [
        np.r_[start, np.interp(np.linspace(a, b, count + 1)[1:-1], mass, at)]
        for start, a, b, count in zip(kept, marks, marks[1:], parts, strict=False)
    ]
    return np.r_[np.concatenate(pieces), high]
