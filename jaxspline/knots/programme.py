"""The search for a given count of knots as a fixed programme of moves, so that it can be traced.

It is `search` without the choices: several starts, stepwise insertion and deletion as in Stone, Hansen,
Kooperberg and Truong (1997), "Polynomial splines and their tensor products in extended linear modeling",
and then an exchange of each knot. One loop makes every move, so the descent compiles once.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..control import iterate, select
from ..dispatch import Array
from .descent import CAREFUL, EXACT, QUICK, Budget, LMState, descend
from .moves import KnotState, priced
from .rules import Points, Rules

_QUANTILE_STARTS = 6
_SPARE_KNOTS = 3
_EXCHANGE_ROUNDS = 2


class _Kind(enum.IntEnum):
    """Where a move starts from."""

    BEST = 0
    QUANTILES = 1
    BEST_LESS_ONE = 2
    LAST_PLUS_ONE = 3
    LAST_LESS_ONE = 4


class _Move(NamedTuple):
    """`levels` are those of the quantiles, with 0 for no knot. `dropped` is the place of the knot to drop."""

    kind: _Kind
    budget: Budget
    levels: np.ndarray
    dropped: int = 0


class _Progress(NamedTuple):
    turn: Int[Array, ""]
    last: KnotState
    descent: LMState
    best_knots: Float[Array, " size"]
    best_cost: Float[Array, ""]


def search_knots(
    rules: Rules, points: Points, start: Float[Array, " k"], is_global: Bool[Array, ""]
) -> LMState:
    """The descent that ends on the best knots, which are padded. Unless `is_global`, it is the only move."""
    count = len(start)
    moves = _programme(count)
    table = jax.tree.map(lambda *entries: jnp.asarray(np.array(entries)), *moves)

    def make_move(progress: _Progress) -> _Progress:
        move = jax.tree.map(lambda column: column[progress.turn], table)
        descent = descend(rules, points, _start_of(move, progress, points, count), move.budget)
        last = priced(rules, points, descent)
        is_better = ((last.knots > 0).sum() == count) & (last.cost < progress.best_cost)
        best = select(jnp, is_better, (last.knots, last.cost), (progress.best_knots, progress.best_cost))
        return _Progress(progress.turn + 1, last, descent, *best)

    knots = jnp.pad(start, (_SPARE_KNOTS, 0))
    descent = jax.eval_shape(descend, rules, points, knots, QUICK)
    shapes = (jax.eval_shape(priced, rules, points, descent), descent)
    last, descent = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    turn = jnp.where(is_global, 0, len(moves) - 1)
    first = _Progress(turn, last, descent, knots, jnp.asarray(np.inf, knots.dtype))
    return iterate(jnp, make_move, lambda progress: progress.turn == len(moves), first).descent


def _programme(count: int) -> list[_Move]:
    none = np.zeros(count + _SPARE_KNOTS)
    moves = [_Move(_Kind.BEST, CAREFUL, none)]
    moves += [_Move(_Kind.QUANTILES, CAREFUL, np.pad(row, (_SPARE_KNOTS, 0))) for row in _stratified(count)]
    moves += [_Move(_Kind.QUANTILES, QUICK, none)]
    moves += [_Move(_Kind.LAST_PLUS_ONE, QUICK, none)] * (count + _SPARE_KNOTS)
    moves += [_Move(_Kind.LAST_LESS_ONE, QUICK, none)] * (_SPARE_KNOTS - 1)
    moves += [_Move(_Kind.LAST_LESS_ONE, CAREFUL, none)]
    for dropped in list(range(_SPARE_KNOTS, len(none))) * _EXCHANGE_ROUNDS:
        moves += [_Move(_Kind.BEST_LESS_ONE, QUICK, none, dropped), _Move(_Kind.LAST_PLUS_ONE, CAREFUL, none)]
    return [*moves, _Move(_Kind.BEST, EXACT, none)]


def _stratified(count: int) -> Float[np.ndarray, "starts k"]:
    """Levels that together cover (0, 1) evenly: half the starts are spread out, and half are bunched."""
    each = _QUANTILE_STARTS // 2
    levels = (np.arange(each * count) + 0.5) / (each * count)
    return np.concatenate([levels.reshape(count, each).T, levels.reshape(each, count)])


def _start_of(move: _Move, progress: _Progress, points: Points, count: int) -> Float[Array, " size"]:
    last = progress.last
    place = jnp.arange(len(last.knots))
    is_live = last.knots > 0
    ranks = move.levels * (points.w > 0).sum()
    quantiles = jnp.maximum(points.x[ranks.astype("int32")], np.finfo(points.x.dtype).eps)
    # The first place is padding whenever a knot is to be added.
    grown = jnp.where(place == 0, last.candidates[last.gains.argmax()], last.knots)
    pruned = jnp.where(place == jnp.where(is_live, last.losses, jnp.inf).argmin(), 0, last.knots)
    starts = {
        _Kind.BEST: progress.best_knots,
        _Kind.QUANTILES: jnp.where(move.levels > 0, quantiles, 0),
        _Kind.BEST_LESS_ONE: jnp.where(place == move.dropped, 0, progress.best_knots),
        _Kind.LAST_PLUS_ONE: jnp.where(last.gains.max() >= 0, grown, last.knots),
        _Kind.LAST_LESS_ONE: jnp.where(is_live.sum() > count, pruned, last.knots),
    }
    return jnp.sort(jnp.stack([starts[kind] for kind in _Kind])[move.kind])
