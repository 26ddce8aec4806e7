"""The B-splines of a KAN layer, which has a grid of its own for each input."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..bases import BSpline
from ..dispatch import Array, namespace, precise
from ..model.penalties import Smooth, penalty_root
from ..trees import replace

# How much the old function counts away from the batch, when a grid cannot keep it exactly.
_OFF_BATCH = 1e-4
# The share of new knots that are spread evenly, and not by the batch.
_EVEN_SHARE = 0.1
# A new grid may raise the roughness by this factor. These penalties are tried in turn until it does no more.
_ROUGHER = 1.25
_LAMS = np.logspace(-9, 6, 16)
# Curvature that relative errors of this size in the coefficients would cause counts as none.
_ROUNDING = 1e-12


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
@precise
def _local(breaks: Array, x: Array, degree: int, order: int) -> tuple[jax.Array, jax.Array]:
    return jax.vmap(lambda breaks, x: basis_on(breaks, degree).frame().local(order, 0)(x))(breaks, x)


@_local.defjvp
@precise
def _local_jvp(degree: int, order: int, primals: Any, tangents: Any) -> Any:
    """The slopes come from a table too. The grid is fixed, and gets no gradient."""
    first, values = _local(*primals, degree, order)
    slopes = _local(*primals, degree, order + 1)[1]
    return (first, values), (np.zeros(first.shape, jax.dtypes.float0), slopes * tangents[1][:, None])


def refit(breaks: Array, coef: Array, x: Array, degree: int, grid: int) -> tuple[np.ndarray, np.ndarray]:
    """New breaks for each input, and the coefficients that carry its splines over to them."""
    resolution = 1000 * float(jnp.finfo(breaks.dtype).eps)
    by_input = np.asarray(coef, float).swapaxes(0, 1)
    new_breaks = []
    new_coef = []
    for old, curves, batch in zip(np.asarray(breaks, float), by_input, x.T, strict=True):
        new = _finer_breaks(old, batch, grid, resolution).astype(breaks.dtype).astype(float)
        new_breaks.append(new)
        new_coef.append(_carried_over(curves.T, old, new, batch, degree).T)
    return np.stack(new_breaks), np.stack(new_coef, axis=1)


def _carried_over(
    coef: np.ndarray, old: np.ndarray, new: np.ndarray, batch: Array, degree: int
) -> np.ndarray:
    """The curves on the new breaks that are nearest on the batch, among those that are hardly rougher.

    Least squares alone would buy a small gain on the batch with wild swings in the gaps between its points.
    """
    old_basis = basis_on(old, degree)
    new_basis = basis_on(new, degree)
    nodes, weights = _quadrature(np.union1d(old, new), degree + 1)
    at = np.r_[batch, nodes]
    root = np.r_[np.ones(len(batch)), np.full(len(nodes), _OFF_BATCH**0.5)][:, None]
    orthogonal, design = np.linalg.qr(root * new_basis(at))
    values = orthogonal.T @ (root * old_basis(at)) @ coef
    nearest = np.linalg.lstsq(design, values)[0]
    if degree < 2:
        return nearest

    # Penalising the change in curvature leaves alone a function that the new grid can hold exactly.
    new_bends = np.sqrt(weights)[:, None] * new_basis(nodes, 2)
    old_bends = np.sqrt(weights)[:, None] * old_basis(nodes, 2) @ coef
    rounding = _ROUNDING * np.linalg.norm(new_bends) * abs(coef).max()
    allowed = _ROUGHER * np.sum(old_bends**2) + rounding**2
    for lam in _LAMS * len(batch) * np.diff(old).mean() ** 3:
        if np.sum((new_bends @ nearest) ** 2) <= allowed:
            break
        scale = np.sqrt(lam)
        nearest = np.linalg.lstsq(np.r_[design, scale * new_bends], np.r_[values, scale * old_bends])[0]
    return nearest


def _quadrature(edges: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights, `count` in each interval."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    halves = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()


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
    marks = np.interp(kept, at, mass)
    parts = np.ones(len(kept) - 1, int)
    for _ in range(grid - len(parts)):
        parts[np.argmax(np.diff(marks) / parts)] += 1
    pieces = [
        np.r_[start, np.interp(np.linspace(a, b, count + 1)[1:-1], mass, at)]
        for start, a, b, count in zip(kept, marks, marks[1:], parts, strict=False)
    ]
    return np.r_[np.concatenate(pieces), high]
