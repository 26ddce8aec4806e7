"""B-splines."""

from typing import Any, Unpack, final

from ..dispatch import Array
from ._basis import call
from ._knotted import ColumnOptions, KnotBasis, KnotOptions, constant_first


@final
class BSpline(KnotBasis):
    """B-splines: local, never negative, and summing to 1. They equal R's `bs` and SciPy's.

    With m knots there are m + degree + 1 columns. Outside the boundary they continue as straight lines.

    Args:
        degree: The degree of each piece.
        continuity: How many derivatives are continuous at a knot: degree - 1 by default, and -1 for jumps.
        period: Makes the functions periodic, with m + 1 columns in the order of splines2.
        **options: See `KnotOptions`.

    Example:
        >>> BSpline(degree=1, knots=[0.5], boundary=(0, 1))(0.25)
        array([0.5, 0.5, 0. ])
    """

    def __init__(
        self,
        degree: int = 3,
        continuity: int | None = None,
        period: Any = None,
        **options: Unpack[KnotOptions],
    ) -> None:
        self._configure(options, degree, continuity, period)

    def to_bsplines(self, coef: Array) -> Array:
        return coef[self.frame().fold] if self.periodic else coef

    def from_frame(self, coef: Array) -> Array:
        coef = coef[self.frame().free] if self.periodic else coef
        return coef if self.intercept else constant_first(coef)

    def _own_options(self) -> dict[str, Any]:
        return {"degree": self.degree, "continuity": self.degree - self.repeats if self.repeats > 1 else None}


def bspline(
    x: Any,
    knots: Any,
    boundary: Any,
    *,
    degree: int = 3,
    continuity: int | None = None,
    period: Any = None,
    derivative: int = 0,
    integral: bool = False,
    **options: Unpack[ColumnOptions],
) -> Array:
    """`BSpline` as a pure function."""
    return call(
        BSpline(degree, continuity, period, knots=knots, boundary=boundary, **options),
        x,
        derivative,
        integral,
    )
