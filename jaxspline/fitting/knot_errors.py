"""Inference that knows that the knots were estimated, by the delta method.

To first order, moving a knot adds a function that the same knot, taken twice, would span. So the errors of
the curve are those of a plain fit with every knot doubled, and those of the knots are linear in them.
"""

import numpy as np

from ..bases._frames import BSplineFrame
from ..core.covariance import NULL_TOLERANCE, FrameErrors
from ..core.curve import Curve
from ..dispatch import Array
from ..exceptions import KnotWarning, warn
from ..inputs import Rows
from ..kernels.bsplines import taylor
from ..trees import replace
from .curves import solve_rows
from .result import Fit


def with_knot_errors(fit: Fit, rows: Rows) -> Fit:
    if not (count := len(fit.knots)):
        return replace(fit, extras=fit.extras | {"knot_se": np.zeros(0)})
    frame, doubled = fit.basis.frame(), replace(fit.spline.basis, knots=np.repeat(fit.knots, 2))
    fine = doubled.frame()
    assert isinstance(frame, BSplineFrame) and isinstance(fine, BSplineFrame)
    solution = solve_rows(rows, Curve(doubled))
    errors, coef = FrameErrors.trimmed(fine, solution.root, solution.null), fit.spline.frame_coef()

    # A knot that moves by e, where the top derivative jumps by J, makes the next one down jump by -J e.
    top, sizes = _jumps(frame, coef, frame.degree, 1)
    flat = abs(top[:, 0]) <= 1e-7 * sizes[:, 0]
    moves = -_jumps(fine, errors.root, frame.degree - 1, 2)[0] / np.where(flat[:, None], 1, top)
    unit = np.where(flat, np.inf, np.linalg.norm(moves, axis=1))
    if errors.null is not None:
        blind = np.linalg.norm(_jumps(fine, errors.null, frame.degree - 1, 2)[0], axis=1)
        unit[blind > NULL_TOLERANCE * unit * abs(top[:, 0])] = np.inf
    if flat.any():
        warn(
            f"The curve does not change at {flat.sum()} of its {count} knots, so they could lie anywhere. "
            "Use fewer.",
            KnotWarning,
        )
    scores = fit.scores._replace(edf=np.minimum(fit.scores.edf + count, fit.scores.n))
    return replace(
        fit,
        estimator="free knots",
        errors=errors,
        scores=scores,
        extras=fit.extras | {"knot_se": unit, "knot_root": moves},
    )


def _jumps(frame: BSplineFrame, coef: Array, order: int, repeats: int) -> tuple[np.ndarray, np.ndarray]:
    """How that derivative jumps at each knot, over (degree - 1)!, and the size of the terms behind it."""
    spans = frame.span_index[::repeats]
    local, widths = frame.windows(coef)[:, spans], np.diff(frame.breaks)[spans, None]
    starts, ends = (
        taylor(frame.t, spans, local)[order] / widths**order * (frame.degree if order == frame.degree else 1)
    )
    sizes = np.ptp(coef, axis=0) / widths**order + 1e-6 * abs(coef).max(0) / widths**order
    return starts[1:] - ends[:-1], np.minimum(sizes[1:], sizes[:-1])
