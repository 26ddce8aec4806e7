"""Where a gradient fit starts, and the units that it is trained in."""

from typing import NamedTuple

import equinox as eqx
import numpy as np

from ..bases import Basis, Spline
from ..core.curve import Curve
from ..core.equations import RowSums
from ..dispatch import Array, bucket, double_precision, is_jax, namespace, pad
from ..inputs import Rows
from ..model.losses import Huber, Loss, Quantile, squared
from ..model.penalties import Ridge, Smooth, lam_of, penalty_root
from ..model.shapes import Shape, frame_generators
from .curves import residuals, solve_rows
from .objective import weighted_loss

# Scales are estimated on at most about this many rows.
_PILOT_ROWS = 8192
# Small units put typical weights on the straight part of the softplus.
BOUNDED_UNIT = 0.03
# The bulk of y is this share of its values, unless they reach past so many robust standard deviations.
_BULK_SHARE = 0.9
_BULK_SDS = 1e4
# If some y is `_WILD` times as far out as the bulk, fences stand at `_FENCE` times.
_WILD = 1000
_FENCE = 30
# The least noise to assume, as a share of the spread of y.
_LEAST_NOISE = 1e-3
# A second difference below this share of the loss is rounding.
_LEAST_BEND = 1e-14
# The spread and the noise to assume on the scale of a link.
_LINK_SPREAD = 1.0
_LINK_NOISE = 0.2


class Pilot(NamedTuple):
    """What a few cheap fits say of a loss.

    Attributes:
        coef: Frame coefficients to start from.
        spread: About how much the curve varies.
        stiffness: Half the loss's second derivative in the prediction, on average: 1 for squares.
        cost: About the mean loss at the start.
        noise: The size of a typical residual.
    """

    loss: Loss
    coef: Array
    spread: float
    stiffness: float
    cost: float
    noise: float


class Fences(NamedTuple):
    """Values of y further than `reach` from `center` are wild, and must not set the units of a robust fit."""

    center: float
    reach: float

    def tame(self, rows: Rows) -> Rows:
        with double_precision():
            return rows._replace(y=rows.y.clip(self.center - self.reach, self.center + self.reach))


def fences_for(rows: Rows) -> Fences | None:
    """None if no y is wild."""
    sample = np.unique(_thinned(rows).y)
    center, scale = _center_and_scale(sample)
    bulk = min(float(np.quantile(abs(sample - center), _BULK_SHARE, method="lower")), _BULK_SDS * scale)
    with double_precision():
        distance = abs(rows.y - center)
        if rows.weights is not None:
            distance = namespace(distance).where(rows.weights > 0, distance, 0)
        furthest = float(distance.max())
    if not 0 < _WILD * bulk < furthest:
        return None
    return Fences(center, _FENCE * bulk)


def pilot_for(
    rows: Rows, loss: Loss, start: Spline, level: float, spread: float, noise: float, cold: bool
) -> Pilot:
    """`start` is the least-squares curve and `noise` its RMS residual. `level` and `spread` are y's."""
    one = start.basis.frame().one
    coef = start.frame_coef()[:, 0]
    if loss is squared:
        noise = max(noise, _LEAST_NOISE * spread)
        return Pilot(loss, one * level if cold else coef, spread, 1.0, spread**2, noise)
    few = _thinned(rows)
    if isinstance(loss, Huber) and loss.delta is None:
        loss = Huber(_huber_delta(few, start.basis) or spread)
    fitted = few.y - residuals(few, start)
    options = [(fitted, coef), (level, one * level), (0.0, one * 0.0)]
    costs = np.nan_to_num([_mean_loss(loss, few, at) for at, _ in options], nan=np.inf, posinf=np.inf)
    best = int(costs.argmin())
    first = cold + int(costs[int(cold) :].argmin())

    # A caller's loss may take predictions on another scale than y's, as a likelihood with a link does.
    may_link = best == 2 and not isinstance(loss, Quantile | Huber)
    if may_link and not _mean_loss(loss, few, few.y) <= costs[best]:
        spread = _LINK_SPREAD
        noise = _LINK_NOISE
        step = noise / 2
    else:
        # Outliers pull the least-squares curve, and with it every residual.
        scale = _center_and_scale(few.y)[1] or spread
        noise = _robust_sd(few.y - fitted, few.weights)
        step = max(noise, _LEAST_NOISE * scale) / 2
        noise = float(np.clip(noise, _LEAST_NOISE * scale, scale))

    up, down = (_mean_loss(loss, few, options[best][0] + sign * step) for sign in (1, -1))
    stiffness = (up + down - 2 * costs[best]) / (2 * step**2)
    if not _LEAST_BEND * abs(costs[best]) < stiffness * step**2 < np.inf:
        stiffness = _stiffness_from_size(costs[best], spread)
    return Pilot(loss, options[first][1], spread, stiffness, costs[first], noise)


def _stiffness_from_size(cost: float, spread: float) -> float:
    """For a loss that does not bend upwards at the start: that of a parabola as high as it is."""
    if not 0 < abs(cost) < np.inf:
        return spread**-2
    return abs(cost) / spread**2


def _center_and_scale(y: Array) -> tuple[float, float]:
    """Of the distinct values, so that a mass of zeros does not make all others look wild."""
    distinct = np.unique(y)
    center = float(np.quantile(distinct, 0.5, method="lower"))
    return center, _robust_sd(distinct - center, None)


def _thinned(rows: Rows) -> Rows:
    live = (
        np.arange(len(rows.x)) if not is_jax(rows.y) or rows.weights is None else np.flatnonzero(rows.weights)
    )
    if len(live) > _PILOT_ROWS:
        live = live[np.random.default_rng(0).integers(len(live), size=_PILOT_ROWS)]
    with double_precision():
        x, y, w = (np.ones(len(live)) if a is None else np.asarray(a[live], float) for a in rows[:3])
    return rows._replace(x=x, y=y, weights=w)


def _robust_sd(misses: Array, weights: Array | None) -> float:
    return float(np.quantile(abs(misses), 0.5, weights=weights, method="inverted_cdf")) / 0.6745


def _huber_delta(rows: Rows, basis: Basis) -> float:
    """By reweighting until the scale settles. Smoothing keeps a large basis from shrinking residuals."""
    assert rows.weights is not None
    delta, share = np.inf, 1.0
    curve = Curve(basis, Smooth() if 10 * basis.columns_count > len(rows.x) else None)
    for _ in range(50):
        solution = solve_rows(rows._replace(weights=rows.weights * share), curve)
        misses = residuals(rows, curve.spline(solution))
        delta, before = 1.345 * _robust_sd(misses, rows.weights), delta
        if delta == 0 or abs(delta - before) < 1e-4 * delta:
            break
        share = delta / np.maximum(abs(misses), delta)
    return delta


def _mean_loss(loss: Loss, rows: Rows, prediction: Array | float) -> float:
    assert rows.weights is not None
    columns = (np.broadcast_to(prediction, rows.y.shape), rows.y, rows.weights)
    with double_precision():
        total = _weighted_loss(loss, *(pad(column, max(256, bucket(len(column)))) for column in columns))
    return float(total) / float(rows.weights.sum())


_weighted_loss = eqx.filter_jit(weighted_loss)


def mixing_for(
    basis: Basis, sums: RowSums, penalty: Smooth | Ridge | None, shape: Shape, spread: float
) -> np.ndarray:
    """Units in which each weight moves the curve by about `spread`, and the free ones independently.

    Adding free generators to the others leaves the cone as it is.
    """
    frame = basis.frame()
    hessian = np.asarray(sums.equations.gram.matrix)
    columns, free = frame_generators(frame, shape)
    weight = hessian[frame.one][:, frame.one].sum()
    if penalty is not None:
        root = penalty_root(basis, penalty)
        hessian = hessian + lam_of(penalty) * root.T @ root
    hessian = columns.T @ hessian @ columns / weight
    hessian += np.diag(1e-12 * np.diag(hessian) + 1e-12 * (columns**2).max(0) / frame.size)
    whiten = np.linalg.inv(np.linalg.cholesky(hessian[:free, :free])).T
    shared = whiten.T @ hessian[:free, free:]
    scale = BOUNDED_UNIT / np.sqrt(np.diag(hessian)[free:] - (shared**2).sum(0))
    return spread * np.block([[whiten, -whiten @ shared * scale], [0 * shared.T, np.diag(scale)]])
