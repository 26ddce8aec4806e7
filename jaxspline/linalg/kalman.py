"""The cubic smoothing spline in O(n), as the posterior mean of an integrated Wiener process.

That view is from Wahba (1978), "Improper priors, spline smoothing and the problem of guarding against model
errors in regression", and its filter from Wecker and Ansley (1983), "The signal extraction approach to
nonlinear regression and spline smoothing".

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
from jaxtyping import Float

from ..dispatch import Array, kernel, pad
from ..kernels.bsplines import nonzero

# How many filters run side by side: enough to hide the dispatch, and few enough to stay in cache.
_FILTERS = 8192


class InformationState(NamedTuple):
    """What the rows on one side say of the value f and the slope g at a point, in factored information form.

    It is the cost `level_precision * (f - coupling * g - level)^2 + slope_precision * (g - slope)^2`.
    """

    level_precision: Array
    coupling: Array
    level: Array
    slope_precision: Array
    slope: Array

    @property
    def information(self) -> tuple[Array, Array, Array]:
        """The factors of the information matrix, which do not depend on y."""
        return self.level_precision, self.coupling, self.slope_precision

    def predict(self, step: Array, lam: Array) -> tuple["InformationState", Array]:
        """The state `step` further on, and the factor by which the product of the precisions fell."""
        diffusion = step * (1 / lam)
        arm = self.coupling + step / 2
        slope_kept = 1 / (1 + self.slope_precision * diffusion)
        level_kept = 1 / (1 + self.level_precision * diffusion * (arm**2 * slope_kept + step**2 / 12))
        predicted = InformationState(
            level_precision=self.level_precision * level_kept,
            coupling=step / 2 + slope_kept * arm,
            level=self.level + arm * self.slope_precision * diffusion * slope_kept * self.slope,
            slope_precision=self.slope_precision * slope_kept,
            slope=self.slope,
        )
        return predicted, slope_kept * level_kept

    def update(
        self, y: Array, w: Array, of_value: Array | float = 1.0, of_slope: Array | float = 0.0
    ) -> tuple["InformationState", Array]:
        """The state after a row `y = of_value * f + of_slope * g`, and what it adds to the least cost."""
        total = self.level_precision + w * of_value**2
        share = w / nonzero(total)
        residual = y - of_value * self.level
        level = (self.level_precision * self.level + w * of_value * y) / nonzero(total)
        coupling = (self.coupling * self.level_precision - w * of_value * of_slope) / nonzero(total)

        # What the level leaves of the row speaks of the slope.
        spare = jnp.where(total > 0, self.level_precision * share, w)
        arm = of_slope + of_value * self.coupling
        innovation = residual - arm * self.slope
        slope_precision = self.slope_precision + spare * arm**2
        slope_gain = spare / nonzero(slope_precision)
        # A weighted mean, since near-ties can leave a huge slope that a correction would have to cancel.
        slope = (self.slope_precision * self.slope + spare * arm * residual) / nonzero(slope_precision)
        cost = self.slope_precision * slope_gain * innovation**2
        return InformationState(total, coupling, level, slope_precision, slope), cost

    def combine(self, other: "InformationState") -> "InformationState":
        """Join the states from the left and from the right, whose slope has the opposite sign."""
        total = self.level_precision + other.level_precision
        ours = self.level_precision / total
        theirs = other.level_precision / total
        spare = self.level_precision * theirs
        arm = self.coupling + other.coupling
        slope_precision = self.slope_precision + other.slope_precision + spare * arm**2
        weighted_slope = (
            self.slope_precision * self.slope
            - other.slope_precision * other.slope
            + spare * arm * (other.level - self.level)
        )
        coupling = ours * self.coupling - theirs * other.coupling
        level = ours * self.level + theirs * other.level
        return InformationState(total, coupling, level, slope_precision, weighted_slope / slope_precision)


class Series(NamedTuple):
    """Distinct x as the step from the one before, with its mean y and total weight. Zeros are padding."""

    step: Float[Array, "*rows"]
    y: Float[Array, "*rows"]
    weight: Float[Array, "*rows"]


class _Vector(NamedTuple):
    """A value and a slope."""

    value: Array
    slope: Array

    def predict(self, step: Array) -> "_Vector":
        return _Vector(self.value + step * self.slope, self.slope)

    def plus(self, other: "_Vector", times: Array) -> "_Vector":
        return _Vector(self.value + times * other.value, self.slope + times * other.slope)


class _Covariance(NamedTuple):
    """Of a `_Vector`. It carries its determinant, so that no step has to subtract."""

    value: Array
    cross: Array
    slope: Array
    det: Array

    def predict(self, step: Array, lam: Array) -> "_Covariance":
        diffusion = step * (1 / lam)
        value = self.value + step * (2 * self.cross + step * (self.slope + diffusion / 3))
        cross = self.cross + step * (self.slope + diffusion / 2)
        det = self.det + diffusion * (
            self.value + step * (self.cross + step * (self.slope / 3 + diffusion / 12))
        )
        return _Covariance(value, cross, self.slope + diffusion, det)

    def update(self, w: Array) -> tuple["_Covariance", Array]:
        """The covariance after a row, and the share of the value's variance that is kept."""
        kept = 1 / (1 + w * self.value)
        slope = (self.slope + w * self.det) * kept
        return _Covariance(self.value * kept, self.cross * kept, slope, self.det * kept), kept

    def widened(self, direction: _Vector, variance: Array) -> "_Covariance":
        """With independent noise along one direction."""
        coupling = self.cross / nonzero(self.slope)
        across = self.slope * (direction.value - coupling * direction.slope) ** 2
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

    offset: _Vector
    per_value: _Vector
    per_slope: _Vector
    covariance: _Covariance
    evidence: InformationState
    cost: Array
    log_det: Array

    @classmethod
    def empty(cls, zero: Array) -> "_Segment":
        return cls(
            offset=_Vector(zero, zero),
            per_value=_Vector(zero + 1, zero),
            per_slope=_Vector(zero, zero + 1),
            covariance=_Covariance(zero, zero, zero, zero),
            evidence=InformationState(zero, zero, zero, zero, zero),
            cost=zero,
            log_det=zero,
        )

    def extended(self, row: Series, lam: Array) -> "_Segment":
        offset = self.offset.predict(row.step)
        per_value = self.per_value.predict(row.step)
        per_slope = self.per_slope.predict(row.step)
        covariance, kept = self.covariance.predict(row.step, lam).update(row.weight)
        residual = row.y - offset.value
        evidence, cost = self.evidence.update(residual, row.weight * kept, per_value.value, per_slope.value)
        gain = _Vector(row.weight * covariance.value, row.weight * covariance.cross)

        def corrected(effect: _Vector) -> _Vector:
            return _Vector(effect.value * kept, effect.slope - gain.slope * effect.value)

        return _Segment(
            offset=offset.plus(gain, residual),
            per_value=corrected(per_value),
            per_slope=corrected(per_slope),
            covariance=covariance,
            evidence=evidence,
            cost=self.cost + cost,
            log_det=self.log_det - jnp.log(kept),
        )

    def carry(self, state: InformationState) -> tuple[InformationState, Array, Array]:
        """From the state before the rows to that after them, with their cost and log determinant."""
        evidence = self.evidence
        state, level_cost = state.update(evidence.level, evidence.level_precision, 1.0, -evidence.coupling)
        state, slope_cost = state.update(evidence.slope, evidence.slope_precision, 0.0, 1.0)

        # The level and the slope are independent, and each moves the last state along one direction.
        per_slope = self.per_slope.plus(self.per_value, state.coupling)
        mean = self.offset.plus(self.per_value, state.level).plus(per_slope, state.slope)
        covariance = self.covariance.widened(per_slope, 1 / state.slope_precision)
        covariance = covariance.widened(self.per_value, 1 / state.level_precision)

        coupling = covariance.cross / covariance.slope
        level = mean.value - coupling * mean.slope
        after = InformationState(
            covariance.slope / covariance.det, coupling, level, 1 / covariance.slope, mean.slope
        )
        log_det = jnp.log(state.level_precision * state.slope_precision * covariance.det)
        return after, self.cost + level_cost + slope_cost, self.log_det + log_det


@kernel
def filtered_states(series: Series, lam: Float[Array, ""]) -> Float[Array, "rows 5"]:
    """The `InformationState` at each x, from that row and those before it, as one row of five."""

    def take_row(state: InformationState, row: Series) -> tuple[InformationState, jax.Array]:
        state, _ = state.predict(row.step, lam)
        state, _ = state.update(row.y, row.weight)
        return state, jnp.stack(state, axis=-1)

    rows = _in_segments(series, _FILTERS)
    starts, _, _ = _filter(rows, lam)
    _, states = jax.lax.scan(take_row, starts, rows)
    return states.swapaxes(0, 1).reshape(-1, len(starts))[: len(series.y)]


@kernel
def criteria(series: Series, log_lams: Float[Array, " lams"], *, by: str) -> Float[Array, "2 lams"]:
    """For REML, the least cost and a log determinant at each lam. Otherwise, the RSS and the edf."""
    rows = _in_segments(series, _FILTERS // len(log_lams))

    def totals(log_lams: Array) -> tuple[Array, Array]:
        return _filter(rows, jnp.exp(log_lams))[1:]

    if by == "reml":
        return jnp.stack(totals(log_lams))
    # Both are derivatives in log lam, so no backward pass is needed.
    (cost, _), (penalty, log_det_slope) = jax.jvp(totals, (log_lams,), (jnp.ones_like(log_lams),))
    return jnp.stack([cost - penalty, 2 - log_det_slope])


def _in_segments(series: Series, most: int) -> Series:
    """Each column in the shape (rows of a segment, segments). The first segment can fix a line."""
    size = len(series.y)
    count = max(1, min(most, math.isqrt(size)))
    length = math.ceil(size / count)
    return Series(*(pad(column, count * length).reshape(count, length).T for column in series))


def _filter(rows: Series, lam: Array) -> tuple[InformationState, Array, Array]:
    """The state before each segment, the least cost and the log determinant, for each lam."""
    shape = (*jnp.shape(lam), rows.y.shape[1])

    def extend(segments: _Segment, row: Series) -> tuple[_Segment, None]:
        row = Series(*(jnp.broadcast_to(column, shape) for column in row))
        return segments.extended(row, lam[..., None]), None

    def join(
        state: InformationState, segment: _Segment
    ) -> tuple[InformationState, tuple[InformationState, Array, Array]]:
        after, cost, log_det = segment.carry(state)
        return after, (state, cost, log_det)

    segments, _ = jax.lax.scan(extend, _Segment.empty(jnp.zeros(shape, lam.dtype)), rows)
    segments = jax.tree.map(jnp.transpose, segments)
    diffuse = _Segment.empty(jnp.zeros_like(lam)).evidence
    last, (starts, costs, log_dets) = jax.lax.scan(join, diffuse, segments)
    return starts, costs.sum(0), log_dets.sum(0) + jnp.log(last.level_precision * last.slope_precision)
