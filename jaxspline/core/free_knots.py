"""One curve on the knots that suit its rows best, as a pure function, and its errors given that choice."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..bases import Basis
from ..control import iterate, select
from ..dispatch import Array, bucket, is_jax, kernel, namespace, pad, stop_gradient
from ..kernels.sums import add_by
from ..knots.constraints import is_on
from ..knots.optimum import Optimum, UnitRows, exact_knots
from ..knots.programme import search_knots
from ..knots.rules import SWING, Points, Rules, default_gap, movable, nearest_index, resolution
from ..linalg.derivatives import with_derivative_of
from ..trees import replace
from .covariance import FrameCovariance
from .curve import Curve, is_malformed
from .passes import Chunk, Data, average
from .solution import Solution
from .status import Status, gravest

# The rounds of IRLS that search afresh. Those before them find the weights, and those after settle.
_GLOBAL_ROUNDS = range(2, 5)
_MOST_ROUNDS = 40
# IRLS has settled once no eta moves by more than this power of eps.
_SETTLED_POWER = 0.3
# The most that one round may move an eta, since the working problem holds only nearby.
_LARGEST_CHANGE = 3.0


def solve_free_knots(curve: Curve, data: Data) -> tuple[Curve, Solution]:
    """The curve on its own knots, and its fit with those taken as given.

    The knots are placed without the penalty. `Estimate.of_free_knots` allows for their being estimated.
    """
    basis = movable(curve.basis)
    if not basis.n_knots:
        return curve, curve.solve(data)
    rows = data if is_jax(data) else _padded(data)
    knots, status = _best_knots(replace(curve, penalty=None), rows)
    curve = replace(curve, basis=replace(basis, knots=knots))
    solution = curve.solve(data)
    troubles = {
        Status.BAD_MODEL: is_malformed(basis, None),
        Status.OUTSIDE: status == int(Status.OUTSIDE),
        Status.NOT_CONVERGED: status == int(Status.NOT_CONVERGED),
    }
    return curve, solution._replace(status=gravest(namespace(knots), troubles, solution.status))


def edf_with_knots(edf: Array, count: int, n: Array) -> Array:
    return namespace(edf, n).minimum(edf + count, n)


def errors_with_knots(basis: Basis, data: Data) -> FrameCovariance:
    """The errors of a curve whose knots were estimated, by the delta method. `data` has the IRLS weights.

    To first order, moving a knot adds a function that the same knot, taken twice, would span. So these are
    the errors of a plain fit with every knot doubled.
    """
    assert basis.knots is not None
    doubled = replace(basis.stable_form(), knots=basis.knots.repeat(2))
    solution = Curve(doubled).solve(data)
    return FrameCovariance(doubled.frame(), solution.root, solution.null)


def with_irls_weights(curve: Curve, solution: Solution, data: Data) -> Data:
    """Rows whose least-squares errors are those of this fit."""
    if curve.likelihood.is_quadratic:
        return data
    xp = namespace(data)
    (x,) = data.columns
    weights = xp.ones_like(x) if data.weights is None else data.weights
    is_live = weights > 0
    eta = curve.spline(solution)(xp.where(xp.isfinite(x), x, 0))
    if data.offset is not None:
        eta += data.offset
    with np.errstate(all="ignore"):
        expansion = curve.likelihood.expand_expected(xp.where(is_live, eta, 0), xp.where(is_live, data.y, 1))
    return Data(data.columns, xp.zeros_like(x), weights * expansion.weight)


def _padded(data: Data) -> Data:
    """Host rows in one of a few sizes, so that a new count of them seldom compiles the search."""
    if data.weights is None:
        data = data._replace(weights=np.ones(len(data.y)))
    return jax.tree.map(lambda column: pad(np.asarray(column, float), bucket(len(column))), data)


class _Ties(NamedTuple):
    """The distinct x of the rows that count, in order.

    Attributes:
        point: Which of them each row has.
        row: A row that has each of them. Only the first `size` are real.
    """

    point: Int[Array, " n"]
    row: Int[Array, " n"]
    size: Int[Array, ""]

    @classmethod
    def of(cls, x: Float[Array, " n"], is_live: Bool[Array, " n"]) -> "_Ties":
        order = jnp.argsort(jnp.where(is_live, x, jnp.inf))
        is_apart = jnp.diff(x[order]) > resolution(x.dtype)
        is_first = jnp.pad(is_apart, (1, 0), constant_values=True) & is_live[order]
        rank = jnp.maximum(jnp.cumsum(is_first, dtype=order.dtype) - 1, 0)
        point = add_by(order, rank, len(x))
        row = add_by(rank, order * is_first, len(x))
        return cls(point, row, is_first.sum())

    def distinct(self, x: Float[Array, " n"]) -> Float[Array, " n"]:
        return jnp.where(jnp.arange(len(x)) < self.size, jnp.clip(x[self.row], 0, 1), 1)


@kernel
def _best_knots(curve: Curve, data: Data) -> tuple[Float[Array, " k"], Int[Array, ""]]:
    basis = movable(curve.basis)
    assert basis.knots is not None and basis.boundary is not None
    low, high = basis.boundary
    width = high - low
    real = jnp.ones(len(data.y), bool)
    chunk = Chunk.of(curve.likelihood, width.dtype, real, data.y, data.weights, data.offset, *data.columns)
    (x,) = chunk.columns
    is_live = chunk.w > 0
    # Only a row of no weight, or one that the status reports, is far enough out to be clipped.
    unit_x = jnp.clip((x - low) / width, -1, 2)
    ties = _Ties.of(stop_gradient(unit_x), is_live)
    widest = 1 / (len(basis.knots) + 1)
    gap = jnp.clip(default_gap(unit_x[ties.row], ties.size), 4 * resolution(x.dtype), widest)
    frame = basis.frame()
    w = chunk.w / stop_gradient(jnp.where(is_live.any(), chunk.w.max(), 1))
    offset = jnp.broadcast_to(chunk.offset, x.shape).astype(x.dtype)
    rows = UnitRows(
        unit_x, chunk.y, w, offset, gap, curve.likelihood, frame.degree, frame.implied, curve.shape
    )

    start = jnp.clip(jnp.nan_to_num((basis.knots - low) / width), resolution(x.dtype), 1)
    optimum, converged = _search(stop_gradient(rows), ties, stop_gradient(start))
    knots = low + width * exact_knots(rows, optimum)
    # Rounding must not decide which side of a knot the row under it lies on.
    knots = with_derivative_of(lambda: knots, jnp.where(optimum.row >= 0, x[optimum.row], knots))
    troubles = {Status.OUTSIDE: (is_live & ((x < low) | (x > high))).any(), Status.NOT_CONVERGED: ~converged}
    return knots, gravest(jnp, troubles)


class _Round(NamedTuple):
    """The state of IRLS. `eta` is where the next round expands the deviance."""

    number: Int[Array, ""]
    optimum: Optimum
    eta: Float[Array, " n"]
    deviance: Float[Array, ""]
    is_settled: Bool[Array, ""]
    converged: Bool[Array, ""]


def _search(rows: UnitRows, ties: _Ties, start: Float[Array, " k"]) -> tuple[Optimum, Bool[Array, ""]]:
    """Search on the working problem of IRLS, and refit until the curve settles."""
    likelihood = rows.likelihood
    if likelihood.is_quadratic:
        return _least_squares_optimum(rows, ties, rows.y - rows.offset, rows.w, start, np.asarray(True))
    tolerance = float(np.finfo(start.dtype).eps) ** _SETTLED_POWER

    def refit(state: _Round) -> _Round:
        _, score, weight, _ = likelihood.expand_expected(state.eta, rows.y)
        response = state.eta - rows.offset + score / weight
        is_global = (state.number >= _GLOBAL_ROUNDS.start) & (state.number < _GLOBAL_ROUNDS.stop)
        optimum, converged = _least_squares_optimum(
            rows, ties, response, rows.w * weight, state.optimum.knots, is_global
        )
        eta = rows.eta(optimum.knots, optimum.coef)
        deviance = rows.deviance(eta)
        change = jnp.where(rows.w > 0, jnp.clip(eta - state.eta, -_LARGEST_CHANGE, _LARGEST_CHANGE), 0)
        is_settled = (state.number >= _GLOBAL_ROUNDS.stop) & ~(abs(change).max() > tolerance)
        refitted = _Round(state.number, optimum, state.eta + change, deviance, is_settled, converged)
        # Far from its own curve the working problem can mislead, so the deviance judges what a search finds.
        kept = select(jnp, is_global & ~(deviance <= state.deviance), state, refitted)
        return kept._replace(number=state.number + 1)

    none = jnp.zeros(len(start), bool)
    coef = jnp.zeros(rows.frame(start).size, start.dtype)
    optimum = Optimum(start, coef, jnp.pad(none, (0, 1)), none, jnp.full(len(start), -1, ties.row.dtype))
    eta = likelihood.link(likelihood.initial_mean(rows.y, average(rows.y, rows.w, start)))
    no = np.asarray(False)
    first = _Round(np.zeros((), "int32"), optimum, eta, jnp.asarray(np.inf, start.dtype), no, no)
    last = iterate(jnp, refit, lambda state: state.is_settled | (state.number == _MOST_ROUNDS), first)
    return last.optimum, last.converged & last.is_settled


def _least_squares_optimum(
    rows: UnitRows, ties: _Ties, y: Array, w: Array, start: Array, is_global: Array
) -> tuple[Optimum, Bool[Array, ""]]:
    """Tied rows are merged, and y is scaled to a range of 1."""
    center = average(y, w, start)
    weight = add_by(ties.point, w, len(w))
    is_live = weight > 0
    means = add_by(ties.point, jnp.where(w > 0, w * (y - center), 0), len(w)) / jnp.where(is_live, weight, 1)
    spread = jnp.ptp(means)
    spread = jnp.where(spread > 0, spread, 1)
    points = Points(ties.distinct(rows.x), means / spread, weight)
    limits = jnp.stack([points.y.min() - SWING, points.y.max() + SWING])
    rules = Rules.of(rows.frame(start), rows.shape, rows.min_gap, limits, center / spread)

    descent = search_knots(rules, points, start, is_global)
    real = slice(len(descent.trial) - len(start), None)
    knots = descent.best.knots[real]
    point = nearest_index(points.x, knots)
    rests = rules.has_kinks & descent.active.is_held[real] & is_on(knots, points.x[point])
    optimum = Optimum(
        knots=knots,
        coef=center + spread * descent.best.coef[real],
        is_joined=descent.active.is_joined[real],
        is_guarded=descent.is_guarded[real],
        row=jnp.where(rests, ties.row[point], -1),
    )
    return optimum, descent.converged
