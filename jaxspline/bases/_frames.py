"""Frames: the well-conditioned functions that a model is solved and evaluated in.

Every piecewise-polynomial family is a linear map of one `BSplineFrame`. The others are their own frame.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Protocol, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..dispatch import Array, namespace, pad, padded_size
from ..kernels.bsplines import bernstein, nonzero, taylor, windows
from ..kernels.pieces import Pieces, Table, tail_mask
from ..kernels.search import take
from ..kernels.sums import Extraction, Spans
from ..trees import Node

# A pytree that maps x to shape `x.shape + (curves,)`.
Curves: TypeAlias = Callable[[Array], jax.Array]

INTEGRAL = -1
# Past this many spans times curves, a table for each curve costs more than it saves.
_TABLE_ENTRIES = 4096


class Frame(Node):
    @property
    @abstractmethod
    def size(self) -> int:
        """The number of functions."""

    @property
    @abstractmethod
    def one(self) -> np.ndarray:
        """The coefficients of the constant 1, as a mask."""

    @abstractmethod
    def curves(self, coef: Array, order: int, rows: int) -> Curves:
        """The derivative of that order, or the `INTEGRAL`, of each column of `coef`."""

    def subspace(self) -> Array | None:
        """Columns that span the model, or None if the whole frame does. Each row sums to 1."""
        return None


class BSplineFrame(Frame):
    """The B-splines on a full knot vector.

    Attributes:
        tails: An extrapolation mode, or "periodic".
        implied: Coefficients that the model fixes on the line between their neighbours, as a natural
            spline does at each end.
        cycle: How many distinct B-splines a period holds, or 0 with no period.
    """

    t: Float[Array, " knots"]
    degree: int = eqx.field(static=True)
    tails: str = eqx.field(static=True)
    closed: str = eqx.field(static=True, default="left")
    implied: tuple[int, ...] = eqx.field(static=True, default=())
    cycle: int = eqx.field(static=True, default=0)

    @property
    def size(self) -> int:
        return len(self.t) - self.degree - 1

    @property
    def one(self) -> np.ndarray:
        return np.ones(self.size, bool)

    @property
    def breaks(self) -> Array:
        return self.t[self.degree : self.size + 1]

    @property
    def span_index(self) -> np.ndarray:
        return np.arange(self.size - self.degree, dtype=np.int32)

    @property
    def greville_gaps(self) -> Array:
        """The steps in x between the vertices of the control polygon."""
        return (self.t[self.degree + 1 : -1] - self.t[1 : self.size]) / max(self.degree, 1)

    @property
    def greville(self) -> Array:
        """Where the vertices of the control polygon stand, measured from the first."""
        return namespace(self).cumulative_sum(self.greville_gaps, include_initial=True)

    @property
    def free(self) -> np.ndarray:
        """The coefficients that the others follow from."""
        if self.cycle:
            return np.unique(self.fold, return_index=True)[1]
        return np.delete(np.arange(self.size), list(self.implied))

    @property
    def fold(self) -> np.ndarray:
        """Which periodic column each B-spline belongs to. Column 0 starts at the left end, as in splines2."""
        return (np.arange(self.size) - self.degree) % self.cycle

    def subspace(self) -> Array | None:
        xp = namespace(self)
        if self.cycle:
            return xp.asarray(self.fold[:, None] == np.arange(self.cycle), self.t.dtype)
        if not self.implied:
            return None
        free = self.free
        everyone = np.arange(self.size)
        at = self.greville
        below = np.maximum(np.searchsorted(free, everyone, side="right") - 1, 0)
        above = np.searchsorted(free, everyone)
        low = at[free[below]]
        high = at[free[above]]
        share = ((at - low) / nonzero(high - low) * (above > below))[:, None]
        column = np.arange(len(free))
        return (below[:, None] == column) * (1 - share) + (above[:, None] == column) * share

    def windows(self, coef: Float[Array, "frame curves"]) -> Float[Array, "terms spans curves"]:
        return windows(coef, self.degree + 1, self.span_index)

    def pieces(self, local_coef: Float[Array, "terms spans curves"], order: int = 0) -> Pieces:
        """The curves that have these windows."""
        series = taylor(self.t, self.span_index, local_coef)
        pieces = Pieces.from_series(self.breaks, series, self.tails, self.closed)
        return pieces.integral() if order == INTEGRAL else pieces.derivative(order)

    def identity(self, spans: int) -> Array:
        """The windows that pick out each B-spline of a span."""
        xp = namespace(self)
        size = self.degree + 1
        return xp.broadcast_to(xp.eye(size, dtype=self.t.dtype)[:, None], (size, spans, size))

    def local(self, order: int, rows: int) -> "Local":
        return Local(self.pieces(self.identity(len(self.span_index)), order).table(rows))

    def curves(self, coef: Array, order: int, rows: int) -> Curves:
        if order == INTEGRAL or coef.shape[1] <= self.degree + 1 or coef.size <= _TABLE_ENTRIES:
            return self.pieces(self.windows(coef), order).table(rows)
        return _Combined(self.local(order, rows), pad(coef, padded_size(self.size, (self, coef))))

    def spans(self, rows: int) -> Spans:
        return Spans.between(self.breaks, self.degree, rows, self.tails == "periodic", self.closed)

    def extraction(self, edges: np.ndarray | None = None, tails: bool = True) -> Extraction:
        """The B-splines in terms of the Bernstein sums on `edges`, which may refine the breaks.

        Without `tails`, rows outside the boundary count for nothing.
        """
        xp = namespace(self)
        last = self.size - self.degree - 1
        ends = np.array([0, -1])
        if edges is None:
            at = self.breaks
            span = self.span_index
        else:
            at = edges
            span = np.searchsorted(self.breaks, edges[:-1], side="right") - 1
        inside = bernstein(self.t, self.degree, span, at[:-1], at[1:])
        left = 0 * inside[0]
        right = left
        if tails:
            series = taylor(self.t, np.array([0, last]), self.identity(2))
            # A tail's u is in units of the end span of `edges`, and the series is in those of the frame's.
            ratio = xp.diff(at)[ends] / xp.diff(self.breaks)[ends]
            powers = np.arange(self.degree + 1, dtype=self.t.dtype)
            carried = ratio[:, None] ** powers[None] * tail_mask(self.tails, self.degree + 1)[None]
            left = series[:, 0, 0].T * carried[0, None]
            right = series[:, 1, 1].T * carried[1, None]
        first = np.concatenate([[0], span, [last]]).astype(np.int32)
        return Extraction(first, xp.concatenate([left[None], inside, right[None]]))


class Local(Node):
    """Maps x to the first B-spline that is not zero there, and to the values of it and the next d."""

    table: Table

    def __call__(self, x: Array) -> tuple[jax.Array, jax.Array]:
        values, piece = self.table.with_piece(x)
        # The pieces are the left tail, two halves of each span, and the right tail.
        half = jnp.clip(piece, 1, self.table.search.count - 1) - 1
        return half >> 1, values


class _Combined(Node):
    local: Local
    coef: Float[Array, "frame curves"]

    def __call__(self, x: Array) -> jax.Array:
        first, values = self.local(x)
        terms = (values[..., j, None] * take(self.coef, first + j) for j in range(values.shape[-1]))
        return jnp.asarray(sum(terms))


class Formula(Protocol):
    def columns(self, x: Array, order: int) -> jax.Array:
        """The constant, then the other functions."""
        ...


class FormulaFrame(Frame):
    """Functions with no local support, the first of them constant. `extent` is where they matter."""

    formula: Formula
    extent: Float[Array, " 2"]
    columns: int = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.columns

    @property
    def one(self) -> np.ndarray:
        return np.arange(self.size) == 0

    def curves(self, coef: Array, order: int, rows: int) -> Curves:
        return FormulaCurves(self.formula, coef, order)


class FormulaCurves(Node):
    """Combinations of a formula's columns or, with no `coef`, the columns from `skip` on."""

    formula: Formula
    coef: Float[Array, "frame curves"] | None
    order: int = eqx.field(static=True)
    skip: int = eqx.field(static=True, default=0)

    def __call__(self, x: Array) -> jax.Array:
        columns = self.formula.columns(x, self.order)[..., self.skip :]
        if self.coef is None:
            values = columns
        elif self.coef.shape[1] == 1:
            # Unlike a product, a sum fuses with the formula, and the columns are never stored.
            values = (columns * jnp.expand_dims(self.coef[:, 0], range(x.ndim))).sum(-1, keepdims=True)
        else:
            values = columns @ self.coef
        return jnp.where(jnp.isnan(x)[..., None], jnp.nan, values)


def apply(curves: Curves, x: Array) -> jax.Array:
    return curves(x)
