"""Every fold of every least-squares candidate in one vmapped solve, from sums by group."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ..dispatch import Array, kernel
from ..kernels.sums import Extraction, Sums, add_by
from ..linalg.gram import DenseGram
from ..model.model import Model
from .equations import Counts, NormalEquations, RowSums
from .solution import solve_model


class Folds(NamedTuple):
    """Splits as unions of groups of rows. `train` and `test` hold 0 or 1, and y is measured from `level`."""

    train: Float[Array, "splits groups"]
    test: Float[Array, "splits groups"]
    counts: Float[Array, " groups"]
    squares: Float[Array, " groups"]
    level: Float[Array, ""]


class HeldOut(NamedTuple):
    """`loss` is the weighted sum of squared held-out errors."""

    loss: Float[Array, "candidates splits"]
    edf: Float[Array, "candidates splits"]
    condition: Float[Array, "candidates splits"]
    status: Int[Array, "candidates splits"]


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
    product_degree = (local[:, None] + local)[..., None] == np.arange(2 * len(local) - 1)
    pairs = sum(
        weights[:, :, None, k, None] * (weights @ product_degree[k].astype(weights.dtype))[:, None]
        for k in local
    )
    blocks = add_by(first, jnp.einsum("sijm,gsm->sijg", pairs, sums.design), size)
    column = np.minimum(np.arange(size)[:, None] + local, size - 1)
    gram = add_by(
        (column[:, :, None] * size + column[:, None]).ravel(), blocks.reshape(-1, blocks.shape[-1]), size**2
    )
    rhs = add_by(first, jnp.einsum("sik,gsk->sig", weights, sums.response[..., :-1]), size)
    return gram.T.reshape(-1, size, size), add_by(column.ravel(), rhs.reshape(-1, rhs.shape[-1]), size).T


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
