"""The parts of a model: each term's columns and its quadratic penalty, as plain arrays."""

from abc import abstractmethod
from functools import reduce
from typing import NamedTuple, final

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ..bases import Basis, BSpline, Natural
from ..dispatch import Array, Flag, namespace, pad
from ..linalg import lapack
from ..linalg.derivatives import inverse
from ..linalg.gram import AbstractGram
from ..linalg.spectral import diagonalise
from ..trees import Node
from .criteria import AbstractCriterion
from .likelihoods import AbstractLikelihood
from .penalties import Ridge, Smooth, penalty_root
from .terms import Block

# A sum within this many eps of the size of its terms is zero.
_CANCELLED = 16
# A singular value under this many eps of the largest is zero.
_NULL_SINGULAR = 500


class Rotation(NamedTuple):
    """A part's coefficients as `directions @ beta`, in which penalty k is `diagonals[k] @ beta**2`.

    Attributes:
        loadings: The inverse of `directions`.
        information: The Gram matrix in beta, if that is diagonal too.
        is_resolved: False if rounding blurs the penalty's null space.
    """

    directions: Float[Array, "q q"]
    loadings: Float[Array, "q q"]
    diagonals: Float[Array, "k q"]
    information: Float[Array, " q"] | None
    is_resolved: Flag

    @classmethod
    def rescaling(cls, gram: AbstractGram, turn: Array, diagonals: Array) -> "Rotation":
        """An orthogonal `turn`, scaled so that no term is large or small beside the others."""
        xp = namespace(gram, turn)
        largest = gram.diagonal.max(initial=0)
        size = xp.sqrt(xp.where(largest > 0, largest, 1))
        return cls(turn / size, turn.T * size, diagonals / size**2, None, xp.asarray(True))


class AbstractRoughness(Node):
    """The sum over k of `lam[k] * |roots[k] @ coef|^2`. Either `lam` is given, or `criterion` chooses it."""

    lam: Float[Array, ""] | None
    criterion: AbstractCriterion | None

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of lams."""

    @property
    @abstractmethod
    def roots(self) -> list[Array]: ...

    @abstractmethod
    def rotation(self, gram: AbstractGram, typical_weight: Array, padding: Array | None) -> Rotation: ...


@final
class SingleRoughness(AbstractRoughness):
    root: Float[Array, "r q"]

    @property
    def count(self) -> int:
        return 1

    @property
    def roots(self) -> list[Array]:
        return [self.root]

    def rotation(self, gram: AbstractGram, typical_weight: Array, padding: Array | None) -> Rotation:
        pencil = diagonalise(gram, self.root, typical_weight, padding)
        diagonals = pencil.roughness[None]
        return Rotation(pencil.directions, pencil.loadings, diagonals, pencil.information, pencil.is_resolved)


@final
class TensorRoughness(AbstractRoughness):
    """A lam for each margin, as in Wood (2006), "Low-rank scale-invariant tensor product smooths".

    Attributes:
        margins: The root of each margin's penalty, on orthonormal columns of which the first is constant.
        skipped: 1 if the product of the constants is left out, and otherwise 0.
    """

    margins: tuple[Array, ...]
    skipped: int = eqx.field(static=True)

    @property
    def count(self) -> int:
        return len(self.margins)

    @property
    def roots(self) -> list[Array]:
        xp = namespace(self)
        identities = [xp.eye(root.shape[1], dtype=root.dtype) for root in self.margins]
        return [product[:, self.skipped :] for product in _each_in_turn(self.margins, identities)]

    def rotation(self, gram: AbstractGram, typical_weight: Array, padding: Array | None) -> Rotation:
        xp = namespace(self, gram)
        turns, spectra = zip(*map(_margin_spectrum, self.margins), strict=True)
        turn = reduce(xp.kron, turns)[self.skipped :, self.skipped :]
        diagonals = xp.stack(_each_in_turn(spectra, [xp.ones_like(spectrum) for spectrum in spectra]))
        return Rotation.rescaling(gram, turn, diagonals[:, self.skipped :])


class Part(Node):
    """A term, or one level of a term by a factor.

    Attributes:
        one: The constant, in the part's columns of the design.
        span: The combinations of those columns that the model may use; None for all of them.
        centred_over: If the part is centred, where in the design the columns of each of its levels start.
    """

    one: Float[Array, " p"]
    span: Float[Array, "p q"] | None
    roughness: AbstractRoughness | None
    centred_over: tuple[int, ...] = eqx.field(static=True, default=())

    @property
    def size(self) -> int:
        """The number of its coefficients."""
        return len(self.one) if self.span is None else self.span.shape[1]

    @property
    def n_lams(self) -> int:
        return 0 if self.roughness is None else self.roughness.count


def curve_part(basis: Basis, penalty: Smooth | Ridge | None, likelihood: AbstractLikelihood) -> Part:
    """A curve that holds its own constant."""
    assert basis.boundary is not None
    frame = basis.frame()
    span = frame.subspace()
    one = frame.one.astype(basis.boundary.dtype)
    if penalty is None:
        return Part(one, span, None)
    root = _root_on(basis, penalty, span)
    return Part(one, span, SingleRoughness(penalty.lam, penalty.criterion(likelihood.known_scale), root))


def block_parts(
    block: Block, start: int, likelihood: AbstractLikelihood, is_alone: bool, dtype: np.dtype
) -> list[Part]:
    """The parts of a term of an additive model, whose columns begin at `start`."""
    if not block.bases:
        return [Part(np.ones(block.copies, dtype), np.eye(block.copies, dtype=dtype)[:, 1:], None)]
    xp = namespace(block)
    skipped = int(not block.is_scaled)
    if len(block.bases) == 1:
        spans = [_model_columns(block.bases[0], dtype)]
    else:
        spans = [_margin_columns(basis, dtype) for basis in block.bases]
    one = reduce(np.kron, [basis.frame().one.astype(dtype) for basis in block.bases])
    span = reduce(xp.kron, spans)[:, skipped:]
    roughness = _block_roughness(block, spans, skipped, likelihood.known_scale, is_alone)
    # As in mgcv, every level's curve is centred over all the rows.
    starts = tuple(range(start, start + block.copies * block.width, block.width))
    return [Part(one, span, roughness, starts if skipped else ())] * block.copies


def _block_roughness(
    block: Block, spans: list[Array], skipped: int, known_scale: bool, is_alone: bool
) -> AbstractRoughness | None:
    penalty = block.penalty
    if penalty is None:
        return None
    criterion = penalty.criterion(known_scale, is_alone)
    roots = [_root_on(basis, penalty, span) for basis, span in zip(block.bases, spans, strict=True)]
    if len(roots) == 1:
        return SingleRoughness(penalty.lam, criterion, roots[0][:, skipped:])
    tensor = TensorRoughness(penalty.lam, criterion, tuple(roots), skipped)
    if block.n_lams > 1:
        return tensor
    # One lam, given or found from a df, serves every margin.
    return SingleRoughness(penalty.lam, criterion, namespace(roots).concatenate(tensor.roots))


def _root_on(basis: Basis, penalty: Smooth | Ridge, span: Array | None) -> Array:
    root = penalty_root(basis, penalty)
    if span is None:
        return root
    product = root @ span
    # Left in, the rounding of a column with no roughness would be a penalty too, given a large enough lam.
    rounding = _CANCELLED * np.finfo(product.dtype).eps * (abs(root) @ abs(span))
    is_rough = (abs(product) > rounding).any(0)
    return namespace(product).where(is_rough[None], product, 0)


def _model_columns(basis: Basis, dtype: np.dtype) -> Array:
    frame = basis.frame()
    span = frame.subspace()
    return np.eye(frame.size, dtype=dtype) if span is None else span


def _margin_columns(basis: Basis, dtype: np.dtype) -> Array:
    """A margin's columns, turned so that the first is constant. Natural splines go by their knots' values."""
    frame = basis.frame()
    span = _model_columns(basis, dtype)
    if isinstance(basis, Natural):
        at_knots = BSpline(knots=basis.knots, boundary=basis.boundary)(basis.frame().breaks)
        span = span @ inverse(at_knots @ span)
    one = frame.one[: span.shape[1]].astype(dtype)
    mirror = one / np.linalg.norm(one) + (np.arange(len(one)) == 0)
    return (span @ mirror)[:, None] * (2 * mirror / (mirror @ mirror))[None] - span


def _margin_spectrum(root: Array) -> tuple[Array, Array]:
    """The turn that makes a margin's penalty diagonal and leaves its constant alone, and that diagonal."""
    xp = namespace(root)
    size = root.shape[1]
    if size == 1:
        return xp.ones((1, 1), root.dtype), xp.zeros(1, root.dtype)
    singular, turn = lapack.right_singular(pad(root[:, 1:], max(root.shape)))
    is_rough = singular > _NULL_SINGULAR * np.finfo(root.dtype).eps * singular[0]
    constant = xp.eye(size, 1, dtype=root.dtype)
    others = xp.concatenate([0 * turn[:1], turn.T])
    spectrum = xp.concatenate([0 * singular[:1], xp.where(is_rough, singular**2, 0)])
    return xp.concatenate([constant, others], axis=1), spectrum


def _each_in_turn(factors: tuple[Array, ...], identities: list[Array]) -> list[Array]:
    """For each factor, its Kronecker product with the identities of the others."""
    kron = namespace(factors).kron
    return [reduce(kron, [*identities[:k], factor, *identities[k + 1 :]]) for k, factor in enumerate(factors)]
