"""The classical smoothing spline, with a knot at every distinct x."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..bases import Natural, Spline
from ..bases._ties import Ties
from ..core.curve import Curve
from ..core.scores import Scores
from ..core.state_space import SmootherCovariance
from ..dispatch import Array, bucket, pad, to_host
from ..inputs import Rows
from ..linalg.kalman import InformationState, Series, criteria, filtered_states
from ..linalg.minimise import minimise
from ..model.criteria import Profile
from ..model.penalties import Smooth, choice_note
from ..trees import replace
from .report import check_df_reached
from .result import Fit

# How many lams one sweep over the rows tries.
_LANES = 16
# The search for lam takes as many sweeps as this many rows allow, within these limits.
_SEARCH_ROWS = 200_000
_FEWEST_SWEEPS = 2
_MOST_SWEEPS = 16
# Below this share of the squares, even with a few heavy rows left out, a cost is rounding.
_ROUNDING = 1e-14
# The filter divides by lam. On the unit interval, this much interpolates.
_LEAST_LAM = 1e-60
# All shorter series share one compiled filter.
_LEAST_PADDED_SIZE = 1024


class _Pooled(NamedTuple):
    """The rows, pooled at each distinct x.

    Attributes:
        means: Of y, less `center`.
        totals: Of the weights.
        within: The sum of squares about `means`, which no curve can explain.
        tss: The sum of squares about `center`.
        n: How many rows were pooled.
        log_weights: The sum of the logarithms of their weights.
    """

    knots: Float[np.ndarray, " knots"]
    means: Float[np.ndarray, " knots"]
    totals: Float[np.ndarray, " knots"]
    center: float
    within: float
    tss: float
    n: int
    log_weights: float


def is_smoothing_spline(curve: Curve, extent: np.ndarray) -> bool:
    basis = curve.basis
    penalty = curve.penalty
    if not (isinstance(basis, Natural) and basis.follows_every_x and isinstance(penalty, Smooth)):
        return False
    if curve.shape or not curve.likelihood.is_quadratic:
        return False
    is_covered = basis.boundary is None or (basis.boundary[0] <= extent[0] and extent[1] <= basis.boundary[1])
    return bool(is_covered) and penalty.order == 2 and penalty.kind == "derivative"


def fit_smoothing_spline(rows: Rows, curve: Curve) -> Fit:
    basis = curve.basis
    penalty = curve.penalty
    assert isinstance(basis, Natural) and isinstance(penalty, Smooth)
    pooled = _pool(rows)
    knots = pooled.knots

    # On the unit interval and with weights near 1, nothing overflows and one range of lam suits all data.
    length = knots[-1] - knots[0]
    steps = np.diff(knots) / length
    weight_scale = np.exp(np.log(pooled.totals).mean())
    weights = pooled.totals / weight_scale
    lam_unit = length**3 * weight_scale

    series = _padded(steps, pooled.means, weights)
    if penalty.lam is None:
        floor = _ROUNDING * pooled.tss / pooled.totals.mean() + np.finfo(float).tiny ** 0.5
        lam = _choose_lam(series, len(knots), pooled.n, pooled.within / weight_scale + floor, penalty)
        settled = penalty.at(np.asarray(lam * lam_unit))
    else:
        lam = np.maximum(penalty.lam / lam_unit, _LEAST_LAM)
        settled = penalty

    mirrored = _padded(steps[::-1], pooled.means[::-1], weights[::-1])
    forward = InformationState(*filtered_states(series, lam)[: len(knots)].T)
    backward = InformationState(*filtered_states(mirrored, lam)[: len(knots)][::-1].T)
    posterior = _smoothed(forward, backward, steps, lam)
    value = posterior.level + posterior.coupling * posterior.slope
    variance = 1 / posterior.level_precision + posterior.coupling**2 / posterior.slope_precision
    edf = weights @ variance
    check_df_reached(penalty, float(edf))

    placed = replace(basis, knots=knots[1:-1], boundary=knots[[0, -1]])
    spline = Spline.from_frame(placed, _bspline_coef(steps, value, posterior.slope) + pooled.center)
    rss = pooled.within + pooled.totals @ (pooled.means - value) ** 2
    errors = SmootherCovariance(
        knots=knots,
        forward=np.stack(forward.information),
        backward=np.stack(backward.information),
        lam=np.asarray(lam),
        weight_scale=np.asarray(weight_scale),
    )
    return Fit(
        spline=spline,
        basis=placed,
        coef=np.r_[np.full(placed.added, spline.intercept), spline.coef],
        scores=Scores.gaussian(pooled.n, len(knots), edf, rss, pooled.tss, pooled.log_weights),
        errors=errors,
        domain=np.asarray(placed.boundary if basis.boundary is None else basis.boundary),
        estimator="penalised",
        penalty=settled,
        labels=rows.labels,
        notes=choice_note(penalty),
    )


def _pool(rows: Rows) -> _Pooled:
    x, y, weights = to_host(rows[:3])
    weights = np.ones(len(x)) if weights is None else weights.astype(float)
    order = np.argsort(x)
    order = order[weights[order] > 0]
    x = x[order].astype(float)
    y = y[order].astype(float)
    weights = weights[order]
    center = np.average(y, weights=weights)
    y = y - center

    ties = Ties.of(x)
    knots = np.asarray(ties.distinct)
    starts = np.flatnonzero(np.diff(x, prepend=-np.inf))
    has_near_ties = len(starts) > len(knots)
    if has_near_ties:
        starts = np.searchsorted(x, ties.least)
    counts = np.diff(starts, append=len(x))
    totals = np.add.reduceat(weights, starts)
    means = np.add.reduceat(weights * y, starts) / totals
    within = weights @ (y - np.repeat(means, counts)) ** 2
    # Centring a constant y can leave rounding behind.
    tss = weights @ y**2 * (np.ptp(y) > 0)
    return _Pooled(knots, means, totals, center, within, tss, len(x), np.log(weights).sum())


def _smoothed(
    forward: InformationState, backward: InformationState, steps: np.ndarray, lam: Array
) -> InformationState:
    """The two-filter smoother. The backward state comes from the next knot, so that no row counts twice."""
    at_next_knot = InformationState(*(np.r_[part[1:], 0] for part in backward))
    from_right, _ = at_next_knot.predict(np.r_[steps, 0], lam)
    return forward.combine(from_right)


def _padded(steps: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Series:
    size = max(_LEAST_PADDED_SIZE, bucket(len(y)))
    return Series(pad(np.r_[0, steps], size), pad(y, size), pad(weights, size))


def _choose_lam(series: Series, distinct: int, n: int, baseline: float, penalty: Smooth) -> np.ndarray:
    """`baseline` is the part of the deviance that no curve can explain."""
    criterion = penalty.criterion(known_scale=False)
    assert criterion is not None

    def score(log_lams: Array) -> Array:
        # One sweep gives the penalised deviance and the log determinant, or else the deviance and the edf.
        by = "reml" if criterion.is_joint else "gcv"
        sweeps = [criteria(series, lanes, by=by) for lanes in log_lams.reshape(-1, _LANES)]
        misfit, size = np.concatenate(sweeps, axis=1)
        rows = np.asarray(n, float)
        profile = Profile(np.asarray(baseline), np.maximum(misfit, 0), 0 * misfit, size, size, rows, rows - 2)
        return criterion(profile)

    # From interpolation to a straight line. Small data can afford a finer search of a wider range.
    sweeps = int(np.clip(_SEARCH_ROWS // distinct, _FEWEST_SWEEPS, _MOST_SWEEPS))
    margin = 8 if sweeps == _FEWEST_SWEEPS else 24
    interpolating = -3 * np.log(distinct) - margin
    straight = np.log(distinct) + 10
    grid = np.linspace(straight, interpolating, sweeps * _LANES)
    return np.exp(minimise(score, grid, _LANES))


def _bspline_coef(steps: np.ndarray, value: Array, slope: Array) -> np.ndarray:
    """From the value and the slope at each knot. Curvature is read off the longer side, where it is exact."""
    left = np.r_[0, steps]
    right = np.r_[steps, 0]
    chord = np.diff(value) / steps
    from_right = np.r_[(6 * chord - 4 * slope[:-1] - 2 * slope[1:]) / steps, 0]
    from_left = np.r_[0, (2 * slope[:-1] + 4 * slope[1:] - 6 * chord) / steps]
    curvature = np.where(right > left, from_right, from_left)
    inner = value + slope * (right - left) / 3 - curvature * left * right / 6
    return np.r_[value[0], inner, value[-1]]
