"""For degree 1, the RSS has a kink wherever a knot passes a data x. Some hold an optimum, and some part two.

See Hudson (1966), "Fitting segmented curves whose join points have to be estimated".
"""

import jax.numpy as jnp
from jaxtyping import Float

from ..dispatch import Array
from ..kernels.bsplines import nonzero
from .constraints import gaps_of, is_on
from .projection import KnotFit
from .rules import NEAREST, Nearby, Rules


def one_sided_scores(fit: KnotFit, nearby: Nearby | None) -> Float[Array, "k 2"]:
    """For a move to the left, and to the right. They differ by the share of the point under the knot."""
    if nearby is None:
        return jnp.stack([fit.score, fit.score], axis=1)
    jump = jnp.where(is_on(fit.knots, nearby.nearest), _score_jumps(fit, nearby)[:, NEAREST], 0)
    left = jnp.where(fit.knots > nearby.nearest, fit.score - jump, fit.score)
    return jnp.stack([left, left + jump], axis=1)


def _score_jumps(fit: KnotFit, nearby: Nearby) -> Float[Array, "k window"]:
    """What a knot's score gains as it passes each point from left to right."""
    slopes = (jnp.diff(fit.coef) / nonzero(gaps_of(fit.knots)))[:, None]
    offsets = nearby.x - fit.knots[:, None]
    fitted = fit.coef[1:-1, None] + offsets * jnp.where(offsets < 0, slopes[:-1], slopes[1:])
    return (slopes[1:] - slopes[:-1]) * nearby.w * (nearby.y - fitted)


def share_before_kink(knots: Array, move: Array, nearby: Nearby, block: Array) -> Float[Array, " k"]:
    """How much of each block's move takes it to the last data x that it passes, if it passes only a few."""
    target = knots + move
    is_short = (target > nearby.x[:, 0]) & (target < nearby.x[:, -1])
    shares = (nearby.x - knots[:, None]) / nonzero(move)[:, None]
    is_passed = (shares > 0) & (shares < 1) & ~is_on(knots[:, None], nearby.x) & is_short[:, None]
    own = jnp.where(is_passed.any(1), jnp.where(is_passed, shares, 0).max(1), 1)
    return jnp.where(block[:, None] == block[None], own[None], 1).min(1)


def best_hops(rules: Rules, fit: KnotFit, scores: Array, nearby: Nearby) -> tuple[Array, Array]:
    """For each knot alone, the best move to between any two nearby points, and its predicted reduction.

    Noise leaves many shallow optima a few points apart. The Gauss-Newton model sees past them once it is
    given the jumps in the score.
    """
    offsets = nearby.x - fit.knots[:, None]
    jumps = _score_jumps(fit, nearby)
    is_behind = (offsets < 0) & ~is_on(fit.knots[:, None], nearby.x)

    def passed(values: Array) -> Array:
        return jnp.cumsum(values, axis=1)[:, :-1] - (values * is_behind).sum(1, keepdims=True)

    score = scores[:, :1] + passed(jumps)
    curvature = abs(fit.curvature.diagonal())[:, None]
    room = (gaps_of(fit.knots) - rules.min_gap)[:, None]
    low = jnp.maximum(offsets[:, :-1], -room[:-1])
    high = jnp.minimum(offsets[:, 1:], room[1:])
    moves = jnp.clip(score / nonzero(curvature), low, high)
    reductions = 2 * (score * moves - passed(jumps * offsets)) - curvature * moves**2
    reductions = jnp.where(low < high, reductions, 0)
    return moves[jnp.arange(len(moves)), reductions.argmax(1)], reductions.max(1)
