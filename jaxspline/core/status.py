"""How a fit ended."""

import enum
from collections.abc import Mapping
from types import ModuleType

from jaxtyping import Int

from ..dispatch import Array, Flag


class Status(enum.IntEnum):
    """What `estimate` and `least_squares(..., full=True)` report, as an integer array."""

    OK = 0
    """The fit meets its optimality conditions."""
    RANK_DEFICIENT = 1
    """The data leave part of the model open, and the fit is the smoothest minimiser."""
    NOT_CONVERGED = 2
    """An iteration ran out of steps, or found no way down."""
    OUTSIDE = 3
    """Some rows lie outside the boundary, where this model cannot follow them."""
    BAD_DATA = 4
    """NaN, infinity, a negative weight, a y that the family cannot give, or no rows. The fit is NaN."""
    BAD_MODEL = 5
    """Knots that are not inside the boundary, or a negative lam. The fit is NaN."""
    SEPARATED = 6
    """Some fitted means run to the end of their range, so the best coefficients are infinite."""
    DF_OUT_OF_REACH = 7
    """No lam gives the `df` that was asked for. The fit has the nearest."""
    IMPRECISE = 8
    """Rounding may have spoilt the fit. Use float64, or a front door if the weights span many decades."""


# The gravest first.
_PRECEDENCE = (
    Status.BAD_MODEL,
    Status.BAD_DATA,
    Status.OUTSIDE,
    Status.SEPARATED,
    Status.DF_OUT_OF_REACH,
    Status.IMPRECISE,
    Status.NOT_CONVERGED,
    Status.RANK_DEFICIENT,
)


def gravest(
    xp: ModuleType, troubles: Mapping[Status, Flag | bool], status: Array | int = 0
) -> Int[Array, ""]:
    """The gravest of the troubles that hold, and of a status that is known already."""
    result = xp.asarray(status, "int32")
    for trouble in reversed(_PRECEDENCE):
        holds = troubles.get(trouble, False) | (status == int(trouble))
        if holds is not False:
            result = xp.where(holds, int(trouble), result)
    return result.astype("int32")
