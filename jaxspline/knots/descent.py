"""Moving knots downhill to a local optimum, on the blocks that the constraints leave free.

The method is that of Marquardt (1963), "An algorithm for least-squares estimation of nonlinear parameters".
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from ..control import iterate, seldom, select
from ..dispatch import Array
from ..kernels.sums import Spans, Sums, add_by, span_sums
from ..linalg.lapack import cholesky, solve_transposed, solve_upper
from .constraints import ActiveSet, active_set, share_before_gap, spaced
from .kinks import best_hops, one_sided_scores, share_before_kink
from .projection import KnotFit, evaluate_knots
from .rules import Nearby, Points, Rules

_FIRST_DAMPING = 0.15
# A step is good if it gains this share of what was predicted.
_GOOD_GAIN = 0.25
# What multiplies the damping after a good step, a poor one, and one that gains nothing.
_AFTER_GOOD = 0.3
_AFTER_POOR = 1.5
_AFTER_FAILURE = 6.0
# Even a knot with no curvature is damped, as if a move across its B-splines cost this share of the RSS.
_LEAST_CURVATURE = 0.1
# Knots are at an optimum if an undamped step would gain under this share of the RSS, or so many roundings.
_STATIONARY = 1e-7
_STATIONARY_ROUNDINGS = 100


class Budget(NamedTuple):
    """The most steps of a descent, and the share of the RSS that a step must be predicted to gain."""

    steps: Int[Array, ""] | int
    tolerance: Float[Array, ""] | float


QUICK = Budget(4, 1e-3)
CAREFUL = Budget(12, 1e-4)
EXACT = Budget(500, 1e-10)


class LMState(NamedTuple):
    """The best fit so far, and the knots to try next.

    Attributes:
        scores: The best fit's, to each side.
        is_guarded: The knots that stay where the range guard stopped them.
        is_hopping: The knot, if any, that the trial takes past some kinks.
        has_hopped: The knots that have tried that in vain.
        predicted_reduction: In the RSS, by the trial.
        full_reduction: The same, had the step not been cut short at a constraint.
    """

    best: KnotFit
    nearby: Nearby | None
    scores: Float[Array, "k 2"]
    active: ActiveSet
    is_guarded: Bool[Array, " k"]
    is_hopping: Bool[Array, " k"]
    has_hopped: Bool[Array, " k"]
    trial: Float[Array, " k"]
    damping: Float[Array, ""]
    predicted_reduction: Float[Array, ""]
    full_reduction: Float[Array, ""]
    steps: Int[Array, ""]

    def is_done(self, budget: Budget) -> Bool[Array, ""]:
        least = budget.tolerance * self.best.cost + self.best.rounding
        is_spent = (self.steps > 0) & ~(self.full_reduction > least)
        return is_spent | (self.steps >= budget.steps)

    @property
    def converged(self) -> Bool[Array, ""]:
        """Heavy damping makes any step gain little, so that is no sign of an optimum."""
        is_stationary = self.full_reduction * (1 + self.damping) <= _negligible(self.best)
        return is_stationary & (self.best.cost < float("inf"))


def _negligible(fit: KnotFit) -> Float[Array, ""]:
    return _STATIONARY * fit.cost + _STATIONARY_ROUNDINGS * fit.rounding


def spans_of(rules: Rules, knots: Array) -> Spans:
    return Spans.between(rules.frame(knots).breaks, rules.degree, 0)


def descend(rules: Rules, points: Points, knots: Float[Array, " k"], budget: Budget) -> LMState:
    def read(knots: Array) -> tuple[Sums, Nearby | None]:
        sums = Sums(*(part[1:-1] for part in span_sums(spans_of(rules, knots), *points)))
        return sums, points.near(knots) if rules.has_kinks else None

    def advance(state: LMState) -> LMState:
        return step(rules, state, *read(state.trial))

    first = first_state(rules, knots, *jax.eval_shape(read, knots))
    return iterate(jnp, advance, partial(LMState.is_done, budget=budget), first)


def first_state(rules: Rules, knots: Array, sums: Sums, nearby: Nearby | None) -> LMState:
    """`sums` and `nearby` give only their shapes."""
    shapes = (jax.eval_shape(evaluate_knots, rules, knots, sums), nearby)
    blank, nearby = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    zero = blank.cost
    none = jnp.zeros(len(knots), bool)
    return LMState(
        best=blank._replace(cost=zero + jnp.inf),
        nearby=nearby,
        scores=one_sided_scores(blank, None),
        active=ActiveSet(jnp.zeros(len(knots) + 1, bool), none, blank.score),
        is_guarded=none,
        is_hopping=none,
        has_hopped=none,
        trial=spaced(knots, knots > 0, none, rules.min_gap),
        damping=zero + _FIRST_DAMPING,
        predicted_reduction=zero,
        full_reduction=zero,
        steps=jnp.zeros((), "int32"),
    )


def step(rules: Rules, state: LMState, sums: Sums, nearby: Nearby | None) -> LMState:
    """Judge the trial, which these were read at, and propose the next."""
    tried = evaluate_knots(rules, state.trial, sums)
    gain = state.best.cost - tried.cost
    is_good = gain > _GOOD_GAIN * jnp.maximum(state.predicted_reduction, 0)
    factor = jnp.where(is_good, _AFTER_GOOD, jnp.where(gain > 0, _AFTER_POOR, _AFTER_FAILURE))
    damping = jnp.where(state.is_hopping.any(), _FIRST_DAMPING, state.damping * factor)
    has_hopped = state.has_hopped | (state.is_hopping & ~(gain > _negligible(state.best)))
    state = _guarded(state._replace(damping=damping, has_hopped=has_hopped), tried)
    # A short step on to a constraint may gain less than rounding shows, and must still be taken.
    is_accepted = (gain > -tried.rounding) | (state.steps == 0)
    accepted = state._replace(best=tried, nearby=nearby, scores=one_sided_scores(tried, nearby))
    state = _propose(rules, select(jnp, is_accepted, accepted, state), is_cautious=~is_good)
    return _hop_if_settled(rules, state)


def _guarded(state: LMState, tried: KnotFit) -> LMState:
    """If the range guard bars even the shortest step, fix the knot nearest to the trouble, and go on."""
    best = state.best
    is_barred = (tried.cost > best.cost) & (tried.cost - tried.rss > best.cost - best.rss)
    is_stuck = is_barred & (state.full_reduction <= _negligible(best))
    distance = jnp.where(state.active.is_held, jnp.inf, abs(best.knots - tried.excursion))
    is_nearest = jnp.arange(len(distance)) == distance.argmin()
    return state._replace(
        is_guarded=state.is_guarded | (is_stuck & is_nearest),
        damping=jnp.where(is_stuck, _FIRST_DAMPING, state.damping),
    )


def _propose(rules: Rules, state: LMState, is_cautious: Array) -> LMState:
    """A cautious step stops on the constraints that it meets, so that the next one can rest on them."""
    best = state.best
    knots = best.knots
    is_live = knots > 0
    t = rules.frame(knots).t
    reach = t[2 * rules.degree + 1 : -1] - t[1 : len(knots) + 1]
    scale = jnp.where(is_live, abs(best.curvature.diagonal()) + _LEAST_CURVATURE * best.cost / reach**2, 1)
    active = active_set(rules, knots, state.scores, scale, ~is_live | state.is_guarded)
    curvature = jnp.where(active.is_held[:, None] | active.is_held[None], 0, best.curvature)
    full = _block_step(curvature + jnp.diag(state.damping * scale), active)

    move = full
    if state.nearby is not None:
        move = jnp.where(_leaves_on_wrong_side(state.scores, active, full), 0, full)
    move = seldom(is_cautious, partial(_cut_short, rules, state, active, move), move)
    return state._replace(
        active=active,
        trial=spaced(knots + move, is_live, active.is_held, rules.min_gap),
        predicted_reduction=move @ (2 * active.score - curvature @ move),
        full_reduction=full @ (2 * active.score - curvature @ full),
        steps=state.steps + 1,
    )


def _cut_short(rules: Rules, state: LMState, active: ActiveSet, move: Array) -> Float[Array, " k"]:
    knots = state.best.knots
    move = move * share_before_gap(rules, knots, move)
    if state.nearby is None:
        return move
    return move * share_before_kink(knots, move, state.nearby, active.block)


def _hop_if_settled(rules: Rules, state: LMState) -> LMState:
    """At a local optimum, try instead the hop that is predicted to gain most."""
    best = state.best
    nearby = state.nearby
    if nearby is None:
        return state
    no_hop = (jnp.zeros_like(state.is_hopping), state.trial, state.predicted_reduction, state.full_reduction)

    def best_hop() -> tuple[Array, Array, Array, Array]:
        moves, reductions = best_hops(rules, best, state.scores, nearby)
        reductions = jnp.where((best.knots > 0) & ~state.is_guarded & ~state.has_hopped, reductions, 0)
        reduction = reductions.max()
        is_hopping = jnp.arange(len(moves)) == reductions.argmax()
        hop = (is_hopping, best.knots + jnp.where(is_hopping, moves, 0), reduction, reduction)
        return select(jnp, reduction > _negligible(best), hop, no_hop)

    is_hopping, trial, predicted, full = seldom(state.converged, best_hop, no_hop)
    return state._replace(
        is_hopping=is_hopping, trial=trial, predicted_reduction=predicted, full_reduction=full
    )


def _block_step(matrix: Float[Array, "k k"], active: ActiveSet) -> Float[Array, " k"]:
    """Solve for the score, with one unknown for each block."""
    size = len(matrix)
    block = active.block
    reduced = add_by(block, add_by(block, matrix, size).T, size)
    upper = cholesky(reduced + jnp.diag(reduced.diagonal() == 0))
    move = solve_upper(upper, solve_transposed(upper, add_by(block, active.score, size)))
    return jnp.where(active.is_held, 0, move[block])


def _leaves_on_wrong_side(scores: Array, active: ActiveSet, move: Array) -> Bool[Array, " k"]:
    """Whether a block on a kink is pulled by the others to the side for which its score does not hold."""
    is_mate = active.block[:, None] == active.block[None]
    is_on_kink = (is_mate & (scores[:, 0] != scores[:, 1])[None]).any(1)
    return is_on_kink & (jnp.where(is_mate, active.score[None], 0).sum(1) * move < 0)
