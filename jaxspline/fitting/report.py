"""The one place that turns a `Status` into an error or a warning."""

from collections.abc import Sequence

import numpy as np

from ..bases import Basis
from ..bases._basis import show
from ..core.additive import Additive
from ..core.curve import Curve, follows_outside
from ..core.solution import DF_TOLERANCE, Solution
from ..core.status import Status
from ..exceptions import ConvergenceWarning, PrecisionWarning, RankWarning, warn
from ..model.penalties import Penalty, Smooth
from ..model.shapes import Shape, check_shape

# A term is named as undetermined if the null space moves it by this share of the most that it moves any.
_ALIASED = 1e-6
_WARNINGS = {
    Status.SEPARATED: (
        "The response is perfectly separated: some fitted means run to the end of their range, so the "
        "coefficients there are really infinite. Use fewer knots, merge rare levels, or add a Ridge penalty "
        "with a lam.",
        ConvergenceWarning,
    ),
    Status.NOT_CONVERGED: (
        "The fit stopped before it converged. Use fewer knots, or add a penalty.",
        ConvergenceWarning,
    ),
    Status.IMPRECISE: (
        "The weights differ so much that the heavy rows may have rounded the others out of the sums. Pass "
        "the rows themselves to fit.",
        PrecisionWarning,
    ),
}


def has_converged(solution: Solution) -> bool:
    return solution.status not in (Status.SEPARATED, Status.NOT_CONVERGED, Status.IMPRECISE)


def check_covered(basis: Basis, shape: Shape, extent: np.ndarray) -> None:
    """Refuse a shape that the basis cannot carry, and rows that lie where the model cannot follow them."""
    check_shape(basis, shape)
    low, high = np.asarray(basis.boundary)
    if (extent[0] < low or extent[1] > high) and not follows_outside(basis, shape):
        raise outside_error(basis)


def outside_error(basis: Basis) -> ValueError:
    return ValueError(
        f"Some x lie outside the boundary {show(np.asarray(basis.boundary))}, where this model's tails "
        "cannot follow the data. Widen boundary= to cover x, or drop those rows."
    )


def check_rows_summed(solution: Solution) -> None:
    """The rows were checked, so only their size can have spoilt their sums."""
    if solution.status == Status.BAD_DATA:
        raise ValueError("The sums over the rows overflow. Rescale y, the weights or the columns.")


def check_df_reached(penalty: Penalty | None, reached: float, subject: str = "this basis") -> None:
    if not isinstance(penalty, Smooth) or penalty.df is None:
        return
    wanted = float(penalty.df)
    if reached < wanted - DF_TOLERANCE:
        limit = f"at most {reached:.3g}. Add knots, or lower df"
    elif reached > wanted + DF_TOLERANCE:
        limit = f"at least {reached:.3g}. Raise df"
    else:
        return
    raise ValueError(f"df={wanted:g} is out of reach: {subject} and these data give {limit}.")


def check_usable(curve: Curve, solution: Solution) -> None:
    """Raise what leaves no usable fit."""
    if solution.status == Status.OUTSIDE:
        raise outside_error(curve.basis)
    if solution.status == Status.DF_OUT_OF_REACH:
        check_df_reached(curve.penalty, float(solution.reached_df[0]))


def report_curve(curve: Curve, solution: Solution) -> tuple[str, ...]:
    """Raise or warn of what went wrong, and return the warnings that a summary repeats."""
    check_usable(curve, solution)
    # A shape often settles what the data leave open.
    if _is_deficient(solution) and curve.has_errors and not curve.shape:
        warn(
            f"The data determine only {solution.rank} of {solution.root.shape[1]} coefficients, so this is "
            "the smoothest of many equally good fits, and se is infinite where they say nothing. Use fewer "
            "knots, or penalty=Smooth().",
            RankWarning,
        )
    return _warn_of_status(solution)


def report_terms(model: Additive, solution: Solution, names: Sequence[str]) -> tuple[str, ...]:
    """As `report_curve`. `names` are those of the parts."""
    parts = model.parts
    if solution.status == Status.DF_OUT_OF_REACH:
        for part, name in zip(parts, names, strict=True):
            for reached in solution.reached_df[part.lams]:
                check_df_reached(part.block.penalty, float(reached), f"term {name!r}")
    notes = _warn_of_status(solution)
    if not _is_deficient(solution):
        return notes
    moved = np.array([abs(solution.null[part.columns]).max() for part in parts])
    aliased = [name for name, size in zip(names, moved, strict=True) if size >= _ALIASED * moved.max()]
    message = (
        f"The data determine only {solution.rank} of {solution.root.shape[1]} coefficients, because of "
        f"collinear terms or empty spans in: {', '.join(aliased)}. Drop a term or use fewer knots."
    )
    warn(message, RankWarning)
    return (*notes, message)


def _is_deficient(solution: Solution) -> bool:
    """Separated rows lose their weight, and the rank with it, which is not worth a second warning."""
    return solution.status not in (Status.OK, Status.SEPARATED) and bool(solution.null.any())


def _warn_of_status(solution: Solution) -> tuple[str, ...]:
    status = Status(int(solution.status))
    if status not in _WARNINGS:
        return ()
    message, category = _WARNINGS[status]
    warn(message, category)
    return (message,)
