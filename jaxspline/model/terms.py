"""The terms of an additive model, as users write them and as they are placed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate
from math import prod
from typing import Any, final

import equinox as eqx

from ..bases import Basis
from ..bases._basis import MAX_COLUMNS, check_basis
from ..factors import MAX_LEVELS, Level, plain
from ..inputs import as_count
from ..tables import Key, Name
from ..trees import Node, replace
from .penalties import Lasso, Penalty, Ridge, Smooth, check_penalty, default_penalty
from .shapes import Shape, read_shape


@final
@dataclass(frozen=True)
class Factor:
    """A column of labels, with a coefficient for each level but the first, as in R.

    The levels are in the order of the categories if the column has them, and are otherwise sorted.

    Attributes:
        levels: How many there are. Only `estimate` needs this, and takes the codes 0 to `levels - 1`.
    """

    levels: int | None = None

    def __post_init__(self) -> None:
        if self.levels is not None:
            object.__setattr__(self, "levels", as_count("levels", self.levels, 1, MAX_LEVELS))


@final
@dataclass(frozen=True)
class Tensor:
    """A surface over two columns: the products of two bases, with a smoothing parameter for each direction.

    Natural margins are parameterised by their values at the knots, so two of them give mgcv's `te`.
    """

    first: Basis
    second: Basis

    def __post_init__(self) -> None:
        check_basis(self.first, "Each margin of a Tensor")
        check_basis(self.second, "Each margin of a Tensor")


@final
@dataclass(frozen=True)
class Term:
    """A basis or a `Tensor`, with options.

    Attributes:
        penalty: `Smooth` or `Ridge`. A lam that is not given is chosen with the others, by REML.
            `Smooth(df=)` gives the lam at which this term alone, with the constant, would have that edf.
        shape: Holds for this term's curve.
        by: Another column. Numbers multiply the term, which is then not centred. Labels give each level a
            centred curve and a lam of its own, so the column should be a `Factor` term too.
    """

    basis: Basis | Tensor
    _: KW_ONLY
    penalty: Penalty | None = None
    shape: Any = None
    by: Name | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.basis, Tensor):
            check_basis(self.basis, "A term, unless it is a Factor() or a Tensor,")
        check_penalty(self.penalty)
        if isinstance(self.penalty, Lasso):
            raise ValueError("Lasso is only for one curve with a Gaussian response. Use Smooth or Ridge.")
        if read_shape(self.shape) and isinstance(self.basis, Tensor):
            raise ValueError("A Tensor cannot have a shape. Drop shape=, or use a term for each column.")


class Block(Node):
    """A term's columns: the products of its bases' frames, once for each level if it has `levels`.

    Attributes:
        inputs: The column of each basis. A factor has none.
        by: The column that holds the levels, or that multiplies the term.
    """

    bases: tuple[Basis, ...]
    inputs: tuple[Name, ...] = eqx.field(static=True)
    penalty: Smooth | Ridge | None = None
    shape: Shape = eqx.field(static=True, default=())
    by: Name | None = eqx.field(static=True, default=None)
    levels: tuple[Level, ...] | None = eqx.field(static=True, default=None)

    @property
    def keys(self) -> tuple[Key, ...]:
        keys = [Key(name, False) for name in self.inputs]
        if self.by is not None:
            keys.append(Key(self.by, self.levels is not None))
        return tuple(keys)

    @property
    def copies(self) -> int:
        return 1 if self.levels is None else len(self.levels)

    @property
    def width(self) -> int:
        """The columns of one copy."""
        return prod(basis.frame_size for basis in self.bases)

    @property
    def n_lams(self) -> int:
        """Of one copy. A tensor has one for each margin, unless a given lam or df serves them all."""
        if self.penalty is None:
            return 0
        criterion = self.penalty.criterion(known_scale=False, is_alone=len(self.bases) == 1)
        if criterion is not None and criterion.is_joint:
            return len(self.bases)
        return 1

    @property
    def is_scaled(self) -> bool:
        """Whether a column of numbers multiplies the term."""
        return self.by is not None and self.levels is None


def read_terms(terms: Any, holds_labels: Callable[[Name], bool]) -> list[Block]:
    """Blocks whose levels, if they have any, are still an empty tuple.

    `holds_labels` tells whether a `by` column that is not itself a `Factor` term is a factor.
    """
    if not isinstance(terms, Mapping) or not terms:
        raise TypeError(
            f'terms must map column names to terms, such as {{"age": BSpline()}}; got {terms!r:.80}.'
        )
    factors = {plain(name) for name, term in terms.items() if isinstance(term, Factor)}
    blocks = []
    for name, term in terms.items():
        if isinstance(term, Factor):
            blocks.append(Block((), (), by=plain(name), levels=()))
            continue
        if not isinstance(term, Term):
            term = Term(term)
        block = _read_term(name, term, is_alone=len(terms) == 1)
        if block.by is not None and (block.by in factors or holds_labels(block.by)):
            block = replace(block, levels=())
        blocks.append(block)
    return blocks


def _read_term(name: object, term: Term, is_alone: bool) -> Block:
    bases = (term.basis.first, term.basis.second) if isinstance(term.basis, Tensor) else (term.basis,)
    names = name if isinstance(name, tuple) else (name,)
    inputs = tuple(map(plain, names))
    if len(inputs) != len(bases):
        raise ValueError(f"terms[{name!r}]: a Tensor goes with a pair of column names, and a basis with one.")
    penalty = term.penalty
    for basis in bases:
        penalty = default_penalty(basis, penalty)
    assert not isinstance(penalty, Lasso)
    shape = read_shape(term.shape)
    is_one_curve = is_alone and len(bases) == 1 and term.by is None
    if "nonnegative" in shape and not is_one_curve:
        raise ValueError(
            f"terms[{name!r}] is centred, so it cannot be nonnegative. Use a family with a log link."
        )
    if isinstance(penalty, Smooth) and penalty.by == "gcv" and not is_one_curve:
        raise ValueError(f'terms[{name!r}]: several lams are chosen together by REML. Drop by="gcv".')
    by = None if term.by is None else plain(term.by)
    return Block(bases, inputs, penalty, shape, by)


def block_starts(blocks: Sequence[Block]) -> list[int]:
    """The first column of each block, and last the number of columns."""
    return list(accumulate((block.copies * block.width for block in blocks), initial=1))


def check_size(blocks: Sequence[Block]) -> None:
    columns = block_starts(blocks)[-1]
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"terms have {columns:,} columns, past the limit of {MAX_COLUMNS:,}. Use fewer knots or levels."
        )
