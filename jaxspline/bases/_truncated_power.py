"""The truncated power basis."""

from typing import Any, ClassVar, Unpack, final

import numpy as np

from ..dispatch import Array, namespace
from ..kernels.bsplines import windows
from ._basis import Basis, call
from ._knotted import ColumnOptions, KnotBasis, KnotOptions
from ._powers import bsplines_as_powers, power_names, powers_as_bsplines, same_bsplines


@final
class TruncatedPower(KnotBasis):
    """1, x, .., x^d, then (x - k)^d to the right of each knot k. The formula holds outside the boundary too.

    These span the same space as B-splines, and fits are solved in those. Each knot has a coefficient of its
    own, which is the jump in the top power there, so `Lasso` selects knots.

    Example:
        >>> TruncatedPower(degree=1, knots=[1], boundary=(0, 4))(3)
        array([1., 3., 2.])
    """

    default_extrapolation: ClassVar[str] = "polynomial"
    knots_may_repeat: ClassVar[bool] = False

    def __init__(self, degree: int = 3, **options: Unpack[KnotOptions]) -> None:
        self._configure(options, degree)

    @property
    def unshrunk(self) -> int:
        return self.degree + 1

    def to_bsplines(self, coef: Array) -> Array:
        assert self.knots is not None
        frame = self.frame()
        xp = namespace(self, coef)
        index = np.arange(frame.size)
        reach = windows(frame.t, self.degree, index + 1)[..., None] - self.knots[None, None]
        hinges = xp.where(index[:, None] > self.degree + np.arange(len(self.knots)), reach.prod(0), 0)
        return xp.concatenate([powers_as_bsplines(frame), hinges], axis=1) @ coef

    def from_frame(self, coef: Array) -> Array:
        powers = bsplines_as_powers(self.frame(), coef)
        return namespace(powers).concatenate([powers[:, 0], powers[-1, 1:] - powers[-1, :-1]])

    def stable_form(self) -> Basis:
        return same_bsplines(self)

    def column_names(self, x: str) -> list[str]:
        hinges = [f"({x} - {knot:.6g})+^{self.degree}" for knot in np.asarray(self.knots)]
        return (power_names(x, self.degree) + hinges)[self.added :]


def truncated_power(
    x: Any,
    knots: Any,
    boundary: Any,
    *,
    degree: int = 3,
    derivative: int = 0,
    integral: bool = False,
    **options: Unpack[ColumnOptions],
) -> Array:
    """`TruncatedPower` as a pure function."""
    return call(TruncatedPower(degree, knots=knots, boundary=boundary, **options), x, derivative, integral)
