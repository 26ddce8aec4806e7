"""Leave-one-out errors of a linear fit, from its leverages (Allen, 1974, "The relationship between variable
selection and data augmentation and a method for prediction")."""

from collections.abc import Callable

import numpy as np

from ..core.covariance import unit_errors
from ..core.curve import Curve
from ..dispatch import cast, double_precision, to_host
from ..fitting.curves import residuals
from ..fitting.progress import progress
from ..fitting.result import Fit
from ..model.likelihoods import SATURATED
from ..model.penalties import default_penalty
from .held_out import FoldLosses
from .problem import CVProblem, Placed, attempt, sort_outcomes

# At leverage 1 the shortcut is 0 / 0, so a row whose leverage is this close is really left out.
_LEAST_SPARE = 1e-4


def is_linear(problem: CVProblem) -> bool:
    return all(map(problem.fitter.is_linear, problem.candidates))


def learns_lam(problem: CVProblem[Curve]) -> bool:
    penalties = (default_penalty(curve.basis, curve.penalty) for curve in problem.candidates)
    return any(penalty is not None and penalty.lam is None for penalty in penalties)


def leave_one_out(problem: CVProblem[Curve], placed: Placed, fit_to_all: Callable[[int], Fit]) -> FoldLosses:
    """Each row is a fold. Any lam is the one that all the rows choose."""
    rows = problem.rows
    weights = np.ones(problem.n) if rows.weights is None else np.asarray(rows.weights, float)

    def score(index: int) -> tuple[np.ndarray, float]:
        fitted = fit_to_all(index)
        return _errors(problem, fitted, weights), fitted.edf

    outcomes = {index: attempt(score, index) for index in progress(placed.candidates, "candidates")}
    results, failures = sort_outcomes(outcomes)
    loss = np.full((len(problem.candidates), problem.n), np.inf)
    edf = np.full((len(problem.candidates), 1), np.inf)
    for index, result in results.items():
        loss[index], edf[index] = result
    return FoldLosses(loss, edf, weights, placed.failures | failures)


def _errors(problem: CVProblem[Curve], fitted: Fit, weights: np.ndarray) -> np.ndarray:
    """The weighted squared error of each row, under the fit to all the others."""
    rows = problem.rows
    if fitted.df_resid < 1 + SATURATED:
        return np.full(problem.n, np.inf)
    with double_precision():
        unit = to_host(fitted.basis.follow(unit_errors, (cast(rows.x, float),), (fitted.errors,), order=0))
    spare = 1 - weights * np.where(weights > 0, unit, 0) ** 2
    errors = weights * (to_host(residuals(rows, fitted.spline)) / np.maximum(spare, _LEAST_SPARE)) ** 2
    for row in np.flatnonzero(spare < _LEAST_SPARE):
        alone = np.arange(problem.n) == row
        refit = problem.fitter.fit(rows.where(~alone), Curve(fitted.basis, fitted.penalty))
        errors[row] = problem.scorer.total(refit, rows.where(alone))
    return errors
