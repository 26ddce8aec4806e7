"""Between powers of x and B-splines, for the families that report the one and are solved in the other."""

from math import comb

import numpy as np

from ..dispatch import Array, namespace
from ..kernels.bsplines import taylor, windows
from ..trees import replace
from ._bspline import BSpline
from ._frames import BSplineFrame
from ._knotted import KnotBasis


def powers_as_bsplines(frame: BSplineFrame) -> Array:
    """Column p holds the B-spline coefficients of x^p, by Marsden's identity."""
    xp = namespace(frame)
    degree = frame.degree
    symmetric = [xp.ones(frame.size, frame.t.dtype)]
    for knot in windows(frame.t, degree, np.arange(frame.size) + 1):
        symmetric = [old + knot * lower for old, lower in zip([*symmetric, 0], [0, *symmetric], strict=True)]
    return xp.stack([total / comb(degree, power) for power, total in enumerate(symmetric)], axis=1)


def bsplines_as_powers(frame: BSplineFrame, coef: Array, stride: int = 1) -> Array:
    """The coefficient of each power of x on every `stride`-th span: shape (d + 1, spans, curves)."""
    spans = frame.span_index[::stride]
    degree = frame.degree
    series = taylor(frame.t, spans, windows(coef, degree + 1, spans))[:, 0]
    left = frame.breaks[spans, None]
    right = frame.breaks[spans + 1, None]
    terms = [series[k] / (right - left) ** k for k in range(degree + 1)]
    shifted = [
        sum(comb(k, p) * terms[k] * (-left) ** (k - p) for k in range(p, degree + 1))
        for p in range(degree + 1)
    ]
    return namespace(series).stack(shifted)


def same_bsplines(basis: KnotBasis) -> BSpline:
    """B-splines of the same space."""
    shared = ("knots", "boundary", "repeats", "extrapolate")
    return replace(BSpline(basis.degree), **{name: getattr(basis, name) for name in shared})


def power_names(x: str, degree: int) -> list[str]:
    return ["(Intercept)", x, *(f"{x}^{power}" for power in range(2, degree + 1))][: degree + 1]
