"""The terms of an additive model, as users write them and as they are placed."""

from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import Any, final

import equinox as eqx

from ..bases import Basis
from ..bases._basis import check_basis
from ..tables import Key, Name
from ..trees import Node
from .penalties import Lasso, Penalty, Ridge, Smooth, check_penalty
from .shapes import Shape, read_shape


@final
@dataclass(frozen=True)
class Factor:
    """A column of labels, with a coefficient for each level but the first, as in R.

    The levels are in the order of the categories if the column has them, and are otherwise sorted.
    """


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
    levels: tuple[Any, ...] | None = eqx.field(static=True, default=None)

    @property
    def keys(self) -> tuple[Key, ...]:
        by = () if self.by is None else (Key(self.by, self.levels is not None),)
        return (*(Key(name, False) for name in self.inputs), *by)

    @property
    def copies(self) -> int:
        return 1 if self.levels is None else len(self.levels)

    @property
    def width(self) -> int:
        """The columns of one copy."""
        return prod(basis.frame().size for basis in self.bases)

    @property
    def is_scaled(self) -> bool:
        return self.by is not None and self.levels is None
