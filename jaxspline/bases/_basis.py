"""What every basis offers to users, and what it tells the solvers."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

import equinox as eqx
import numpy as np

from ..columns import read, snap
from ..dispatch import Array, follow_data, is_traced
from ..inputs import as_count, check_predictor, refuse_tracers
from ..kernels.rows import map_rows
from ..trees import Module
from ._frames import INTEGRAL, Curves, Frame, apply
from ._sample import Sample

if TYPE_CHECKING:
    from matplotlib.axes import Axes

T = TypeVar("T")

MAX_DEGREE = 20
MAX_COLUMNS = 4096


class Basis(Module):
    """A space of functions of one variable.

    Attributes:
        knots: The interior knots, or None before they are placed.
        boundary: The two ends, or None before they are placed.
    """

    knots: eqx.AbstractVar[Array | None]
    boundary: eqx.AbstractVar[Array | None]

    @property
    @abstractmethod
    def df(self) -> int | None:
        """The number of columns, or None if the basis has no size yet."""

    @property
    @abstractmethod
    def placed(self) -> bool:
        """Whether the basis can be called. A placed basis never looks at data again."""

    def __call__(self, x: Any, derivative: int = 0) -> Array:
        """Every function, or its derivative, at x: shape `x.shape + (df,)`. A NaN gives a row of NaN."""
        return self.evaluate(x, as_count("derivative", derivative))

    def integral(self, x: Any) -> Array:
        """The integral of every function from the left end to x: shape `x.shape + (df,)`."""
        return self.evaluate(x, INTEGRAL)

    def place(self, x: Any) -> Self:
        """A copy whose knots and boundary are fixed from the data. Fitters call this for you."""
        refuse_tracers("place", "a basis given knots= and boundary=, or with_knots", x)
        column, extent = check_predictor(x)
        return self.place_on(Sample(column.values, extent, column.name or "x"))

    def with_knots(self, knots: Any) -> Self:
        """A copy with other interior knots. They may be traced, so this gives gradients of knots."""
        raise TypeError(f"{type(self).__name__} has no knots to change. Use BSpline or Natural.")

    def plot(self, ax: "Axes | None" = None, derivative: int = 0) -> "Axes":
        """Draw every function, with the knots marked."""
        from ..plotting import plot_basis

        return plot_basis(self, ax, derivative)

    # The rest is the interface between a family and the library.

    @abstractmethod
    def place_on(self, sample: Sample) -> Self: ...

    def support(self, sample: Sample) -> Sample:
        """The values that knots are placed among: those in the boundary, or their places in the period."""
        return sample

    @abstractmethod
    def frame(self) -> Frame:
        """The functions that models on this basis are solved in."""

    @abstractmethod
    def curves(self, coef: Array | None, order: int, rows: int) -> Curves:
        """The curves with these coefficients, of shape (df, curves); with None, the functions themselves."""

    @abstractmethod
    def to_frame(self, coef: Array) -> Array:
        """From this basis's coefficients to the frame's, a column for each curve."""

    @abstractmethod
    def from_frame(self, coef: Array) -> Array:
        """From the frame's coefficients to a model's: first the `added` terms, then this basis's."""

    @property
    def added(self) -> int:
        """How many of a constant and a slope a model must add to this basis."""
        return 0

    @property
    def unshrunk(self) -> int:
        """How many leading terms of a model ridge and lasso leave alone. With none, they add a constant."""
        return self.added

    @property
    def periodic(self) -> bool:
        return False

    @property
    def follows_every_x(self) -> bool:
        """Whether it has, or is to have, a knot at every distinct x."""
        return False

    @property
    def frame_size(self) -> int:
        """The size of its frame, which a polynomial knows before it has one."""
        return self.columns_count + self.added

    @property
    def columns_count(self) -> int:
        self.check_placed()
        assert self.df is not None
        return self.df

    @abstractmethod
    def column_names(self, x: str) -> list[str]: ...

    def stable_form(self) -> "Basis":
        """A basis of the same space whose coefficients can be evaluated accurately."""
        return self

    def resized(self, size: int) -> Self:
        """An unplaced copy with `size` knots or centres."""
        raise NotImplementedError

    def evaluate(self, x: Any, order: int) -> Array:
        check_columns_limit(self.columns_count)
        return self.follow(_design, (snap(read("x", x), self.boundary),), (self,), order=order)

    def follow(self, function: Callable[..., T], data: Any, parameters: Any, **static: Any) -> T:
        return follow_data(function, data, parameters, self.check_resolution, **static)

    def check_placed(self) -> None:
        if not self.placed:
            raise ValueError(
                f"{self!r} is not placed yet. Call basis.place(x) first, or give it both knots= and "
                "boundary=."
            )

    def check_resolution(self, dtype: np.dtype) -> None:
        known = [np.ravel(at) for at in (self.knots, self.boundary) if at is not None and not is_traced(at)]
        if not known or dtype == np.float64:
            return
        at = np.unique(np.concatenate(known))
        if (np.diff(at) < 100 * np.spacing(np.maximum(abs(at[1:]), abs(at[:-1])).astype(dtype))).any():
            raise ValueError(
                f"{dtype} cannot tell apart knots {np.diff(at).min():.3g} apart near {abs(at).max():.6g}. "
                "Rescale x and the knots (subtract the start, in float64), pass NumPy data, or enable "
                "jax_enable_x64."
            )


def _design(x: Array, basis: Basis, *, order: int) -> Array:
    return map_rows(apply, basis.curves(None, order, x.size), x, (basis.columns_count,))


def call(basis: Basis, x: Any, derivative: int, integral: bool) -> Array:
    """What each pure function does once it has built its basis."""
    if integral and derivative:
        raise ValueError("Pass derivative= or integral=True, not both.")
    return basis.integral(x) if integral else basis(x, derivative)


def check_basis(basis: Any, argument: str = "basis") -> None:
    if not isinstance(basis, Basis):
        raise TypeError(
            f"{argument} must be a basis, such as BSpline(df=8) or Natural(df=5); got {basis!r:.80}."
        )


def check_columns_limit(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"basis has {columns:,} columns, past the limit of {MAX_COLUMNS:,}. Use fewer knots, or the "
            'smoothing spline Natural(knots="all"), whose fit has no such limit.'
        )


def show(values: Array) -> str:
    """Numbers, briefly, for a repr."""
    if is_traced(values):
        return "<traced>"
    values = np.asarray(values)
    if values.ndim == 0:
        return f"{values:.10g}"
    items = [f"{value:.10g}" for value in values.ravel()[np.r_[:3, -3:0] if values.size > 8 else slice(None)]]
    return f"[{', '.join(items[:3] + ['...'] + items[3:] if values.size > 8 else items)}]"
