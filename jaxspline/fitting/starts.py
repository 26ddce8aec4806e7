"""Where a gradient fit starts, and the units that it is trained in."""

from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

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
_LEAST_SECOND_DIFFERENCE = 1e-14
# The spread and the noise to assume on the scale of a link.
_LINK_SPREAD = 1.0
_LINK_NOISE = 0.2
# The median absolute value of a standard normal.
_NORMAL_MAD = 0.6745
# In standard deviations. It keeps 95% of the efficiency of least squares under normal noise.
_HUBER_DELTA = 1.345
_HUBER_TOLERANCE = 1e-4
_HUBER_STEPS = 50
# With fewer rows than this for each column, an unpenalised fit shrinks the residuals.
_ROWS_A_COLUMN = 10
# A relative ridge that lets a singular Hessian be factored.
_RIDGE = 1e-12
# All fewer rows share one compiled function.
LEAST_PADDED_ROWS = 256


class Pilot(NamedTuple):
    """What a few cheap fits say of a loss.

    Attributes:
        coef: Frame coefficients to start from.
        spread: About how much the curve varies.
        curvature: Half the loss's second derivative in the prediction, on average: 1 for squares.
        cost: About the mean loss at the start.
        noise: The size of a typical residual.
    """

    loss: Loss
    coef: Float[Array, " frame"]
    spread: float
    curvature: float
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
    bulk = float(np.quantile(abs(sample - center), _BULK_SHARE, method="lower"))
    bulk = min(bulk, _BULK_SDS * scale)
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
    # The curve, a flat line at the level of y, and zero. A cold start may not take the first.
    predictions = [fitted, level, 0.0]
    coefs = [coef, one * level, one * 0.0]
    costs = np.nan_to_num([_mean_loss(loss, few, each) for each in predictions], nan=np.inf, posinf=np.inf)
    best = int(costs.argmin())
    skipped = int(cold)
    chosen = skipped + int(costs[skipped:].argmin())

    # A caller's loss may take predictions on another scale than y's, as a likelihood with a link does.
    is_zero_best = best == 2
    may_link = is_zero_best and not isinstance(loss, Quantile | Huber)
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

    up = _mean_loss(loss, few, predictions[best] + step)
    down = _mean_loss(loss, few, predictions[best] - step)
    curvature = (up + down - 2 * costs[best]) / (2 * step**2)
    if not _LEAST_SECOND_DIFFERENCE * abs(costs[best]) < curvature * step**2 < np.inf:
        curvature = _curvature_from_size(costs[best], spread)
    return Pilot(loss, coefs[chosen], spread, curvature, costs[chosen], noise)


def _curvature_from_size(cost: float, spread: float) -> float:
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
    """At most `_PILOT_ROWS` rows of some weight, on the host and with their weights spelt out."""
    live = np.arange(len(rows.x))
    if is_jax(rows.y) and rows.weights is not None:
        live = np.flatnonzero(rows.weights)
    if len(live) > _PILOT_ROWS:
        live = live[np.random.default_rng(0).integers(len(live), size=_PILOT_ROWS)]
    with double_precision():
        x = np.asarray(rows.x[live], float)
        y = np.asarray(rows.y[live], float)
        weights = np.ones(len(live)) if rows.weights is None else np.asarray(rows.weights[live], float)
    return rows._replace(x=x, y=y, weights=weights)


def _robust_sd(deviations: Array, weights: Array | None) -> float:
    median = np.quantile(abs(deviations), 0.5, weights=weights, method="inverted_cdf")
    return float(median) / _NORMAL_MAD


def _huber_delta(rows: Rows, basis: Basis) -> float:
    """By reweighting until the scale settles. Smoothing keeps a large basis from shrinking residuals."""
    assert rows.weights is not None
    is_large = _ROWS_A_COLUMN * basis.columns_count > len(rows.x)
    curve = Curve(basis, Smooth() if is_large else None)
    delta = np.inf
    robustness_weights = 1.0
    for _ in range(_HUBER_STEPS):
        solution = solve_rows(rows._replace(weights=rows.weights * robustness_weights), curve)
        deviations = residuals(rows, curve.spline(solution))
        previous = delta
        delta = _HUBER_DELTA * _robust_sd(deviations, rows.weights)
        if delta == 0 or abs(delta - previous) < _HUBER_TOLERANCE * delta:
            break
        robustness_weights = delta / np.maximum(abs(deviations), delta)
    return delta


def _mean_loss(loss: Loss, rows: Rows, prediction: Array | float) -> float:
    assert rows.weights is not None
    columns = (np.broadcast_to(prediction, rows.y.shape), rows.y, rows.weights)
    size = max(LEAST_PADDED_ROWS, bucket(len(rows.y)))
    with double_precision():
        total = _weighted_loss(loss, *(pad(column, size) for column in columns))
    return float(total) / float(rows.weights.sum())


_weighted_loss = eqx.filter_jit(weighted_loss)


def mixing_for(
    basis: Basis, sums: RowSums, penalty: Smooth | Ridge | None, shape: Shape, spread: float
) -> Float[np.ndarray, "generators generators"]:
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
    hessian += np.diag(_RIDGE * np.diag(hessian) + _RIDGE * (columns**2).max(0) / frame.size)

    # Whiten the free generators, project them out of the bounded ones, and scale what is left of those.
    whiten = np.linalg.inv(np.linalg.cholesky(hessian[:free, :free])).T
    shared = whiten.T @ hessian[:free, free:]
    schur_diagonal = np.diag(hessian)[free:] - (shared**2).sum(0)
    scale = BOUNDED_UNIT / np.sqrt(schur_diagonal)
    return spread * np.block([[whiten, -whiten @ shared * scale], [0 * shared.T, np.diag(scale)]])
