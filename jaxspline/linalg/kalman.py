"""The cubic smoothing spline in O(n), as the posterior mean of an integrated Wiener process.

Normal equations with a knot at every x have a condition number of n^4. This filter works in a factored form
whose weights are only ever added, multiplied and divided, so near-ties and any lam are safe, and it starts
exactly from no knowledge at all.

XLA dispatches each operation of each step of a loop, which costs far more than one row's arithmetic. So the
rows are cut into segments that are filtered side by side, each as a function of its unknown first state, and
then joined in order (Särkkä and García-Fernández, "Temporal parallelization of Bayesian smoothers", 2021).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..dispatch import Array, kernel, pad
from ..kernels.bsplines import nonzero

# How many filters run side by side: enough to hide the dispatch, and few enough to stay in cache.
_FILTERS = 8192


class Belief(NamedTuple):
    """What the rows on one side say of the value f and the slope g at a point.

    It is the cost `level_weight * (f - lever * g - level)^2 + slope_weight * (g - slope)^2`.
    """

    level_weight: Array
    lever: Array
    level: Array
    slope_weight: Array
    slope: Array

    def advance(self, step: Array, lam: Array) -> tuple["Belief", Array]:
        """The belief `step` further on, and the factor by which the weights' product fell."""
        drift, arm = step * (1 / lam), self.lever + step / 2
        kept = 1 / (1 + self.slope_weight * drift)
        level_kept = 1 / (1 + self.level_weight * drift * (arm**2 * kept + step**2 / 12))
        level = self.level + arm * self.slope_weight * drift * kept * self.slope
        moved = Belief(
            self.level_weight * level_kept, step / 2 + kept * arm, level, self.slope_weight * kept, self.slope
        )
        return moved, kept * level_kept

    def observe(
        self, y: Array, w: Array, of_value: Array | float = 1.0, of_slope: Array | float = 0.0
    ) -> tuple["Belief", Array]:
        """The belief after a row `y = of_value * f + of_slope * g`, and what it adds to the least cost."""
        total = self.level_weight + w * of_value**2
        share = w / nonzero(total)
        miss = y - of_value * self.level
        level = (self.level_weight * self.level + w * of_value * y) / nonzero(total)
        lever = (self.lever * self.level_weight - w * of_value * of_slope) / nonzero(total)

        # What the level leaves of the row speaks of the slope.
        spare = jnp.where(total > 0, self.level_weight * share, w)
        arm = of_slope + of_value * self.lever
        surprise = miss - arm * self.slope
        slope_weight = self.slope_weight + spare * arm**2
        slope_gain = spare / nonzero(slope_weight)
        # A weighted mean, since near-ties can leave a huge slope that a correction would have to cancel.
        slope = (self.slope_weight * self.slope + spare * arm * miss) / nonzero(slope_weight)
        return Belief(total, lever, level, slope_weight, slope), self.slope_weight * slope_gain * surprise**2

    def meet(self, other: "Belief") -> "Belief":
        """Join the beliefs from the left and from the right, whose slope has the opposite sign."""
        total = self.level_weight + other.level_weight
        ours, theirs = self.level_weight / total, other.level_weight / total
        spare, reach = self.level_weight * theirs, self.lever + other.lever
        slope_weight = self.slope_weight + other.slope_weight + spare * reach**2
        pull = (
            self.slope_weight * self.slope
            - other.slope_weight * other.slope
            + spare * reach * (other.level - self.level)
        )
        lever, level = ours * self.lever - theirs * other.lever, ours * self.level + theirs * other.level
        return Belief(total, lever, level, slope_weight, pull / slope_weight)


class Series(NamedTuple):
    """Distinct x as the step from the one before, with its mean y and total weight. Zeros are padding."""

    step: Array
    y: Array
    weight: Array


class _State(NamedTuple):
    """A value and a slope."""

    value: Array
    slope: Array

    def advance(self, step: Array) -> "_State":
        return _State(self.value + step * self.slope, self.slope)

    def plus(self, other: "_State", times: Array) -> "_State":
        return _State(self.value + times * other.value, self.slope + times * other.slope)


class _Covariance(NamedTuple):
    """Of a `_State`. It carries its determinant, so that no step has to subtract."""

    value: Array
    cross: Array
    slope: Array
    det: Array

    def advance(self, step: Array, lam: Array) -> "_Covariance":
        drift = step * (1 / lam)
        value = self.value + step * (2 * self.cross + step * (self.slope + drift / 3))
        cross = self.cross + step * (self.slope + drift / 2)
        det = self.det + drift * (self.value + step * (self.cross + step * (self.slope / 3 + drift / 12)))
        return _Covariance(value, cross, self.slope + drift, det)

    def observe(self, w: Array) -> tuple["_Covariance", Array]:
        """The covariance after a row, and the share of the value's variance that is kept."""
        kept = 1 / (1 + w * self.value)
        slope = (self.slope + w * self.det) * kept
        return _Covariance(self.value * kept, self.cross * kept, slope, self.det * kept), kept

    def widened(self, direction: _State, variance: Array) -> "_Covariance":
        """With independent noise along one direction."""
        lever = self.cross / nonzero(self.slope)
        across = self.slope * (direction.value - lever * direction.slope) ** 2
        along = self.det / nonzero(self.slope) * direction.slope**2
        return _Covariance(
            self.value + variance * direction.value**2,
            self.cross + variance * direction.value * direction.slope,
            self.slope + variance * direction.slope**2,
            self.det + variance * (across + along),
        )


class _Segment(NamedTuple):
    """A run of rows, as a function of the value f and the slope g just before it.

    Its last state has the mean `offset + f * per_value + g * per_slope`.

    Attributes:
        evidence: What the rows say of f and g.
        cost: The least cost of the rows.
        log_det: What they add to the log determinant, when f and g are known.
    """

    offset: _State
    per_value: _State
    per_slope: _State
    covariance: _Covariance
    evidence: Belief
    cost: Array
    log_det: Array

    @classmethod
    def empty(cls, zero: Array) -> "_Segment":
        return cls(
            offset=_State(zero, zero),
            per_value=_State(zero + 1, zero),
            per_slope=_State(zero, zero + 1),
            covariance=_Covariance(zero, zero, zero, zero),
            evidence=Belief(zero, zero, zero, zero, zero),
            cost=zero,
            log_det=zero,
        )

    def extended(self, row: Series, lam: Array) -> "_Segment":
        offset = self.offset.advance(row.step)
        per_value = self.per_value.advance(row.step)
        per_slope = self.per_slope.advance(row.step)
        covariance, kept = self.covariance.advance(row.step, lam).observe(row.weight)
        miss = row.y - offset.value
        evidence, cost = self.evidence.observe(miss, row.weight * kept, per_value.value, per_slope.value)
        gain = _State(row.weight * covariance.value, row.weight * covariance.cross)

        def corrected(effect: _State) -> _State:
            return _State(effect.value * kept, effect.slope - gain.slope * effect.value)

        return _Segment(
            offset=offset.plus(gain, miss),
            per_value=corrected(per_value),
            per_slope=corrected(per_slope),
            covariance=covariance,
            evidence=evidence,
            cost=self.cost + cost,
            log_det=self.log_det - jnp.log(kept),
        )

    def carry(self, belief: Belief) -> tuple[Belief, Array, Array]:
        """From the belief before the rows to that after them, with their cost and log determinant."""
        evidence = self.evidence
        belief, level_cost = belief.observe(evidence.level, evidence.level_weight, 1.0, -evidence.lever)
        belief, slope_cost = belief.observe(evidence.slope, evidence.slope_weight, 0.0, 1.0)

        # The level and the slope are independent, and each moves the last state along one direction.
        per_slope = self.per_slope.plus(self.per_value, belief.lever)
        mean = self.offset.plus(self.per_value, belief.level).plus(per_slope, belief.slope)
        covariance = self.covariance.widened(per_slope, 1 / belief.slope_weight)
        covariance = covariance.widened(self.per_value, 1 / belief.level_weight)

        lever = covariance.cross / covariance.slope
        level = mean.value - lever * mean.slope
        after = Belief(covariance.slope / covariance.det, lever, level, 1 / covariance.slope, mean.slope)
        log_det = jnp.log(belief.level_weight * belief.slope_weight * covariance.det)
        return after, self.cost + level_cost + slope_cost, self.log_det + log_det


@kernel
def beliefs(series: Series, lam: Array) -> Array:
    """The `Belief` at each x, from that row and those before it, as one row of five."""

    def update(belief: Belief, row: Series) -> tuple[Belief, jax.Array]:
        belief, _ = belief.advance(row.step, lam)
        belief, _ = belief.observe(row.y, row.weight)
        return belief, jnp.stack(belief, axis=-1)

    rows = _in_segments(series, _FILTERS)
    starts, _, _ = _filter(rows, lam)
    _, states = jax.lax.scan(update, starts, rows)
    return states.swapaxes(0, 1).reshape(-1, len(starts))[: len(series.y)]


@kernel
def criteria(series: Series, log_lams: Array, *, by: str) -> Array:
    """For REML, the least cost and a log determinant at each lam. Otherwise, the RSS and the edf."""
    rows = _in_segments(series, _FILTERS // len(log_lams))

    def totals(log_lams: Array) -> tuple[Array, Array]:
        return _filter(rows, jnp.exp(log_lams))[1:]

    if by == "reml":
        return jnp.stack(totals(log_lams))
    # Both are derivatives in log lam, so no backward pass is needed.
    (cost, _), (penalty, slope) = jax.jvp(totals, (log_lams,), (jnp.ones_like(log_lams),))
    return jnp.stack([cost - penalty, 2 - slope])


def _in_segments(series: Series, most: int) -> Series:
    """Each column in the shape (rows of a segment, segments). The first segment can fix a line."""
    size = len(series.y)
    count = max(1, min(most, math.isqrt(size)))
    length = math.ceil(size / count)
    return Series(*(pad(column, count * length).reshape(count, length).T for column in series))


def _filter(rows: Series, lam: Array) -> tuple[Belief, Array, Array]:
    """The belief before each segment, the least cost and the log determinant, for each lam."""
    shape = (*jnp.shape(lam), rows.y.shape[1])

    def extend(segments: _Segment, row: Series) -> tuple[_Segment, None]:
        row = Series(*(jnp.broadcast_to(column, shape) for column in row))
        return segments.extended(row, lam[..., None]), None

    def join(belief: Belief, segment: _Segment) -> tuple[Belief, tuple[Belief, Array, Array]]:
        after, cost, log_det = segment.carry(belief)
        return after, (belief, cost, log_det)

    segments, _ = jax.lax.scan(extend, _Segment.empty(jnp.zeros(shape, lam.dtype)), rows)
    segments = jax.tree.map(jnp.transpose, segments)
    ignorance = _Segment.empty(jnp.zeros_like(lam)).evidence
    last, (starts, costs, log_dets) = jax.lax.scan(join, ignorance, segments)
    return starts, costs.sum(0), log_dets.sum(0) + jnp.log(last.level_weight * last.slope_weight)
