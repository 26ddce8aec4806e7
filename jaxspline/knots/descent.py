"""Moving knots downhill, with the coefficients solved in closed form at every step (variable projection).

Knots live on [0, 1]. They are padded to a fixed count with zeros, which add only spans of no width.
"""

from math import comb
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..bases._frames import BSplineFrame
from ..dispatch import Array
from ..kernels.bsplines import bernstein, blossom, windows
from ..kernels.sums import Sums, add_by
from ..linalg.cone import Cone, ConeProblem
from ..linalg.lapack import cholesky, invert_upper, solve_transposed, solve_upper
from ..model.shapes import Shape, generators
from ..trees import Node

_RIDGE = 1e-12
# The weight of an end condition, over that of the rows in its span.
_PIN = 1e5


class Rules(Node):
    """What a placement must obey.

    Attributes:
        limits: The range that the curve should stay in, for y less its centre.
        pins: The derivative that is zero at each end, or 0 for none.
    """

    min_gap: Array
    limits: Array
    center: Array
    degree: int = eqx.field(static=True)
    pins: tuple[int, int] = eqx.field(static=True)
    shape: Shape = eqx.field(static=True)

    def frame(self, knots: Array) -> BSplineFrame:
        t = jnp.concatenate([jnp.zeros(self.degree + 1), knots, jnp.ones(self.degree + 1)])
        return BSplineFrame(t, self.degree, "linear")

    def span_grams(self, design: Array, pinned: Array) -> Array:
        """The Gram matrix of each span's monomials. `pinned` weights each end's condition in each span."""
        local = np.arange(self.degree + 1)
        grams = design[..., local[:, None] + local]
        for end, order in enumerate(self.pins):
            if order:
                row = np.array([(-1) ** k * comb(order, k) / comb(self.degree, k) for k in local])[
                    :: 1 - 2 * end
                ]
                grams += pinned[end][..., None, None] * np.expand_dims(
                    np.outer(row, row), tuple(range(grams.ndim - 2))
                )
        return grams


class Placement(NamedTuple):
    """The fit on some knots, and its Gauss-Newton model.

    Attributes:
        cost: The RSS, plus a fine if the curve leaves its limits.
        pull: Half the RSS's gradient in the knots, negated.
        curvature: Half its Hessian, with the coefficients projected out.
        root: Of the inverse Gram matrix; on the active face if there is a shape.
        joint: The Gram matrix of the curve's derivatives in the coefficients, then in the knots.
    """

    knots: Array
    cost: Array
    pull: Array
    curvature: Array
    coef: Array
    root: Array
    weights: Array
    pinned: Array
    joint: Array


def place(rules: Rules, knots: Array, sums: Sums) -> Placement:
    """`sums` are on the spans between the knots."""
    frame, degree, count = rules.frame(knots), rules.degree, len(knots)
    spans, size, breaks = frame.span_index, frame.size, frame.breaks
    ends = jnp.stack([spans == (knots == 0).sum(), spans == count])
    pinned = ends * _PIN * (sums.design.sum(1) + 1e-6 * sums.design.sum())[None]
    grams, response = rules.span_grams(sums.design, pinned), sums.response[:, :-1]
    weights, columns = (
        bernstein(frame.t, degree, spans, breaks[:-1], breaks[1:]),
        windows(np.arange(size), degree + 1, spans).T,
    )
    gram, rhs = _assemble(weights, grams, response, columns, size)
    coef, root, drift = _solve(rules, knots, gram, rhs)

    local = coef[columns]
    curve = _times(weights.mT, local)
    fitted = _times(grams, curve)
    rss = sums.response[:, -1].sum() - (curve * (2 * response - fitted)).sum()
    slopes = jnp.concatenate([weights, _knot_slopes(frame, local)], axis=1)
    places = np.concatenate(
        [columns, size + windows(np.arange(len(frame.t)), 2 * degree, spans + 1).T], axis=1
    )
    joint, pulls = _assemble(slopes, grams, response - fitted, places, size + len(frame.t))
    kept = np.r_[:size, size + degree + 1 + np.arange(count)]
    joint, pulls = joint[kept][:, kept], pulls[kept]
    cross, own, pull = joint[:size, size:], joint[size:, size:], pulls[size:]
    if drift is not None:
        own += drift.T @ cross + cross.T @ drift + drift.T @ gram @ drift
        cross, pull = cross + gram @ drift, pull + pulls[:size] @ drift
    absorbed = root.T @ cross
    cost = jnp.maximum(rss, 1e-14 * sums.response[:, -1].sum()) * (
        1 + _fine(rules, curve, jnp.diff(breaks) > 0)
    )
    cost = jnp.where(jnp.isnan(cost), jnp.inf, cost)
    return Placement(knots, cost, pull, own - absorbed.T @ absorbed, coef, root, weights, pinned, joint)


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices * vectors[..., None, :]).sum(-1)


def _assemble(local: Array, grams: Array, response: Array, places: Array, size: int) -> tuple[Array, Array]:
    blocks = _times(local[:, None], _times(grams[:, None], local))
    gram = add_by((places[:, :, None] * size + places[:, None]).ravel(), blocks.ravel(), size**2)
    return gram.reshape(size, size), add_by(places.ravel(), _times(local, response).ravel(), size)


def _knot_slopes(frame: BSplineFrame, local: Array) -> Array:
    """The derivative of each span's polynomial in each of the 2d knots that it depends on."""
    degree, breaks = frame.degree, frame.breaks
    near = windows(frame.t, 2 * degree, frame.span_index + 1)[:, None]
    at_right = (np.arange(degree)[:, None] < np.arange(degree + 1))[..., None]
    points = jnp.where(at_right, breaks[None, None, 1:], breaks[None, None, :-1])
    slopes = jax.jacfwd(lambda move: blossom(near + move[:, None, None], local.T[:, None], points))(
        jnp.zeros(2 * degree)
    )
    return jnp.moveaxis(slopes, 0, -1) * np.array([comb(degree, k) for k in range(degree + 1)])[None, None]


def _solve(rules: Rules, knots: Array, gram: Array, rhs: Array) -> tuple[Array, Array, Array | None]:
    """The coefficients, the inverse root, and how the coefficients of a shape drift with the knots."""
    diagonal = jnp.diagonal(gram)
    upper = cholesky(gram + jnp.diag(_RIDGE * diagonal + 1e-20 * diagonal.max()))
    if not rules.shape:
        root = invert_upper(upper)
        return root @ (rhs @ root), root, None
    (columns, free), shift = (
        generators(rules.frame(knots), rules.shape),
        rules.center * ("nonnegative" in rules.shape),
    )
    target = solve_transposed(upper, rhs + shift * gram.sum(1))
    problem = ConeProblem.of(upper, target, Cone.of(jnp.asarray(columns), free))
    face = problem.solve()
    drift = jax.jacfwd(lambda knots: generators(rules.frame(knots), rules.shape)[0] @ face.weights)(knots)
    return columns @ face.weights - shift, columns @ problem.inverse_root(face), drift


def _fine(rules: Rules, curve: Array, live: Array) -> Array:
    u, powers = np.linspace(0, 1, 9)[:, None], np.arange(rules.degree + 1)
    values, (low, high) = _times((u**powers * (1 - u) ** powers[::-1])[None], curve), rules.limits
    excess = jnp.max(jnp.maximum(low - values, values - high), where=live[:, None], initial=0)
    return 1e3 * excess / (high - low)


class Walk(NamedTuple):
    """Levenberg-Marquardt's state: the best placement, the knots to try next, and the gain they promise."""

    best: Placement
    trial: Array
    damping: Array
    promise: Array


def first_walk(rules: Rules, knots: Array, sums: Sums) -> Walk:
    """`sums` give only the shapes."""
    empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(place, rules, knots, sums))
    return Walk(
        empty._replace(cost=jnp.asarray(np.inf)),
        spaced(knots, knots > 0, rules.min_gap),
        jnp.asarray(0.03),
        jnp.asarray(np.inf),
    )


def step(rules: Rules, walk: Walk, sums: Sums) -> Walk:
    """Judge the trial, whose sums these are, and propose the next."""
    tried = place(rules, walk.trial, sums)
    gain = walk.best.cost - tried.cost
    best = jax.tree.map(
        lambda new, old: jnp.where((gain > 0) | jnp.isinf(walk.best.cost), new, old), tried, walk.best
    )
    damping = walk.damping * jnp.where(gain > 0.25 * walk.promise, 0.3, jnp.where(gain > 0, 1.5, 6))

    knots, live, degree = best.knots, best.knots > 0, rules.degree
    t, size = rules.frame(knots).t, len(knots)
    reach = t[2 * degree + 1 : 2 * degree + 1 + size] - t[1 : 1 + size]
    scale = jnp.where(live, jnp.abs(jnp.diagonal(best.curvature)) + 0.1 * best.cost / reach**2, 1)
    curvature, pull = jnp.where(live[:, None] & live[None], best.curvature, 0), jnp.where(live, best.pull, 0)
    # Neighbours that press on the least gap move as one, or else the projection would undo each step.
    gaps, wish = jnp.diff(t[degree : degree + size + 2]), jnp.pad(pull / scale, 1)
    around = jnp.pad(jnp.where(live, scale, 0), 1)
    glue = 1e6 * (around[1:] + around[:-1]) * ((gaps < 1.001 * rules.min_gap) & (jnp.diff(wish) < 0))
    links = jnp.where(live[:-1], glue[1:-1], 0)
    matrix = (
        curvature
        + jnp.diag(damping * scale + glue[1:] + glue[:-1])
        - jnp.diag(links, 1)
        - jnp.diag(links, -1)
    )
    upper = cholesky(matrix)
    move = jnp.nan_to_num(solve_upper(upper, solve_transposed(upper, pull)))
    return Walk(
        best, spaced(knots + move, live, rules.min_gap), damping, move @ (2 * pull - curvature @ move)
    )


def spaced(knots: Array, live: Array, min_gap: Array) -> Array:
    """Nearby knots that are in order, and at least `min_gap` from each other and from the ends."""
    count, later = live.sum(), np.tri(len(knots), dtype=bool)
    rank = jnp.arange(1, len(knots) + 1) - len(knots) + count
    slack = jnp.where(live, jnp.clip(knots - rank * min_gap, 0, 1 - (count + 1) * min_gap), 0)
    rising = jnp.where(later, slack[None], 0).max(1) + jnp.where(later.T, slack[None], 1).min(1)
    return jnp.where(live, rising / 2 + rank * min_gap, 0)
