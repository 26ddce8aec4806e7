"""The RSS as a function of the knots alone, with the coefficients solved in closed form.

This is variable projection: Golub and Pereyra (1973), "The differentiation of pseudo-inverses and nonlinear
least squares problems whose variables separate". The curvature is that of Kaufman (1975), "A variable
projection method for solving separable nonlinear least squares problems".
"""

from math import comb
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..bases._frames import BSplineFrame
from ..dispatch import Array
from ..kernels.bsplines import bernstein, blossom, windows
from ..kernels.sums import Sums, add_by
from ..linalg.cone import Cone, ConeProblem
from ..linalg.gram import DenseGram
from ..linalg.lapack import solve_transposed
from ..model.shapes import generators
from .rules import Rules

# The RSS is a difference of sums, and is lost below this many eps of the total sum of squares.
_ROUNDING = 32
# An end condition outweighs the rows of its span by this power of eps, counting this share of all the rows.
_END_POWER = -1 / 3
_END_SHARE = 1e-6
# A curve that leaves its limits by their whole width costs this many times its RSS.
_RANGE_PENALTY = 1e3
# Where in each span the curve is held to its limits.
_CHECKPOINTS = np.linspace(0, 1, 9)


class KnotFit(NamedTuple):
    """The least-squares fit on some knots, and its Gauss-Newton model.

    Attributes:
        cost: The RSS, and more if the curve leaves its limits.
        rounding: The least change in the RSS that can be trusted.
        excursion: The middle of the span in which the curve is furthest out.
        score: Half the gradient of the RSS in the knots, negated.
        curvature: Half its Hessian, with the coefficients projected out.
        root: Of the inverse Gram matrix; on the active face if there is a shape.
        extraction: Each span's B-splines in terms of its monomials.
        end_weights: The weight of each end's condition in each span.
    """

    knots: Float[Array, " k"]
    rss: Float[Array, ""]
    cost: Float[Array, ""]
    rounding: Float[Array, ""]
    excursion: Float[Array, ""]
    score: Float[Array, " k"]
    curvature: Float[Array, "k k"]
    coef: Float[Array, " p"]
    root: Float[Array, "p q"]
    extraction: Float[Array, "spans order order"]
    end_weights: Float[Array, "2 spans"]


def evaluate_knots(rules: Rules, knots: Float[Array, " k"], sums: Sums) -> KnotFit:
    """`sums` are on the spans between the knots."""
    frame = rules.frame(knots)
    degree = rules.degree
    size = frame.size
    spans = frame.span_index
    end_weights = _end_weights(knots, sums)
    grams = span_grams(rules, sums.design, end_weights)
    response = sums.response[:, :-1]
    extraction = bernstein(frame.t, degree, spans, frame.breaks[:-1], frame.breaks[1:])
    columns = windows(np.arange(size), degree + 1, spans).T
    gram, rhs = _assemble(extraction, grams, response, columns, size)
    coef, root, drift = _solve(rules, knots, gram, rhs)

    curve = _times(extraction.mT, coef[columns])
    fitted = _times(grams, curve)
    total = sums.response[:, -1].sum()
    rounding = _ROUNDING * np.finfo(knots.dtype).eps * total
    rss = jnp.maximum(total - (curve * (2 * response - fitted)).sum(), rounding)
    penalty, excursion = _range_penalty(rules, frame, curve)
    cost = rss * (1 + penalty)
    cost = jnp.where(jnp.isnan(cost), jnp.inf, cost)

    # The normal equations of the curve's derivatives in the coefficients, and then in the knot vector.
    derivatives = jnp.concatenate([extraction, _knot_derivatives(frame, coef[columns])], axis=1)
    knot_columns = size + windows(np.arange(len(frame.t)), 2 * degree, spans + 1).T
    unknowns = np.concatenate([columns, knot_columns], axis=1)
    joint, scores = _assemble(derivatives, grams, response - fitted, unknowns, size + len(frame.t))
    interior = slice(size + degree + 1, -degree - 1)
    cross = joint[:size, interior]
    curvature = joint[interior, interior]
    score = scores[interior]
    if drift is not None:
        curvature += drift.T @ cross + cross.T @ drift + drift.T @ gram @ drift
        cross += gram @ drift
        score += scores[:size] @ drift
    absorbed = root.T @ cross
    curvature -= absorbed.T @ absorbed
    # The solve's slight ridge leaves the coefficients a score, which is not the knots' to take.
    score -= scores[:size] @ root @ absorbed
    return KnotFit(
        knots, rss, cost, rounding, excursion, score, curvature, coef, root, extraction, end_weights
    )


def span_grams(rules: Rules, design: Array, end_weights: Array) -> Float[Array, "... order order"]:
    """The Gram matrix of each span's monomials, with the end conditions as heavy rows."""
    powers = np.arange(rules.degree + 1)
    grams = design[..., powers[:, None] + powers]
    for weight, order, direction in zip(end_weights, rules.end_orders, (1, -1), strict=True):
        if order:
            row = [(-1) ** k * comb(order, k) / comb(rules.degree, k) for k in powers[::direction]]
            products = np.outer(row, row).astype(grams.dtype)
            grams += weight[..., None, None] * np.broadcast_to(products, grams.shape)
    return grams


def _end_weights(knots: Array, sums: Sums) -> Float[Array, "2 spans"]:
    spans = np.arange(len(knots) + 1)
    is_end = jnp.stack([spans == (knots == 0).sum(), spans == len(knots)])
    weight = sums.design.sum(1) + _END_SHARE * sums.design.sum()
    return is_end * weight[None] * float(np.finfo(knots.dtype).eps) ** _END_POWER


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices * vectors[..., None, :]).sum(-1)


def _assemble(local: Array, grams: Array, response: Array, columns: Array, size: int) -> tuple[Array, Array]:
    """As `Extraction.assemble`, but a span's functions may be more than its monomials, and in any columns."""
    blocks = _times(local[:, None], _times(grams[:, None], local))
    entries = columns[:, :, None] * size + columns[:, None]
    gram = add_by(entries.ravel(), blocks.ravel(), size**2)
    rhs = add_by(columns.ravel(), _times(local, response).ravel(), size)
    return gram.reshape(size, size), rhs


def _knot_derivatives(frame: BSplineFrame, coef: Float[Array, "spans order"]) -> Array:
    """The derivative of each span's polynomial in each of the 2d knots that it depends on."""
    degree = frame.degree
    dtype = frame.t.dtype
    knots = windows(frame.t, 2 * degree, frame.span_index + 1)[:, None]
    at_right = (np.arange(degree)[:, None] < np.arange(degree + 1))[..., None]
    points = jnp.where(at_right, frame.breaks[None, None, 1:], frame.breaks[None, None, :-1])

    def polynomials(move: Array) -> Array:
        return blossom(knots + move[:, None, None], coef.T[:, None], points)

    derivatives = jax.jacfwd(polynomials)(jnp.zeros_like(frame.t[: 2 * degree]))
    binomials = np.array([comb(degree, k) for k in range(degree + 1)], dtype)
    return jnp.moveaxis(derivatives, 0, -1) * binomials[None, None]


def _solve(rules: Rules, knots: Array, gram: Array, rhs: Array) -> tuple[Array, Array, Array | None]:
    """The coefficients, the inverse root, and how the coefficients of a shape drift with the knots."""
    if not rules.shape:
        root = DenseGram(gram).lifted_inverse(jnp.zeros_like(rhs))[0]
        return root @ (rhs @ root), root, None

    def cone_at(knots: Array) -> Cone:
        columns, n_free = generators(rules.frame(knots), rules.shape)
        return Cone.of(jnp.asarray(columns), n_free)

    # A floor is at zero in y itself, and not in y less its centre.
    level = rules.center if "nonnegative" in rules.shape else 0
    cone = cone_at(knots)
    upper = DenseGram(gram).root()
    problem = ConeProblem.of(upper, solve_transposed(upper, rhs + level * gram.sum(1)), cone)
    face = problem.solve()
    drift = jax.jacfwd(lambda knots: cone_at(knots).generators @ face.weights)(knots)
    return cone.generators @ face.weights - level, cone.generators @ problem.inverse_root(face), drift


def _range_penalty(rules: Rules, frame: BSplineFrame, curve: Array) -> tuple[Array, Array]:
    """The penalty as a share of the RSS, and the middle of the span that earns it."""
    u = _CHECKPOINTS[:, None]
    powers = np.arange(rules.degree + 1)
    monomials = (u**powers * (1 - u) ** powers[::-1]).astype(curve.dtype)
    values = _times(monomials[None], curve)
    low, high = rules.limits
    widths = jnp.diff(frame.breaks)
    excess = jnp.max(jnp.maximum(low - values, values - high), 1, where=widths[:, None] > 0, initial=0)
    middles = frame.breaks[:-1] + widths / 2
    return _RANGE_PENALTY * excess.max() / (high - low), middles[excess.argmax()]
