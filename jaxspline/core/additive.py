"""A constant and several terms: from placed blocks to the engine, and back to values at new rows."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..bases import Piecewise
from ..dispatch import Array, Flag, cached_by_contents, cast, follow_data, namespace, pad
from ..inputs import live_extent
from ..kernels.rows import map_rows, size_class
from ..model.likelihoods import AbstractLikelihood
from ..model.model import Model
from ..model.strips import StripReader
from ..model.terms import Block
from ..tables import Key
from ..trees import Node, replace
from .covariance import NULL_TOLERANCE
from .curve import covering_rows, follows_outside, is_malformed
from .passes import Data
from .solution import Solution, read_sums, solve_model
from .status import Status, gravest

# A quadratic form rounds to this many eps of the largest entry of its matrix.
_QUADRATIC_ROUNDING = 500


class Coefficients(NamedTuple):
    """Some coefficients, a root of their covariance at unit dispersion, and what the data leave open."""

    coef: Float[Array, " p"]
    root: Float[Array, "p q"]
    null: Float[Array, "p r"]

    def rows(self, rows: slice) -> "Coefficients":
        return Coefficients(self.coef[rows], self.root[rows], self.null[rows])


class PartPlace(NamedTuple):
    """A block, or one level of it, and where its columns and its lams lie."""

    block: Block
    level: int | None
    columns: slice
    lams: slice

    def own_lams(self, lams: Float[Array, " k"]) -> Float[Array, " margins"]:
        """One for each basis, if the part is penalised."""
        own = lams[self.lams]
        return namespace(own).repeat(own, len(self.block.bases)) if len(own) == 1 else own


class Additive(Node):
    """A model of centred terms, whose columns come in the order of `keys`. Every basis is placed."""

    blocks: tuple[Block, ...]
    keys: tuple[Key, ...] = eqx.field(static=True)
    likelihood: AbstractLikelihood

    def covering(self, data: Data) -> Self:
        def cover(block: Block) -> Block:
            margins = zip(block.bases, self._columns_of(block, data), strict=False)
            return replace(block, bases=tuple(covering_rows(basis, x, data.weights) for basis, x in margins))

        return replace(self, blocks=tuple(map(cover, self.blocks)))

    def solve(self, data: Data, like: Array) -> Solution:
        """`like` gives the namespace and the dtype to solve in."""
        xp = namespace(like)
        model = Model.of_terms(self.blocks, self.keys, self.likelihood, len(data.y), like.dtype)
        solution = solve_model(model, data, read_sums(model, data, like))
        troubles: dict[Status, Flag | bool] = {Status.BAD_MODEL: False, Status.OUTSIDE: False}
        for block in self.blocks:
            for basis, x in zip(block.bases, self._columns_of(block, data), strict=False):
                troubles[Status.BAD_MODEL] |= is_malformed(basis, block.penalty)
                if basis.boundary is not None and not follows_outside(basis, block.shape):
                    low, high = live_extent(x, data.weights)
                    troubles[Status.OUTSIDE] |= (low < basis.boundary[0]) | (high > basis.boundary[1])
        return solution._replace(status=gravest(xp, troubles, solution.status))

    @property
    def parts(self) -> list[PartPlace]:
        """In the order of the model's."""
        places = []
        column = 1
        lam = 0
        for block in self.blocks:
            levels = range(block.copies) if block.bases and block.levels else [None]
            width = block.width * block.copies // len(levels)
            for level in levels:
                places.append(
                    PartPlace(block, level, slice(column, column + width), slice(lam, lam + block.n_lams))
                )
                column += width
                lam += block.n_lams
        return places

    def one(self, solution: Solution) -> Float[Array, " p"]:
        """The constant, in the design's columns."""
        return np.eye(1, len(solution.coef), dtype=solution.coef.dtype)[0]

    def coefficients(self, solution: Solution) -> Coefficients:
        """In the design's columns, of which the first is the constant."""
        coef = solution.coef + solution.sums.level * self.one(solution)
        return Coefficients(coef, solution.root, solution.null)

    def coef(self, solution: Solution) -> Float[Array, " df"]:
        """As users see them."""
        coef = self.coefficients(solution).coef[:, None]
        terms = [reported_term(part.block, coef[part.columns]) for part in self.parts]
        return namespace(coef).concatenate([coef[:1], *terms])[:, 0]

    def _columns_of(self, block: Block, data: Data) -> list[Array]:
        return [data.columns[self.keys.index(key)] for key in block.keys]


def skipped_columns(block: Block) -> int:
    """How many leading columns of a term give way to the model's constant."""
    if len(block.bases) != 1:
        return int(not block.bases)
    (basis,) = block.bases
    return int(not block.is_scaled and (basis.unshrunk > 0 or isinstance(basis, Piecewise)))


def reported_term(block: Block, coef: Float[Array, "p curves"]) -> Float[Array, "df curves"]:
    """One part's coefficients as users see them."""
    own = block.bases[0].from_frame(coef) if len(block.bases) == 1 else coef
    return own[skipped_columns(block) :]


def evaluate(
    blocks: Sequence[Block], keys: tuple[Key, ...], columns: tuple[Array, ...], coef: Float[Array, " p"]
) -> Float[Array, " n"]:
    """The constant plus the blocks, at each row."""
    return _follow(blocks, keys, columns, coef)


def unit_errors(
    blocks: Sequence[Block], keys: tuple[Key, ...], columns: tuple[Array, ...], coefficients: Coefficients
) -> Float[Array, " n"]:
    """The standard error of that sum at unit dispersion; infinite where the data say nothing."""
    return _follow(blocks, keys, columns, (coefficients.root, coefficients.null))


def _follow(
    blocks: Sequence[Block], keys: tuple[Key, ...], columns: tuple[Array, ...], parameters: object
) -> Array:
    def check(dtype: np.dtype) -> None:
        for block in blocks:
            for basis in block.bases:
                basis.check_resolution(dtype)

    return follow_data(_at_rows, (columns,), (tuple(blocks), parameters), check, keys=keys)


_reader = cached_by_contents(StripReader.of)


def _at_rows(
    columns: tuple[Array, ...],
    blocks: tuple[Block, ...],
    parameters: Array | tuple[Array, Array],
    *,
    keys: tuple[Key, ...],
) -> Array:
    reader = _reader(blocks, keys, size_class(len(columns[0])))
    if not isinstance(parameters, tuple):
        return map_rows(_values, (reader, pad(parameters, reader.size)), columns, width=32)
    matrices = [pad(root @ root.T, reader.size, reader.size) for root in parameters if root.size]
    return map_rows(_errors, (reader, matrices), columns, width=32)


def _values(parameters: tuple[StripReader, Array], *columns: Array) -> Array:
    reader, coef = parameters
    return reader(cast(columns, coef.dtype)).times(coef)


def _errors(parameters: tuple[StripReader, list[Array]], *columns: Array) -> jax.Array:
    reader, (covariance, *null) = parameters
    strips = reader(columns)
    variance = strips.variance(covariance)
    error = jnp.sqrt(jnp.maximum(variance, 0))
    if not null:
        return error
    rounding = _QUADRATIC_ROUNDING * jnp.finfo(variance.dtype).eps * null[0].max()
    return jnp.where(strips.variance(null[0]) > NULL_TOLERANCE**2 * variance + rounding, jnp.inf, error)
