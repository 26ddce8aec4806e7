"""The global search for knots on the host: insert greedily, prune back, then exchange them one at a time.

The first two are the stepwise search of Stone, Hansen, Kooperberg and Truong (1997), "Polynomial splines and
their tensor products in extended linear modeling". Jupp (1978), "Approximation to data by splines with free
knots", shows why descent alone is not enough.
"""

from collections.abc import Callable, Iterator
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import jax
import numpy as np

from ..dispatch import Array, jitted, to_host
from .descent import CAREFUL, EXACT, QUICK, Budget
from .moves import KnotState, settle, settle_many
from .rules import Points, Rules

MAX_KNOTS = 128
# Knots are padded to one of these counts, each of which compiles once.
_CAPACITIES = (12, 32, 96, 192)
# Greedy insertion goes past the wanted count by as many again, within these limits.
_FEWEST_SPARE = 3
_MOST_SPARE = 32
# With no count, it goes on to this many times the best count so far and some more, and prunes to a few below.
_OVERSHOOT_FACTOR = 1.5
_OVERSHOOT = 8
_UNDERSHOOT = 4
# If every knot is worth this many times what all the spare ones were, no other arrangement comes near.
_CLEAR_MARGIN = 5
# Costs within this share of each other belong to one optimum.
_SAME_OPTIMUM = 2e-4
_SPANS_TO_INSERT_IN = 3
_SPANS_TO_CLUSTER_IN = 8
_EXCHANGE_ROUNDS = 6
_PERTURBATION_ROUNDS = 3
# Relocations come in batches: a few in each round of perturbation, and more for each step of effort.
_RELOCATIONS = 16
_BATCHES_PER_ROUND = 3
_BATCHES_PER_EFFORT = 4
_BATCH_BUDGET = Budget(30, 1e-5)
_MOST_RELOCATED = 4
_CHANCE_OF_A_POINT = 0.5
_CHANCE_TOGETHER = 0.4
# How far relocated knots scatter: together, in spacings of x; apart, in spacings of the knots.
_SCATTER_TOGETHER = 0.2
_SCATTER_APART = 0.1
# The least place of a real knot, since 0 marks padding.
LEAST_PLACE = 1e-9

_COST = attrgetter("cost")


def capacity_for(count: int) -> int:
    return next(size for size in _CAPACITIES if size >= count)


def padded_knots(knots: Array, size: int) -> np.ndarray:
    return np.concatenate([np.zeros(size - len(knots)), np.sort(knots)])


def search_with_count(
    rules: Rules, points: Points, most: int, count: int, start: np.ndarray | None, effort: int, seed: int
) -> KnotState:
    """`most` is the largest count that the points can carry. Call it inside `double_precision`."""
    spare = min(max(count, _FEWEST_SPARE), _MOST_SPARE)
    fullest = min(count + spare, most)
    search = _Search.of(rules, points, most, capacity_for(fullest))
    found = search.settle(np.zeros(0), QUICK)
    for grown in search.insertions(found, lambda: fullest):
        found = grown
    overfitted = found
    while len(found.knots) > count:
        found = search.drop(found)

    # Even quantiles are a second opinion, and all there is when the least gap leaves no room to insert.
    if start is None:
        start = np.quantile(search.x, np.arange(1, count + 1) / (count + 1))
    starts = [knots for knots in (start, found.knots) if len(knots) == count]
    best = min((search.settle(knots, CAREFUL) for knots in starts), key=_COST)
    spare_worth = best.cost - overfitted.cost
    is_clear = not count or search.drop(best).cost - best.cost > _CLEAR_MARGIN * spare_worth > 0
    best = search.exchange(best)
    # Knots with no point between them have caught each other, as they do in many rival optima (Jupp, 1978).
    is_bunched = (np.diff(np.searchsorted(search.x, best.knots)) == 0).any()
    if is_bunched or not is_clear:
        best = search.perturb(best, np.random.default_rng(seed))
    return search.finish(best, effort, seed)


def search_by_criterion(
    rules: Rules, points: Points, most: int, criterion: Callable[[KnotState], float], effort: int, seed: int
) -> KnotState:
    """As `search_with_count`, for the count at which the criterion is least."""
    search = _Search.of(rules, points, most, _CAPACITIES[1])
    found = search.settle(np.zeros(0), QUICK)
    best = found

    def fullest() -> float:
        return min(_OVERSHOOT_FACTOR * len(best.knots) + _OVERSHOOT, most, MAX_KNOTS)

    for grown in search.insertions(found, fullest):
        found = grown
        best = min(best, found, key=criterion)
    while len(found.knots) > max(len(best.knots) - _UNDERSHOOT, 0):
        found = search.drop(found)
        best = min(found, best, key=criterion)
    best = search.exchange(search.settle(best.knots, CAREFUL))
    while len(best.knots):
        fewer = search.drop(best, CAREFUL)
        if not criterion(fewer) < criterion(best):
            break
        best = fewer
    return search.finish(best, effort, seed)


class _Search(NamedTuple):
    """The moves on one problem. `x` are the real points, and knots are padded to at least `capacity`."""

    rules: Rules
    points: Points
    x: Array
    most: int
    capacity: int

    @classmethod
    def of(cls, rules: Rules, points: Points, most: int, capacity: int) -> "_Search":
        x = points.x[points.w > 0]
        return cls(jax.device_put(rules), jax.device_put(points), x, min(most, _CAPACITIES[-1]), capacity)

    def padded(self, knots: Array) -> np.ndarray:
        return padded_knots(knots, max(self.capacity, capacity_for(len(knots))))

    def settle(self, knots: Array, budget: Budget) -> KnotState:
        found = jitted(settle)(self.rules, self.points, self.padded(knots), _on_device(budget))
        return _trimmed(to_host(found), len(knots))

    def insert(self, found: KnotState, budget: Budget) -> KnotState | None:
        """With the best candidate that the rules allow. None if there is no room."""
        tried = []
        for span in np.argsort(-found.gains)[:_SPANS_TO_INSERT_IN]:
            if found.gains[span] >= 0:
                tried.append(self.settle(np.append(found.knots, found.candidates[span]), budget))
                if tried[-1].cost <= found.cost:
                    break
        return min(tried, key=_COST, default=None)

    def insertions(self, found: KnotState, fullest: Callable[[], float]) -> Iterator[KnotState]:
        """One more knot each time, while there is room and they are fewer than `fullest()`."""
        while len(found.knots) < fullest():
            grown = self.insert(found, QUICK)
            if grown is None:
                return
            found = grown
            yield found

    def drop(self, found: KnotState, budget: Budget = QUICK) -> KnotState:
        """Without the knot that is missed least."""
        return self.settle(np.delete(found.knots, found.losses.argmin()), budget)

    def exchange(self, best: KnotState) -> KnotState:
        """Take out each knot in turn and put it where it helps most, until a whole round gains nothing."""
        count = len(best.knots)
        failures = 0
        for turn in range(_EXCHANGE_ROUNDS * count):
            without = self.settle(np.delete(best.knots, turn % count), QUICK)
            again = self.insert(without, CAREFUL) or best
            failures = 0 if _clearly_better(again, best) else failures + 1
            best = min(best, again, key=_COST)
            if failures == count:
                break
        return best

    def perturb(self, best: KnotState, rng: np.random.Generator) -> KnotState:
        """Moves of several knots at once, until a round of them gains nothing."""
        for _ in range(_PERTURBATION_ROUNDS):
            before = best
            clustered = self.cluster(best)
            if _clearly_better(clustered, best):
                best = self.exchange(clustered)
            for _ in range(_BATCHES_PER_ROUND):
                others = [self.settle(knots, CAREFUL) for knots in self.relocations(best, rng)]
                best = self.challenge(best, others)
            if not _clearly_better(best, before):
                break
        return best

    def finish(self, best: KnotState, effort: int, seed: int) -> KnotState:
        """Spend any further effort, and then descend all the way."""
        rng = np.random.default_rng([1, seed])
        count = len(best.knots)
        for _ in range(_BATCHES_PER_EFFORT * (effort - 1) if count else 0):
            starts = np.array([self.padded(knots) for knots in self.relocations(best, rng)])
            batch = to_host(jitted(settle_many)(self.rules, self.points, starts, _BATCH_BUDGET))
            others = [_trimmed(KnotState(*each), count) for each in zip(*batch, strict=True)]
            winner = self.challenge(best, others)
            best = self.perturb(winner, rng) if _clearly_better(winner, best) else winner
        return self.settle(best.knots, EXACT)

    def challenge(self, best: KnotState, others: list[KnotState]) -> KnotState:
        """Work on the best of the others that did not just fall back into the same optimum."""
        others = [other for other in others if _clearly_better(other, best) or _clearly_better(best, other)]
        if not others:
            return best
        return min(best, self.exchange(min(others, key=_COST)), key=_COST)

    def cluster(self, best: KnotState) -> KnotState:
        """The best of many tries that add a few close knots, as a kink or a jump needs, and prune as many."""
        tried = [best]
        most_added = min(self.rules.degree + 1, self.most - len(best.knots))
        for place in best.candidates[np.argsort(-best.gains)[:_SPANS_TO_CLUSTER_IN]]:
            row = np.clip(np.searchsorted(self.x, place), 1, len(self.x) - 1)
            for added in range(2, most_added + 1):
                close = np.linspace(self.x[row - 1], self.x[row], added + 2)[1:-1]
                found = self.settle(np.r_[best.knots, close], QUICK)
                for _ in range(added):
                    found = self.drop(found)
                tried.append(self.settle(found.knots, CAREFUL))
        return min(tried, key=_COST)

    def relocations(self, best: KnotState, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Starts in which a few knots move, apart or together, to near a random point or another knot."""
        count = len(best.knots)
        for moved in rng.integers(1, min(count, _MOST_RELOCATED) + 1, _RELOCATIONS):
            at_point = rng.random(moved) < _CHANCE_OF_A_POINT
            places = np.where(at_point, rng.choice(self.x, moved), rng.choice(best.knots, moved))
            if rng.random() < _CHANCE_TOGETHER:
                places = places[0] + rng.normal(0, _SCATTER_TOGETHER / len(self.x), moved)
            else:
                places = places + rng.normal(0, _SCATTER_APART / count, moved)
            yield np.r_[rng.permutation(best.knots)[moved:], np.clip(places, LEAST_PLACE, 1)]


@cache
def _on_device(budget: Budget) -> Budget:
    """A search makes thousands of short calls, and each transfer costs as much as a step."""
    return jax.device_put(budget)


def _trimmed(found: KnotState, count: int) -> KnotState:
    padding = len(found.knots) - count
    return KnotState(*(part[padding:] if part.ndim else part for part in found))


def _clearly_better(found: KnotState, best: KnotState) -> bool:
    return bool(found.cost < (1 - _SAME_OPTIMUM) * best.cost)
