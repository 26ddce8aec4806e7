"""`fit`, the main front door."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from ..bases import Basis, BSpline, Natural
from ..bases._basis import check_basis, check_columns_limit
from ..bases._sample import Sample
from ..core.curve import Curve
from ..core.equations import RowSums
from ..dispatch import double_precision
from ..inputs import Rows, refuse_tracers
from ..model.likelihoods import read_family
from ..model.penalties import Lasso, Penalty, check_penalty, default_penalty
from ..model.shapes import Shape, read_shape
from ..model.terms import Block
from ..threads import one_blas_thread
from ..trees import replace
from .curves import cast_to_host, finish_fit, fit_rows, sample_of, solve_rows
from .fitter import AbstractFitter, carried_by
from .lack_of_fit import misses_structure, working_rows
from .responses import family_rows
from .result import OFFSET_NOTE, Fit, with_offset_noted
from .sizing import Trial, grow, is_unsized, warn_limited
from .smoothing_spline import fit_smoothing_spline, is_smoothing_spline


@one_blas_thread
def fit(
    x: Any,
    y: Any,
    basis: Basis | None = None,
    *,
    penalty: Penalty | None = None,
    shape: Any = None,
    family: Literal["gaussian", "binomial", "poisson", "gamma"] = "gaussian",
    link: str | None = None,
    weights: Any = None,
    offset: Any = None,
    missing: Literal["raise", "drop"] = "raise",
) -> Fit:
    """Fit a spline in closed form, by minimising sum(w r^2) + lam * penalty.

    The model always holds an unpenalised constant. Sums and solves are in float64, and JAX data stay on their
    device.

    Args:
        x: Numbers or dates, in any order: a list, an array or a series.
        y: The response.
        basis: The function space. One with no size, such as the default `BSpline()`, is smoothed by REML on
            as many knots as the data call for.
        penalty: `Smooth`, `Ridge` or `Lasso`.
        shape: "increasing", "decreasing", "convex", "concave", "nonnegative", or a tuple of them. It holds at
            every x, on the link scale.
        family: A binomial y is a share of `weights` trials, booleans, or two labels. Gamma has a log link.
        link: The family's own, which is the default.
        weights: As in R's `lm`. A zero drops the row.
        offset: Added to the curve on the link scale.
        missing: "drop" leaves out the rows that hold NaN or a null.

    Example:
        >>> from jaxspline import Polynomial
        >>> fit([0, 1, 2, 3], [1, 3, 5, 8], Polynomial(1)).coef
        array([0.8, 2.3])
    """
    basis, penalty, shape = read_model(basis, penalty, shape, "fit", "estimate", x, y, weights, offset)
    rows = family_rows(x, y, weights, offset, missing, family, basis.boundary)
    fitted = fit_checked(rows, Curve(basis, penalty, shape, read_family(family, link)))
    return fitted if offset is None else with_offset_noted(fitted)


def read_model(
    basis: Basis | None, penalty: Penalty | None, shape: Any, door: str, pure: str, *data: Any
) -> tuple[Basis, Penalty | None, Shape]:
    """The checks that a front door makes before it reads any row."""
    basis = BSpline() if basis is None else basis
    check_basis(basis)
    check_penalty(penalty)
    refuse_tracers(door, pure, basis, penalty, *data)
    if not basis.follows_every_x:
        check_columns_limit(basis.df or 0)
    return cast_to_host(basis), cast_to_host(penalty), read_shape(shape)


def fit_checked(rows: Rows, curve: Curve) -> Fit:
    """The curve's basis may still need a place or a size, and its penalty a default."""
    curve = replace(curve, penalty=default_penalty(curve.basis, curve.penalty))
    basis = curve.basis
    sample = sample_of(rows)
    if is_smoothing_spline(curve, rows.extent):
        sample.check_varies()
        return fit_smoothing_spline(rows, curve)
    if not is_unsized(basis):
        return fit_rows(rows, replace(curve, basis=basis.place_on(sample)))

    trial, is_limited = grow_curve(rows, curve)
    placed = replace(curve, basis=trial.blocks[0].bases[0])
    if is_limited:
        finest = replace(curve, basis=Natural(knots="all", extrapolate=getattr(basis, "extrapolate", None)))
        if _tends_to_smoothing_spline(basis) and is_smoothing_spline(finest, rows.extent):
            return fit_smoothing_spline(rows, finest)
        warn_limited(placed.basis)
    if curve.shape:
        return fit_rows(rows, placed, trial.solution.sums)
    return finish_fit(rows, placed, trial.solution)


def grow_curve(rows: Rows, curve: Curve) -> tuple[Trial, bool]:
    """The fit without its shape on as many knots as it needs, and whether even the most fall short."""
    sample = sample_of(rows)
    penalty = None if isinstance(curve.penalty, Lasso) else curve.penalty
    fit_on = partial(curve_trial, rows, curve, sample)
    trial, limited = grow([Block((curve.basis,), ("x",), penalty)], {"x": sample}, fit_on)
    return trial, bool(limited)


def curve_trial(rows: Rows, curve: Curve, sample: Sample, blocks: list[Block]) -> Trial:
    """The fit without its shape on the basis of the one block. `sample` is that of the rows."""
    likelihood = curve.likelihood
    free = replace(curve, basis=blocks[0].bases[0], shape=())
    solution = solve_rows(rows, free)

    def misses(_: int) -> bool:
        if likelihood.is_quadratic:
            return misses_structure(rows, free.basis, sample, likelihood.known_scale, solution.sums)
        with double_precision():
            values = free.spline(solution)(rows.x.astype(float, copy=False))
        working = working_rows(rows, values, likelihood)
        return misses_structure(working, free.basis, sample, likelihood.known_scale)

    return Trial(blocks, solution, free.one, [float(solution.edf) / solution.root.shape[1]], misses)


def _tends_to_smoothing_spline(basis: Basis) -> bool:
    """Whether that is the limit of a curvature penalty on this basis, as its knots multiply."""
    if not isinstance(basis, BSpline | Natural):
        return False
    return basis.degree == 3 and basis.repeats == 1 and not basis.periodic and basis.boundary is None


class AbstractCurveFitter(AbstractFitter[Curve]):
    """A candidate is a basis or a `(basis, penalty)` pair."""

    @property
    def moves_knots(self) -> bool:
        return bool(self.options.get("free_knots"))

    def read(self, candidate: Any) -> Curve:
        basis: Any = candidate
        penalty = self.options.get("penalty")
        if isinstance(candidate, tuple | list) and len(candidate) == 2:
            basis, penalty = candidate
        model = read_model(basis, penalty, self.options.get("shape"), "Model selection", "estimate")
        return Curve(*model, self.likelihood)

    def check_rows(self, candidates: Sequence[Curve]) -> Rows:
        ends = [curve.basis.boundary for curve in candidates if curve.basis.boundary is not None]
        weights = self.options.get("weights")
        offset = self.options.get("offset")
        missing = self.options.get("missing", "raise")
        return family_rows(self.x, self.y, weights, offset, missing, self.likelihood.name, np.unique(ends))

    def has_fixed_knots(self, curve: Curve) -> bool:
        return curve.basis.df is not None and not curve.basis.follows_every_x and not self.moves_knots

    def placer(self, rows: Rows) -> Callable[[Curve], Curve]:
        sample = sample_of(rows)

        def place(curve: Curve) -> Curve:
            if not self.has_fixed_knots(curve):
                return curve
            return replace(curve, basis=curve.basis.place_on(sample))

        return place

    def call(self, rows: Rows, candidate: Curve) -> Fit:
        options = self.options_for(rows)
        if candidate.penalty is not None:
            options["penalty"] = candidate.penalty
        fitted = self.function(rows.x, rows.y, candidate.basis, **options)
        return self.noted(replace(fitted, labels=rows.labels))

    def noted(self, fitted: Fit) -> Fit:
        """Checked Gaussian rows have taken in their offset, so a fit to them does not know of it."""
        if self.options.get("offset") is None or OFFSET_NOTE in fitted.notes:
            return fitted
        return with_offset_noted(fitted)

    def describe(self, candidate: Curve) -> str:
        if candidate.penalty is None:
            return repr(candidate.basis)
        return f"{candidate.basis!r}, {candidate.penalty!r}"

    def size(self, candidate: Curve) -> int:
        return candidate.basis.df or 0


@carried_by(fit)
class CurveFitter(AbstractCurveFitter):
    def fit(self, rows: Rows, candidate: Curve, sums: RowSums | None = None) -> Fit:
        if sums is None:
            return self.noted(fit_checked(rows, candidate))
        return self.noted(fit_rows(rows, candidate, sums))

    def fixed_curve(self, candidate: Curve) -> Curve | None:
        return candidate if self.has_fixed_knots(candidate) else None

    def is_linear(self, candidate: Curve) -> bool:
        is_constrained = bool(candidate.shape) or isinstance(candidate.penalty, Lasso)
        return candidate.likelihood.is_quadratic and not is_constrained
