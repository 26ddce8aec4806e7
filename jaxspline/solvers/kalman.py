"""The cubic smoothing spline in O(n), as the posterior mean of an integrated Wiener process.

Normal equations with a knot at every x have a condition number of n^4. This filter works in a factored form
whose weights are only ever added, multiplied and divided, so near-ties and any lam are safe, and it starts
exactly from no knowledge at all.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..dispatch import Array, kernel
from ..kernels.bsplines import nonzero
from ..kernels.loops import as_one_kernel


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

    def observe(self, y: Array, w: Array) -> tuple["Belief", Array]:
        """The belief after a row, and what the row adds to the least cost."""
        total, miss = self.level_weight + w, y - self.level
        gain = w / nonzero(total)
        spare, surprise = self.level_weight * gain, miss - self.lever * self.slope
        slope_weight = self.slope_weight + spare * self.lever**2
        slope_gain = spare / nonzero(slope_weight)
        lever = self.lever * self.level_weight / nonzero(total)
        after = Belief(
            total,
            lever,
            self.level + gain * miss,
            slope_weight,
            self.slope + slope_gain * self.lever * surprise,
        )
        return after, self.slope_weight * slope_gain * surprise**2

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


@kernel
def beliefs(series: Series, lam: Array) -> Array:
    """The `Belief` at each x, from that row and those before it, as one row of five."""

    def sweep(series: Series, lam: Array) -> jax.Array:
        def update(belief: Belief, row: Series) -> tuple[Belief, jax.Array]:
            belief = belief.advance(row.step, lam)[0].observe(row.y, row.weight)[0]
            return belief, jnp.stack(belief)

        return jax.lax.scan(update, Belief(*[jnp.zeros_like(lam)] * 5), series)[1]

    return as_one_kernel(sweep, series, lam)


@kernel
def criteria(series: Series, log_lams: Array, *, by: str) -> Array:
    """For REML, the least cost and a log determinant at each lam. Otherwise, the RSS and the edf."""

    def sweep(series: Series, log_lams: Array) -> jax.Array:
        if by == "reml":
            return jnp.stack(_totals(series, log_lams))
        # Both are derivatives in log lam, so no backward pass is needed.
        (cost, _), (penalty, slope) = jax.jvp(
            partial(_totals, series), (log_lams,), (jnp.ones_like(log_lams),)
        )
        return jnp.stack([cost - penalty, 2 - slope])

    return as_one_kernel(sweep, series, log_lams)


def _totals(series: Series, log_lams: Array) -> tuple[Array, Array]:
    lams, zero = jnp.exp(log_lams), jnp.zeros_like(log_lams)

    def update(state: tuple[Belief, Array, Array], row: Series) -> tuple[tuple[Belief, Array, Array], None]:
        belief, kept = state[0].advance(row.step, lams)
        belief, cost = belief.observe(row.y, row.weight)
        return (belief, state[1] + cost, state[2] - jnp.log(kept)), None

    belief, cost, log_det = jax.lax.scan(update, (Belief(*[zero] * 5), zero, zero), series)[0]
    return cost, log_det + jnp.log(belief.level_weight * belief.slope_weight)
