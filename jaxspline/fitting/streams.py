"""`fit_moments`."""

from typing import Any

import numpy as np

from ..core.curve import Curve
from ..core.scores import scores_of
from ..core.status import Status
from ..inputs import Labels, refuse_tracers
from ..model.penalties import Penalty, check_penalty
from ..model.shapes import read_shape
from ..pure.moments import Moments
from ..threads import one_blas_thread
from .curves import build_fit, cast_to_host
from .result import Fit


@one_blas_thread
def fit_moments(moments: Moments, *, penalty: Penalty | None = None, shape: Any = None) -> Fit:
    """The fit that these moments determine: `fit` for data that were read in batches.

    With no rows to read again, the RSS of a nearly exact fit is good only to about 1e-15 of y's total sum
    of squares.

    Example:
        >>> from jaxspline import Polynomial, moments
        >>> batches = [([0, 1], [1, 3]), ([2, 3], [5, 8])]
        >>> fit_moments(sum(moments(x, y, Polynomial(1)) for x, y in batches)).coef
        array([0.8, 2.3])
    """
    if not isinstance(moments, Moments):
        raise TypeError(
            f"moments must come from jaxspline.moments; got {moments!r:.80}. Were there no batches?"
        )
    refuse_tracers("fit_moments", "estimate", moments, penalty)
    check_penalty(penalty)
    moments = cast_to_host(moments)
    if moments.n == 0 and np.isfinite(moments.sums.equations.deviance):
        raise ValueError("There are no rows to fit.")
    curve = Curve(moments.basis, cast_to_host(penalty), read_shape(shape))
    solution = curve.solve(None, moments.sums)
    if solution.status == Status.BAD_DATA:
        raise ValueError(
            "The moments are not finite: x, y or the weights held NaN, infinity, a negative weight, or "
            "values whose squares overflow. Clean or rescale the rows, or give bad ones a weight of zero."
        )
    scores = scores_of(solution, curve.likelihood, curve.one, None)
    return build_fit(curve, solution, scores, np.asarray(curve.basis.boundary), Labels())
