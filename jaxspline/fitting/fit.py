"""`fit`, the main front door."""

from typing import Any, Literal

from ..bases import Basis, BSpline, Natural
from ..bases._basis import check_basis, check_columns_limit
from ..core.curve import Curve
from ..dispatch import double_precision
from ..inputs import Rows, refuse_tracers
from ..model.likelihoods import read_family
from ..model.penalties import Lasso, Penalty, check_penalty, default_penalty
from ..model.shapes import Shape, read_shape
from ..model.terms import Block
from ..threads import one_blas_thread
from ..trees import replace
from .curves import cast_to_host, finish_fit, fit_rows, sample_of, solve_rows
from .lack_of_fit import misses_structure, working_rows
from .responses import family_rows
from .result import Fit, with_offset_noted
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
    likelihood = curve.likelihood

    def fit_on(blocks: list[Block]) -> Trial:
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

    penalty = None if isinstance(curve.penalty, Lasso) else curve.penalty
    trial, limited = grow([Block((curve.basis,), ("x",), penalty)], {"x": sample}, fit_on)
    return trial, bool(limited)


def _tends_to_smoothing_spline(basis: Basis) -> bool:
    """Whether that is the limit of a curvature penalty on this basis, as its knots multiply."""
    if not isinstance(basis, BSpline | Natural):
        return False
    return basis.degree == 3 and basis.repeats == 1 and not basis.periodic and basis.boundary is None
