"""Every fold of a curve in one vmapped solve. A fold is a set of weights on groups of rows.

Least squares needs only the sums of each group, and is vmapped over candidates too. IRLS reads the rows.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..dispatch import Array, kernel
from ..kernels.rows import sum_rows
from ..kernels.sums import Extraction, Sums, add_by, add_rows, stack_columns
from ..linalg.gram import DenseGram
from ..model.likelihoods import AbstractLikelihood, Gaussian
from ..model.model import Model
from .equations import Counts, NormalEquations, RowSums
from .passes import Chunk, Data, first_pass
from .solution import read_sums, solve_model

# In a start, no row has less than this share of the usual IRLS weight, so its working response stays finite.
_LEAST_WEIGHT = 1e-8


class Folds(NamedTuple):
    """Splits as unions of groups of rows. `train` and `test` hold 0 or 1, and y is measured from `level`."""

    train: Float[Array, "splits groups"]
    test: Float[Array, "splits groups"]
    counts: Float[Array, " groups"]
    squares: Float[Array, " groups"]
    level: Float[Array, ""]


class HeldOut(NamedTuple):
    """`loss` is the weighted sum of the test rows' deviances."""

    loss: Float[Array, "*candidates splits"]
    edf: Float[Array, "*candidates splits"]
    condition: Float[Array, "*candidates splits"]
    status: Int[Array, "*candidates splits"]


def counts_by_group(weights: Array | None, group: np.ndarray, groups: int) -> Counts:
    if weights is None:
        return Counts.unweighted(np.bincount(group, minlength=groups).astype(float))
    return Counts(*sum_rows(_count_chunk, np.zeros(()), (weights, group), groups=groups).T)


def _count_chunk(like: Array, real: Array, weights: Array, group: Array, *, groups: int) -> Array:
    weights = weights.astype(like.dtype)
    is_live = weights > 0
    live = jnp.where(is_live, weights, 1)
    return add_rows(group, stack_columns([1.0 * is_live, weights, jnp.log(live), is_live / live]), groups)


@kernel
def held_out_from_spans(models: Model, extractions: Extraction, sums: Sums, folds: Folds) -> HeldOut:
    """`models` and `extractions` are stacked over candidates, and `sums` over groups."""

    def one(model: Model, extraction: Extraction) -> HeldOut:
        grams, scores = _assemble_groups(sums, extraction, model.n_columns)
        return _held_out(model, grams, scores, folds, band=extraction.weights.shape[-1])

    return jax.vmap(one)(models, extractions)


@kernel
def held_out_from_grams(models: Model, grams: Array, scores: Array, folds: Folds) -> HeldOut:
    """The equations are stacked over candidates, then groups."""
    return jax.vmap(_held_out, in_axes=(0, 0, 0, None))(models, grams, scores, folds)


def _assemble_groups(sums: Sums, extraction: Extraction, size: int) -> tuple[Array, Array]:
    """`Extraction.assemble` for all groups at once, so that the work on the fine spans is one product."""
    first, weights = extraction
    local = np.arange(weights.shape[-1])
    moments = sums.design[:, :, local[:, None] + local].transpose(1, 2, 3, 0)
    half = jnp.einsum("sik,sklg->silg", weights, moments)
    # The second product is written out, since it then fuses with the scatter.
    blocks = jnp.asarray(sum(half[:, :, None, k] * weights[:, None, :, k, None] for k in local))
    vectors = jnp.einsum("sik,gsk->sig", weights, sums.response[..., :-1])

    groups = len(sums.design)
    column = np.minimum(np.arange(size)[:, None] + local, size - 1)
    entry = column[:, :, None] * size + column[:, None]
    grams = add_by(entry.ravel(), add_by(first, blocks, size).reshape(-1, groups), size**2)
    scores = add_by(column.ravel(), add_by(first, vectors, size).reshape(-1, groups), size)
    return grams.T.reshape(groups, size, size), scores.T


def _held_out(model: Model, grams: Array, scores: Array, folds: Folds, band: int | None = None) -> HeldOut:
    def equations_of(groups: Array) -> NormalEquations:
        # Adding the other folds, and not subtracting this one, keeps an empty span exactly empty.
        return NormalEquations(
            DenseGram(jnp.tensordot(groups, grams, 1), band), groups @ scores, groups @ folds.squares
        )

    def one(train: Array, test: Array) -> HeldOut:
        equations = equations_of(train)
        counts = Counts.evenly_weighted(train @ folds.counts, equations.gram.squared_length(model.one))
        solution = solve_model(model, None, RowSums(equations, folds.level, folds.level, counts, None))
        coef = solution.coef + (solution.sums.level - folds.level) * model.one
        return HeldOut(
            equations_of(test).shifted(coef).deviance, solution.edf, solution.condition, solution.status
        )

    return jax.vmap(one)(folds.train, folds.test)


class Start(NamedTuple):
    """The mean of y, and the values at the rows of a curve to start from, if there is one."""

    mean: Float[Array, ""]
    values: Float[Array, " n"] | None


class FoldRows(NamedTuple):
    data: Data
    group: Int[Array, " n"]
    start: Start


def held_out_from_rows(
    model: Model,
    rows: FoldRows,
    train: Bool[Array, "splits groups"],
    test: Bool[Array, "splits groups"],
    counts: Counts,
) -> HeldOut:
    """`counts` are those of each training set."""
    design = model.design
    assert design is not None
    data = rows.data
    like = rows.start.mean
    working = _working_rows(model.likelihood, data, rows.start)

    def within(data: Data, groups: Array) -> Data:
        weights = 1.0 if data.weights is None else data.weights
        return data._replace(weights=jnp.where(groups[rows.group], weights, 0))

    def one(train: Array, test: Array, counts: Counts) -> HeldOut:
        training = within(data, train)
        if working is None:
            sums = read_sums(model, training, like)
        else:
            sums = first_pass(design, Gaussian(), model.n_columns, within(working, train), like)
            sums = sums._replace(average=rows.start.mean)
        solution = solve_model(model, training, sums._replace(counts=counts))
        curve = (design.reader, model.likelihood, solution.sums.level, design.tabulate(solution.coef))
        loss = sum_rows(_deviance_chunk, curve, within(data, test).flat, design.row_width)
        return HeldOut(loss, solution.edf, solution.condition, solution.status)

    return jax.vmap(one)(train, test, counts)


def _working_rows(likelihood: AbstractLikelihood, data: Data, start: Start) -> Data | None:
    """The least squares of one step of IRLS from the start, with weights in units of the usual one."""
    if start.values is None:
        return None
    mean = likelihood.initial_mean(start.mean, start.mean)
    usual = likelihood.link.slope(mean) ** 2 / likelihood.variance(mean)
    eta = start.values if data.offset is None else start.values + data.offset
    expansion = likelihood.expand(eta, data.y.astype(eta.dtype))
    weight = jnp.maximum(expansion.weight, _LEAST_WEIGHT * usual)
    prior = 1.0 if data.weights is None else data.weights
    weights = jnp.where(prior > 0, prior * weight / usual, 0)
    return Data(data.columns, start.values + expansion.score / weight, weights)


def _deviance_chunk(curve: tuple[Any, AbstractLikelihood, Array, Array], real: Array, *flat: Any) -> Array:
    reader, likelihood, level, table = curve
    chunk = Chunk.of(likelihood, level.dtype, real, *flat)
    eta = reader(chunk.columns).times(table) + level + chunk.offset
    return jnp.where(chunk.w > 0, chunk.w * likelihood.deviance(eta, chunk.y), 0).sum()
