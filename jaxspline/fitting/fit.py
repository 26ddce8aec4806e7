"""`fit`, the main front door."""

from typing import Any, Literal

from ..bases import Basis, BSpline, Natural
from ..bases._basis import check_basis, check_columns_limit
from ..inputs import Rows, refuse_tracers
from ..solvers.penalties import Penalty, Smooth, check_penalty
from ..solvers.shapes import Shape, read_shape
from ..threads import one_blas_thread
from .closed_form import cast_to_host, fit_rows, sample_of
from .generalised import fit_family
from .responses import family_rows
from .result import Fit, with_offset_noted
from .smoothing_spline import fit_smoothing_spline, is_smoothing_spline
from .unsized import can_use_every_x, grow, is_unsized, warn_limited


@one_blas_thread
def fit(
    x: Any,
    y: Any,
    basis: Basis | None = None,
    *,
    penalty: Penalty | None = None,
    shape: Any = None,
    family: Literal["gaussian", "binomial", "poisson", "gamma"] = "gaussian",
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
        weights: As in R's `lm`. A zero drops the row.
        offset: Added to the curve on the link scale.
        missing: "drop" leaves out the rows that hold NaN or a null.

    Example:
        >>> from jaxspline import Polynomial
        >>> fit([0, 1, 2, 3], [1, 3, 5, 8], Polynomial(1)).coef
        array([0.8, 2.3])
    """
    basis, penalty, shape = read_model(basis, penalty, shape, "fit", "least_squares", x, y, weights, offset)
    rows = family_rows(x, y, weights, offset, missing, family, basis.boundary)
    fitted = fit_checked(rows, basis, penalty, shape, family)
    return fitted if offset is None else with_offset_noted(fitted)


def read_model(
    basis: Basis | None, penalty: Penalty | None, shape: Any, door: str, pure: str, *data: Any
) -> tuple[Basis, Penalty | None, Shape]:
    """The checks that a front door makes before it reads any row."""
    basis = BSpline() if basis is None else basis
    check_basis(basis)
    check_penalty(penalty)
    refuse_tracers(door, pure, basis, penalty, *data)
    if getattr(basis, "spacing", "") != "all":
        check_columns_limit(basis.df or 0)
    return cast_to_host(basis), cast_to_host(penalty), read_shape(shape)


def default_penalty(basis: Basis, penalty: Penalty | None) -> Penalty | None:
    return (
        Smooth()
        if penalty is None and (basis.df is None or getattr(basis, "spacing", "") == "all")
        else penalty
    )


def fit_checked(
    rows: Rows, basis: Basis, penalty: Penalty | None, shape: Shape, family: str = "gaussian"
) -> Fit:
    penalty, sample = default_penalty(basis, penalty), sample_of(rows)
    if family != "gaussian":
        return fit_family(rows, basis, penalty, shape, family)
    if is_smoothing_spline(basis, penalty, shape, rows.extent):
        assert isinstance(basis, Natural) and isinstance(penalty, Smooth)
        sample.check_varies()
        return fit_smoothing_spline(rows, basis, penalty)
    if not is_unsized(basis):
        return fit_rows(rows, basis.place_on(sample), penalty, shape)
    assert penalty is not None
    free, is_enough = grow(rows, basis, penalty, lambda placed: fit_rows(rows, placed, penalty, ()))
    if not is_enough and not shape and can_use_every_x(basis, penalty):
        return fit_checked(
            rows, Natural(knots="all", extrapolate=getattr(basis, "extrapolate", None)), penalty, ()
        )
    if not is_enough:
        warn_limited(free.basis)
    return fit_rows(rows, free.basis, penalty, shape) if shape else free
