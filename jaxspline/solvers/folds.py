"""Every fold of every candidate in one vmapped solve."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..dispatch import Array, kernel
from ..kernels.sums import Extraction, Sums, add_by
from .model import Model, solve
from .moments import Normal


class Folds(NamedTuple):
    """Splits as unions of groups of rows. `train` and `test` have shape (splits, groups), and hold 0 or 1."""

    train: Array
    test: Array
    counts: Array
    squares: Array
    center: Array


class HeldOut(NamedTuple):
    """Each has shape (candidates, splits). `loss` is the weighted sum of squared held-out errors."""

    loss: Array
    edf: Array
    condition: Array
    converged: Array


@kernel
def held_out_from_spans(models: Model, extractions: Extraction, sums: Sums, folds: Folds) -> HeldOut:
    """`models` and `extractions` are stacked over candidates, and `sums` over groups."""

    def one(model: Model, extraction: Extraction) -> HeldOut:
        return _held_out(model, *_assemble_groups(sums, extraction, len(model.one)), folds)

    return jax.vmap(one)(models, extractions)


@kernel
def held_out_from_grams(models: Model, grams: Array, rhs: Array, folds: Folds) -> HeldOut:
    """The equations are stacked over candidates, then groups."""
    return jax.vmap(_held_out, in_axes=(0, 0, 0, None))(models, grams, rhs, folds)


def _assemble_groups(sums: Sums, extraction: Extraction, size: int) -> tuple[Array, Array]:
    """`assemble` for all groups at once, arranged so that the work on the fine spans is one product."""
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


def _held_out(model: Model, grams: Array, rhs: Array, folds: Folds) -> HeldOut:
    def one(train: Array, test: Array) -> HeldOut:
        # Adding the other folds, and not subtracting this one, keeps an empty span exactly empty.
        normal = Normal(
            jnp.tensordot(train, grams, 1),
            train @ rhs,
            train @ folds.squares,
            folds.center,
            train @ folds.counts,
        )
        solution = solve(model, normal)
        coef = solution.coef
        loss = test @ folds.squares - coef @ (
            2 * test @ rhs - (jnp.tensordot(test, grams, 1) * coef[None]).sum(1)
        )
        return HeldOut(loss, solution.edf, solution.condition, solution.converged)

    return jax.vmap(one)(folds.train, folds.test)
