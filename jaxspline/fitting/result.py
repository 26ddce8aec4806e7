"""A fitted curve."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, final

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ..bases import Basis, Spline
from ..bases._basis import show
from ..bases._frames import BSplineFrame
from ..bases._spline import fine_grid
from ..columns import check_aligned, flattened, read, read_beside, snap
from ..core.covariance import Covariance, FrameCovariance, scaled, undetermined_rows, unit_errors
from ..core.curve import reported_coef
from ..core.lasso import Path
from ..dispatch import Array, is_jax, is_traced, namespace
from ..exceptions import ExtrapolationWarning, UndefinedStatistic, warn
from ..inputs import Labels, as_count
from ..model.penalties import Penalty
from ..model.shapes import Shape
from ..trees import replace
from .bands import simultaneous_critical
from .moving_coef import moving_coef_root
from .statistics import AbstractFit, check_interval
from .summary import Text, describe

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OFFSET_NOTE = "The fit had an offset. Predictions take that of their own rows, by default 0."


class Segments(NamedTuple):
    """A broken line. Piece i runs from `ends[i]` to `ends[i + 1]`; the first has no `change`."""

    ends: Float[Array, " pieces+1"]
    slope: Float[Array, " pieces"]
    slope_se: Float[Array, " pieces"]
    change: Float[Array, " pieces"]
    change_se: Float[Array, " pieces"]


@final
class Fit(AbstractFit):
    """A spline and its statistics. It holds NumPy float64 arrays, and none of the rows.

    Attributes:
        spline: The curve on the link scale, as a pure Equinox module.
        basis: The placed basis that `coef` refers to.
        penalty: The penalty that was used, with its lam filled in.
        shape: The shapes that the curve keeps.
        domain: Where the fit interpolates: the boundary, or the range of x for a basis without one.
    """

    spline: Spline
    basis: Basis
    errors: Covariance | None
    domain: Float[np.ndarray, " 2"]
    penalty: Penalty | None = None
    shape: Shape = eqx.field(static=True, default=())
    labels: Labels = eqx.field(static=True, default=Labels())
    # What only some fitters produce: "history", "path", and "knot_se" and "knot_root" at unit noise.
    extras: dict[str, Any] = eqx.field(default_factory=dict)
    notes: tuple[str, ...] = eqx.field(static=True, default=())

    def __call__(self, x: Any, derivative: int = 0, **options: Any) -> Array:
        """The same as `predict`."""
        return self.predict(x, derivative, **options)

    def predict(
        self,
        x: Any,
        derivative: int = 0,
        scale: Literal["response", "link"] = "response",
        *,
        offset: Any = None,
    ) -> Array:
        """The fitted mean at x, or its derivative. `offset` is that of the new rows, by default 0."""
        check_aligned(x=x, offset=offset)
        x = self._read(x)
        offset = read_beside("offset", offset, x.shape)
        if not derivative:
            return self._respond(self.spline(x), scale, offset)
        if scale != "response":
            return self._respond(self.spline(x, derivative), scale, None)

        def eta(order: int) -> Array:
            if order:
                return self.spline(x, order)
            return self._respond(self.spline(x, 0), "link", offset)

        return self.likelihood.link.mean_derivative(eta, derivative)

    def se(self, x: Any, derivative: int = 0) -> Array:
        """The standard error of the curve or a derivative, on the link scale; infinite with no data."""
        return self._se(self._read(x), as_count("derivative", derivative))

    def interval(
        self,
        x: Any,
        level: float = 0.95,
        kind: Literal["confidence", "prediction", "simultaneous"] = "confidence",
        *,
        weights: Any = None,
        offset: Any = None,
    ) -> tuple[Array, Array]:
        """`(lower, upper)` on the scale of the response.

        Args:
            x: Where.
            level: The coverage.
            kind: "confidence" covers the curve at each x, "prediction" a new row, and "simultaneous" the
                whole curve over the domain at once.
            weights: Those of the new rows, for prediction limits.
            offset: That of the new rows.
        """
        check_interval(level, kind)
        check_aligned(x=x, weights=weights, offset=offset)
        x = self._read(x)
        weights = read_beside("weights", weights, x.shape)
        offset = read_beside("offset", offset, x.shape)
        se = self._se(x, 0)
        critical = None
        if kind == "simultaneous" and self.errors is not None:
            grid = fine_grid(self.basis, self.domain)
            rank = max(self.rank, int(self.edf))
            critical = simultaneous_critical(self.errors, grid, level, self._reference_df, rank)
        lower, upper = self._band(self.spline(x), se, level, kind, weights, critical)
        if "nonnegative" in self.shape and kind != "prediction":
            lower = namespace(lower).maximum(lower, 0)
        return self._respond(lower, "response", offset), self._respond(upper, "response", offset)

    def summary(self) -> Text:
        """The coefficients and the statistics, as text."""
        return describe(self)

    def plot(self, x: Any = None, y: Any = None, ax: "Axes | None" = None, *, offset: Any = None) -> "Axes":
        """Draw the curve with its 95% band and its knots, over the data if they are given.

        With their `offset`, the rows are drawn as they would be at offset 0, so counts become rates. If the
        fit had an offset and none is given, or y is binomial, the curve is drawn at the rows' average one.
        """
        from ..plotting import plot_fit

        return plot_fit(self, x, y, ax, offset)

    @property
    def knots(self) -> np.ndarray:
        return np.asarray(self.basis.knots)

    @property
    def lam(self) -> float:
        """The weight of the penalty; 0 without one."""
        if self.penalty is None or self.penalty.lam is None:
            return 0.0
        return float(self.penalty.lam)

    @property
    def history(self) -> np.ndarray:
        """The objective at each step of `fit_gradient`."""
        return self._extra("history", "fit_gradient")

    @property
    def path(self) -> Path:
        """The lasso's solutions over all lam."""
        return self._extra("path", "a Lasso penalty")

    @property
    def knot_se(self) -> np.ndarray:
        """The standard error of each estimated knot."""
        return np.asarray(scaled(self._extra("knot_se", "fit_knots"), self.sigma))

    @property
    def segments(self) -> Segments:
        """The slope of each piece of a broken line and its change from the last, with their errors."""
        frame = self.basis.frame()
        if not isinstance(frame, BSplineFrame) or frame.degree != 1:
            raise UndefinedStatistic(
                "Only a broken line, such as BSpline(degree=1), has one slope a segment."
            )
        self._check_errors()
        assert isinstance(self.errors, FrameCovariance)
        ends = np.unique(frame.breaks)
        middles = (ends[1:] + ends[:-1]) / 2
        slope = self.spline(middles, 1)
        slope_se = self.se(middles, 1)
        change_root = np.diff(self.errors.rows_at(middles, 1), axis=0)
        is_determined = np.isfinite(slope_se[1:] + slope_se[:-1])
        unit_se = np.where(is_determined, np.linalg.norm(change_root, axis=1), np.inf)
        return Segments(
            ends=ends,
            slope=slope,
            slope_se=slope_se,
            change=np.r_[np.nan, np.diff(slope)],
            change_se=np.r_[np.nan, scaled(unit_se, self.sigma)],
        )

    @property
    def coef_names(self) -> list[str]:
        added = len(self.coef) - self.basis.columns_count
        return ["(Intercept)", self.labels.x][:added] + self.basis.column_names(self.labels.x)

    def __repr__(self) -> str:
        parts = [repr(self.basis)]
        if self.penalty is not None:
            parts.append(repr(self.penalty))
        if self.shape:
            parts.append(f"shape={self.shape}")
        if not self.likelihood.is_quadratic:
            parts.append(f'family="{self.family}"')
        return f"Fit({', '.join(parts)}, {self._brief()})"

    def _extra(self, name: str, source: str) -> Any:
        if name not in self.extras:
            raise UndefinedStatistic(f"This fit has no {name}, which comes from {source}.")
        return self.extras[name]

    def _read(self, x: Any) -> Array:
        values = flattened(snap(read("x", x), self.basis.boundary))
        if not self.basis.periodic:
            warn_outside(values, self.domain, "x")
        return values

    def _se(self, x: Array, order: int) -> Array:
        self._check_errors()
        unit_se = self.basis.follow(unit_errors, (x,), (self.errors,), order=order)
        return scaled(unit_se, self.sigma)

    def _coef_rows(self) -> tuple[np.ndarray, np.ndarray]:
        self._check_errors()
        if not isinstance(self.errors, FrameCovariance):
            raise UndefinedStatistic(
                "A smoothing spline's coefficients have an n-by-n covariance. Use se() for the curve."
            )
        if self.estimator == "free knots":
            rows = moving_coef_root(self.basis, self.spline, self.errors, self.extras["knot_root"])
            is_undetermined = self.errors.null is not None or np.isinf(self.knot_se).any()
            return rows, np.full(len(rows), is_undetermined)
        rows = np.asarray(reported_coef(self.basis, self.penalty, self.errors.root))
        if self.errors.null is None:
            return rows, np.zeros(len(rows), bool)
        null = reported_coef(self.basis, self.penalty, self.errors.null)
        return rows, undetermined_rows(rows, null)


def with_offset_noted(fit: Fit) -> Fit:
    return replace(fit, notes=(*fit.notes, OFFSET_NOTE))


def warn_outside(x: Array, domain: Array, name: str) -> None:
    if is_jax(x) or is_traced(domain):
        return
    low, high = domain
    least = np.fmin.reduce(x, None, initial=low)
    greatest = np.fmax.reduce(x, None, initial=high)
    if least < low or greatest > high:
        outside = int(((x < low) | (x > high)).sum())
        warn(
            f"{outside:,} of {name} lie outside {show(domain)}, where the fit extrapolates.",
            ExtrapolationWarning,
        )
