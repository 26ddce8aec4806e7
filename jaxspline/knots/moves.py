"""Settle some knots, and price every way to add or drop one."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ..dispatch import Array
from ..kernels.bsplines import nonzero, windows
from ..kernels.sums import span_sums
from .descent import Budget, LMState, descend, spans_of
from .projection import KnotFit, span_grams
from .rules import Points, Rules

# How many places in each span are priced.
_CANDIDATES = 16
# A new function is lost in rounding if the old ones leave less of its squared length than this power of eps.
_DEPENDENT_POWER = 0.64


class KnotState(NamedTuple):
    """Knots near a local optimum.

    Attributes:
        converged: Whether they are at it.
        losses: What dropping each knot would add to the RSS.
        candidates: The best new knot in each span.
        gains: What each candidate would take from the RSS, or -1 where there is no room.
    """

    knots: Float[Array, " k"]
    cost: Float[Array, ""]
    converged: Bool[Array, ""]
    losses: Float[Array, " k"]
    candidates: Float[Array, " k+1"]
    gains: Float[Array, " k+1"]


def settle(rules: Rules, points: Points, knots: Float[Array, " k"], budget: Budget) -> KnotState:
    return priced(rules, points, descend(rules, points, knots, budget))


def settle_many(rules: Rules, points: Points, starts: Float[Array, "starts k"], budget: Budget) -> KnotState:
    return jax.vmap(partial(settle, rules, points, budget=budget))(starts)


def priced(rules: Rules, points: Points, state: LMState) -> KnotState:
    fit = state.best
    places = _candidates(rules, points, fit.knots)
    gains = _gains(rules, points, fit, places)
    best = places[np.arange(len(places)), gains.argmax(1)]
    return KnotState(fit.knots, fit.cost, state.converged, _losses(rules, fit), best, gains.max(1))


def _losses(rules: Rules, fit: KnotFit) -> Float[Array, " k"]:
    """A knot is gone when the top derivative does not jump there, which is one linear constraint."""
    t = rules.frame(fit.knots).t
    degree = rules.degree
    index = np.arange(len(fit.knots))
    columns = index[:, None] + np.arange(degree + 2)
    supports = columns[..., None] + np.arange(degree + 2)
    is_own = supports == (index + degree + 1)[:, None, None]
    distances = jnp.where(is_own, 1, nonzero(fit.knots[:, None, None] - t[supports]))
    jump = (t[columns + degree + 1] - t[columns]) / distances.prod(-1)
    variance = ((jump[..., None] * fit.root[columns]).sum(1) ** 2).sum(1)
    return (jump * fit.coef[columns]).sum(1) ** 2 / nonzero(variance)


def _candidates(rules: Rules, points: Points, knots: Array) -> Float[Array, "spans candidates"]:
    """Even quantiles of the points in each span."""
    breaks = rules.frame(knots).breaks
    before = ((points.x[None] < breaks[:, None]) & (points.w > 0)[None]).sum(1, dtype=knots.dtype)
    shares = np.linspace(0, 1, _CANDIDATES, dtype=knots.dtype)
    ranks = jnp.maximum(before[:-1, None] - 0.5 + jnp.diff(before)[:, None] * shares[None], 0)
    below = ranks.astype("int32")
    places = points.x[below] + (ranks - below) * (points.x[below + 1] - points.x[below])
    return jnp.clip(places, breaks[:-1, None] + rules.min_gap, breaks[1:, None] - rules.min_gap)


def _gains(rules: Rules, points: Points, fit: KnotFit, places: Array) -> Float[Array, "spans candidates"]:
    """The exact gain of a knot at z comes from one new local function.

    By Marsden's identity (de Boor, 2001, "A practical guide to splines", chapter 9), (x - z)^d is a
    combination of the B-splines of z's span. That combination, cut off to the right of z, spans the finer
    space together with the old one.
    """
    frame = rules.frame(fit.knots)
    degree = rules.degree
    index = frame.span_index
    dtype = places.dtype
    design, response = _sums_up_to(rules, points, fit.knots, places)
    left_end_alone = fit.end_weights[..., None] * np.array([1, 0], dtype)[:, None, None]
    partial_grams = span_grams(rules, design[:, :-1], left_end_alone)
    whole_grams = span_grams(rules, design[:, -1], fit.end_weights)
    inner_knots = frame.t[index[:, None, None] + np.arange(degree + 1)[:, None] + np.arange(1, degree + 1)]
    marsden = (inner_knots[:, None] - places[..., None, None]).prod(-1)

    # The new function's products with itself, with y and with the B-splines, from each span that it covers.
    squared_length = jnp.zeros_like(places)
    with_y = jnp.zeros_like(places)
    cross = jnp.zeros((*places.shape, 2 * degree + 1), dtype)
    for back in range(degree + 1):
        span = np.maximum(index - back, 0)
        extraction = fit.extraction[span]
        piece = marsden[..., : degree + 1 - back] @ extraction[:, back:] * (index >= back)[:, None, None]
        if back == 0:
            moments = (partial_grams * piece[:, :, None]).sum(-1)
            with_y += (piece * response[:, :-1, :-1]).sum(-1)
        else:
            moments = piece @ whole_grams[span]
            with_y += (piece * response[span, -1:, :-1]).sum(-1)
        squared_length += (piece * moments).sum(-1)
        cross += jnp.pad(moments @ extraction.mT, ((0, 0), (0, 0), (degree - back, back)))

    columns = np.maximum(windows(np.arange(frame.size + degree) - degree, 2 * degree + 1, index).T, 0)
    unexplained = squared_length - ((cross @ fit.root[columns]) ** 2).sum(-1)
    with_residuals = with_y - (cross * fit.coef[columns][:, None]).sum(-1)
    is_new = unexplained > float(np.finfo(dtype).eps) ** _DEPENDENT_POWER * squared_length
    has_room = jnp.diff(frame.breaks) >= 2 * rules.min_gap
    return jnp.where(is_new & has_room[:, None], with_residuals**2 / unexplained, -1)


def _sums_up_to(rules: Rules, points: Points, knots: Array, places: Array) -> list[Array]:
    """Each span's sums over the points up to each of its places, and then over them all."""
    spans = spans_of(rules, knots)
    span = spans.coordinates(points.x)[0] - 1
    cell = (points.x[:, None] > places[span]).sum(1, dtype=jnp.int32)
    so_far = np.tri(_CANDIDATES + 1, dtype=places.dtype)
    sums = span_sums(spans, *points, cell, _CANDIDATES + 1)
    return [jnp.einsum("gc,csk->sgk", so_far, part[:, 1:-1]) for part in sums]
