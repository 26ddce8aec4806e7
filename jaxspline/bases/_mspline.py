"""M-splines."""

from typing import Any, ClassVar, Unpack, final

from ..dispatch import Array, namespace
from ._basis import call
from ._knotted import ColumnOptions, KnotBasis, KnotOptions, constant_first


@final
class MSpline(KnotBasis):
    """B-splines scaled to integrate to 1, so that each is a density. They equal `mSpline` in splines2.

    With m knots there are m + degree + 1 columns, or m + 1 given a `period`. They are zero outside the
    boundary.

    Example:
        >>> MSpline(degree=1, knots=[0.5], boundary=(0, 1)).integral(1.0)
        array([1., 1., 1.])
    """

    default_extrapolation: ClassVar[str] = "zero"
    symbol: ClassVar[str] = "M"

    def __init__(self, degree: int = 3, period: Any = None, **options: Unpack[KnotOptions]) -> None:
        self._configure(options, degree, period=period)

    def _areas(self) -> Array:
        t = self.frame().t
        return (t[self.degree + 1 :] - t[: -self.degree - 1])[:, None] / (self.degree + 1)

    def to_bsplines(self, coef: Array) -> Array:
        return (coef[self.frame().fold] if self.periodic else coef) / self._areas()

    def from_frame(self, coef: Array) -> Array:
        free = self.frame().free
        coef = coef[free]
        areas = self._areas()[free]
        if self.intercept:
            return coef * areas
        return namespace(coef, areas).concatenate([coef[:1], (constant_first(coef) * areas)[1:]])


def mspline(
    x: Any,
    knots: Any,
    boundary: Any,
    *,
    degree: int = 3,
    period: Any = None,
    derivative: int = 0,
    integral: bool = False,
    **options: Unpack[ColumnOptions],
) -> Array:
    """`MSpline` as a pure function."""
    return call(MSpline(degree, period, knots=knots, boundary=boundary, **options), x, derivative, integral)
