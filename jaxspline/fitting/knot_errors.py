"""A `Fit` that knows that its knots were estimated. Their errors are linear in those of the curve."""

import numpy as np

from ..bases._frames import BSplineFrame
from ..core.covariance import NULL_TOLERANCE, FrameCovariance
from ..core.free_knots import edf_with_knots, errors_with_knots
from ..dispatch import Array
from ..exceptions import KnotWarning, warn
from ..inputs import Rows
from ..kernels.bsplines import taylor
from ..trees import replace
from .curves import data_of
from .result import Fit

# The curve does not change at a knot if its jump is under this share of the terms behind it.
_NO_JUMP = 1e-7
# Those terms are as large as the range of the coefficients, plus this share of their level.
_LEVEL_SHARE = 1e-6


def with_knot_errors(fit: Fit, rows: Rows) -> Fit:
    """For a least-squares fit to these rows."""
    if not len(fit.knots):
        return replace(fit, extras=fit.extras | {"knot_se": np.zeros(0)})
    return allowing_for_knots(fit, errors_with_knots(fit.basis, data_of(rows)))


def allowing_for_knots(fit: Fit, errors: FrameCovariance) -> Fit:
    """A fit that took its knots as given, with the errors from `errors_with_knots` in place of its own."""
    errors = FrameCovariance.trimmed(errors.frame, errors.root, errors.null)
    frame = fit.basis.frame()
    doubled = errors.frame
    assert isinstance(frame, BSplineFrame) and isinstance(doubled, BSplineFrame)
    count = len(fit.knots)

    # A knot that moves by e, where the top derivative jumps by J, makes the next one down jump by -J e.
    jumps, sizes = (part[:, 0] for part in _jumps(frame, fit.spline.frame_coef(), frame.degree, 1))
    is_idle = abs(jumps) <= _NO_JUMP * sizes
    knot_root = -_jumps(doubled, errors.root, frame.degree - 1, 2)[0] / np.where(is_idle, 1, jumps)[:, None]
    knot_se = np.where(is_idle, np.inf, np.linalg.norm(knot_root, axis=1))
    if errors.null is not None:
        undetermined = np.linalg.norm(_jumps(doubled, errors.null, frame.degree - 1, 2)[0], axis=1)
        knot_se[undetermined > NULL_TOLERANCE * knot_se * np.where(is_idle, 1, abs(jumps))] = np.inf
    if is_idle.any():
        warn(
            f"The curve does not change at {is_idle.sum()} of its {count} knots, so they could lie anywhere. "
            "Use fewer.",
            KnotWarning,
        )
    return replace(
        fit,
        estimator="free knots",
        errors=errors,
        scores=fit.scores._replace(edf=edf_with_knots(fit.scores.edf, count, fit.scores.n)),
        extras=fit.extras | {"knot_se": knot_se, "knot_root": knot_root},
    )


def _jumps(frame: BSplineFrame, coef: Array, order: int, repeats: int) -> tuple[np.ndarray, np.ndarray]:
    """How that derivative jumps at each knot, over (degree - 1)!, and the size of the terms behind it."""
    spans = frame.span_index[::repeats]
    units = np.diff(frame.breaks)[spans, None] ** order
    factor = frame.degree if order == frame.degree else 1
    starts, ends = taylor(frame.t, spans, frame.windows(coef)[:, spans])[order] * factor / units
    sizes = (np.ptp(coef, axis=0) + _LEVEL_SHARE * abs(coef).max(0)) / units
    return starts[1:] - ends[:-1], np.minimum(sizes[1:], sizes[:-1])
