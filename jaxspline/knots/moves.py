"""Polish a placement on a few thousand rows, and price every way to add or drop one knot."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..dispatch import Array
from ..kernels.bsplines import nonzero, windows
from ..kernels.sums import Spans, Sums, span_sums
from .descent import Placement, Rules, first_walk, step

# How many places in each span are priced.
_OFFERS = 16


class Points(NamedTuple):
    """Sorted x on [0, 1], with centred y. Padding lies at 1 and has no weight."""

    x: Array
    y: Array
    w: Array


class Settled(NamedTuple):
    """A local optimum.

    Attributes:
        losses: What dropping each knot would add to the RSS.
        offers: The best new knot in each span.
        gains: What each offer would take from the RSS.
    """

    knots: Array
    cost: Array
    losses: Array
    offers: Array
    gains: Array


def settle(rules: Rules, points: Points, knots: Array, steps: Array, tolerance: Array) -> Settled:
    def sums_on(knots: Array) -> Sums:
        return Sums(*(part[1:-1] for part in span_sums(_spans(rules, knots), *points)))

    walk, _ = jax.lax.while_loop(
        lambda state: (state[1] < steps) & ~(state[0].promise < tolerance * state[0].best.cost),
        lambda state: (step(rules, state[0], sums_on(state[0].trial)), state[1] + 1),
        (first_walk(rules, knots, jax.eval_shape(sums_on, knots)), 0),
    )
    best = walk.best
    return Settled(best.knots, best.cost, _losses(rules, best), *_offers(rules, points, best))


def settle_many(rules: Rules, points: Points, knots: Array, steps: Array, tolerance: Array) -> Settled:
    return jax.vmap(partial(settle, rules, points, steps=steps, tolerance=tolerance))(knots)


def _spans(rules: Rules, knots: Array) -> Spans:
    return Spans.between(rules.frame(knots).breaks, rules.degree, 0)


def _losses(rules: Rules, at: Placement) -> Array:
    """A knot is gone when the top derivative does not jump there, which is one linear constraint."""
    t, degree, count = rules.frame(at.knots).t, rules.degree, len(at.knots)
    columns = np.arange(count)[:, None] + np.arange(degree + 2)
    supports = columns[..., None] + np.arange(degree + 2)
    own = supports == (np.arange(count) + degree + 1)[:, None, None]
    distances = jnp.where(own, 1, nonzero(at.knots[:, None, None] - t[supports]))
    jump = (t[columns + degree + 1] - t[columns]) / distances.prod(-1)
    variance = ((jump[..., None] * at.root[columns]).sum(1) ** 2).sum(1)
    return (jump * at.coef[columns]).sum(1) ** 2 / nonzero(variance)


def _offers(rules: Rules, points: Points, at: Placement) -> tuple[Array, Array]:
    """The exact gain of a knot at z comes from one new local function.

    By Marsden's identity, (x - z)^d is a combination of the B-splines of z's span. That combination, cut off
    to the right of z, spans the finer space together with the old one.
    """
    frame, degree, spans = rules.frame(at.knots), rules.degree, _spans(rules, at.knots)
    index, left, right = frame.span_index, frame.breaks[:-1], frame.breaks[1:]
    rows = ((points.x[None] < frame.breaks[:, None]) & (points.w > 0)[None]).sum(1)
    ranks = jnp.maximum(rows[:-1, None] - 0.5 + jnp.diff(rows)[:, None] * np.linspace(0, 1, _OFFERS)[None], 0)
    below = ranks.astype(int)
    z = points.x[below] + (ranks - below) * (points.x[below + 1] - points.x[below])
    z = jnp.clip(z, left[:, None] + rules.min_gap, right[:, None] - rules.min_gap)

    cell = (points.x[:, None] > z[spans.coordinates(points.x)[0] - 1]).sum(1, dtype=jnp.int32)
    so_far = np.tri(_OFFERS + 1)
    design, response = (
        jnp.einsum("gc,csk->sgk", so_far, part[:, 1:-1])
        for part in span_sums(spans, *points, cell, _OFFERS + 1)
    )
    grams = rules.span_grams(design[:, :-1], at.pinned[..., None] * np.array([1, 0])[:, None, None])
    whole = rules.span_grams(design[:, -1], at.pinned)

    near = frame.t[index[:, None, None] + np.arange(degree + 1)[:, None] + np.arange(1, degree + 1)]
    marsden = (near[:, None] - z[..., None, None]).prod(-1)
    norm = along_y = 0
    cross = jnp.zeros((*z.shape, 2 * degree + 1))
    for back in range(degree + 1):
        span, exists = np.maximum(index - back, 0), (index >= back)[:, None, None]
        weights = at.weights[span]
        piece = marsden[..., : degree + 1 - back] @ weights[:, back:] * exists
        moved = (grams * piece[:, :, None]).sum(-1) if back == 0 else piece @ whole[span]
        norm += (piece * moved).sum(-1)
        along_y += (piece * (response[:, :-1, :-1] if back == 0 else response[span, -1:, :-1])).sum(-1)
        cross += jnp.pad(moved @ weights.mT, ((0, 0), (0, 0), (degree - back, back)))
    columns = np.maximum(windows(np.arange(frame.size + degree) - degree, 2 * degree + 1, index).T, 0)
    fresh = norm - ((cross @ at.root[columns]) ** 2).sum(-1)
    usable = (fresh > 1e-10 * norm) & (right - left >= 2 * rules.min_gap)[:, None]
    gains = jnp.where(usable, (along_y - (cross * at.coef[columns][:, None]).sum(-1)) ** 2 / fresh, -1)
    return z[index, gains.argmax(1)], gains.max(1)
