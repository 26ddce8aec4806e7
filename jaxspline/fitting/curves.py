"""From checked rows and a placed basis to a `Fit`."""

from typing import Any, TypeVar

import jax
import numpy as np

from ..bases import Basis, Polynomial, Spline
from ..bases._basis import check_columns_limit
from ..bases._knotted import KnotBasis
from ..bases._sample import Sample
from ..core.covariance import FrameCovariance
from ..core.curve import Curve, follows_rows
from ..core.equations import RowSums
from ..core.passes import Data, average
from ..core.scores import Scores, scores_of
from ..core.solution import Solution
from ..dispatch import Array, double_precision
from ..inputs import Labels, Rows
from ..model.penalties import Lasso, Penalty, choice_note
from ..model.shapes import Shape
from ..tables import Encoded
from ..trees import replace
from .report import check_rows_summed, has_converged, report_curve
from .result import Fit
from .statistics import Estimator

T = TypeVar("T")

# Past this condition number, a polynomial is solved again in a basis that is orthogonal on its x.
_POOR_CONDITION = 2e4


def cast_to_host(tree: T) -> T:
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), tree)


def sample_of(rows: Rows) -> Sample:
    return Sample(rows.x, rows.extent, rows.labels.x, rows.weights)


def data_of(rows: Rows) -> Data:
    columns = rows.x.columns if isinstance(rows.x, Encoded) else (rows.x,)
    return Data(columns, rows.y, rows.weights, rows.offset)


def center_of(rows: Rows) -> np.ndarray:
    """The weighted mean of y."""
    return np.asarray(average(rows.y, rows.weights, np.zeros(())))


def domain_of(basis: Basis, extent: np.ndarray) -> np.ndarray:
    return np.asarray(basis.boundary) if isinstance(basis, KnotBasis) or basis.periodic else extent


def residuals(rows: Rows, spline: Spline) -> Array:
    """In float64, where the rows are."""
    with double_precision():
        return rows.y - spline(rows.x.astype(float, copy=False))


def solve_rows(rows: Rows, curve: Curve, sums: RowSums | None = None) -> Solution:
    """`sums` are those of the first pass, if it has been made."""
    check_columns_limit(curve.basis.columns_count)
    low, high = np.asarray(curve.basis.boundary)
    is_covered = low <= rows.extent[0] and rows.extent[1] <= high
    solution = curve.solve(data_of(rows), sums, tails=not is_covered)
    check_rows_summed(solution)
    return solution


def fit_rows(rows: Rows, curve: Curve, sums: RowSums | None = None) -> Fit:
    solution = solve_rows(rows, curve, sums)
    if _needs_orthogonal_form(curve, solution):
        sample = sample_of(rows)
        if len(sample.distinct) >= len(solution.coef):
            assert isinstance(curve.basis, Polynomial)
            return fit_rows(rows, replace(curve, basis=curve.basis.solved_orthogonally(sample)))
    return finish_fit(rows, curve, solution)


def finish_fit(rows: Rows, curve: Curve, solution: Solution) -> Fit:
    scores = scores_of(solution, curve.likelihood, curve.one, data_of(rows))
    return build_fit(curve, solution, scores, domain_of(curve.basis, rows.extent), rows.labels)


def _needs_orthogonal_form(curve: Curve, solution: Solution) -> bool:
    """Bernstein polynomials suit x that are spread evenly. Skewed x and a high degree need more."""
    if not follows_rows(curve.basis) or curve.penalty is not None or curve.shape:
        return False
    return bool(solution.condition > _POOR_CONDITION or solution.rank < len(solution.coef))


def estimator_of(penalty: Penalty | None, shape: Shape) -> Estimator:
    if isinstance(penalty, Lasso):
        return "lasso"
    if shape:
        return "shaped"
    return "plain" if penalty is None or penalty.lam == 0 else "penalised"


def build_fit(curve: Curve, solution: Solution, scores: Scores, domain: np.ndarray, labels: Labels) -> Fit:
    """This is where a fit that the user will see raises or warns."""
    notes = report_curve(curve, solution)
    penalty = curve.penalty
    errors = None
    extras: dict[str, Any] = {}
    if curve.has_errors:
        errors = FrameCovariance.trimmed(curve.basis.frame(), solution.root, solution.null)
    else:
        extras["path"] = curve.path(solution)
    return Fit(
        spline=curve.spline(solution),
        basis=curve.basis,
        coef=np.asarray(curve.coef(solution)),
        scores=scores,
        errors=errors,
        domain=domain,
        estimator=estimator_of(penalty, curve.shape),
        penalty=None if penalty is None else penalty.at(np.asarray(solution.lam.sum())),
        shape=curve.shape,
        family=curve.likelihood.name,
        converged=has_converged(solution),
        labels=labels,
        notes=choice_note(penalty) + notes,
        extras=extras,
    )
