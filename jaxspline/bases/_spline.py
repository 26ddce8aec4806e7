"""A basis with its coefficients."""

from math import factorial
from typing import TYPE_CHECKING, Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..columns import as_numbers, check_aligned, read, snap
from ..dispatch import Array, cached_by_contents, is_jax, is_traced, namespace, pad, to_host
from ..inputs import as_count
from ..kernels.pieces import finite
from ..kernels.roots import invert
from ..kernels.rows import map_rows, size_class
from ..trees import Module, Node, build, replace
from ._basis import Basis, check_basis
from ._bspline import BSpline
from ._frames import INTEGRAL, BSplineFrame, Curves
from ._knotted import KnotBasis
from ._polynomial import Polynomial

if TYPE_CHECKING:
    from scipy.interpolate import PPoly

# With more coefficients than this many, and so many more for each x, it pays to drop the knots far from x.
_MANY_COEFFICIENTS = 1024
_COEFFICIENTS_AN_X = 16
# A spline that turns by no more than this many rounding errors is monotone.
_ROUNDING_ERRORS = 100
_GRID_POINTS_A_COLUMN = 8


@final
class Spline(Module):
    """The function `intercept + slope * x + basis(x) @ coef`, evaluated without the design matrix.

    It is a pure Equinox module: it works under `jit`, `vmap` and `grad`, in x and in every array it holds.

    Args:
        basis: A placed basis.
        coef: Shape (df,), or (df, curves) for many curves at once.
        intercept: One number, or one a curve.
        slope: One number, or one a curve.
        level_tails: Hold constant a tail that would fall, which keeps a nonnegative curve so everywhere.

    Example:
        >>> from jaxspline import BSpline
        >>> tent = Spline(BSpline(degree=1, knots=[1], boundary=(0, 2)), [0, 1, 0])
        >>> tent([0.5, 1.0]), float(tent.integral(0, 2))
        (array([0.5, 1. ]), 1.0)
    """

    basis: Basis
    coef: Array
    intercept: Array
    slope: Array
    level_tails: bool = eqx.field(static=True)

    def __init__(
        self, basis: Basis, coef: Any, intercept: Any = 0.0, slope: Any = 0.0, *, level_tails: bool = False
    ) -> None:
        check_basis(basis)
        self.basis = basis
        self.coef = as_numbers("coef", coef)
        self.level_tails = level_tails
        self.intercept = as_numbers("intercept", intercept)
        self.slope = as_numbers("slope", slope)
        if self.coef.ndim not in (1, 2) or len(self.coef) != basis.columns_count:
            raise ValueError(
                f"coef must have shape ({basis.df},) or ({basis.df}, curves); got {self.coef.shape}."
            )
        for name, value in ("intercept", self.intercept), ("slope", self.slope):
            if value.shape not in ((), self.coef.shape[1:]):
                raise ValueError(
                    f"{name} must be one number, or one for each curve; got shape {value.shape}."
                )

    @classmethod
    def from_frame(cls, basis: Basis, coef: Array, level_tails: bool = False) -> "Spline":
        """The spline that has these coefficients in the basis's frame."""
        basis = basis.stable_form()
        model = basis.from_frame(coef.reshape(len(coef), -1)).reshape(-1, *coef.shape[1:])
        line = pad(model[: basis.added], 2)
        intercept = line[0, ...]
        slope = line[1, ...]
        return build(
            cls,
            basis=basis,
            coef=model[basis.added :],
            intercept=intercept,
            slope=slope,
            level_tails=level_tails,
        )

    def __call__(self, x: Any, derivative: int = 0) -> Array:
        """The curve, or its derivative, at x: shape `x.shape`, with a last axis if there are many curves."""
        values = snap(read("x", x), self.basis.boundary)
        return self.basis.follow(_evaluate, (values,), (self,), order=as_count("derivative", derivative))

    def integral(self, a: Any, b: Any) -> Array:
        """The integral from a to b, which broadcast against each other."""
        check_aligned(a=a, b=b)
        return self.basis.follow(_integrate, (as_numbers("a", a), as_numbers("b", b)), (self,))

    def inverse(self, y: Any) -> Array:
        """The x at which a monotone spline reaches y, or NaN if it never does.

        On a flat stretch it is the left end, within the boundary. Gradients follow from f(x) = y, in y and in
        every array of the spline. A spline that is not monotone is refused, unless it is being traced.
        """
        if self.coef.ndim > 1 or self.basis.boundary is None or self.basis.periodic:
            raise ValueError("inverse needs one curve on a basis that has a boundary and no period.")
        if not is_traced(self):
            _check_monotone(to_host(self))
        return self.basis.follow(_invert, (as_numbers("y", y),), (self,))

    def to_scipy(self) -> "PPoly":
        """The same function, tails included, as SciPy's piecewise polynomial."""
        from scipy.interpolate import PPoly

        basis = to_host(self.basis)
        extrapolate = True
        if isinstance(basis, KnotBasis):
            frame = basis.frame()
            degree = frame.degree
            breaks = np.unique(frame.breaks).astype(float)
            length = breaks[-1] - breaks[0]
            # SciPy's intervals are closed on the left, so the breaks of others move one float further.
            nudged = breaks + np.spacing(np.maximum(abs(breaks), length))
            if frame.closed == "right":
                breaks[1:-1] = nudged[1:-1]
            if frame.tails == "periodic":
                extrapolate = "periodic"
            elif frame.tails == "nan":
                extrapolate = False
            else:
                breaks = np.r_[breaks[0] - length, breaks[:-1], nudged[-1], breaks[-1] + length]
        elif isinstance(basis, Polynomial):
            degree = basis.degree
            breaks = np.array([0.0, 1.0]) if basis.boundary is None else basis.boundary
        else:
            raise TypeError(
                f"{type(basis).__name__} is not piecewise polynomial, so SciPy has no form for it."
            )
        if extrapolate == "periodic" and np.any(self.slope):
            raise ValueError("A periodic spline with a slope has no form in SciPy. Set slope=0.")
        if np.any(self.slope):
            degree = max(degree, 1)
        terms = [self(breaks[:-1], k) / factorial(k) for k in range(degree + 1)]
        return PPoly(np.stack(terms[::-1]), breaks, extrapolate)

    def frame_coef(self) -> Array:
        """The inverse of `from_frame`, with a column for each curve."""
        frame = self.basis.frame()
        coef = self.basis.to_frame(self.coef.reshape(len(self.coef), -1))
        coef = coef + frame.one[:, None] * self.intercept.reshape(1, -1)
        if not isinstance(frame, BSplineFrame):
            return coef
        return coef + (frame.breaks[0] + frame.greville[:, None]) * self.slope.reshape(1, -1)

    @cached_by_contents
    def evaluator(self, order: int, rows: int) -> "Evaluator":
        """A pytree that evaluates this spline inside a kernel."""
        xp = namespace(self)
        coef = self.coef.reshape(len(self.coef), -1)
        line = xp.stack([xp.broadcast_to(term, coef.shape[1:]) for term in (self.intercept, self.slope)])
        if order == 1:
            line = xp.stack([line[1], 0 * line[1]])
        elif order != 0:
            line = 0 * line
        if not self.level_tails or not isinstance(self.basis, KnotBasis):
            return Evaluator(self.basis.curves(coef, order, rows), line, self.coef.ndim == 1)
        frame = self.basis.frame()
        pieces = frame.pieces(frame.windows(self.frame_coef())).with_level_tails()
        pieces = pieces.integral() if order == INTEGRAL else pieces.derivative(order)
        return Evaluator(pieces.table(rows), 0 * line, self.coef.ndim == 1)


class Evaluator(Node):
    """Curves plus a line, whose rows are its intercept and its slope. A `single` curve has no last axis."""

    curves: Curves
    line: Float[Array, "2 curves"]
    single: bool = eqx.field(static=True)

    def __call__(self, x: Array) -> jax.Array:
        intercept, slope = jnp.expand_dims(self.line, range(1, x.ndim + 1))
        values = self.curves(x) + (intercept + slope * finite(x)[..., None])
        return values[..., 0] if self.single else values


def _evaluate(x: Array, spline: Spline, *, order: int) -> Array:
    is_large = len(spline.coef) > _MANY_COEFFICIENTS + _COEFFICIENTS_AN_X * x.size
    if is_large and order != INTEGRAL and not is_jax((x, spline)):
        spline = _near(x, spline)
    evaluator = spline.evaluator(order, size_class(x.size))
    return map_rows(Evaluator.__call__, evaluator, x, spline.coef.shape[1:])[()]


def _near(x: Array, spline: Spline) -> Spline:
    """A spline of far fewer knots that is the same at these x, since each sees only the knots around it."""
    frame = spline.basis.frame()
    if not isinstance(frame, BSplineFrame) or frame.cycle or frame.closed != "left" or spline.level_tails:
        return spline
    degree = frame.degree
    places = np.searchsorted(frame.t, x.ravel(), side="right")
    around = np.r_[places, 0, frame.size][:, None] + np.arange(-2 * degree - 1, 2 * degree + 2)
    kept = np.unique(np.clip(around, 0, len(frame.t) - 1))
    basis = replace(
        BSpline(degree),
        knots=frame.t[kept[degree + 1 : -degree - 1]],
        boundary=spline.basis.boundary,
        extrapolate=frame.tails,
    )
    coef = spline.basis.to_frame(spline.coef.reshape(len(spline.coef), -1))[kept[: -degree - 1]]
    return replace(spline, basis=basis, coef=coef.reshape(-1, *spline.coef.shape[1:]))


def _integrate(a: Array, b: Array, spline: Spline) -> Array:
    xp = namespace(a, b, spline)
    ndim = max(a.ndim, b.ndim)
    a = xp.expand_dims(a, tuple(range(ndim - a.ndim)))
    b = xp.expand_dims(b, tuple(range(ndim - b.ndim)))
    area = _evaluate(b, spline, order=INTEGRAL) - _evaluate(a, spline, order=INTEGRAL)
    if spline.level_tails or (xp is np and not (spline.intercept.any() or spline.slope.any())):
        return area
    if spline.coef.ndim == 2:
        a = a[..., None]
        b = b[..., None]
    intercept = xp.broadcast_to(spline.intercept, area.shape)
    slope = xp.broadcast_to(spline.slope, area.shape)
    return area + (b - a) * (intercept + slope * (a + b) / 2)


def _invert(y: Array, spline: Spline) -> Array:
    return map_rows(invert, (spline.evaluator(0, 0), spline.basis.boundary), y)[()]


def _check_monotone(spline: Spline) -> None:
    values = spline(fine_grid(spline.basis))
    steps = np.diff(values)
    slack = _ROUNDING_ERRORS * np.finfo(spline.coef.dtype).eps * abs(values).max()
    if steps.min() < -slack and steps.max() > slack:
        raise ValueError(
            'inverse needs a monotone spline, and this one turns. Fit it with shape="increasing".'
        )


def fine_grid(basis: Basis, extent: Array | None = None, points: int = 512) -> np.ndarray:
    """Sorted x that resolve every span of a basis, over `extent` or else the boundary."""
    low, high = np.asarray(basis.boundary if extent is None else extent, float)
    knots = np.asarray(basis.knots, float)
    breaks = np.unique(np.r_[low, knots[(knots > low) & (knots < high)], high])
    points = max(points, _GRID_POINTS_A_COLUMN * basis.columns_count)
    share = np.linspace(0, 1, points // (len(breaks) - 1) + 1, endpoint=False)
    return np.r_[(breaks[:-1, None] + np.diff(breaks)[:, None] * share).ravel(), high]
