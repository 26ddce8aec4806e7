"""Unjoined piecewise polynomials."""

from typing import Any, ClassVar, Unpack, final

import numpy as np

from ..dispatch import Array, namespace
from ._basis import Basis, call
from ._knotted import ColumnOptions, KnotBasis, KnotOptions
from ._powers import bsplines_as_powers, power_names, powers_as_bsplines, same_bsplines


@final
class Piecewise(KnotBasis):
    """1, x, .., x^d, then the same times the indicator of each later region, as in R's `lm(y ~ x * region)`.

    A region holds its left end, and the pieces need not meet. The formula holds outside the boundary too.

    Example:
        >>> Piecewise(knots=[1], boundary=(0, 4))(3)
        array([1., 3., 1., 3.])
    """

    default_extrapolation: ClassVar[str] = "polynomial"

    def __init__(self, degree: int = 1, **options: Unpack[KnotOptions]) -> None:
        self._configure(options, degree, continuity=-1)

    @property
    def unshrunk(self) -> int:
        return 1

    def to_bsplines(self, coef: Array) -> Array:
        regions = coef.reshape(-1, self.degree + 1, coef.shape[1])
        totals = regions[:1] + regions * (np.arange(len(regions)) > 0)[:, None, None]
        powers = powers_as_bsplines(self.frame()).reshape(-1, self.degree + 1, self.degree + 1)
        return (powers @ totals).reshape(coef.shape)

    def from_frame(self, coef: Array) -> Array:
        regions = bsplines_as_powers(self.frame(), coef, self.repeats).swapaxes(0, 1)
        return namespace(regions).concatenate([regions[:1], regions[1:] - regions[:1]]).reshape(coef.shape)

    def stable_form(self) -> Basis:
        return same_bsplines(self)

    def column_names(self, x: str) -> list[str]:
        ends = [*np.asarray(self.knots), np.inf]
        powers = power_names(x, self.degree)
        regions = [f"[{ends[i]:.6g}, {ends[i + 1]:.6g})" for i in range(len(ends) - 1)]
        later = [
            name for region in regions for name in (region, *(f"{power}:{region}" for power in powers[1:]))
        ]
        return (powers + later)[self.added :]


def piecewise(
    x: Any,
    knots: Any,
    boundary: Any,
    *,
    degree: int = 1,
    derivative: int = 0,
    integral: bool = False,
    **options: Unpack[ColumnOptions],
) -> Array:
    """`Piecewise` as a pure function."""
    return call(Piecewise(degree, knots=knots, boundary=boundary, **options), x, derivative, integral)
