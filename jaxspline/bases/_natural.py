"""Natural cubic splines."""

from typing import Any, ClassVar, Unpack, final

import numpy as np

from ..dispatch import Array, cached_by_contents, namespace, pad
from ._basis import call
from ._knotted import ColumnOptions, KnotBasis, KnotOptions, constant_first, prepend_zeros


@final
class Natural(KnotBasis):
    """Cubic splines with no curvature at the ends, and straight beyond them. They equal R's `ns`.

    With m knots there are m + 2 columns. `Natural(knots="all")` is the classical smoothing spline.

    Example:
        >>> Natural(df=4).place([0, 1, 2, 3, 4, 5, 6]).knots
        array([2., 4.])
    """

    symbol: ClassVar[str] = "N"

    def __init__(self, **options: Unpack[KnotOptions]) -> None:
        self._configure(options, 3)

    def _columns(self, knots: int) -> int:
        return knots + 1 + self.intercept

    @property
    def implied(self) -> tuple[int, ...]:
        return 1, self.columns_count + self.added

    @cached_by_contents
    def _householder_vectors(self) -> tuple[Array, Array]:
        """The two Householder reflections in R's QR decomposition of the end conditions."""
        gaps = self.frame().greville_gaps
        xp = namespace(gaps)
        size = len(gaps) + 1
        start = self.added

        def curvature(near: Array, far: Array) -> Array:
            return pad(xp.stack([far, -near - far, near]) / (near + far), size)[:, None]

        left = curvature(gaps[0], gaps[1])[start:]
        right = curvature(gaps[-1], gaps[-2])[::-1][start:]
        first = _householder_vector(left)
        return first, prepend_zeros(_householder_vector(_reflect(first, right)[1:]))

    def to_frame(self, coef: Array) -> Array:
        return prepend_zeros(self.to_bsplines(coef), self.added)

    def to_bsplines(self, coef: Array) -> Array:
        first, second = self._householder_vectors()
        return _reflect(first, _reflect(second, prepend_zeros(coef, 2)))

    def from_frame(self, coef: Array) -> Array:
        first, second = self._householder_vectors()
        coef = coef if self.intercept else constant_first(coef)
        own = _reflect(second, _reflect(first, coef[self.added :]))[2:]
        return namespace(own).concatenate([coef[: self.added], own])

    def _own_options(self) -> dict[str, Any]:
        return {}


def _householder_vector(column: Array) -> Array:
    xp = namespace(column)
    length = xp.sqrt((column**2).sum())
    is_first = (np.arange(len(column)) == 0)[:, None]
    normal = column + is_first * xp.where(column[0, 0] < 0, -length, length)
    return normal / xp.sqrt((normal**2).sum())


def _reflect(normal: Array, columns: Array) -> Array:
    return columns - 2 * normal * (normal * columns).sum(0, keepdims=True)


def natural(
    x: Any,
    knots: Any,
    boundary: Any,
    *,
    derivative: int = 0,
    integral: bool = False,
    **options: Unpack[ColumnOptions],
) -> Array:
    """`Natural` as a pure function."""
    return call(Natural(knots=knots, boundary=boundary, **options), x, derivative, integral)
