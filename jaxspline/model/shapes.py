"""Shapes, as cones of B-spline coefficients.

A spline is nonnegative, monotone or convex wherever its control polygon is: the polygon's slopes and bends
have the signs of the B-spline coefficients of f' and f''. So each shape is a set of polygons, and each such
set is spanned by a few free generators and the nonnegative multiples of the rest.
"""

from typing import Any, TypeAlias

import numpy as np

from ..bases import Basis, Piecewise
from ..bases._frames import BSplineFrame, Frame
from ..dispatch import Array, is_traced, namespace
from ..inputs import check_choice

Shape: TypeAlias = tuple[str, ...]

SHAPES = ("increasing", "decreasing", "convex", "concave", "nonnegative")


def read_shape(shape: Any) -> Shape:
    names = () if shape is None else tuple(shape) if isinstance(shape, tuple | list) else (shape,)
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
    frame, names = basis.frame(), " and ".join(map(repr, shape))
    bends, turns = "convex" in shape or "concave" in shape, shape != ("nonnegative",)

    def refuse(reason: str) -> None:
        raise ValueError(f"shape {names} cannot hold on {basis!r}: {reason}.")

    if not isinstance(frame, BSplineFrame):
        return refuse("it is not made of B-splines. Use BSpline, Natural or ISpline")
    repeated = not is_traced(frame) and (frame.greville_gaps == 0).any()
    if frame.cycle and turns:
        refuse("only a constant is both that and periodic. Drop period=")
    if bends and (frame.degree == 0 or isinstance(basis, Piecewise) or repeated):
        refuse("it has jumps. Use a continuous basis, such as BSpline or CSpline")
    if bends and 0 in frame.implied:
        refuse("its slope is pinned at the left end. Use intercept=True")
    allowed = ["linear", "nan"]
    allowed += ["constant"] * (not bends and basis.added < 2) + ["zero"] * (not turns and not basis.added)
    if "concave" in shape and "nonnegative" in shape:
        allowed = ["nan"]
    if frame.tails == "polynomial" and frame.degree <= 1 and "linear" in allowed:
        return None
    if not frame.cycle and frame.tails not in allowed:
        options = " or ".join(f'extrapolate="{mode}"' for mode in allowed)
        refuse(f"its {frame.tails} tails break it outside the boundary. Use a basis with {options}")


def generators(frame: BSplineFrame, shape: Shape) -> tuple[Array, int]:
    """The cone's columns on the frame's free coefficients, and how many leading ones take any sign."""
    xp, free = namespace(frame), frame.free
    size, dtype = len(free), frame.t.dtype
    floored, ones = "nonnegative" in shape, xp.ones((size, 1), dtype)
    slope, bend = (
        ("increasing" in shape) - ("decreasing" in shape),
        ("convex" in shape) - ("concave" in shape),
    )
    if not slope and not bend:
        return xp.eye(size, dtype=dtype), 0 if floored else size
    if not bend:
        steps = np.tri(size, dtype=dtype)[:, 1:]
        return xp.concatenate([ones, steps if slope > 0 else 1 - steps], axis=1), int(not floored)
    at = (frame.greville[free] / frame.greville[-1])[:, None]
    later = np.tri(size, k=-1, dtype=bool)
    rising, falling = xp.where(later, at - at.T, 0)[:, :-1], xp.where(later.T, at.T - at, 0)[:, 1:]
    if bend > 0:
        columns = [falling] if slope < 0 else [rising, falling] if floored and not slope else [rising]
    elif slope:
        # Hinges that level off, lifted so that each starts from 0.
        columns = [falling[:1] - falling] if slope > 0 else [rising[-1:] - rising]
    else:
        # The two ends, then a tent on each inner vertex.
        return xp.concatenate([1 - at, at, (at * rising[-1:] - rising)[:, 1:]], axis=1), 0 if floored else 2
    return xp.concatenate([ones, *columns], axis=1), 0 if floored else 1 if slope else 2


def frame_generators(frame: Frame, shape: Shape) -> tuple[Array, int]:
    """As `generators`, on all of any frame's coefficients."""
    if not isinstance(frame, BSplineFrame):
        return np.eye(frame.size), frame.size
    (columns, free), span = generators(frame, shape), frame.subspace()
    return columns if span is None else span @ columns, free
