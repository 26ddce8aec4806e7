"""A model as plain arrays: a design, a likelihood, penalties and constraints. One curve has one part."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Self

import equinox as eqx
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from ..bases import Basis
from ..bases._frames import BSplineFrame
from ..dispatch import Array, is_traced, namespace, pad
from ..linalg.blocks import block_diagonal
from ..linalg.cone import Cone
from ..tables import Key
from ..trees import Node, replace
from .designs import AbstractDesign, StripDesign
from .likelihoods import AbstractLikelihood
from .parts import Part, SingleRoughness, block_parts, curve_part
from .penalties import Lasso, Penalty, lasso_columns, tie_breaker
from .shapes import Shape, check_shape, generators
from .strips import StripReader
from .terms import Block, block_starts

# Among equally good fits of several terms, the weight of sheer size beside that of roughness.
_SIZE_IN_TIES = 1e-6


class Model(Node):
    """All of a fit that does not depend on the rows.

    Its coefficients are the constant's, if that is `shared`, and then each part's, on that part's `span`.

    Attributes:
        design: None if the model is to be solved from sums alone.
        shared: 1 if the parts share a constant, which is column 0 of the design. 0 for one curve.
        cone: The coefficients that the shapes allow or, under a lasso, those that it weighs.
        is_floored: Whether the cone is measured from zero, and does not hold every constant.
        tie_breaker: Gives a root of the roughness that picks among equal fits, on the design's columns.
        padding: 1 for each coefficient that only fills out a size.
    """

    design: AbstractDesign | None
    likelihood: AbstractLikelihood
    parts: tuple[Part, ...]
    shared: int = eqx.field(static=True)
    cone: Cone | None
    is_floored: bool = eqx.field(static=True)
    lasso: Lasso | None
    tie_breaker: Callable[[], Array] | None
    padding: Float[Array, " q"] | None = None

    @classmethod
    def of_curve(
        cls,
        basis: Basis,
        penalty: Penalty | None,
        shape: Shape,
        likelihood: AbstractLikelihood,
        design: AbstractDesign | None,
    ) -> "Model":
        check_shape(basis, shape)
        frame = basis.frame()
        cone = None
        lasso = None
        if isinstance(penalty, Lasso):
            _check_lasso(shape, likelihood)
            columns, n_free = lasso_columns(basis)
            cone = Cone.of(columns[frame.free] if isinstance(frame, BSplineFrame) else columns, n_free)
            lasso = penalty
            penalty = None
        elif shape:
            assert isinstance(frame, BSplineFrame)
            cone = Cone.of(*generators(frame, shape))
        if penalty is not None and penalty.lam is not None and not is_traced(penalty) and penalty.lam == 0:
            penalty = None
        part = curve_part(basis, penalty, likelihood)
        ties = None if lasso else Partial(tie_breaker, basis)
        return cls(design, likelihood, (part,), 0, cone, "nonnegative" in shape, lasso, ties)

    @classmethod
    def of_terms(
        cls,
        blocks: Sequence[Block],
        keys: Sequence[Key],
        likelihood: AbstractLikelihood,
        rows: int,
        dtype: np.dtype,
    ) -> "Model":
        """A constant and centred terms, for `rows` rows whose columns come in the order of `keys`."""
        parts: list[Part] = []
        owners: list[Block] = []
        is_alone = len(blocks) == 1 and blocks[0].copies == 1 and len(blocks[0].bases) == 1
        for block, start in zip(blocks, block_starts(blocks), strict=False):
            for basis in block.bases:
                check_shape(basis, block.shape)
            own = block_parts(block, start, likelihood, is_alone, dtype)
            parts += own
            owners += [block] * len(own)
        design = StripDesign(StripReader.of(blocks, keys, rows))
        is_floored = "nonnegative" in blocks[0].shape
        cone = _joint_cone(parts, owners, is_floored)
        ties = Partial(_joint_tie_breaker, tuple(block.bases for block in owners), tuple(parts))
        return cls(design, likelihood, tuple(parts), 1, cone, is_floored, None, ties)

    @property
    def columns(self) -> list[slice]:
        """Where each part lies in the design."""
        return _slices([len(part.one) for part in self.parts], self.shared)

    @property
    def coefficients(self) -> list[slice]:
        """Where each part lies among the coefficients."""
        return _slices([part.size for part in self.parts], self.shared)

    @property
    def lams(self) -> list[slice]:
        """Where each part lies among the lams."""
        return _slices([part.n_lams for part in self.parts], 0)

    @property
    def n_columns(self) -> int:
        return self.shared + sum(len(part.one) for part in self.parts)

    @property
    def one(self) -> Float[Array, " p"]:
        """The constant, in the design's columns."""
        first = self.parts[0].one
        return np.eye(1, self.n_columns, dtype=first.dtype)[0] if self.shared else first

    def padded(self, size: int) -> Self:
        """One curve with `size` columns, so that several can be stacked. It no longer breaks ties."""
        (part,) = self.parts
        roughness = part.roughness
        if isinstance(roughness, SingleRoughness):
            rows = max(1, -(-len(roughness.root) // part.size)) * size
            roughness = replace(roughness, root=pad(roughness.root, rows, size))
        span = None if part.span is None else pad(part.span, size, size)
        cone = self.cone
        if cone is not None:
            weights = -(-len(cone.is_free) // size) * size
            cone = Cone(
                pad(cone.generators, size, weights), pad(cone.is_free, weights), pad(cone.is_bounded, weights)
            )
        padding = (np.arange(size) >= part.size).astype(part.one.dtype)
        parts = (Part(pad(part.one, size), span, roughness),)
        return replace(self, parts=parts, cone=cone, tie_breaker=None, padding=padding)


def _slices(sizes: list[int], start: int) -> list[slice]:
    return [slice(low, high) for low, high in pairwise(accumulate(sizes, initial=start))]


def _check_lasso(shape: Shape, likelihood: AbstractLikelihood) -> None:
    if shape:
        raise ValueError(
            "Lasso cannot be combined with shape. Use Smooth, or no penalty: shapes are sparse already."
        )
    if not likelihood.is_quadratic:
        raise ValueError("Lasso is only for one curve with a Gaussian response. Use Smooth or Ridge.")


def _joint_cone(parts: list[Part], owners: list[Block], is_floored: bool) -> Cone | None:
    if not any(block.shape for block in owners):
        return None
    if is_floored:
        # There is one term, and its floor bounds the constant with it.
        columns, n_free = _shape_generators(owners[0])
        return Cone.of(namespace(columns).concatenate([columns[:1], columns[1:] - columns[:1]]), n_free)
    dtype = parts[0].one.dtype
    cones = [Cone.of(np.ones((1, 1), dtype), 1)]
    for part, block in zip(parts, owners, strict=True):
        if not block.shape:
            cones.append(Cone.of(np.eye(part.size, dtype=dtype), part.size))
            continue
        columns, n_free = _shape_generators(block)
        cones.append(Cone.of(columns[1:] - columns[:1] if part.centred_over else columns, n_free))
    is_free = np.concatenate([cone.is_free for cone in cones])
    return Cone(block_diagonal([cone.generators for cone in cones]), is_free, ~is_free)


def _shape_generators(block: Block) -> tuple[Array, int]:
    frame = block.bases[0].frame()
    assert isinstance(frame, BSplineFrame)
    return generators(frame, block.shape)


def _joint_tie_breaker(bases: tuple[tuple[Basis, ...], ...], parts: tuple[Part, ...]) -> Array:
    """Each curve's roughness counts alike, and aliased terms share evenly."""
    xp = namespace(bases, parts)
    dtype = parts[0].one.dtype
    roots = [xp.zeros((0, 1), dtype)]
    for own, part in zip(bases, parts, strict=True):
        one = part.one
        size = xp.eye(len(one), dtype=dtype)
        if part.centred_over:
            # Where a term is centred must not decide the fit.
            size = size - one[:, None] * one[None] / (one @ one)
        rows = [_SIZE_IN_TIES * size]
        if len(own) == 1:
            root = tie_breaker(own[0])
            rows.append(root / xp.maximum(xp.linalg.norm(root), np.finfo(dtype).tiny))
        roots.append(xp.concatenate(rows))
    return block_diagonal(roots)
