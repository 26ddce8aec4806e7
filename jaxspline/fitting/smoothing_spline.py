"""The classical smoothing spline, with a knot at every distinct x."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..bases import Natural, Spline
from ..bases._frames import Curves
from ..bases._ties import Ties
from ..core.covariance import Errors
from ..core.curve import Curve
from ..core.scores import Scores
from ..dispatch import Array, bucket, pad, room, to_host
from ..exceptions import UndefinedStatistic
from ..inputs import Rows
from ..kernels.search import Search, locate, prepare_search, take
from ..linalg.kalman import Belief, Series, beliefs, criteria
from ..linalg.minimise import minimise
from ..model.criteria import Profile
from ..model.penalties import Smooth, choice_note
from ..trees import Node, replace
from .report import check_df_reached
from .result import Fit

# How many lams one sweep over the rows tries.
_LANES = 16
_ROUNDING = 1e-14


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
    x, y, weights = to_host(rows[:3])
    weights = np.ones(len(x)) if weights is None else weights.astype(float)
    order = np.argsort(x)
    order = order[weights[order] > 0]
    x, y, weights = x[order].astype(float), y[order].astype(float), weights[order]
    center = np.average(y, weights=weights)
    y = y - center
    ties = Ties.of(x)
    at = np.asarray(ties.distinct)
    first = np.flatnonzero(np.diff(x, prepend=-np.inf))
    if len(first) > len(at):
        first = np.searchsorted(x, ties.least)
    totals = np.add.reduceat(weights, first)
    means = np.add.reduceat(weights * y, first) / totals
    within, tss = (
        weights @ (y - np.repeat(means, np.diff(first, append=len(x)))) ** 2,
        weights @ y**2 * (np.ptp(y) > 0),
    )

    # On the unit interval and with weights near 1, nothing overflows and one range of lam suits all data.
    length = at[-1] - at[0]
    typical = np.exp(np.log(totals).mean())
    unit, steps = length**3 * typical, np.diff(at) / length
    forward = _padded(steps, means, totals / typical)
    if penalty.lam is None:
        # Below this share of the squares, even with a few heavy rows left out, a cost is rounding.
        floor = _ROUNDING * tss / totals.mean() + np.finfo(float).tiny ** 0.5
        lam = _choose_lam(forward, len(at), len(x), within / typical + floor, penalty)
    else:
        lam = np.maximum(penalty.lam / unit, 1e-60)
    before = Belief(*beliefs(forward, lam)[: len(at)].T)
    after = Belief(
        *beliefs(_padded(steps[::-1], means[::-1], totals[::-1] / typical), lam)[: len(at)][::-1].T
    )
    ahead = Belief(*(np.r_[part[1:], 0] for part in after)).advance(np.r_[steps, 0], lam)[0]
    both = before.meet(ahead)
    value, slope = both.level + both.lever * both.slope, both.slope
    edf = (totals / typical) @ (1 / both.level_weight + both.lever**2 / both.slope_weight)
    check_df_reached(penalty, float(edf))

    placed = replace(basis, knots=at[1:-1], boundary=at[[0, -1]])
    spline = Spline.from_frame(placed, _bspline_coef(steps, value, slope) + center)
    errors = SmootherErrors(
        at,
        np.stack([before[k] for k in (0, 1, 3)]),
        np.stack([after[k] for k in (0, 1, 3)]),
        np.asarray(lam),
        np.asarray(typical),
    )
    return Fit(
        spline=spline,
        basis=placed,
        coef=np.r_[[spline.intercept] * placed.added, spline.coef],
        scores=Scores.gaussian(
            len(x), len(at), edf, within + totals @ (means - value) ** 2, tss, np.log(weights).sum()
        ),
        errors=errors,
        domain=np.asarray(placed.boundary if basis.boundary is None else basis.boundary),
        estimator="penalised",
        penalty=penalty.at(np.asarray(lam * unit)) if penalty.lam is None else penalty,
        labels=rows.labels,
        notes=choice_note(penalty),
    )


def _padded(steps: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Series:
    size = max(1024, bucket(len(y)))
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
        return criterion(
            Profile(np.asarray(baseline), np.maximum(misfit, 0), 0 * misfit, size, size, rows, rows - 2)
        )

    # From interpolation to a straight line. Small data can afford a finer search of a wider range.
    sweeps = int(np.clip(200_000 // distinct, 2, 16))
    low = -3 * np.log(distinct) - (8 if sweeps == 2 else 24)
    return np.exp(minimise(score, np.linspace(np.log(distinct) + 10, low, sweeps * _LANES), _LANES))


def _bspline_coef(steps: np.ndarray, value: Array, slope: Array) -> np.ndarray:
    """From the value and the slope at each knot. Curvature is read off the longer side, where it is exact."""
    left, right, chord = np.r_[0, steps], np.r_[steps, 0], np.diff(value) / steps
    from_right = np.r_[(6 * chord - 4 * slope[:-1] - 2 * slope[1:]) / steps, 0]
    from_left = np.r_[0, (2 * slope[:-1] + 4 * slope[1:] - 6 * chord) / steps]
    inner = (
        value + slope * (right - left) / 3 - np.where(right > left, from_right, from_left) * left * right / 6
    )
    return np.r_[value[0], inner, value[-1]]


class SmootherErrors(Errors):
    """Wahba's Bayesian errors at any x, from the beliefs at the knots on either side of it.

    Attributes:
        before: The level weight, lever and slope weight at each knot, from the rows up to it.
        after: The same from the rows from it on.
        lam: On the unit interval, for weights that were divided by `typical`.
    """

    at: Array
    before: Array
    after: Array
    lam: Array
    typical: Array

    def sources(self, order: int, rows: int) -> tuple[Curves, int]:
        if order > 1:
            raise UndefinedStatistic(
                "A smoothing spline's prior gives its second derivative no finite error. Use "
                "BSpline(degree=5)."
            )
        size = room(len(self.at) + 1, self)
        padded = replace(
            self,
            at=pad(self.at, size),
            before=pad(self.before, None, size),
            after=pad(self.after, None, size),
        )
        return _SmootherSources(padded, prepare_search(self.at, rows), order), 2


class _SmootherSources(Node):
    errors: SmootherErrors
    search: Search
    order: int = eqx.field(static=True)

    def __call__(self, x: Array) -> jax.Array:
        errors, span = self.errors, locate(self.search, x)
        length = self.search.ends[1] - self.search.ends[0]

        def carried(states: Array, knot: Array) -> Belief:
            known = (knot >= 0) & (knot < self.search.count)
            knot = jnp.clip(knot, 0, self.search.count - 1)
            level_weight, lever, slope_weight = (take(part, knot) * known for part in states)
            distance = jnp.abs(x - take(errors.at, knot)) / length
            return Belief(level_weight, lever, 0 * lever, slope_weight, 0 * lever).advance(
                distance, errors.lam
            )[0]

        both = carried(errors.before, span - 1).meet(carried(errors.after, span))
        slope, level = (
            jax.lax.rsqrt(both.slope_weight * errors.typical),
            jax.lax.rsqrt(both.level_weight * errors.typical),
        )
        return jnp.stack([slope / length, 0 * level] if self.order else [both.lever * slope, level], -1)
