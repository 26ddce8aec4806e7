"""The last descent of `fit_knots` when its search saw only a digest: each step reads all the rows."""

from typing import NamedTuple

import numpy as np

from ..bases._sample import Sample
from ..core.passes import grouped_chunk
from ..dispatch import Array, jitted, namespace, to_host
from ..inputs import Rows
from ..kernels.rows import sum_rows
from ..kernels.sums import Spans, Sums
from ..knots.constraints import is_on
from ..knots.descent import EXACT, first_state, step
from ..knots.rules import NEAREST, Nearby, Rules, window_around
from ..knots.search import capacity_for, padded_knots


class UnitScale(NamedTuple):
    """The map from a basis's boundary to [0, 1], where knots are sought."""

    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def to_unit(self, x: Array) -> np.ndarray:
        return (np.asarray(x) - self.low) / self.width

    def window(self, knots: np.ndarray, sample: Sample) -> np.ndarray:
        """The distinct x around each knot."""
        index = window_around(sample.distinct, self.low + self.width * knots)
        return np.asarray(sample.distinct[index])

    def to_x(self, knots: np.ndarray, sample: Sample) -> np.ndarray:
        """A knot that rests on a data x comes back as exactly that x."""
        nearest = self.window(knots, sample)[:, NEAREST]
        return np.where(is_on(knots, self.to_unit(nearest)), nearest, self.low + self.width * knots)


def polish_on_rows(
    rows: Rows, sample: Sample, scale: UnitScale, rules: Rules, knots: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The knots, and whether they converged. Call it inside `double_precision`."""
    count = len(knots)
    padding = capacity_for(count) - count

    def read(padded: np.ndarray) -> tuple[Sums, Nearby | None]:
        places = scale.to_x(padded[padding:], sample)
        spans = Spans.between(np.r_[scale.low, places, scale.high], rules.degree, len(rows.x))
        sums = sum_rows(grouped_chunk, (spans, rules.center), (rows.y, rows.weights, rows.x))[0]
        sums = Sums(*(np.pad(part[1 : count + 2], ((padding, 0), (0, 0))) for part in sums))
        return sums, _nearby(rows, sample, scale, rules, padded) if rules.has_kinks else None

    trial = padded_knots(knots, padding + count)
    readings = read(trial)
    state = jitted(first_state)(rules, trial, *readings)
    while True:
        state = to_host(jitted(step)(rules, state, *readings))
        if state.is_done(EXACT):
            return np.asarray(state.best.knots[padding:]), bool(state.converged)
        readings = read(np.asarray(state.trial))


def _nearby(rows: Rows, sample: Sample, scale: UnitScale, rules: Rules, knots: np.ndarray) -> Nearby:
    """Among so many rows each kink is slight, so only those under a knot are looked up."""
    xp = namespace(rows.x)
    window = scale.window(knots, sample)
    x = scale.to_unit(window)
    y = np.zeros_like(x)
    w = np.zeros_like(x)
    for knot in np.flatnonzero((knots > 0) & is_on(knots, x[:, NEAREST])):
        weights = (rows.x == window[knot, NEAREST]).astype(float)
        if rows.weights is not None:
            weights *= rows.weights
        # The sums were read with the knot exactly on that x.
        x[knot, NEAREST] = knots[knot]
        w[knot, NEAREST] = weights.sum()
        y[knot, NEAREST] = xp.sum(weights * rows.y, where=weights > 0) / w[knot, NEAREST] - rules.center
    return Nearby(x, y, w)
