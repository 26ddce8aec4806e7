"""C-splines."""

from typing import Any, ClassVar, Unpack, final

from ..dispatch import Array, namespace
from ._basis import call
from ._knotted import ColumnOptions, KnotBasis, KnotOptions, prepend_zeros


@final
class CSpline(KnotBasis):
    """Integrals of I-splines: each is convex, and 1 at the right end. They equal `cSpline` in splines2.

    `degree` is that of the M-splines, so the pieces have two more. With m knots there are m + degree + 1
    columns. Outside the boundary they continue as straight lines. A model adds a constant and a slope.

    Example:
        >>> CSpline(degree=0, knots=[], boundary=(0, 1))(0.5)
        array([0.25])
    """

    integrations: ClassVar[int] = 2
    symbol: ClassVar[str] = "C"

    def __init__(self, degree: int = 3, **options: Unpack[KnotOptions]) -> None:
        self._configure(options, degree)

    @property
    def implied(self) -> tuple[int, ...]:
        return () if self.intercept else (1,)

    def _hinges(self) -> tuple[Array, Array]:
        """Each control polygon is a hinge. These are the polygon's steps in x, and the length of each arm."""
        gaps = self.frame().greville_gaps[:, None]
        return gaps, gaps[:0:-1].cumsum(0)[::-1]

    def to_bsplines(self, coef: Array) -> Array:
        gaps, arms = self._hinges()
        return prepend_zeros(((coef / arms).cumsum(0) * gaps[1:]).cumsum(0), 2)

    def from_frame(self, coef: Array) -> Array:
        assert self.boundary is not None
        gaps, arms = self._hinges()
        slopes = (coef[1:] - coef[:-1]) / gaps
        bends = ((slopes[1:] - slopes[:-1]) * arms)[int(not self.intercept) :]
        return namespace(bends).concatenate([coef[:1] - slopes[:1] * self.boundary[0], slopes[:1], bends])


def cspline(
    x: Any,
    knots: Any,
    boundary: Any,
    *,
    degree: int = 3,
    derivative: int = 0,
    integral: bool = False,
    **options: Unpack[ColumnOptions],
) -> Array:
    """`CSpline` as a pure function."""
    return call(CSpline(degree, knots=knots, boundary=boundary, **options), x, derivative, integral)
