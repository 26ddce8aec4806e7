"""I-splines."""

from typing import Any, ClassVar, Unpack, final

from ..dispatch import Array, namespace
from ._basis import call
from ._knotted import ColumnOptions, KnotBasis, KnotOptions, prepend_zeros


@final
class ISpline(KnotBasis):
    """Integrals of M-splines: each rises from 0 to 1. They equal `iSpline` in splines2.

    `degree` is that of the M-splines, so the pieces have one more. With m knots there are m + degree + 1
    columns. Outside the boundary they continue as straight lines, and so never fall.

    Example:
        >>> ISpline(degree=0, knots=[0.5], boundary=(0, 1))(0.75)
        array([1. , 0.5])
    """

    integrations: ClassVar[int] = 1
    symbol: ClassVar[str] = "I"

    def __init__(self, degree: int = 3, **options: Unpack[KnotOptions]) -> None:
        self._configure(options, degree)

    @property
    def implied(self) -> tuple[int, ...]:
        return () if self.intercept else (0,)

    def to_bsplines(self, coef: Array) -> Array:
        return prepend_zeros(coef.cumsum(0))

    def from_frame(self, coef: Array) -> Array:
        coef = coef if self.intercept else coef[1:]
        return namespace(coef).concatenate([coef[:1], coef[1:] - coef[:-1]])


def ispline(
    x: Any,
    knots: Any,
    boundary: Any,
    *,
    degree: int = 3,
    derivative: int = 0,
    integral: bool = False,
    **options: Unpack[ColumnOptions],
) -> Array:
    """`ISpline` as a pure function."""
    return call(ISpline(degree, knots=knots, boundary=boundary, **options), x, derivative, integral)
