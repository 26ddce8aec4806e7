"""Measures of roughness, each as a root R: the roughness of frame coefficients c is |R c|^2."""

from functools import cache
from math import perm

import numpy as np
import scipy
from jaxtyping import Float

from ..bases._frames import BSplineFrame, FormulaCurves, FormulaFrame, Frame, apply
from ..dispatch import Array, namespace
from ..kernels.bsplines import blossom, nonzero, taylor, windows
from ..kernels.rows import map_rows

# A roughness scales as a power of the range of x. Past this many decades, float64 has no room left for it.
_MOST_DECADES = 270
# Quadrature nodes for each function of a frame that is not piecewise polynomial.
_NODES_A_COLUMN = 4


def frame_identity(frame: Frame) -> Float[Array, "frame frame"]:
    assert isinstance(frame, BSplineFrame | FormulaFrame)
    like = frame.t if isinstance(frame, BSplineFrame) else frame.extent
    return namespace(frame).eye(frame.size, dtype=like.dtype)


@cache
def _gauss_legendre(count: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on the unit interval."""
    nodes, weights = scipy.special.roots_legendre(count)
    return ((1 + nodes) / 2).astype(dtype), (weights / 2).astype(dtype)


def derivative_root(frame: BSplineFrame, order: int) -> Float[Array, "rows frame"]:
    """The weighted derivatives at each span's quadrature nodes, which integrate their squares exactly."""
    xp = namespace(frame)
    spans = frame.span_index
    size = frame.degree + 1
    if xp is np:
        _check_units(float(np.ptp(frame.breaks)), order)
    nodes, weights = _gauss_legendre(size - order, frame.t.dtype)
    monomials = [perm(k, order) * nodes ** max(k - order, 0) * weights**0.5 for k in range(size)]
    series = taylor(frame.t, spans, frame.identity(len(spans)))[:, 0]
    widths = nonzero(xp.diff(frame.breaks))[:, None, None]
    local = xp.einsum("gk,ksj->sgj", np.stack(monomials, 1), series) * widths ** (0.5 - order)

    # Each span's few columns go to their places among all of the frame's.
    offset = (np.arange(frame.size) - spans[:, None])[:, None]
    is_in_span = (offset >= 0) & (offset < size)
    placed = xp.take_along_axis(local, np.clip(offset, 0, size - 1), axis=2) * is_in_span
    return placed.reshape(-1, frame.size)


def _check_units(length: float, order: int) -> None:
    if abs(np.log10(length)) * (2 * order - 1) > _MOST_DECADES:
        raise ValueError(f"x spans {length:.3g}, and a roughness in such units overflows. Rescale x.")


def difference_root(frame: BSplineFrame, order: int) -> Float[Array, "rows frame"]:
    """See Eilers and Marx (1996), "Flexible smoothing with B-splines and penalties"."""
    xp = namespace(frame)
    if frame.cycle:
        wrapped = frame.free[np.arange(frame.cycle + order) % frame.cycle]
        return xp.diff(frame_identity(frame)[wrapped], order, axis=0)
    return xp.diff(_unclamped(frame), order, axis=0)


def _unclamped(frame: BSplineFrame) -> Float[Array, "frame frame"]:
    """The map to the coefficients of the same spline on knots that continue evenly past the boundary."""
    xp = namespace(frame)
    degree = frame.degree
    breaks = frame.breaks
    identity = frame_identity(frame)
    steps = np.arange(1, degree + 1, dtype=frame.t.dtype)
    before = breaks[0] - (breaks[1] - breaks[0]) * steps[::-1]
    after = breaks[-1] + (breaks[-1] - breaks[-2]) * steps
    open_knots = xp.concatenate([before, breaks, after])

    # Only the coefficients at each end change, and each is the polar form of the end span at its knots.
    first = np.arange(degree)
    last = np.arange(max(degree, frame.size - degree), frame.size)
    spans = np.r_[np.zeros_like(first), np.full_like(last, frame.size - degree - 1)]
    knots = windows(frame.t, 2 * degree, spans + 1)[..., None]
    points = windows(open_knots, degree, np.r_[first, last] + 1)[..., None]
    ends = blossom(knots, windows(identity, degree + 1, spans), points)
    return xp.concatenate([ends[:degree], identity[degree : frame.size - len(last)], ends[degree:]])


def quadrature_root(frame: FormulaFrame, order: int) -> Float[Array, "rows frame"]:
    nodes, weights = _gauss_legendre(_NODES_A_COLUMN * frame.size, frame.extent.dtype)
    low, high = frame.extent
    derivatives = FormulaCurves(frame.formula, None, order)
    values = map_rows(apply, derivatives, low + (high - low) * nodes, (frame.size,))
    return values * (weights * (high - low))[:, None] ** 0.5
