"""The sums that a fit's statistics follow from."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ..control import iterate
from ..dispatch import Array, Flag, namespace
from ..kernels.rows import sum_rows
from ..model.likelihoods import AbstractLikelihood
from .equations import RowSums
from .passes import Chunk, Data
from .solution import Solution

# What is left of a constant y, under this share of its squares about the level, is the rounding of its mean.
_CONSTANT_Y = 1e-12
# Residuals under this share of the total are all alike, so that exact fits get equal, finite scores.
_EXACT_FIT = 1e-26
_MOST_STEPS = 100
_LONGEST_STEP = 2.0


class Scores(NamedTuple):
    """`pearson` sums the squared Pearson residuals, and `null_deviance` is that of the best constant."""

    n: Float[Array, ""]
    rank: Float[Array, ""]
    edf: Float[Array, ""]
    rss: Float[Array, ""]
    deviance: Float[Array, ""]
    null_deviance: Float[Array, ""]
    pearson: Float[Array, ""]
    loglik: Float[Array, ""]

    @classmethod
    def gaussian(
        cls,
        n: Array | int,
        rank: Array | int,
        edf: Array,
        rss: Array,
        tss: Array | float,
        log_weight: Array | float,
    ) -> "Scores":
        xp = namespace(rss)
        dtype = xp.asarray(rss).dtype
        variance = xp.maximum(rss, _EXACT_FIT * tss + 1e18 * np.finfo(dtype).tiny) / n
        loglik = (log_weight - n * (xp.log(2 * np.pi * variance) + 1)) / 2
        return cls(*(xp.asarray(value, dtype) for value in (n, rank, edf, rss, rss, tss, rss, loglik)))


def scores_of(solution: Solution, likelihood: AbstractLikelihood, one: Array, data: Data | None) -> Scores:
    """`one` holds the coefficients of the constant. Only a Gaussian fit can do without its `data`."""
    xp = namespace(solution.deviance)
    counts = solution.sums.counts
    if likelihood.is_quadratic:
        tss = total_squares(solution.sums, one)
        # A shape may bar the constant that would fit a constant y.
        rss = solution.deviance if solution.weights is not None else xp.where(tss > 0, solution.deviance, 0)
        return Scores.gaussian(counts.n, solution.rank, solution.edf, rss, tss, counts.log_weight)
    assert data is not None
    deviance = solution.deviance
    dispersion = xp.ones_like(deviance)
    if not likelihood.known_scale:
        dispersion = xp.maximum(deviance / counts.weight, np.finfo(deviance.dtype).tiny ** 0.9)
    rows = data._replace(columns=()).flat
    loglik = sum_rows(_saturated_chunk, (likelihood, dispersion), rows) - deviance / (2 * dispersion)
    null_deviance = _null_deviance(likelihood, solution.sums, data)
    values = (
        counts.n,
        solution.rank,
        solution.edf,
        solution.rss,
        deviance,
        null_deviance,
        solution.pearson,
        loglik,
    )
    return Scores(*(xp.asarray(value, deviance.dtype) for value in values))


def total_squares(sums: RowSums, one: Float[Array, " p"]) -> Float[Array, ""]:
    """The weighted sum of squares of y about its mean."""
    _, score, squares = sums.equations
    total = squares - (score @ one) ** 2 / sums.counts.weight
    return namespace(total).where(total > _CONSTANT_Y * squares, total, 0)


def _saturated_chunk(parameters: tuple[AbstractLikelihood, Array], real: Array, *flat: Array) -> Array:
    likelihood, dispersion = parameters
    chunk = Chunk.of(likelihood, dispersion.dtype, real, *flat)
    return jnp.where(chunk.w > 0, likelihood.saturated(chunk.y, chunk.w, dispersion), 0).sum()


class _Constant(NamedTuple):
    level: Float[Array, ""]
    deviance: Float[Array, ""]
    steps: Int[Array, ""]
    converged: Flag


@np.errstate(all="ignore")
def _null_deviance(likelihood: AbstractLikelihood, sums: RowSums, data: Data) -> Float[Array, ""]:
    """By Newton's method, whose start is the answer unless there is an offset."""
    xp = namespace(sums.level)
    rows = data._replace(columns=()).flat
    eps = np.finfo(sums.level.dtype).eps

    def step(last: _Constant) -> _Constant:
        deviance, score, weight = sum_rows(_constant_chunk, (likelihood, last.level), rows)
        move = score / weight
        level = last.level + xp.clip(move, -_LONGEST_STEP, _LONGEST_STEP)
        return _Constant(level, deviance - score * move, last.steps + 1, ~(move**2 > eps**0.6))

    # A y that is all at one end of its range is fitted exactly in the limit.
    correction = likelihood.link(sums.average) - likelihood.link(
        likelihood.initial_mean(sums.average, sums.average)
    )
    is_exact = ~xp.isfinite(correction)
    level = sums.level + xp.where(is_exact, 0, correction)
    start = _Constant(level, 0 * level, xp.asarray(0), is_exact)
    found = iterate(xp, step, lambda last: last.converged | (last.steps >= _MOST_STEPS), start)
    return xp.maximum(found.deviance, 0)


def _constant_chunk(parameters: tuple[AbstractLikelihood, Array], real: Array, *flat: Array) -> Array:
    likelihood, level = parameters
    chunk = Chunk.of(likelihood, level.dtype, real, *flat)
    terms = jnp.stack(likelihood.expand(level + chunk.offset, chunk.y)[:3])
    return jnp.where(chunk.w[None] > 0, terms * chunk.w[None], 0).sum(1)
