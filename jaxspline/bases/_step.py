"""Step functions."""

from typing import Any, ClassVar, Literal, Unpack, final

import equinox as eqx
import numpy as np

from ..dispatch import Array
from ..inputs import check_choice
from ._basis import call
from ._knotted import ColumnOptions, KnotBasis, KnotOptions, constant_first


@final
class Step(KnotBasis):
    """The indicators of the m + 1 intervals between m knots. The first and the last run on for ever.

    Args:
        closed: The side on which an interval holds its end. "right" is R's `cut`.
        **options: See `KnotOptions`.

    Example:
        >>> Step(knots=[1], boundary=(0, 2))(1)
        array([0., 1.])
    """

    closed: str = eqx.field(static=True)

    default_extrapolation: ClassVar[str] = "polynomial"

    def __init__(self, closed: Literal["left", "right"] = "left", **options: Unpack[KnotOptions]) -> None:
        check_choice("closed", closed, ("left", "right"))
        self.closed = closed
        self._configure(options, 0)

    @property
    def closed_side(self) -> str:
        return self.closed

    def to_bsplines(self, coef: Array) -> Array:
        return coef

    def from_frame(self, coef: Array) -> Array:
        return coef if self.intercept else constant_first(coef)

    def column_names(self, x: str) -> list[str]:
        ends = [f"{end:.6g}" for end in (-np.inf, *np.asarray(self.knots), np.inf)]
        opening, closing = "[)" if self.closed == "left" else "(]"
        return [f"{opening}{ends[i]}, {ends[i + 1]}{closing}" for i in range(self.added, len(ends) - 1)]

    def _own_options(self) -> dict[str, Any]:
        return {"closed": '"right"' if self.closed == "right" else None}


def step(
    x: Any,
    knots: Any,
    boundary: Any,
    *,
    closed: Literal["left", "right"] = "left",
    derivative: int = 0,
    integral: bool = False,
    **options: Unpack[ColumnOptions],
) -> Array:
    """`Step` as a pure function."""
    return call(Step(closed, knots=knots, boundary=boundary, **options), x, derivative, integral)
