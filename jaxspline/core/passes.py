"""The engine's passes over rows. Each reads them once, in chunks, and keeps only sums."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ..control import seldom
from ..dispatch import Array, Flag, cast, double_precision, is_jax, jitted, namespace, stop_gradient
from ..kernels.rows import map_rows, sum_rows
from ..kernels.sums import Spans, Sums, span_sums
from ..linalg import lapack
from ..linalg.gram import FactoredGram
from ..model.designs import AbstractDesign, Located
from ..model.likelihoods import AbstractLikelihood, Expansion, Gaussian
from ..model.model import Model
from .equations import Counts, NormalEquations, RowSums

# A row that has less than this share of the usual IRLS weight has a mean at the end of its range.
_EXTREME_WEIGHT = 1e-5
# On a row of no weight, an eta past this is set aside, lest zero times its overflow be NaN.
_LARGEST_ETA = 50
_FACTORED_ROWS = 2**14


class Data(NamedTuple):
    """Rows as numbers. A zero weight drops a row, whatever it holds."""

    columns: tuple[Float[Array, " n"], ...]
    y: Float[Array, " n"]
    weights: Float[Array, " n"] | None = None
    offset: Float[Array, " n"] | None = None

    @property
    def flat(self) -> tuple[Array | None, ...]:
        """In the order that a chunk's function takes them."""
        return (self.y, self.weights, self.offset, *self.columns)


class Chunk(NamedTuple):
    """Rows in one dtype, in which those that do not count are harmless and have no weight."""

    columns: list[Array]
    y: Array
    w: Array
    offset: Array | float
    is_bad: Bool[Array, " n"]

    @classmethod
    def of(
        cls,
        likelihood: AbstractLikelihood,
        dtype: Any,
        real: Array,
        y: Array,
        weights: Any,
        offset: Any,
        *columns: Array,
    ) -> "Chunk":
        y, weights, offset, columns = cast((y, weights, offset, columns), dtype)
        w = real.astype(dtype) if weights is None else weights
        offset = 0.0 if offset is None else offset
        # A sound row keeps its values even at zero weight, so that the gradient of that weight is right.
        is_sound = likelihood.allows(y) & jnp.isfinite(sum(columns, w + offset)) & (w >= 0)
        # Each value is mended on its own, so that a batch over y or the weights shares the work on x.
        return cls(
            [jnp.where(jnp.isfinite(column), column, 0) for column in columns],
            jnp.where(likelihood.allows(y), y, 1),
            jnp.where(is_sound, w, 0),
            jnp.where(jnp.isfinite(offset), offset, jnp.zeros_like(y)),
            ~is_sound & (w != 0),
        )

    def counts(self) -> Counts:
        is_live = self.w > 0
        live = jnp.where(is_live, self.w, 1)
        inverse = jnp.where(is_live, 1 / live, 0)
        return Counts(is_live.sum(dtype=live.dtype), self.w.sum(), jnp.log(live).sum(), inverse.sum())


def average(values: Array, weights: Array | None, like: Array) -> Float[Array, ""]:
    """Near enough the weighted mean to keep the digits of its sums, in the namespace and dtype of `like`."""
    if is_jax(values) and not is_jax(like):
        with double_precision():
            return np.asarray(jitted(_average)(values, weights), like.dtype)
    return stop_gradient(_average(values, weights)).astype(like.dtype)


def _average(values: Array, weights: Array | None) -> Array:
    xp = namespace(values, weights)
    with np.errstate(all="ignore"):
        if weights is None:
            mean = values.sum() / len(values)
        else:
            mean = xp.sum(weights * values, where=weights > 0) / weights.sum()
    return xp.where(xp.isfinite(mean), mean, 0)


def first_pass(
    design: AbstractDesign,
    likelihood: AbstractLikelihood,
    size: int,
    data: Data,
    like: Array,
    totals: bool = False,
) -> RowSums:
    """For a design of `size` columns. The sums are in the namespace and dtype of `like`."""
    mean, level = starting_level(likelihood, data, like)
    parameters = (design.reader, likelihood, level, mean)
    sums, counts = sum_rows(first_chunk, parameters, data.flat, design.row_width, totals=totals)
    if counts is None:
        counts = Counts.unweighted(namespace(like).asarray(len(data.y), like.dtype))
    return row_sums(design, size, sums, level, mean, counts)


def starting_level(likelihood: AbstractLikelihood, data: Data, like: Array) -> tuple[Array, Array]:
    """The mean of y, and a constant curve near it."""
    xp = namespace(like)
    mean = average(data.y, data.weights, like)
    with np.errstate(all="ignore"):
        level = likelihood.link(likelihood.initial_mean(mean, mean))
    level = xp.where(xp.isfinite(level), level, 0)
    if data.offset is None:
        return mean, level
    return mean, level - average(data.offset, data.weights, like)


def row_sums(
    design: AbstractDesign, size: int, sums: Any, level: Array, mean: Array, counts: Counts
) -> RowSums:
    gram, vectors, deviance = design.assemble(sums, size)
    totals = vectors[:, 1] if vectors.shape[1] > 1 else None
    equations = NormalEquations(gram, vectors[:, 0], deviance)
    return RowSums(equations, level, mean, counts, design.weight_outside(sums), totals)


def first_chunk(
    parameters: tuple[Any, AbstractLikelihood, Array, Array], real: Array, *flat: Any, totals: bool = False
) -> tuple[Any, Counts | None]:
    reader, likelihood, level, mean = parameters
    chunk = Chunk.of(likelihood, level.dtype, real, *flat)
    miss = likelihood.link(likelihood.initial_mean(chunk.y, mean)) - chunk.offset - level
    vectors = [chunk.w * miss]
    if totals:
        vectors.append((chunk.w > 0).astype(level.dtype))
    squares = jnp.where(chunk.is_bad, jnp.nan, chunk.w * miss * miss)
    is_weighted = flat[1] is not None
    return reader(chunk.columns).sums(chunk.w, vectors, squares), chunk.counts() if is_weighted else None


class Linearisation(NamedTuple):
    """Where a pass expands the deviance: about the curve `level + X @ coef`.

    Attributes:
        covariance: The last inverse Hessian, from which come the leverages; None if they are never needed.
        wants_leverages: They double the cost of a pass, so early passes do without.
        is_expected: Whether to weigh rows by the expected information, and not the observed.
        is_last: Whether to add up the `Residuals`.
    """

    level: Float[Array, ""]
    coef: Float[Array, " p"]
    dispersion: Float[Array, ""]
    usual_weight: Float[Array, ""]
    covariance: Float[Array, "p p"] | None = None
    wants_leverages: Flag = np.False_
    is_expected: Flag = np.False_
    is_last: Flag = np.False_


class Residuals(NamedTuple):
    """Weighted sums of squared response and Pearson residuals, and how many rows are not separated."""

    rss: Float[Array, ""]
    pearson: Float[Array, ""]
    overlapping_rows: Float[Array, ""]


class Expanded(NamedTuple):
    """One step of IRLS.

    Attributes:
        log_det_gradient: That of the Hessian's log determinant in the coefficients, through the weights.
        effective_rows: See `AbstractLikelihood.effective_rows`.
        extreme_rows: How many have a mean at the end of its range.
    """

    equations: NormalEquations
    log_det_gradient: Float[Array, " p"]
    effective_rows: Float[Array, ""]
    extreme_rows: Float[Array, ""]
    residuals: Residuals


def expand(model: Model, data: Data, about: Linearisation) -> Expanded:
    design = model.design
    assert design is not None
    parameters = (design.reader, model.likelihood, _tabulated(design, about))
    sums, effective_rows, extreme_rows, residuals = sum_rows(
        _expand_chunk, parameters, data.flat, design.row_width
    )
    gram, vectors, deviance = design.assemble(sums, model.n_columns)
    gradient = 0 * vectors[:, 0] if about.covariance is None else vectors[:, 1]
    equations = NormalEquations(gram, vectors[:, 0], deviance)
    return Expanded(equations, gradient, effective_rows, extreme_rows, residuals)


def _tabulated(design: AbstractDesign, about: Linearisation) -> Linearisation:
    covariance = None if about.covariance is None else design.tabulate_covariance(about.covariance)
    return about._replace(coef=design.tabulate(about.coef), covariance=covariance)


def _expand_chunk(
    parameters: tuple[Any, AbstractLikelihood, Linearisation], real: Array, *flat: Any
) -> tuple[Any, Array, Array, Residuals]:
    reader, likelihood, about = parameters
    chunk = Chunk.of(likelihood, about.level.dtype, real, *flat)
    rows = reader(chunk.columns)
    eta, expansion = _expansion(likelihood, rows, chunk, about)
    w = chunk.w
    is_live = w > 0
    vectors = [w * expansion.score]
    if about.covariance is not None:
        variance = seldom(about.wants_leverages, lambda: rows.variance(about.covariance), 0 * w)
        vectors.append(w * expansion.weight_slope * jnp.where(jnp.isfinite(variance), variance, 0))
    effective = likelihood.effective_rows(jnp.where(is_live, w, 1), about.dispersion)
    is_extreme = is_live & (expansion.weight < _EXTREME_WEIGHT * about.usual_weight)
    zero = jnp.zeros((), w.dtype)
    return (
        rows.sums(w * expansion.weight, vectors, w * expansion.deviance),
        jnp.where(is_live, effective, 0).sum(),
        is_extreme.sum(dtype=w.dtype),
        seldom(about.is_last, lambda: _residuals(likelihood, eta, chunk), Residuals(zero, zero, zero)),
    )


def _expansion(
    likelihood: AbstractLikelihood, rows: Located, chunk: Chunk, about: Linearisation
) -> tuple[Array, Expansion]:
    curve = rows.times(about.coef)
    if likelihood.is_quadratic:
        # The level goes with y, so that a large one costs the residuals no digits.
        curve = jnp.where(jnp.isfinite(curve) | (chunk.w > 0), curve, 0)
        return curve + about.level + chunk.offset, likelihood.expand(
            curve, chunk.y - chunk.offset - about.level
        )
    eta = curve + about.level + chunk.offset
    eta = jnp.where((abs(eta) < _LARGEST_ETA) | (chunk.w > 0), eta, 0)
    observed = likelihood.expand(eta, chunk.y)
    expected = likelihood.expand_expected(eta, chunk.y)
    return eta, observed._replace(
        weight=jnp.where(about.is_expected, expected.weight, observed.weight),
        weight_slope=jnp.where(about.is_expected, expected.weight_slope, observed.weight_slope),
    )


def _residuals(likelihood: AbstractLikelihood, eta: Array, chunk: Chunk) -> Residuals:
    mean = likelihood.link.inverse(eta)
    squares = chunk.w * (chunk.y - mean) ** 2
    variance = likelihood.variance(mean)
    overlaps = (chunk.w > 0) & ~likelihood.is_separated(eta, chunk.y)
    pearson = squares / jnp.where(variance > 0, variance, 1)
    return Residuals(squares.sum(), pearson.sum(), overlaps.sum(dtype=eta.dtype))


def factored_gram(model: Model, data: Data, about: Linearisation, unit_weights: bool = False) -> FactoredGram:
    """X'WX from a QR decomposition of the weighted rows, a chunk at a time. It runs on the host.

    Where weights differ by many decades this keeps the light rows, which sums of products would round away
    (Björck, 1996, "Numerical methods for least squares problems", section 4.4). With `unit_weights`, rows
    have their prior weights alone.
    """
    design = model.design
    assert design is not None
    size = model.n_columns
    identity = np.stack([design.tabulate(column) for column in np.eye(size)])
    parameters = (
        design.reader,
        model.likelihood,
        _tabulated(design, about),
        identity,
        np.asarray(unit_weights),
    )
    factor = np.zeros((size, size))
    for start in range(0, len(data.y), _FACTORED_ROWS):
        with double_precision():
            part = jax.tree.map(lambda column: np.asarray(column[start:][:_FACTORED_ROWS], float), data)  # noqa: B023
        part = part._replace(offset=0 * part.y if part.offset is None else part.offset)
        rows = map_rows(_weighted_rows, parameters, part.flat, (size,))  # pyright: ignore[reportArgumentType]
        # Householder's method is stable row by row only if the heaviest come first.
        stacked = np.concatenate([factor, rows])
        factor = lapack.triangle(stacked[np.argsort(-abs(stacked).max(1))])
    return FactoredGram(factor)


def _weighted_rows(
    parameters: tuple[Any, AbstractLikelihood, Linearisation, Array, Array], *flat: Array
) -> Array:
    reader, likelihood, about, identity, unit_weights = parameters
    chunk = Chunk.of(likelihood, about.level.dtype, jnp.ones_like(flat[0], bool), *flat)
    rows = reader(chunk.columns)
    weight = chunk.w * jnp.where(unit_weights, 1, _expansion(likelihood, rows, chunk, about)[1].weight)
    matrix = jax.vmap(rows.times, out_axes=1)(identity)
    return jnp.where(weight[:, None] > 0, jnp.sqrt(weight)[:, None] * matrix, 0)


def grouped_chunk(
    parameters: tuple[Spans, Array],
    real: Array,
    y: Array,
    weights: Array | None,
    x: Array,
    group: Array | None = None,
    *,
    groups: int = 1,
) -> tuple[Sums, Counts | None]:
    """The first pass of least squares about a level, on any spans, and for each group if there are any."""
    spans, level = parameters
    chunk = Chunk.of(Gaussian(), level.dtype, real, y, weights, None, x)
    sums = span_sums(spans, chunk.columns[0], chunk.y - level, chunk.w, group, groups)
    return sums, None if weights is None else chunk.counts()
