"""`cross_validate` and `select`."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from ..fitting.fit import fit
from ..fitting.progress import progress
from ..inputs import check_choice
from ..threads import one_blas_thread
from ..trees import replace
from .held_out import FoldLosses, score_splits, score_with_own_knots, shared_pass
from .leverage import is_linear, learns_lam, leave_one_out
from .problem import CVProblem, Placed, attempt, sort_outcomes
from .result import Selection
from .shared_pass import SharedPass
from .splits import MOST_PASSES, Partition, Splits, read_folds


@one_blas_thread
def cross_validate(
    x: Any,
    y: Any,
    candidates: Any,
    *,
    folds: Any = 10,
    groups: Any = None,
    repeats: int = 1,
    seed: int = 0,
    knots_per_fold: bool = False,
    fitter: Callable[..., Any] = fit,
    **options: Any,
) -> Selection:
    """Score candidates by their error on held-out rows.

    Folds are weights, and fits are vmapped over them where that pays. Least squares reads the rows only once.
    Whatever is learned from y, such as lam or free knots, is learned inside each fold.

    Args:
        x: As the fitter takes it.
        y: The response.
        candidates: Bases, or `(basis, penalty)` pairs. For `fit_additive`, dicts of terms.
        folds: A count, "loo", a label for each row, a scikit-learn splitter, or (train, test) index pairs.
        groups: A label for each row or, for `fit_additive`, a column's name. A count of folds then keeps each
            group whole, "loo" leaves out a group at a time, and a splitter such as `GroupKFold` gets them.
        repeats: How many times to draw random folds.
        seed: For random folds.
        knots_per_fold: Place knots and boundary on each training set, as R does, and not on all rows.
        fitter: `fit`, `fit_gradient`, `fit_knots`, `fit_additive`, a `functools.partial` of one, or your
            own function with the arguments of `fit`.
        **options: For the fitter, such as `weights`, `shape` or `family`.

    Example:
        >>> from jaxspline import Polynomial
        >>> x = np.linspace(0, 1, 50)
        >>> cross_validate(x, x**2, [Polynomial(d) for d in (1, 2, 3)]).best.basis
        Polynomial(degree=2)
    """
    problem = CVProblem.of("cross_validate", x, y, candidates, fitter, options)
    groups = problem.fitter.row_labels(groups)
    problem.check_in_order(folds=folds, groups=groups)
    rounds = read_folds(folds, groups, repeats, seed, problem.rows.y, problem.rows.kept)
    placed = problem.placed_on(problem.rows)
    is_row_by_row = isinstance(folds, str) and groups is None
    if is_row_by_row and is_linear(problem) and not knots_per_fold:
        can_refit_lam = learns_lam(problem) and problem.n <= MOST_PASSES
        if not can_refit_lam:
            return _by_leverage(problem, placed)
    return _by_folds(problem, placed, rounds, repeats, knots_per_fold)


@one_blas_thread
def select(
    x: Any,
    y: Any,
    candidates: Any,
    *,
    by: Literal["aic", "bic", "gcv", "loocv"] = "bic",
    fitter: Callable[..., Any] = fit,
    **options: Any,
) -> Selection:
    """Score candidates by one fit each to all the rows. The arguments are those of `cross_validate`.

    "loocv" comes from the leverages, at the lam that all the rows choose.

    Example:
        >>> from jaxspline import Polynomial
        >>> x = np.linspace(0, 1, 50)
        >>> select(x, x**2, [Polynomial(d) for d in (1, 2, 3)], by="aic").best_index
        1
    """
    check_choice("by", by, ("aic", "bic", "gcv", "loocv"))
    problem = CVProblem.of("select", x, y, candidates, fitter, options)
    placed = problem.placed_on(problem.rows)
    if by != "loocv":
        return _by_criterion(problem, placed, by)
    if is_linear(problem):
        return _by_leverage(problem, placed)
    return _by_folds(problem, placed, [Partition.of(np.arange(problem.n), problem.n)])


def _fit_to_all(problem: CVProblem, placed: Placed, shared: SharedPass | None, index: int) -> Any:
    sums = None if shared is None else shared.sums(index)
    return problem.fitter.fit(problem.rows, placed.candidates[index], sums)


def _by_folds(
    problem: CVProblem, placed: Placed, rounds: list[Splits], repeats: int = 1, knots_per_fold: bool = False
) -> Selection:
    """The splits of one round share a grouping of the rows."""
    parts: list[FoldLosses] = []
    shared = None
    for splits in progress(rounds, "folds") if len(rounds) > 1 else rounds:
        if knots_per_fold:
            parts += score_with_own_knots(problem, splits)
        else:
            shared = shared_pass(problem, placed, splits)
            parts.append(score_splits(problem, placed, splits, shared))
    losses = FoldLosses.joined(parts, repeats)
    losses.loss[list(placed.failures)] = np.inf
    losses = losses._replace(failures=losses.failures | placed.failures)
    return Selection.of_folds(problem, "CV error", losses, partial(_fit_to_all, problem, placed, shared))


def _by_leverage(problem: CVProblem, placed: Placed) -> Selection:
    fit_to_all = partial(_fit_to_all, problem, placed, shared_pass(problem, placed))
    return Selection.of_folds(problem, "LOO error", leave_one_out(problem, placed, fit_to_all), fit_to_all)


def _by_criterion(problem: CVProblem, placed: Placed, by: str) -> Selection:
    shared = shared_pass(problem, placed)
    fit_to_all = partial(_fit_to_all, problem, placed, shared)
    outcomes = {index: attempt(fit_to_all, index) for index in progress(placed.candidates, "select")}
    fits, failures = sort_outcomes(outcomes)
    scores = np.full(len(problem.candidates), np.inf)
    edf = np.full_like(scores, np.inf)
    for index, fitted in fits.items():
        edf[index] = fitted.edf
        if not fitted.saturated:
            scores[index] = _criterion(problem, fitted, by)

    def chosen(index: int) -> Any:
        # A cheap fit is made again, so that its warnings reach the user.
        return fit_to_all(index) if index in shared.frames else fits[index]

    return Selection.of(problem, by.upper(), scores, edf, placed.failures | failures, chosen)


def _criterion(problem: CVProblem, fitted: Any, by: str) -> float:
    likelihood = problem.fitter.likelihood
    if not likelihood.known_scale and not likelihood.is_quadratic:
        # As in R, such a likelihood counts a row `weight` times, which would let their units make the choice.
        loglik = fitted.scores.loglik / problem.mean_weight
        fitted = replace(fitted, scores=fitted.scores._replace(loglik=loglik))
    return getattr(fitted, by)
