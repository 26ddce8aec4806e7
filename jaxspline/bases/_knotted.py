"""What the families with knots share: their options, their checks, and the placing of their knots."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal, Self, TypedDict

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ..dispatch import Array, double_precision, is_traced, namespace
from ..exceptions import KnotWarning, warn
from ..inputs import as_count, as_parameter, as_positive, check_choice
from ..kernels.pieces import TAIL_TERMS
from ..trees import replace
from ._basis import MAX_COLUMNS, MAX_DEGREE, Basis, show
from ._frames import BSplineFrame, Curves
from ._sample import Sample, quantiles
from ._ties import ISOLATION

Extrapolation = Literal["linear", "constant", "polynomial", "zero", "nan"]

# A boundary may differ from its period by this share, as one that has passed through float32 does.
_PERIOD_TOLERANCE = 1e-6


class ColumnOptions(TypedDict, total=False):
    intercept: bool
    extrapolate: Extrapolation | None


class KnotOptions(ColumnOptions, total=False):
    """The keywords of every family with knots. Give at most one of the first three.

    Attributes:
        knots: The interior knots, in any order, or "all" for one at each distinct x.
        n_knots: How many interior knots to place.
        df: How many columns to have.
        boundary: The two ends; by default, the range of x.
        spacing: "quantile" (the default) or "uniform".
        intercept: False drops the first column, as R does.
        extrapolate: "linear", "constant", "polynomial", "zero" or "nan".
    """

    knots: Any
    n_knots: int | None
    df: int | None
    boundary: Any
    spacing: Literal["quantile", "uniform"]


class KnotBasis(Basis):
    """A family of piecewise polynomials.

    Attributes:
        repeats: How many times each knot stands in the knot vector.
        wanted: How many knots are still to be placed.
    """

    knots: Float[Array, " knots"] | None
    boundary: Float[Array, " 2"] | None
    period: Float[Array, ""] | None
    degree: int = eqx.field(static=True)
    repeats: int = eqx.field(static=True)
    intercept: bool = eqx.field(static=True)
    extrapolate: str = eqx.field(static=True)
    spacing: str = eqx.field(static=True)
    wanted: int | None = eqx.field(static=True)

    default_extrapolation: ClassVar[str] = "linear"
    # How many times the family integrates its B-splines.
    integrations: ClassVar[int] = 0
    knots_may_repeat: ClassVar[bool] = True
    symbol: ClassVar[str] = "B"

    def _configure(
        self, options: KnotOptions, degree: int, continuity: int | None = None, period: Any = None
    ) -> None:
        unknown = options.keys() - KnotOptions.__optional_keys__
        if unknown:
            raise TypeError(
                f"{type(self).__name__} has no argument {min(unknown)!r}. "
                f"Its knots are set by {', '.join(KnotOptions.__annotations__)}."
            )
        self.degree = as_count("degree", degree, 0, MAX_DEGREE)
        self.repeats = 1
        if continuity is not None:
            self.repeats = self.degree - as_count("continuity", continuity, -1, self.degree - 1)
        self.intercept = bool(options.get("intercept", True))
        self.spacing = options.get("spacing", "quantile")
        self.extrapolate = options.get("extrapolate") or self.default_extrapolation
        check_choice("spacing", self.spacing, ("quantile", "uniform"))
        check_choice("extrapolate", self.extrapolate, TAIL_TERMS)
        self.period = None if period is None else as_positive("period", period)
        if period is not None and options.get("extrapolate"):
            raise ValueError("A periodic basis repeats outside its boundary. Drop extrapolate= or period=.")
        self.boundary = _check_boundary(options.get("boundary"), self.period)

        knots = options.get("knots")
        n_knots = options.get("n_knots")
        df = options.get("df")
        if sum(size is not None for size in (knots, n_knots, df)) > 1:
            raise ValueError("Give only one of knots=, n_knots= and df=.")
        if isinstance(knots, str):
            check_choice("knots", knots, ("all",))
            self.spacing = "all"
            knots = None
        self.wanted = None if n_knots is None else as_count("n_knots", n_knots, 0, MAX_COLUMNS)
        if df is not None:
            self.wanted = self._knots_for(as_count("df", df, 1, MAX_COLUMNS))
        self.knots = None if knots is None else self._check_knots(knots, self.boundary)
        if self.df == 0:
            raise ValueError("With intercept=False this basis has no columns. Add a knot.")

    def _columns(self, knots: int) -> int:
        knotless = self.repeats if self.periodic else self.degree + 1
        count = knotless + knots * self.repeats
        return count if self.intercept else count - 1

    def _knots_for(self, df: int) -> int:
        least = self._columns(0)
        count, left_over = divmod(df - least, self.repeats)
        if count < 0 or left_over:
            below = self._columns(max(count, 0))
            raise ValueError(
                f"df={df} is out of reach: this {type(self).__name__} has at least {least} columns, and "
                f"{self.repeats} more for each knot. Try df={below} or df={below + self.repeats}."
            )
        return count

    def _check_knots(self, knots: Any, boundary: Array | None) -> Array:
        values = as_parameter("knots", knots)
        if values.ndim != 1:
            raise ValueError(
                f"knots must be a flat sequence; got shape {values.shape}. For a count, use n_knots=."
            )
        values = namespace(values).sort(values)
        if is_traced(values) or not len(values):
            return values
        most = (self.degree + 1) // self.repeats if self.knots_may_repeat else 1
        repeated = values[most:][values[most:] == values[:-most]]
        if repeated.size:
            raise ValueError(
                f"knots holds {repeated[0]:.10g} more than {most} time(s), the most for this basis."
            )
        if boundary is None or is_traced(boundary):
            return values
        if not boundary[0] < values[0] <= values[-1] < boundary[1]:
            raise ValueError(
                f"knots must lie strictly inside the boundary {show(boundary)}, but run from "
                f"{values[0]:.10g} to {values[-1]:.10g}. List only interior knots, or pass a wider boundary=."
            )
        return values

    @property
    def n_knots(self) -> int | None:
        return self.wanted if self.knots is None else self.knots.shape[-1]

    @property
    def df(self) -> int | None:
        return None if self.n_knots is None else self._columns(self.n_knots)

    @property
    def placed(self) -> bool:
        return self.knots is not None and self.boundary is not None

    @property
    def periodic(self) -> bool:
        return self.period is not None

    @property
    def follows_every_x(self) -> bool:
        return self.spacing == "all"

    @property
    def frame_size(self) -> int:
        assert self.n_knots is not None
        return self.n_knots * self.repeats + self.degree + self.integrations + 1

    @property
    def has_jumps(self) -> bool:
        return self.repeats > self.degree + self.integrations

    @property
    def added(self) -> int:
        return self.integrations or int(not self.intercept)

    def with_knots(self, knots: Any) -> Self:
        return replace(self, knots=self._check_knots(knots, self.boundary), wanted=None, spacing="quantile")

    def resized(self, size: int) -> Self:
        return replace(self, knots=None, wanted=size)

    def place_on(self, sample: Sample) -> Self:
        if self.placed:
            return self
        boundary = self._ends_for(sample)
        if self.knots is not None:
            return replace(self, boundary=boundary, knots=self._check_knots(self.knots, boundary))
        if self.spacing == "all":
            knots = np.asarray(self.support(sample).distinct)
            is_inside = (knots > boundary[0]) & (knots < boundary[1])
            return replace(self, boundary=boundary, knots=knots[is_inside])
        if self.wanted is None:
            raise ValueError(
                f"{self!r} has no size. Give it df=, n_knots= or knots=, or let a fitter choose one."
            )
        if self.spacing == "quantile" and self.wanted:
            knots = self._quantile_knots(self.support(sample), self.wanted, boundary)
        else:
            knots = np.linspace(boundary[0], boundary[1], self.wanted + 2)[1:-1]
        if not _strictly_inside(knots, boundary):
            raise ValueError(f"{sample.name} varies too little for {self.wanted} distinct knots. Use fewer.")
        return replace(self, boundary=boundary, knots=knots, wanted=None, spacing="quantile")

    def support(self, sample: Sample) -> Sample:
        return sample.inside(self._ends_for(sample), self.periodic)

    def _quantile_knots(self, sample: Sample, count: int, boundary: np.ndarray) -> np.ndarray:
        knots = quantiles(sample.sorted, count)
        gaps = np.diff(np.concatenate([boundary[:1], knots, boundary[1:]]))
        # Finding the ties takes a pass, which a continuous basis on well-spaced knots can do without.
        if gaps.min() > ISOLATION * gaps.max() and not self.has_jumps:
            return knots
        with double_precision():
            knots = sample.ties.clear_of_groups(knots, self.closed_side)
            if _strictly_inside(knots, boundary):
                return knots
            warn(
                f"Quantiles of {sample.name} tie or touch an end, so the knots are at quantiles of its "
                f"{len(sample.distinct):,} distinct values. Pass knots= to choose others.",
                KnotWarning,
            )
            return sample.ties.clear_of_groups(quantiles(sample.distinct, count), self.closed_side)

    def _ends_for(self, sample: Sample) -> np.ndarray:
        sample.check_varies()
        if self.boundary is not None:
            return np.asarray(self.boundary)
        if self.period is None:
            return sample.extent
        period = float(self.period)
        start = np.floor(sample.extent[0] / period) * period
        if self.knots is not None and len(self.knots):
            start = np.floor(self.knots[0] / period) * period
            if not start < self.knots[0] <= self.knots[-1] < start + period:
                start = sample.extent[0]
        return np.array([start, start + period])

    @property
    def implied(self) -> tuple[int, ...]:
        return ()

    @property
    def closed_side(self) -> str:
        return "left"

    def frame(self) -> BSplineFrame:
        assert self.knots is not None and self.boundary is not None
        xp = namespace(self)
        degree = self.degree + self.integrations
        low = self.boundary[:1]
        high = self.boundary[1:]
        inner = self.knots.repeat(self.repeats)
        if not self.periodic:
            t = xp.concatenate([low.repeat(degree + 1), inner, high.repeat(degree + 1)])
            return BSplineFrame(t, degree, self.extrapolate, self.closed_side, self.implied)
        cycle = xp.concatenate([xp.repeat(low, self.repeats), inner])
        turns, index = np.divmod(np.arange(self.repeats - 1 - degree, len(cycle) + degree + 1), len(cycle))
        # The right end is set outright, since low + (high - low) need not round to high.
        is_right_end = (turns == 1) & (index < self.repeats)
        t = xp.where(is_right_end, high, cycle[index] + turns.astype(cycle.dtype) * (high - low))
        return BSplineFrame(t, degree, "periodic", cycle=len(cycle))

    def curves(self, coef: Array | None, order: int, rows: int) -> Curves:
        frame = self.frame()
        columns = namespace(self).eye(self.columns_count, dtype=frame.t.dtype) if coef is None else coef
        return frame.curves(self.to_frame(columns), order, rows)

    def to_frame(self, coef: Array) -> Array:
        return self.to_bsplines(coef if self.intercept else prepend_zeros(coef))

    @abstractmethod
    def to_bsplines(self, coef: Array) -> Array:
        """As `to_frame`, given the first column too."""

    def column_names(self, x: str) -> list[str]:
        return [f"{self.symbol}{column + 1}" for column in range(self.columns_count)]

    def _own_options(self) -> dict[str, Any]:
        return {"degree": self.degree}

    def __repr__(self) -> str:
        options = [f"{name}={value}" for name, value in self._own_options().items() if value is not None]
        if self.period is not None:
            options.append(f"period={show(self.period)}")
        if self.spacing == "all":
            options.append('knots="all"')
        elif self.knots is not None:
            options.append(f"knots={show(self.knots)}")
        if self.knots is None and self.df is not None:
            options.append(f"df={self.df}")
        if self.boundary is not None:
            options.append(f"boundary={show(self.boundary)}")
        if self.spacing == "uniform":
            options.append('spacing="uniform"')
        if not self.intercept:
            options.append("intercept=False")
        if self.extrapolate != self.default_extrapolation:
            options.append(f'extrapolate="{self.extrapolate}"')
        return f"{type(self).__name__}({', '.join(options)})"


def prepend_zeros(coef: Array, count: int = 1) -> Array:
    xp = namespace(coef)
    return xp.concatenate([xp.zeros((count, *coef.shape[1:]), coef.dtype), coef])


def constant_first(coef: Array) -> Array:
    """B-spline coefficients, as a constant and the coefficients of all but the first B-spline."""
    return namespace(coef).concatenate([coef[:1], coef[1:] - coef[:1]])


def _check_boundary(boundary: Any, period: Array | None) -> Array | None:
    if boundary is None:
        return None
    ends = as_parameter("boundary", boundary)
    if ends.shape != (2,) or (not is_traced(ends) and not ends[0] < ends[1]):
        raise ValueError(f"boundary must be (low, high) with low < high; got {boundary}.")
    if period is None:
        return ends
    if is_traced((ends, period)):
        return namespace(ends, period).stack([ends[0], ends[0] + period])
    tolerance = _PERIOD_TOLERANCE * period + 4 * np.spacing(abs(ends).max())
    if abs(ends[1] - ends[0] - period) > tolerance:
        raise ValueError(
            f"boundary {show(ends)} must be one period long, and period={show(period)}. Change either."
        )
    return ends


def _strictly_inside(knots: np.ndarray, boundary: np.ndarray) -> bool:
    breaks = np.concatenate([boundary[:1], knots, boundary[1:]])
    return bool((breaks[1:] > breaks[:-1]).all())
