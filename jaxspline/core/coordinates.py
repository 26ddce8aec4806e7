"""The coordinates that a model is solved in: its terms are centred, and all its penalties are diagonal."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ..dispatch import Array, Flag, namespace, stop_gradient
from ..linalg.blocks import block_diagonal
from ..linalg.cone import Cone
from ..linalg.derivatives import with_derivative_of
from ..linalg.gram import AbstractGram, DenseGram
from ..model.model import Model
from ..model.parts import Part, Rotation
from .equations import RowSums


class Coordinates(NamedTuple):
    """The design's coefficients are `transform @ beta`, and penalty k is `diagonals[k] @ beta**2`.

    Attributes:
        transform: None for the identity.
        rotation: Takes beta to the model's own coefficients. It has no derivative.
        padding: A fixed penalty, which holds at zero the coordinates that only fill out a size.
        has_data: False for the penalised directions that no row touches.
        information: The first pass's Gram matrix in beta, if that is diagonal.
        cone: The model's, in beta.
        generators: Those of the same cone in the design's columns, where they hold their shape exactly.
    """

    transform: Float[Array, "p q"] | None
    rotation: Float[Array, "q q"] | None
    diagonals: Float[Array, "k q"]
    padding: Float[Array, " q"]
    has_data: Bool[Array, " q"] | None
    information: Float[Array, " q"] | None
    is_resolved: Flag
    cone: Cone | None
    generators: Float[Array, "p m"] | None

    @classmethod
    def of(cls, model: Model, sums: RowSums) -> "Coordinates":
        return _of_terms(model, sums) if model.shared else _of_curve(model, sums)

    def penalty(self, lam: Float[Array, " k"]) -> Float[Array, " q"]:
        """The diagonal of the whole penalty."""
        return lam @ self.diagonals + self.padding

    def lift(self, beta: Float[Array, "q ..."]) -> Float[Array, "p ..."]:
        """To the design's columns."""
        return beta if self.transform is None else self.transform @ beta

    def vector(self, vector: Float[Array, " p"]) -> Float[Array, " q"]:
        """A score, from the design's columns."""
        own = vector if self.transform is None else vector @ self.transform
        if self.has_data is None:
            return own
        # Directions that hold no data get exactly none of y, or a tiny lam would magnify their rounding.
        return with_derivative_of(lambda: own, namespace(own).where(self.has_data, own, 0))

    def gram(self, gram: AbstractGram) -> AbstractGram:
        """From the design's columns."""
        if self.transform is None:
            return gram
        if self.has_data is None:
            return gram.sandwich(self.transform)
        kept = gram.sandwich(namespace(self).where(self.has_data[None], self.transform, 0))
        return self._with_derivative(gram, kept) if isinstance(kept, DenseGram) else kept

    def first_gram(self, gram: AbstractGram) -> AbstractGram:
        """The same, for the Gram matrix that the coordinates were made from."""
        if self.information is None:
            return self.gram(gram)
        return self._with_derivative(gram, DenseGram(namespace(self).diag(self.information), band=1))

    def _with_derivative(self, gram: AbstractGram, own: DenseGram) -> DenseGram:
        assert self.transform is not None
        transform = self.transform
        return DenseGram(with_derivative_of(lambda: gram.sandwich(transform).matrix, own.entries), own.band)

    def penalty_matrices(self, model: Model) -> Float[Array, "k q q"]:
        """The diagonals as matrices, with the derivatives that they have in the knots."""
        xp = namespace(self)
        size = len(self.padding)
        exact = self.diagonals[:, :, None] * xp.eye(size, dtype=self.padding.dtype)[None]
        if self.rotation is None or not len(exact):
            return exact
        roots = [
            root @ self.rotation[own]
            for part, own in zip(model.parts, model.coefficients, strict=True)
            if part.roughness is not None
            for root in part.roughness.roots
        ]
        return with_derivative_of(lambda: xp.stack([root.T @ root for root in roots]), exact)


def _of_curve(model: Model, sums: RowSums) -> Coordinates:
    (part,) = model.parts
    xp = namespace(sums.level)
    cone = model.cone
    zeros = xp.zeros(part.size, part.one.dtype)
    generators = None if cone is None else _times(part.span, cone.generators)
    if part.roughness is None:
        padding = zeros if model.padding is None else model.padding
        return Coordinates(part.span, None, zeros[None][:0], padding, None, None, np.True_, cone, generators)
    gram = sums.equations.gram if part.span is None else sums.equations.gram.sandwich(part.span)
    rotation = stop_gradient(part.roughness.rotation(gram, sums.counts.typical_share, model.padding))
    assert rotation.information is not None
    return Coordinates(
        _times(part.span, rotation.directions),
        rotation.directions,
        rotation.diagonals,
        zeros,
        rotation.information > 0,
        rotation.information,
        rotation.is_resolved,
        None if cone is None else cone._replace(generators=rotation.loadings @ cone.generators),
        generators,
    )


def _of_terms(model: Model, sums: RowSums) -> Coordinates:
    assert sums.totals is not None
    xp = namespace(sums.level)
    gram = sums.equations.gram
    means = sums.totals / sums.counts.n
    one = xp.ones((1, 1), means.dtype)
    # What centring takes from each of a part's columns, and so gives to the constant.
    levels = [_levels(part, means) for part in model.parts]
    spans = [_centred(part, level) for part, level in zip(model.parts, levels, strict=True)]
    rotations = [Rotation.rescaling(gram.block(slice(0, 1)), one, one[:0])]
    for part, columns, span in zip(model.parts, model.columns, spans, strict=True):
        rotations.append(_rotation(part, gram.block(columns).sandwich(span), sums))
    rotations = stop_gradient(rotations)
    spans = [one, *spans]

    cone = model.cone
    generators = None
    if cone is not None:
        first = (
            xp.concatenate([one[0], *levels]) @ cone.generators if model.is_floored else cone.generators[0]
        )
        centred = xp.concatenate([first[None], cone.generators[1:]])
        generators = block_diagonal(spans) @ centred
        cone = cone._replace(generators=block_diagonal([each.loadings for each in rotations]) @ centred)
    has_data = [
        xp.ones(len(each.directions), bool) if each.information is None else each.information > 0
        for each in rotations
    ]
    transform = block_diagonal([span @ each.directions for span, each in zip(spans, rotations, strict=True)])
    return Coordinates(
        transform,
        block_diagonal([each.directions for each in rotations]),
        block_diagonal([each.diagonals for each in rotations]),
        xp.zeros(transform.shape[1], means.dtype),
        xp.concatenate(has_data),
        None,
        xp.stack([each.is_resolved for each in rotations]).all(),
        cone,
        generators,
    )


def _levels(part: Part, means: Float[Array, " p"]) -> Float[Array, " q"]:
    assert part.span is not None
    width = len(part.one)
    total = sum((means[start : start + width] for start in part.centred_over), 0 * means[:width])
    return total @ part.span


def _centred(part: Part, level: Float[Array, " q"]) -> Float[Array, "p q"]:
    assert part.span is not None
    return part.span - part.one[:, None] * level[None]


def _rotation(part: Part, gram: AbstractGram, sums: RowSums) -> Rotation:
    if part.roughness is not None and part.size:
        return part.roughness.rotation(gram, sums.counts.typical_share, None)
    dtype = part.one.dtype
    return Rotation.rescaling(gram, np.eye(part.size, dtype=dtype), np.zeros((part.n_lams, part.size), dtype))


def _times(matrix: Array | None, other: Array) -> Array:
    return other if matrix is None else matrix @ other
