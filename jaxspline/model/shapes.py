"""Shapes, as cones of B-spline coefficients.

A spline is nonnegative, monotone or convex wherever its control polygon is: the polygon's slopes and bends
have the signs of the B-spline coefficients of f' and f''. So each shape is a set of polygons, and each such
set is spanned by a few free generators and the nonnegative multiples of the rest. See de Boor (2001), "A
practical guide to splines", chapter XI.
"""

from typing import Any, NoReturn, TypeAlias

import numpy as np
from jaxtyping import Float

from ..bases import Basis, Piecewise
from ..bases._frames import BSplineFrame, Frame
from ..dispatch import Array, is_traced, namespace
from ..inputs import check_choice

Shape: TypeAlias = tuple[str, ...]

SHAPES = ("increasing", "decreasing", "convex", "concave", "nonnegative")


def read_shape(shape: Any) -> Shape:
    if shape is None:
        return ()
    names = shape if isinstance(shape, tuple | list) else (shape,)
    for name in names:
        check_choice("shape", name, SHAPES)
    for first, second in ("increasing", "decreasing"), ("convex", "concave"):
        if first in names and second in names:
            raise ValueError(f"shape cannot be both {first!r} and {second!r}. Keep one of them.")
    return tuple(name for name in SHAPES if name in names)


def check_shape(basis: Basis, shape: Shape) -> None:
    """Refuse a basis on which the shape could not hold at every x."""
    if not shape:
        return
    frame = basis.frame()
    names = " and ".join(map(repr, shape))
    limits_curvature = "convex" in shape or "concave" in shape
    limits_derivative = shape != ("nonnegative",)

    def refuse(reason: str) -> NoReturn:
        raise ValueError(f"shape {names} cannot hold on {basis!r}: {reason}.")

    if not isinstance(frame, BSplineFrame):
        refuse("it is not made of B-splines. Use BSpline, Natural or ISpline")
    if frame.cycle and limits_derivative:
        refuse("only a constant is both that and periodic. Drop period=")
    if limits_curvature and _has_jumps(basis, frame):
        refuse("it has jumps. Use a continuous basis, such as BSpline or CSpline")
    if limits_curvature and 0 in frame.implied:
        refuse("its slope is pinned at the left end. Use intercept=True")
    if frame.cycle:
        return

    allowed = ["linear", "nan"]
    if not limits_curvature and basis.added < 2:
        allowed.append("constant")
    if not limits_derivative and not basis.added:
        allowed.append("zero")
    if "concave" in shape and "nonnegative" in shape:
        allowed = ["nan"]
    has_straight_tails = frame.tails == "polynomial" and frame.degree <= 1
    if has_straight_tails and "linear" in allowed:
        return
    if frame.tails not in allowed:
        options = " or ".join(f'extrapolate="{mode}"' for mode in allowed)
        refuse(f"its {frame.tails} tails break it outside the boundary. Use a basis with {options}")


def _has_jumps(basis: Basis, frame: BSplineFrame) -> bool:
    if frame.degree == 0 or isinstance(basis, Piecewise):
        return True
    return not is_traced(frame) and bool((frame.greville_gaps == 0).any())


def generators(frame: BSplineFrame, shape: Shape) -> tuple[Float[Array, "free generators"], int]:
    """The cone's columns on the frame's free coefficients, and how many leading ones take any sign."""
    xp = namespace(frame)
    size = len(frame.free)
    dtype = frame.t.dtype
    slope_sign = ("increasing" in shape) - ("decreasing" in shape)
    curvature_sign = ("convex" in shape) - ("concave" in shape)
    is_nonnegative = "nonnegative" in shape
    ones = xp.ones((size, 1), dtype)

    if curvature_sign:
        columns = _hinges(frame, ones, slope_sign, curvature_sign, is_nonnegative)
        # A monotone curve may be raised or lowered at will. Any other may be tilted too.
        n_unconstrained = 1 if slope_sign else 2
    elif slope_sign:
        steps = np.tri(size, dtype=dtype)[:, 1:]
        columns = [ones, steps if slope_sign > 0 else 1 - steps]
        n_unconstrained = 1
    else:
        columns = [xp.eye(size, dtype=dtype)]
        n_unconstrained = size
    if is_nonnegative:
        n_unconstrained = 0
    return xp.concatenate(columns, axis=1), n_unconstrained


def _hinges(
    frame: BSplineFrame, ones: Array, slope_sign: int, curvature_sign: int, is_nonnegative: bool
) -> list[Array]:
    """The generators of convex or concave polygons, whose vertices are at the Greville abscissae."""
    xp = namespace(frame)
    at = (frame.greville[frame.free] / frame.greville[-1])[:, None]
    later = np.tri(len(at), k=-1, dtype=bool)
    rising = xp.where(later, at - at.T, 0)[:, :-1]
    falling = xp.where(later.T, at.T - at, 0)[:, 1:]
    if curvature_sign > 0:
        if slope_sign < 0:
            return [ones, falling]
        if is_nonnegative and not slope_sign:
            return [ones, rising, falling]
        return [ones, rising]
    # Hinges that level off, lifted so that each starts from 0.
    if slope_sign > 0:
        return [ones, falling[:1] - falling]
    if slope_sign < 0:
        return [ones, rising[-1:] - rising]
    # The two ends, then a tent on each inner vertex.
    tents = (at * rising[-1:] - rising)[:, 1:]
    return [1 - at, at, tents]


def frame_generators(frame: Frame, shape: Shape) -> tuple[Float[Array, "frame generators"], int]:
    """As `generators`, on all of any frame's coefficients."""
    if not isinstance(frame, BSplineFrame):
        return np.eye(frame.size), frame.size
    columns, n_unconstrained = generators(frame, shape)
    subspace = frame.subspace()
    if subspace is not None:
        columns = subspace @ columns
    return columns, n_unconstrained
