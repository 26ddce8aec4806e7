"""The global search for knots: insert greedily, prune back, then exchange knots one at a time."""

from collections.abc import Callable, Iterator

import jax
import numpy as np

from ..dispatch import Array, jitted, to_host
from .descent import Rules
from .moves import Points, Settled, settle, settle_many

MAX_KNOTS = 128
_CAPACITIES = (12, 32, 96, 192)
_RELOCATIONS = 16
# The most steps of a polish, and the share of the RSS that a step must promise.
_QUICK, _CAREFUL, _EXACT = (4, 1e-3), (12, 1e-4), (200, 1e-10)


def capacity_for(count: int) -> int:
    return next(size for size in _CAPACITIES if size >= count)


def padded_knots(knots: Array, size: int) -> np.ndarray:
    return np.concatenate([np.zeros(size - len(knots)), np.sort(knots)])


class KnotSearch:
    """Call it inside `double_precision`. `most` is the largest count that the points can carry."""

    def __init__(self, rules: Rules, points: Points, most: int) -> None:
        self.x = points.x[points.w > 0]
        self.rules, self.points = jax.device_put((rules, points))
        self.most, self.size = min(most, _CAPACITIES[-1]), 0

    def with_count(self, count: int, start: np.ndarray | None, effort: int, seed: int) -> Settled:
        spare = min(count + min(max(count, 3), 32), self.most)
        self.size = capacity_for(spare)
        found = self.settle(np.zeros(0), _QUICK)
        while len(found.knots) < spare and (grown := self.insert(found, _QUICK)):
            found = grown
        lavish = found
        while len(found.knots) > count:
            found = self.drop(found)
        # Even quantiles are a second opinion, and all there is when the least gap leaves no room to insert.
        starts = [np.quantile(self.x, np.arange(1, count + 1) / (count + 1)) if start is None else start]
        starts += [found.knots] * (len(found.knots) == count)
        best = _cheapest([self.settle(knots, _CAREFUL) for knots in starts])
        # If every knot is worth far more than all the spare ones were, no other arrangement comes near.
        is_clear = not count or self.drop(best).cost - best.cost > 5 * (best.cost - lavish.cost) > 0
        best = self.exchange(best)
        return self.finish(best if is_clear else self.shake(best, np.random.default_rng(seed)), effort, seed)

    def by_score(self, score: Callable[[Settled], float], effort: int, seed: int) -> Settled:
        """The count is the one of least score."""
        self.size, most = _CAPACITIES[1], min(self.most, MAX_KNOTS)
        found = best = self.settle(np.zeros(0), _QUICK)
        while len(found.knots) < min(1.5 * len(best.knots) + 8, most) and (
            grown := self.insert(found, _QUICK)
        ):
            found, best = grown, min(best, grown, key=score)
        while len(found.knots) > max(len(best.knots) - 4, 0):
            found = self.drop(found)
            best = min(found, best, key=score)
        best = self.exchange(self.settle(best.knots, _CAREFUL))
        while len(best.knots) and score(fewer := self.drop(best, _CAREFUL)) < score(best):
            best = fewer
        return self.finish(best, effort, seed)

    def shake(self, best: Settled, rng: np.random.Generator) -> Settled:
        """Moves of several knots at once, until a round of them gains nothing."""
        for _ in range(3):
            before = best
            if _clearly_better(other := self.cluster(best), best):
                best = self.exchange(other)
            for _ in range(3):
                others = [self.settle(knots, _CAREFUL) for knots in self.relocations(best, rng)]
                best = self.rival(best, others)
            if not _clearly_better(best, before):
                break
        return best

    def finish(self, best: Settled, effort: int, seed: int) -> Settled:
        rng, count = np.random.default_rng([1, seed]), len(best.knots)
        for _ in range(4 * (effort - 1) if count else 0):
            starts = np.array([padded_knots(knots, self.size) for knots in self.relocations(best, rng)])
            batch = to_host(jitted(settle_many)(self.rules, self.points, starts, 30, 1e-5))
            other = self.rival(best, [_trimmed(Settled(*each), count) for each in zip(*batch, strict=True)])
            best = self.shake(other, rng) if _clearly_better(other, best) else other
        return self.settle(best.knots, _EXACT)

    def rival(self, best: Settled, others: list[Settled]) -> Settled:
        """Work on the best of the others that did not just fall back into the same optimum."""
        others = [other for other in others if _clearly_better(other, best) or _clearly_better(best, other)]
        return _cheapest([best, self.exchange(_cheapest(others))]) if others else best

    def settle(self, knots: Array, limits: tuple[int, float]) -> Settled:
        self.size = max(self.size, capacity_for(len(knots)))
        found = to_host(jitted(settle)(self.rules, self.points, padded_knots(knots, self.size), *limits))
        return _trimmed(found, len(knots))

    def insert(self, found: Settled, limits: tuple[int, float]) -> Settled | None:
        """With the best offer that the rules allow. None if there is no room."""
        tried = []
        for span in np.argsort(-found.gains)[:3]:
            if found.gains[span] >= 0:
                tried.append(self.settle(np.append(found.knots, found.offers[span]), limits))
                if tried[-1].cost <= found.cost:
                    break
        return _cheapest(tried) if tried else None

    def drop(self, found: Settled, limits: tuple[int, float] = _QUICK) -> Settled:
        """Without the knot that is missed least."""
        return self.settle(np.delete(found.knots, found.losses.argmin()), limits)

    def exchange(self, best: Settled) -> Settled:
        """Take out each knot in turn and put it where it helps most, until a whole round gains nothing."""
        count, failures, turn = len(best.knots), 0, 0
        while failures < count and turn < 6 * count:
            without = self.settle(np.delete(best.knots, turn % count), _QUICK)
            again = self.insert(without, _CAREFUL)
            failures, turn = failures + 1, turn + 1
            if again and again.cost < best.cost:
                failures, best = 0 if _clearly_better(again, best) else failures, again
        return best

    def cluster(self, best: Settled) -> Settled:
        """The best of many tries that add a few close knots, as a kink or a jump needs, and prune as many."""
        tried = [best]
        for place in best.offers[np.argsort(-best.gains)[:8]]:
            row = np.clip(np.searchsorted(self.x, place), 1, len(self.x) - 1)
            for extra in range(2, min(self.rules.degree + 1, self.most - len(best.knots)) + 1):
                close = np.linspace(self.x[row - 1], self.x[row], extra + 2)[1:-1]
                found = self.settle(np.r_[best.knots, close], _QUICK)
                for _ in range(extra):
                    found = self.drop(found)
                tried.append(self.settle(found.knots, _CAREFUL))
        return _cheapest(tried)

    def relocations(self, best: Settled, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Starts in which a few knots move, apart or together, to near a random row or another knot."""
        count = len(best.knots)
        for moved in rng.integers(1, min(count, 4) + 1, _RELOCATIONS):
            places = np.where(
                rng.random(moved) < 0.5, rng.choice(self.x, moved), rng.choice(best.knots, moved)
            )
            together = rng.random() < 0.4
            places = (
                places[0] + rng.normal(0, 0.2 / len(self.x), moved)
                if together
                else places + rng.normal(0, 0.1 / count, moved)
            )
            places = np.clip(places, 1e-9, 1)
            yield np.r_[rng.permutation(best.knots)[moved:], places]


def _trimmed(found: Settled, count: int) -> Settled:
    spare = len(found.knots) - count
    return Settled(found.knots[spare:], found.cost, *(part[spare:] for part in found[2:]))


def _clearly_better(found: Settled, best: Settled) -> bool:
    return bool(found.cost < (1 - 2e-4) * best.cost)


def _cheapest(found: list[Settled]) -> Settled:
    return min(found, key=lambda each: each.cost)
