"""From moments to a `Fit`."""

from typing import Any

import jax
import numpy as np

from ..bases import Basis, Polynomial, Spline
from ..bases._basis import check_columns_limit, show
from ..bases._knotted import KnotBasis
from ..bases._sample import Sample
from ..dispatch import Array, double_precision, is_jax, jitted, to_host
from ..exceptions import ConvergenceWarning, RankWarning, warn
from ..inputs import Rows, refuse_tracers
from ..solvers.lasso import lasso_columns
from ..solvers.least_squares import Status, frame_coef, model_coef, solve_moments, spline_of, status_of
from ..solvers.model import Solution
from ..solvers.moments import Moments, accumulate, mean, takes_rows_outside
from ..solvers.penalties import Lasso, Penalty, Smooth, check_penalty, choice_note
from ..solvers.shapes import Shape, check_shape, read_shape
from ..threads import one_blas_thread
from ..trees import replace
from .errors import FrameErrors
from .result import Fit
from .statistics import Estimator, Scores

# Past this factor, sums of squares or the normal equations have lost digits that a second pass can restore.
REFINE_PAST = 1e5


@one_blas_thread
def fit_moments(moments: Moments, *, penalty: Penalty | None = None, shape: Any = None) -> Fit:
    """The fit that these moments determine: `fit` for data that were read in batches.

    With no rows to read again, the RSS of a nearly exact fit is good only to about 1e-15 of y's total sum
    of squares.

    Example:
        >>> from jaxspline import Polynomial, moments
        >>> batches = [([0, 1], [1, 3]), ([2, 3], [5, 8])]
        >>> fit_moments(sum(moments(x, y, Polynomial(1)) for x, y in batches)).coef
        array([0.8, 2.3])
    """
    if not isinstance(moments, Moments):
        raise TypeError(
            f"moments must come from jaxspline.moments; got {moments!r:.80}. Were there no batches?"
        )
    refuse_tracers("fit_moments", "least_squares", moments, penalty)
    check_penalty(penalty)
    moments, penalty, shape = cast_to_host(moments), cast_to_host(penalty), read_shape(shape)
    return build_fit(
        moments, checked_solution(moments, penalty, shape), penalty, shape, np.asarray(moments.basis.boundary)
    )


def cast_to_host(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), tree)


def sample_of(rows: Rows) -> Sample:
    return Sample(rows.x, rows.extent, rows.labels.x, rows.weights)


def domain_of(basis: Basis, extent: np.ndarray) -> np.ndarray:
    return np.asarray(basis.boundary) if isinstance(basis, KnotBasis) or basis.periodic else extent


def center_of(rows: Rows) -> np.ndarray:
    if not is_jax(rows.y):
        return np.asarray(mean(rows.y, rows.weights))
    with double_precision():
        return np.asarray(jitted(mean)(rows.y, rows.weights), float)


def moments_of_rows(rows: Rows, basis: Basis) -> Moments:
    check_columns_limit(basis.columns_count)
    return accumulate(basis, rows.x, rows.y, rows.weights, center_of(rows))


def residuals(rows: Rows, spline: Spline) -> Array:
    """In float64, where the rows are."""
    with double_precision():
        return rows.y - spline(rows.x.astype(float, copy=False))


def fit_rows(
    rows: Rows, basis: Basis, penalty: Penalty | None, shape: Shape, moments: Moments | None = None
) -> Fit:
    """A least-squares fit on a placed basis, whose moments may be known already."""
    moments = moments or moments_of_rows(rows, basis)
    solution = checked_solution(moments, penalty, shape)
    plain = penalty is None and not shape
    if (
        plain
        and _needs_orthogonal_form(basis, solution)
        and len((sample := sample_of(rows)).distinct) >= len(solution.coef)
    ):
        assert isinstance(basis, Polynomial)
        return fit_rows(rows, basis.solved_orthogonally(sample), None, ())
    solution = refined(rows, moments, solution, plain)
    return replace(
        build_fit(moments, solution, penalty, shape, domain_of(basis, rows.extent)), labels=rows.labels
    )


def refined(rows: Rows, moments: Moments, solution: Solution, plain: bool) -> Solution:
    """Read the rows again if the sums lost digits: for the RSS, and a `plain` fit's coefficients."""
    if solution.rss * REFINE_PAST >= moments.normal.squares and not (
        plain and solution.condition > REFINE_PAST
    ):
        return solution
    missed = residuals(rows, Spline.from_frame(moments.basis, frame_coef(moments, solution)))
    again = accumulate(moments.basis, rows.x, missed, rows.weights, np.zeros(())).normal
    step = (
        solution.root @ (again.rhs @ solution.root) if plain and solution.root is not None else 0 * again.rhs
    )
    return solution._replace(coef=solution.coef + step, rss=np.maximum(again.squares - step @ again.rhs, 0))


def _needs_orthogonal_form(basis: Basis, solution: Solution) -> bool:
    """Bernstein polynomials suit x that are spread evenly. Skewed x and a high degree need more."""
    poor = solution.condition > REFINE_PAST or solution.rank < len(solution.coef)
    return isinstance(basis, Polynomial) and basis.recurrence is None and bool(poor)


def checked_solution(moments: Moments, penalty: Penalty | None, shape: Shape) -> Solution:
    """Solve, and turn a status that leaves no usable fit into an exception."""
    solution = solve_moments(moments, penalty, shape)
    status = int(status_of(moments, solution, penalty, shape))
    if status == Status.BAD_DATA:
        raise ValueError(
            "There are no rows to fit."
            if moments.n == 0 and np.isfinite(moments.normal.squares)
            else "The moments are not finite: x, y or the weights held NaN, infinity, a negative weight, or "
            "values whose squares overflow. Clean or rescale the rows, or give bad ones a weight of zero."
        )
    if status == Status.OUTSIDE:
        raise outside_error(moments.basis)
    if isinstance(penalty, Smooth) and penalty.df is not None and not shape:
        check_df_reached(float(penalty.df), float(solution.edf))
    return solution


def check_covered(basis: Basis, shape: Shape, extent: np.ndarray) -> None:
    """Refuse a shape that the basis cannot carry, and rows that lie where the model cannot follow them."""
    check_shape(basis, shape)
    low, high = np.asarray(basis.boundary)
    follows = basis.periodic or (takes_rows_outside(basis) and "nonnegative" not in shape)
    if not follows and (extent[0] < low or extent[1] > high):
        raise outside_error(basis)


def outside_error(basis: Basis) -> ValueError:
    return ValueError(
        f"Some x lie outside the boundary {show(np.asarray(basis.boundary))}, where this model's tails "
        "cannot follow the data. Widen boundary= to cover x, or drop those rows."
    )


def check_df_reached(wanted: float, reached: float) -> None:
    if abs(reached - wanted) > 1e-3:
        limit, remedy = (
            ("at most", "Add knots, or lower df") if reached < wanted else ("at least", "Raise df")
        )
        raise ValueError(
            f"df={wanted:g} is out of reach: this basis and these data give {limit} {reached:.3g}. {remedy}."
        )


def estimator_of(penalty: Penalty | None, shape: Shape) -> Estimator:
    if isinstance(penalty, Lasso):
        return "lasso"
    return "shaped" if shape else "penalised" if penalty is not None and penalty.lam != 0 else "plain"


def build_fit(
    moments: Moments, solution: Solution, penalty: Penalty | None, shape: Shape, domain: np.ndarray
) -> Fit:
    basis, normal, frame = moments.basis, moments.normal, moments.basis.frame()
    one = frame.one
    tss = normal.squares - normal.rhs.sum(where=one) ** 2 / normal.gram.sum(1, where=one).sum(where=one)
    # What is left of a constant y is the rounding of its mean.
    tss = tss if tss > 1e-12 * normal.squares else 0
    estimator, columns = estimator_of(penalty, shape), basis.columns_count + basis.added
    if estimator == "plain" and solution.rank < columns:
        warn(
            f"The data determine only {solution.rank} of {columns} coefficients, so this is the smoothest of "
            "many equally good fits, and se is infinite where they say nothing. Use fewer knots, or "
            "penalty=Smooth().",
            RankWarning,
        )
    if not solution.converged:
        warn("The constrained solve stopped short of its optimum. Use fewer knots.", ConvergenceWarning)
    weights = None if solution.weights is None else solution.weights[:, None]
    return Fit(
        spline=to_host(spline_of(moments, solution, penalty, shape)),
        basis=basis,
        coef=np.asarray(model_coef(basis, penalty, frame_coef(moments, solution)[:, None], weights)[:, 0]),
        scores=Scores.gaussian(
            normal.n,
            solution.rank,
            solution.edf,
            solution.rss if tss or shape else 0,
            tss,
            moments.log_weight,
        ),
        errors=None if solution.root is None else FrameErrors.trimmed(frame, solution.root, solution.null),
        domain=domain,
        estimator=estimator,
        penalty=None if penalty is None else penalty.at(solution.lam),
        shape=shape,
        converged=bool(solution.converged),
        notes=choice_note(penalty),
        extras={"path": _lasso_path(moments, solution)} if isinstance(penalty, Lasso) else {},
    )


def _lasso_path(moments: Moments, solution: Solution) -> Any:
    basis, path = moments.basis, solution.path or solve_moments(moments, Lasso(), ()).path
    assert path is not None
    columns, _ = lasso_columns(basis)
    curves = columns @ path.coef.T[: columns.shape[1]] + moments.normal.center * basis.frame().one[:, None]
    return path._replace(coef=model_coef(basis, Lasso(), curves, path.coef.T).T, df=path.df.astype(float))
