"""De Boor's recurrence, the one B-spline evaluator, and the two expansions of a span that it gives.

A knot vector t of degree d has spans s = 0, 1, .. from t[s + d] to t[s + d + 1]. On span s only B-splines
s to s + d are not zero, and their coefficients are its *window*. Windows have shape (d + 1, spans, curves).

See de Boor (1972), "On calculating with B-splines", and Ramshaw (1989), "Blossoms are polar forms".
"""

from math import comb

import numpy as np
from jaxtyping import Float, Int

from ..dispatch import Array, namespace


def nonzero(gap: Array) -> Array:
    """A safe divisor. Only spans of no width have gaps of zero, and no x falls in those."""
    return gap + (gap == 0)


def windows(values: Array, length: int, spans: Int[Array, " spans"]) -> Float[Array, "length spans ..."]:
    return values[np.arange(length)[:, None] + spans[None]]


def blossom(knots: Array, coef: Array, points: Array | list[Array]) -> Array:
    """The polar form of each span's polynomial at d points; its value, when the points are all the same."""
    degree = len(points)
    for level, point in enumerate(points):
        low = knots[level:degree]
        high = knots[degree : 2 * degree - level]
        # This form keeps constants and zeros exact, and never leaves the hull of the coefficients.
        coef = coef[:-1] + (point[None] - low) / nonzero(high - low) * (coef[1:] - coef[:-1])
    return coef[0]


def taylor(
    t: Float[Array, " knots"], spans: Int[Array, " spans"], coef: Float[Array, "terms spans curves"]
) -> Float[Array, "terms 2 spans curves"]:
    """Power series about both ends of each span, in units of its width."""
    xp = namespace(t, coef)
    degree = len(coef) - 1
    knots = windows(t, 2 * degree, spans + 1)[:, None, :, None]
    ends = windows(t, 2, spans + degree)[..., None]
    coef = xp.stack([coef, coef], axis=1)
    terms = []
    for order in range(degree + 1):
        inner = knots[order : 2 * degree - order]
        terms.append(comb(degree, order) * blossom(inner, coef, [ends] * (degree - order)))
        gaps = inner[degree - order :] - inner[: degree - order]
        coef = (coef[1:] - coef[:-1]) * ((ends[1] - ends[0])[None, None] / nonzero(gaps))
    return xp.stack(terms)


def bernstein(t: Array, degree: int, spans: Array, left: Array, right: Array) -> Array:
    """Entry [s, j, k] is the weight of u^k v^(d-k), on [left, right] within span s, in its j-th B-spline."""
    xp = namespace(t, left)
    size = degree + 1
    knots = windows(t, 2 * degree, spans + 1)[:, None, None]
    at_right = np.arange(degree)[:, None] < np.arange(size)
    points = xp.where(at_right[:, None, :, None], right[None, None, None], left[None, None, None])
    binomials = np.array([comb(degree, k) for k in range(size)], t.dtype)
    weights = blossom(knots, np.eye(size, dtype=t.dtype)[..., None, None] * binomials[:, None], points)
    if not degree:
        return xp.ones((len(left), 1, 1), t.dtype)
    return weights.transpose(2, 0, 1)
